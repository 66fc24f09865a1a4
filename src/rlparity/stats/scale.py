"""How far learning curves move, which sets the margin. No outlying run or evaluation may inflate it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import scipy

from rlparity.records import Array

OUTER_SHARE = 0.1  # at each end, rounded up: only these runs or evaluations can be outliers
# A quick learner's first return is far from the rest too, but by no more than about their size.
OUTLYING_GAP = 2


@dataclass(frozen=True)
class Range:
    size: float
    outliers: Array  # the indices of the evaluations that stand far from the others
    only_outliers_move: bool = False  # so that the size had to include them


def are_shares(groups: Sequence[Array]) -> bool:
    return all(group.min() >= 0 and group.max() <= 1 for group in groups)


def curve_range(groups: Sequence[Array]) -> Range | None:
    """Of the pooled mean curve, or else of the groups' mean curves; None if noise alone explains both."""
    moments = [_mean_and_squares(group) for group in groups]
    means, squares = np.array([mean for mean, _ in moments]), sum(squares for _, squares in moments)
    sizes = [len(group) for group in groups]
    pooled = np.average(means, axis=0, weights=sizes)

    def beyond_noise(kept: Array) -> float | None:
        freedom = max(sum(sizes) - len(sizes), 1) * kept.sum()
        deviation = np.sqrt(np.sum(squares, where=kept) / freedom)
        noise_of_one_run = 2 * scipy.stats.t.ppf(1 - 0.01 / kept.sum(), freedom) * deviation
        # A flat side halves the pooled rise, which can sink it in noise while the sides lie far apart.
        for curves, averaged in ((pooled[kept], sum(sizes)), (means[:, kept], min(sizes))):
            if (span := float(np.ptp(curves))) > noise_of_one_run / np.sqrt(averaged):
                return span
        return None

    usual = _usual_values(pooled)
    if size := beyond_noise(usual):
        return Range(size, np.flatnonzero(~usual))
    if size := beyond_noise(np.ones_like(usual)):
        return Range(size, np.flatnonzero(~usual), only_outliers_move=True)
    return None


def _outer(count: int) -> int:
    return math.ceil(OUTER_SHARE * count) if count > 2 else 0


def _mean_and_squares(runs: Array) -> tuple[Array, Array]:
    """At each step, with a run's value held to within one width of where the central runs lie."""
    outer = _outer(len(runs))
    low, high = np.sort(runs, axis=0)[[outer, -1 - outer]]
    held = runs.clip(2 * low - high, 2 * high - low)
    return held.mean(axis=0), held.var(axis=0) * len(runs)


def _usual_values(curve: Array) -> Array:
    """Grows from the central values outwards, up to a gap that dwarfs both their range and their size."""
    ordered, outer = np.sort(curve).tolist(), _outer(len(curve))
    low, high = outer, len(curve) - 1 - outer
    while True:
        reach = OUTLYING_GAP * max(ordered[high] - ordered[low], abs(ordered[low]), abs(ordered[high]))
        if low > 0 and ordered[low] - ordered[low - 1] <= reach:
            low -= 1
        elif high < len(curve) - 1 and ordered[high + 1] - ordered[high] <= reach:
            high += 1
        else:
            usual: Array = (ordered[low] <= curve) & (curve <= ordered[high])
            return usual
