"""A return that climbs while success stays flat: the learner has found something better paid than the task."""

from collections.abc import Sequence

import numpy as np
from scipy import stats

from rlparity.stats.align import Curve
from rlparity.stats.shape import MARGIN, describe, most_learn

LEVEL = 0.01
MOSTLY_FAILS = 0.5  # a success rate that is flat because it starts high is no fault


def return_without_success(returns: Sequence[Curve], successes: Sequence[Curve]) -> str | None:
    rewarded, solved = (
        [describe(np.array(curve.steps), np.array(curve.values), MARGIN) for curve in curves]
        for curves in (returns, successes)
    )
    success = np.mean([shape.final for shape in solved])
    if len(returns) < 2 or most_learn(solved) or success >= MOSTLY_FAILS:
        return None
    first, final = (
        np.array([curve.values[0] for curve in returns]),
        np.array([shape.final for shape in rewarded]),
    )
    rises = final - first
    if rises.mean() <= MARGIN * max(abs(first.mean()), abs(final.mean())):
        return None
    if np.ptp(rises) and stats.ttest_1samp(rises, 0, alternative="greater").pvalue > LEVEL:
        return None
    return (
        f"the return rises from {first.mean():.3g} to {final.mean():.3g} while success stays at {success:.2f}; "
        "`rlparity env` says whether the reward pays for failing, and otherwise the runs may be too short"
    )
