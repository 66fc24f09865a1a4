"""What went with a collapse: which seeds, and whether their batches had run out of failures first."""

from collections.abc import Sequence
from statistics import fmean

from rlparity.records import Run
from rlparity.stats.shape import Shape

# Healthy FetchReach runs stay several times above this, even once every episode succeeds.
FEW_NEGATIVES = 0.05


def negative_shares(run: Run) -> dict[int, float]:
    """By step. Empty where the task has no goal to miss."""
    return {at.step: at.negative_share for at in run.intervals if at.negative_share is not None}


def negative_examples(run: Run, collapse_step: float) -> str | None:
    """An interval's batches come before the evaluation at its step."""
    if not (shares := negative_shares(run)):
        return None if run.intervals else "it sampled no batch"
    dry = next((step for step, share in shares.items() if share < FEW_NEGATIVES), None)
    if dry is None:
        fewest = min(shares.values())
        return f"its batches never ran out of negative examples (at least {fewest:.0%})"
    if dry == collapse_step:
        when = "in the interval of the collapse, so the order is unknown"
    else:
        when = "before the collapse" if dry < collapse_step else "only after the collapse"
    return f"its batches ran out of negative examples {when} ({shares[dry]:.1%} by step {dry:,})"


def side_negative_examples(runs: Sequence[Run]) -> str:
    """For a side on which no seed collapsed."""
    fewest = [min(negative_shares(run).values(), default=1.0) for run in runs]
    if dry := sum(share < FEW_NEGATIVES for share in fewest):
        return f"no seed collapsed, though the batches of {dry} of {len(runs)} ran out of negative examples"
    return (
        f"no seed collapsed, and its batches never ran out of negative examples (at least {min(fewest):.0%})"
    )


def explains_divergence(shapes: Sequence[Shape], others: Sequence[Shape], margin: float) -> bool:
    """Whether runs that had really learned, and then fell, make up most of this side's final shortfall."""
    their_final, their_rise = fmean(shape.final for shape in others), fmean(shape.rise for shape in others)
    # A run that never learns also wanders up and down, but not halfway to where the others get.
    fallen = [
        shape
        for shape in shapes
        if shape.collapse_step is not None and shape.unsmoothed_rise > their_rise / 2
    ]
    shortfall = their_final - fmean(shape.final for shape in shapes)
    from_collapses = sum(their_final - shape.final for shape in fallen) / len(shapes)
    return shortfall > margin and from_collapses > shortfall / 2
