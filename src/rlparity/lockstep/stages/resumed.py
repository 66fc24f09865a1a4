"""With --from-step: does b take up the weights and the buffer that a has at its checkpoint?"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace

import numpy as np

from rlparity.core.records import Array
from rlparity.formulas.actions.links import FEWEST_ROWS
from rlparity.formulas.settings import Unlike, each
from rlparity.inspection.findings import Difference, Gap, Outcome, listed
from rlparity.inspection.origin import Point
from rlparity.lockstep.evidence import Evidence, example
from rlparity.lockstep.quantities import Basis, Checked, Earlier, Quantity
from rlparity.lockstep.stages.forward import doubted
from rlparity.lockstep.stages.rows import Unexcused, differing_input
from rlparity.probe.stream.fingerprints import digest
from rlparity.training.updates import Update

# One more observation moves a mean of n by z / n deviations, and a variance by z² / n. This is for z up to 4.
ONE_OBSERVATION = 8


def weights(evidence: Evidence, earlier: Earlier) -> Iterator[Quantity]:
    differing, checkpoint = evidence.pairing.other_starts, evidence.a.trace.checkpoint
    if not (differing and checkpoint):
        return
    steps_by_digest = {own: steps for steps, own in checkpoint.weights.load().tolist()[::-1]}
    digests = [digest(pair.entries[1].sketches.load()[0]) for pair in differing]
    if steps := [steps_by_digest[own] for own in digests if own in steps_by_digest]:
        explanation = (
            f"b starts from those that a had after step {max(steps):,}, and a has trained them since"
        )
    else:
        names = [pair.title for pair in differing]
        others = f" and {len(names) - 1} other tensors" if len(names) > 1 else ""
        explanation = f"b lacks a's values for {names[0]}{others}"
    yield Quantity(
        stage="networks",
        subject=f"the weights of {listed(pair.network.name for pair in differing)}",
        at=[Point(step.made_at or step.site) for step in differing[0].steps],
        basis=Basis.TRACES,
        unlike=[Unlike("stored-weights", explanation)],
    )


def rows(evidence: Evidence, earlier: Earlier) -> Iterator[Checked]:
    """Both sides get the same random numbers, so a buffer that was restored gives the very same rows."""
    mismatches = [
        Unexcused(a, b, use, seen)
        for (a, b), found in evidence.batch_inputs.items()
        for use, seen in found
        if b.role != "other"
    ]
    if not mismatches:
        return
    first = [one for one in mismatches if one.b.role != "target"] or mismatches
    quantity = differing_input(evidence, first)
    sizes = [_rows_drawn_from(one.update) for one in (first[0].a, first[0].b)]
    steps_apart = abs(first[0].a.update.clock - first[0].b.update.clock)
    if all(sizes) and abs(sizes[0] - sizes[1]) > steps_apart:
        explanation = each(lambda size: f"draws them from {size:,}", *sizes)
        named = Unlike("replay-buffer", explanation, {"rows": (sizes[0], sizes[1])}, hides="the losses")
        yield replace(quantity, subject="the rows of the batches", detail="", unlike=[named])
    elif not quantity.unlike and _keeps_the_order(*first[0].seen.values()):
        explanation = (
            f"the values are scaled, shifted or clipped in another way: {example(quantity.mismatches)}"
        )
        yield replace(quantity, unlike=[Unlike("normaliser", explanation, hides="the losses")])
    elif not quantity.unlike and (steps_apart or earlier.has("acting", "schedule")):
        yield Gap("batch", "The rows could not be compared, as the scripts act or update in other ways.")
    else:
        yield quantity


def _keeps_the_order(a: Array, b: Array) -> bool:
    """A normaliser that starts afresh clips nearly every row, but never puts two values in another order."""
    in_order = np.take_along_axis(b, a.argsort(axis=0), axis=0)
    return len(a) >= FEWEST_ROWS and bool(np.ptp(b, axis=0).all() and (np.diff(in_order, axis=0) >= 0).all())


def without_drift(evidence: Evidence, outcomes: Iterable[Outcome]) -> Iterator[Outcome]:
    """A running normaliser has counted a's first observation after the checkpoint, and counts b's again."""
    assert evidence.a.run.job.late is not None
    drift = ONE_OBSERVATION * len(evidence.a.timeline.training) / evidence.a.run.job.late["steps"]
    for found in outcomes:
        if not (isinstance(found, Difference) and found.cause in (None, "normaliser")):
            yield found
        elif found.stage in ("batch", "acting") and found.size is not None and found.size <= drift:
            yield Gap(
                found.stage,
                f"There is a difference of up to {found.size:.2%} in {found.subject}. That may be no fault: "
                "a running normaliser moves as much when it counts the observation of b's first reset.",
            )
        else:
            yield found


def _rows_drawn_from(update: Update) -> int:
    return int(max((draw.span for draw in update.draws if draw.kind == "integer"), default=0))


def with_the_same_inputs(
    check: Callable[[Evidence, Earlier], Iterable[Checked]],
) -> Callable[[Evidence, Earlier], Iterable[Checked]]:
    """Rows from before the checkpoint are in no record, so no formula can stand in for lockstep."""

    def checked(evidence: Evidence, earlier: Earlier) -> Iterable[Checked]:
        if any(evidence.batch_inputs.values()) and not earlier.has("normaliser"):
            return [Gap("loss", "The losses could not be compared, as the batches hold other rows.")]
        if not evidence.pairing.parameters_start_alike:
            return [
                Gap("loss", "The losses could not be compared, as a parameter starts from another value.")
            ]
        if not earlier.has("normaliser"):
            return check(evidence, earlier)
        doubt = "The losses could not be compared, as the normaliser that differs may scale the rewards too."
        return [
            doubted(one, one.mismatches, doubt) if isinstance(one, Quantity) and not one.unlike else one
            for one in check(evidence, earlier)
        ]

    return checked
