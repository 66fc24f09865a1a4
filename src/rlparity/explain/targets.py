"""How a target network follows its online network."""

from dataclasses import dataclass

import numpy as np

from rlparity.core.records import Array
from rlparity.explain.fits import Fit, exact, least_squares

TAU_PRECISION = 3e-4  # in float32, 1 - tau keeps only four or five of a small tau's digits


@dataclass(frozen=True)
class History:
    """Some entries of a target network, each time that it was used: each array is `(uses, entries)`."""

    target: Array
    online: Array  # at that time
    earlier: Array  # the online network before its last step
    rounding: float

    def tolerance(self) -> Array:
        tolerance: Array = 3 * self.rounding * np.maximum(np.abs(self.target[1:]), np.abs(self.target[:-1]))
        return tolerance

    def changes(self) -> Array:
        """For each use but the first, the entries that have changed since the last one."""
        changes: Array = np.abs(np.diff(self.target, axis=0)) > self.tolerance()
        return changes


@dataclass(frozen=True)
class Averaging:
    tau: float
    before_the_step: bool  # the target moves before the online network has made the update's step


def averaged(target: Array, online: Array, tau: float) -> Array:
    """One Polyak step."""
    return np.asarray(target + tau * (online - target))


def fit_averaging(history: History, entries: Array) -> Fit[Averaging] | None:
    moves = history.changes()[:, entries].any(axis=1)
    if not moves.any():
        return None
    start, end = history.target[:-1][moves][:, entries], history.target[1:][moves][:, entries]
    tolerance = history.tolerance()[moves][:, entries]
    towards = {
        early: online[1:][moves][:, entries]
        for early, online in ((False, history.online), (True, history.earlier))
    }

    def holds(averaging: Averaging) -> bool:
        step = averaged(start, towards[averaging.before_the_step], averaging.tau) - start
        return bool((np.abs(start + step - end) <= tolerance + TAU_PRECISION * np.abs(step)).all())

    def best(gap: Array) -> float:
        """Small weights are rounded least, so they count most."""
        weights = 1 / (tolerance + TAU_PRECISION * np.abs(end - start) + tolerance.mean() / 100)
        return float(least_squares([gap.ravel()], (end - start).ravel(), weights.ravel())[0])

    return exact((Averaging(best(online - start), early) for early, online in towards.items()), holds)
