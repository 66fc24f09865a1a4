"""What papers report beside a verdict (Agarwal et al., 2021), on the runs' final values."""

from dataclasses import dataclass

import numpy as np
import scipy

from rlparity.records import Array

RESAMPLES = 1999


@dataclass(frozen=True)
class Middle:
    """The interquartile mean, with a 95% percentile bootstrap interval if there are runs enough."""

    value: float
    low: float | None = None
    high: float | None = None

    def __str__(self) -> str:
        return f"{self.value:.3g}" + ("" if self.low is None else f" ({self.low:.3g} to {self.high:.3g})")


def interquartile_mean(finals: Array) -> Middle:
    def middle(values: Array, axis: int = 0) -> Array:
        return np.asarray(scipy.stats.trim_mean(values, 0.25, axis=axis))

    if len(finals) < 3:
        return Middle(float(middle(finals)))
    found = scipy.stats.bootstrap(
        (finals,), middle, n_resamples=RESAMPLES, method="percentile", rng=np.random.default_rng(0)
    )
    return Middle(float(middle(finals)), *map(float, found.confidence_interval))


def probability_of_improvement(a: Array, b: Array) -> float:
    """That a run of b ends above a run of a; a tie counts half."""
    return float(scipy.stats.mannwhitneyu(b, a, method="asymptotic").statistic / (len(a) * len(b)))
