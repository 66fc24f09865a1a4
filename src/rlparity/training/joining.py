"""A script may call a layer on one state at a time, and train on all at once. Those calls are a batch."""

import dataclasses
import tempfile
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from rlparity.probe.storage import Writer
from rlparity.tracing.trace import Call, Gradient, load


def joined(calls: Sequence[Call], most_rows: int) -> list[Call]:
    """Joins the small calls of an update that one line makes with the same weights."""
    groups: dict[object, list[Call]] = defaultdict(list)
    for call in calls:
        is_small = call.rows <= most_rows and call.input and not call.state
        groups[
            (call.site, call.design, call.sketch.tobytes(), len(call.gradients)) if is_small else call
        ].append(call)
    if len(groups) == len(calls):
        return list(calls)
    writer = Writer(Path(tempfile.mkdtemp(dir=Path(calls[0].stored_sketch.file).parent)))
    whole = [_as_one(group, writer) if len(group) > 1 else group[0] for group in groups.values()]
    writer.close()
    return whole


def _as_one(members: Sequence[Call], writer: Writer) -> Call:
    def gradient(parts: Sequence[Gradient]) -> Gradient:
        values = writer.store(np.concatenate([part.values.load() for part in parts]))
        return dataclasses.replace(parts[0], values=values, overflowed=any(part.overflowed for part in parts))

    return dataclasses.replace(
        members[0],
        index=-1 - members[0].index,
        rows=sum(call.rows for call in members),
        provoked=all(call.provoked for call in members),
        input=writer.store(np.concatenate([load(call.input) for call in members])),
        output=writer.store(np.concatenate([load(call.output) for call in members])),
        gradients=[*map(gradient, zip(*(call.gradients for call in members), strict=True))],
        members=members,
    )
