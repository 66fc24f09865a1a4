"""What went with a collapse: which seeds, and whether their batches had run out of failures first."""

from collections.abc import Sequence
from statistics import fmean

from rlparity.records import Run
from rlparity.stats.shape import Shape

# Healthy FetchReach runs stay several times above this, even once every episode succeeds.
FEW_NEGATIVES = 0.05


def negative_examples(run: Run, collapse_step: float) -> str:
    """An interval's batches come before the evaluation at its step."""
    if not run.intervals:
        return "it sampled no batch"
    dry = next((interval for interval in run.intervals if interval.negative_share < FEW_NEGATIVES), None)
    if dry is None:
        fewest = min(interval.negative_share for interval in run.intervals)
        return f"its batches never ran out of negative examples (at least {fewest:.0%})"
    if dry.step == collapse_step:
        when = "in the interval of the collapse, so the order is unknown"
    else:
        when = "before the collapse" if dry.step < collapse_step else "only after the collapse"
    return f"its batches ran out of negative examples {when} ({dry.negative_share:.1%} by step {dry.step:,})"


def side_negative_examples(runs: Sequence[Run]) -> str:
    """For a side on which no seed collapsed."""
    fewest = [min((interval.negative_share for interval in run.intervals), default=1.0) for run in runs]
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
