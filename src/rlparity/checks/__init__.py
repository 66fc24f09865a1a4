"""The rungs, cheapest first. Each plans jobs from the records so far, and judges without any framework."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from rlparity.checks import curves, env, replay, rollout, structure, twin, update
from rlparity.checks.comparison import Comparison, Records
from rlparity.checks.results import RungResult
from rlparity.errors import RlparityError, unknown_name
from rlparity.records import Job


@dataclass(frozen=True)
class Rung:
    plan: Callable[[Comparison, Records], list[Job]]  # every job it needs, as far as the records can tell
    judge: Callable[[Comparison, Records], RungResult]


RUNGS = {
    "env": Rung(env.plan, env.judge),
    "structure": Rung(structure.plan, structure.judge),
    "replay": Rung(replay.plan, replay.judge),
    "update": Rung(update.plan, update.judge),
    "rollout": Rung(rollout.plan, rollout.judge),
    "twin": Rung(twin.plan, twin.judge),
    "curves": Rung(curves.plan, curves.judge),
}


def select_rungs(names: Sequence[str] | None, available: Sequence[str] = tuple(RUNGS)) -> list[str]:
    """In the ladder's order; None selects all."""
    if names is not None and not names:
        raise RlparityError(f"an empty list selects no rung; choose from {', '.join(available)}")
    for name in names or ():
        if name not in available:
            raise unknown_name("rung", name, available)
    return [name for name in available if names is None or name in names]
