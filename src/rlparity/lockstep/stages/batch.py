"""Are the batches of one size, in one order, and from buffers that are sound?"""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from rlparity.formulas.measured import Measured
from rlparity.formulas.settings import Unlike, unlike
from rlparity.inspection.faults import RULES
from rlparity.inspection.findings import Difference
from rlparity.lockstep.evidence import Evidence
from rlparity.lockstep.origins import points
from rlparity.lockstep.quantities import Basis, Earlier, Quantity

AUDITED = ("unwritten-slot", "aliased-observation", "reset-observation", "repeated-randomness")


def buffers(evidence: Evidence, earlier: Earlier) -> Iterator[Quantity]:
    a, b = evidence.sides
    if not (a.batches.anchors and b.batches.anchors):
        return
    if _trained_rows(a) != _trained_rows(b):
        sizes = unlike(
            "batch-size", "rows", lambda rows: f"trains on {rows} rows", a.batch_size, b.batch_size
        )
        yield in_the_batch(evidence, "the number of rows", sizes)
    for cause in AUDITED:
        yield from _faults_of_one_side(evidence, cause)
    yield in_the_batch(evidence, "the order of the minibatches", minibatch_order(evidence))


def in_the_batch(
    evidence: Evidence, subject: str, named: Sequence[Unlike], basis: Basis = Basis.TRACES
) -> Quantity:
    at = [points.at_batch(side) for side in evidence.sides]
    return Quantity(stage="batch", subject=subject, at=at, basis=basis, unlike=named)


def _trained_rows(side: Measured) -> int:
    return int(next(iter(side.batches.anchors.values())).uses[-1].call.gradient().any(axis=1).sum())


def _faults_of_one_side(evidence: Evidence, cause: str) -> Iterator[Quantity]:
    a, b = evidence.sides
    faults = [
        next(
            (one for one in RULES[cause](side) if isinstance(one, Difference) and one.stage == "batch"), None
        )
        for side in (a, b)
    ]
    if (found := faults[0] or faults[1]) and not all(faults):
        wrong, sound = (a, b) if faults[0] else (b, a)
        if cause != "reset-observation" or _sampled_an_ending(sound):
            quantity = in_the_batch(
                evidence, found.subject, [Unlike(cause, f"{wrong.side} {found.explanation}")]
            )
            sites = [
                found.where[0][1:2] if side is wrong else at.site
                for side, at in zip((a, b), quantity.at, strict=True)
            ]
            at = [points.at_all_inputs(side, site) for side, site in zip((a, b), sites, strict=True)]
            yield replace(quantity, at=at)


def minibatch_order(evidence: Evidence) -> list[Unlike]:
    a, b = evidence.a.on_policy, evidence.b.on_policy
    if a and b and a.order and b.order and a.order != b.order:
        return unlike(None, "order", str, a.order, b.order)
    if a and b and None not in (a.reshuffles, b.reshuffles):
        wording = {True: "shuffles anew for each epoch", False: "shuffles only once"}
        return unlike(None, "reshuffles", wording.__getitem__, a.reshuffles, b.reshuffles)
    return []


def _sampled_an_ending(side: Measured) -> bool:
    return any(
        (
            side.experience.is_last[batch.steps]
            & batch.traced
            & np.isfinite(side.experience.after_reset[batch.steps, 0])
        ).any()
        for batch in side.batches.batches.values()
    )
