"""Where the mean of new runs should lie, given baseline runs."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import scipy

from rlparity.core.records import Array
from rlparity.stats.align import Curve, common_steps, resample
from rlparity.stats.shape import curve_scale

FALSE_ALARM_RATE = 0.01  # for each limit, shared among the evaluations
# Of the scale. On a plateau every baseline run can score 1.0, and one missed episode is no regression.
SMALLEST_SPREAD = 0.2


@dataclass(frozen=True)
class BandFit:
    steps: Array
    lower: Array
    upper: Array
    mean: Array  # of the new runs

    @property
    def below(self) -> Array:
        """Indices of the evaluations. A NaN is inside no band."""
        return np.flatnonzero(~(self.mean >= self.lower))

    @property
    def above(self) -> Array:
        return np.flatnonzero(self.mean > self.upper)

    def describe_shortfall(self) -> str:
        first = self.below[0]
        return (
            f"is below its stored band at {len(self.below)} of {len(self.steps)} evaluations, first at step "
            f"{self.steps[first]:,.0f}: {self.mean[first]:.3g} against a limit of {self.lower[first]:.3g}"
        )


def fit_band(baseline: Sequence[Curve], runs: Sequence[Curve]) -> BandFit:
    """A prediction interval at each of the baseline's steps that the new runs cover."""
    all_steps = np.array(baseline[0].steps)
    floor = SMALLEST_SPREAD * (curve_scale([resample(baseline, all_steps)]) or 0.0)
    steps = common_steps(runs, baseline[0].steps)
    values = resample(baseline, steps)
    quantile = scipy.stats.t.ppf(1 - FALSE_ALARM_RATE / max(len(steps), 1), len(baseline) - 1)
    width = (
        quantile * np.maximum(values.std(axis=0, ddof=1), floor) * np.sqrt(1 / len(runs) + 1 / len(baseline))
    )
    return BandFit(
        steps, values.mean(axis=0) - width, values.mean(axis=0) + width, resample(runs, steps).mean(axis=0)
    )
