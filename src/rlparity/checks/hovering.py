"""A return that climbs while success stays flat: something pays better than the task."""

from collections.abc import Sequence
from typing import Literal

import numpy as np
from scipy import stats

from rlparity.checks.results import Finding
from rlparity.records import Array
from rlparity.stats.align import Curve
from rlparity.stats.shape import MARGIN, describe

LEVEL = 0.01
MOSTLY_FAILS = 0.5  # a success rate that is flat because it starts high is no fault


def _first_and_final(curves: Sequence[Curve]) -> tuple[Array, Array]:
    finals = [describe(np.array(curve.steps), np.array(curve.values), MARGIN).final for curve in curves]
    return np.array([curve.values[0] for curve in curves]), np.array(finals)


def return_without_success(
    label: Literal["a", "b"], title: str, returns: Sequence[Curve], successes: Sequence[Curve]
) -> list[Finding]:
    success_at_first, success = (values.mean() for values in _first_and_final(successes))
    if len(returns) < 2 or success - success_at_first > MARGIN or success >= MOSTLY_FAILS:
        return []
    first, final = _first_and_final(returns)
    rises = final - first
    if rises.mean() <= MARGIN * max(abs(first.mean()), abs(final.mean())):
        return []
    if np.ptp(rises) and stats.ttest_1samp(rises, 0, alternative="greater").pvalue > LEVEL:
        return []
    how = (
        f"the return rises from {first.mean():.3g} to {final.mean():.3g} while success stays at "
        f"{success:.2f}; "
        "`rlparity env` says whether the reward pays for failing, and otherwise the runs may be too short"
    )
    return [
        Finding(
            label,
            "return-without-success",
            f"{title} learns to earn more, but not to succeed",
            explanation=how,
        )
    ]
