"""A return that climbs while success stays flat: something pays better than the task."""

from collections.abc import Sequence
from typing import Literal

import numpy as np
import scipy

from rlparity.checks.results import Finding
from rlparity.records import Array
from rlparity.stats.align import Curve
from rlparity.stats.shape import MARGIN, describe

LEVEL = 0.01
MOSTLY_FAILS = 0.5  # a success rate that is flat because it starts high is no fault


def _first_and_final(curves: Sequence[Curve]) -> tuple[Array, Array]:
    finals = [describe(np.array(curve.steps), np.array(curve.values), MARGIN).final for curve in curves]
    return np.array([curve.values[0] for curve in curves]), np.array(finals)


def _rises(first: Array, final: Array) -> bool:
    gains = (final - first).round(12)
    if not np.ptp(gains):
        return bool(gains[0] > 0)
    return bool(scipy.stats.ttest_1samp(gains, 0, alternative="greater").pvalue <= LEVEL)


def _stays_low(first: Array, final: Array) -> bool:
    """Even a few more successes would explain a return that starts at zero."""
    return bool(final.mean() < MOSTLY_FAILS and (final - first).mean() <= MARGIN and not _rises(first, final))


def return_without_success(
    label: Literal["a", "b"], title: str, returns: Sequence[Curve], successes: Sequence[Curve]
) -> list[Finding]:
    success_at_first, success = _first_and_final(successes)
    if len(returns) < 2 or len(successes) < 2 or not _stays_low(success_at_first, success):
        return []
    first, final = _first_and_final(returns)
    if (final - first).mean() <= MARGIN * max(abs(first.mean()), abs(final.mean())) or not _rises(
        first, final
    ):
        return []
    how = (
        f"the return rises from {first.mean():.3g} to {final.mean():.3g} while success stays at "
        f"{success.mean():.2f}; "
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
