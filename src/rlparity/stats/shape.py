"""What single learning curves did: their scores, and whether they learned, fell or collapsed."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import scipy

from rlparity.records import Array
from rlparity.stats.scale import are_shares, curve_range

SCORES = ("mean height", "final value", "largest drawdown")
MARGIN = 0.1  # of the scale: the smallest difference that matters


def curve_scale(groups: Sequence[Array]) -> float | None:
    """1 for shares, and otherwise the range."""
    if are_shares(groups):
        return 1.0
    found = curve_range(groups)
    return found.size if found else None


@dataclass(frozen=True)
class Shape:
    mean_height: float
    final: float
    drawdown: float
    rise: float
    unsmoothed_rise: float  # smoothing flattens a peak that a collapse cuts short
    learns: bool
    half_rise_step: float | None  # when it first got halfway up
    collapse_step: float | None  # when it fell below halfway and stayed down
    fall_steps: tuple[float, ...]  # falls by over half the rise, which smoothing would hide


def describe(steps: Array, values: Array, margin: float, first: int = 0) -> Shape:
    """The rise is measured from the evaluation `first`, since those before it may be outliers."""
    window = max(len(values) // 4, 1)
    # By running sums, in linear time. Rounding keeps equal windows equal.
    sums = np.cumsum(np.append(0, values), dtype=np.longdouble)
    smooth = ((sums[window:] - sums[:-window]) / window).astype(np.float64).round(12)
    rise = float(smooth.max() - values[first])
    halfway = values[first] + rise / 2
    learns = rise > margin and not np.isclose(rise, margin)
    collapse_step = None
    if learns and smooth[-1] < halfway:
        last_good_window = np.flatnonzero(smooth >= halfway)[-1]
        last_good = np.flatnonzero(values[: last_good_window + window] >= halfway)[-1]
        collapse_step = float(steps[last_good + 1])
    down = np.maximum.accumulate(values) - values > rise / 2
    return Shape(
        mean_height=float(values.mean()),
        final=float(smooth[-1]),
        drawdown=float((np.maximum.accumulate(smooth) - smooth).max()),
        rise=rise,
        unsmoothed_rise=float(values.max() - values[first]),
        learns=learns,
        half_rise_step=float(steps[np.argmax(values >= halfway)]) if learns else None,
        collapse_step=collapse_step,
        fall_steps=tuple(steps[1:][down[1:] & ~down[:-1]].tolist()) if learns else (),
    )


def scores(shapes: Sequence[Shape]) -> Array:
    """A row for each run, a column for each of SCORES."""
    return np.array([[shape.mean_height, shape.final, shape.drawdown] for shape in shapes])


def most_learn(shapes: Sequence[Shape]) -> bool:
    return sum(shape.learns for shape in shapes) > len(shapes) / 2


def count_collapsed(shapes: Sequence[Shape]) -> int:
    return sum(shape.collapse_step is not None for shape in shapes)


def collapse_rate_not_excluded(shapes: Sequence[Shape]) -> float:
    """The one-sided 95% Clopper-Pearson limit."""
    return float(
        scipy.stats.binomtest(count_collapsed(shapes), len(shapes), alternative="less").proportion_ci().high
    )
