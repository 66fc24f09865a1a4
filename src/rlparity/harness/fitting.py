"""How well a set of conventions reproduces a part of an update, and the numbers that do so best."""

import dataclasses
import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

import numpy as np
import scipy

from rlparity import budget
from rlparity.harness.suspects import Number, Suspect
from rlparity.records import Array

LARGEST_EXPONENT = 30  # keeps a fit that runs away finite
MOST_DIGITS = 9
NEGLIGIBLE_SCORE = 0.1

C = TypeVar("C", bound=Any)  # an algorithm's conventions: a dataclass


@dataclass(frozen=True)
class Case(Generic[C]):
    """One part of an update that departs from the oracle."""

    was: C
    suspects: Sequence[Suspect]
    residuals: Callable[[C], Array]  # in budgets, on a sample of the first seed's probes
    score: Callable[[C], float]  # over every entry; the median seed's, so of probes that no fit has seen
    dtype: str  # whose rule scores the residuals
    look_alike: Callable[[C], C | None] = lambda _: None  # simpler conventions that may fit just as well


class Fitter(Generic[C]):
    def __init__(self, case: Case[C]) -> None:
        self._residuals, self._dtype = case.residuals, case.dtype

    def misfit(self, conventions: C) -> float:
        """Logarithmic, so that mending one of two faults already counts."""
        return float(np.log1p(np.abs(self._residuals(conventions))).mean())

    def score(self, conventions: C) -> float:
        return budget.score(self._residuals(conventions), np.ones(1), self._dtype)

    def guess(self, conventions: C, numbers: Sequence[Number]) -> C:
        grid = itertools.product(*(number.starts(getattr(conventions, number.name)) for number in numbers))
        return min((_with(conventions, numbers, values) for values in grid), key=self.misfit)

    def refine(self, conventions: C, numbers: Sequence[Number], rounds: int, steps: int) -> C:
        def decoded(point: Array) -> C:
            return _with(conventions, numbers, [_decode(*pair) for pair in zip(numbers, point, strict=True)])

        def residuals(shift: Array, start: Array) -> Array:
            return self._residuals(decoded(start + shift))

        for _ in range(rounds if numbers else 0):
            start = np.array([_encode(number, getattr(conventions, number.name)) for number in numbers])
            # Adam's first step is a sign, which flips or not: such outliers must not steer the fit.
            typical = float(np.percentile(np.abs(self._residuals(conventions)), 75))
            with np.errstate(all="ignore"):
                found = scipy.optimize.least_squares(
                    residuals,
                    np.zeros(len(numbers)),
                    loss="soft_l1",
                    f_scale=max(typical, NEGLIGIBLE_SCORE),
                    max_nfev=steps,
                    args=(start,),
                )
            refined = decoded(start + found.x)
            if not self.misfit(refined) < self.misfit(conventions):
                break
            conventions = refined
        return conventions

    def nudged(self, conventions: C, numbers: Sequence[Number]) -> C:
        """The best of a few values nearby: steps that flip sign leave dips in which a fit can stall."""
        for number in numbers:
            here = _encode(number, getattr(conventions, number.name))
            reach = np.ptp(number.guesses) / len(number.guesses) if number.scale == "linear" else 1.0
            nearby = (_decode(number, here + reach * share) for share in np.linspace(-0.5, 0.5, 9))
            conventions = min((_with(conventions, [number], [value]) for value in nearby), key=self.misfit)
        return conventions

    def rounded(self, conventions: C, numbers: Sequence[Number]) -> C:
        """With as few digits as fit about as well: people write 0.99, not 0.98999997."""
        good_enough = max(1.5 * self.score(conventions), NEGLIGIBLE_SCORE)
        for number in numbers:
            value = getattr(conventions, number.name)
            for digits in range(1, MOST_DIGITS):
                short = (
                    round(value, digits - 1) if number.scale != "positive" else float(f"{value:.{digits}g}")
                )
                trial = _with(conventions, [number], [short + 0.0])
                if (number.scale != "below-one" or short < 1) and self.score(trial) <= good_enough:
                    conventions = trial
                    break
        return conventions


def _with(conventions: C, numbers: Sequence[Number], values: Sequence[float]) -> C:
    changes = {number.name: float(value) for number, value in zip(numbers, values, strict=True)}
    return dataclasses.replace(conventions, **changes)


def _encode(number: Number, value: float) -> float:
    if number.scale == "linear":
        return value
    return float(np.log(value if number.scale == "positive" else 1 - value))


def _decode(number: Number, coordinate: float) -> float:
    if number.scale == "linear":
        return coordinate
    size = float(np.exp(np.clip(coordinate, -LARGEST_EXPONENT, LARGEST_EXPONENT)))
    return size if number.scale == "positive" else max(1 - size, 0.0)
