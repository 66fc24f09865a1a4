"""With --from-step: does b take up the weights and the buffer that a has at its checkpoint?"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace

from rlparity.formulas.settings import Unlike, each
from rlparity.inspection.findings import Gap, listed
from rlparity.inspection.origin import Point
from rlparity.lockstep.evidence import Evidence
from rlparity.lockstep.quantities import Basis, Checked, Earlier, Quantity
from rlparity.lockstep.stages.rows import Unexcused, differing_input
from rlparity.probe.stream.fingerprints import digest
from rlparity.training.updates import Update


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
    if all(sizes) and sizes[0] != sizes[1]:
        explanation = each(lambda size: f"draws them from {size:,}", *sizes)
        named = Unlike("replay-buffer", explanation, {"rows": (sizes[0], sizes[1])}, hides="the losses")
        yield replace(quantity, subject="the rows of the batches", detail="", unlike=[named])
    elif earlier.has("acting", "schedule") and not quantity.unlike:
        yield Gap("batch", "The rows of the batches could not be compared past the difference in acting.")
    else:
        yield quantity


def _rows_drawn_from(update: Update) -> int:
    return int(max((draw.span for draw in update.draws if draw.kind == "integer"), default=0))


def on_the_same_rows(
    check: Callable[[Evidence, Earlier], Iterable[Checked]],
) -> Callable[[Evidence, Earlier], Iterable[Checked]]:
    """Rows from before the checkpoint are in no record, so no formula can stand in for lockstep."""

    def unless_resampled(evidence: Evidence, earlier: Earlier) -> Iterable[Checked]:
        if any(evidence.batch_inputs.values()) and not earlier.has("normaliser"):
            return [Gap("loss", "The losses could not be compared, as the batches hold other rows.")]
        return check(evidence, earlier)

    return unless_resampled
