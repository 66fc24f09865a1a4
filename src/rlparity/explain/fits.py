"""What all fits share: a formula that reproduces one side's data, and how two of them are told apart."""

import dataclasses
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

import numpy as np

from rlparity.core.records import Array

Formula = TypeVar("Formula")

UNBOUNDED = (-np.inf, np.inf)


@dataclass(frozen=True)
class Fit(Generic[Formula]):
    formula: Formula
    holds: Callable[[Formula], bool]  # whether a formula reproduces this side's data, to rounding


def differ(a: Fit[Formula], b: Fit[Formula], *fields: str) -> bool:
    """Each side's data must rule out the other's values: a clip that was never reached may be there too."""
    values = [{name: getattr(fit.formula, name) for name in fields} for fit in (a, b)]
    return rules_out(a, **values[1]) and rules_out(b, **values[0])


def rules_out(fit: Fit[Formula], **values: Any) -> bool:
    """Whether the data that a formula fits cannot have come from one with these values."""
    other = changed(fit.formula, **values)
    return other != fit.formula and not fit.holds(other)


def bounds_differ(a: Fit[Formula], b: Fit[Formula], *fields: str) -> bool:
    """As `differ`, but one bound at a time, since each side may have reached another."""

    def rejects(fit: Fit[Formula], name: str, position: int, bound: float) -> bool:
        own = getattr(fit.formula, name)
        return not fit.holds(changed(fit.formula, **{name: (*own[:position], bound, *own[position + 1 :])}))

    return any(
        ours != theirs and rejects(a, name, position, theirs) and rejects(b, name, position, ours)
        for name in fields
        for position, (ours, theirs) in enumerate(
            zip(getattr(a.formula, name), getattr(b.formula, name), strict=False)
        )
    )


def changed(formula: Formula, **values: Any) -> Formula:
    return dataclasses.replace(formula, **values)  # type: ignore[type-var]


def exact(candidates: Iterable[Formula], holds: Callable[[Formula], bool]) -> Fit[Formula] | None:
    """The first candidate that holds, with each number given the fewest digits with which it still does."""
    with np.errstate(all="ignore"):
        formula: Any = next(filter(holds, candidates), None)
        if formula is None:
            return None
        for name, value in dataclasses.asdict(formula).items():
            if isinstance(value, float) or (
                isinstance(value, tuple) and value and isinstance(value[0], float)
            ):
                shorter = (changed(formula, **{name: other}) for other in _rounded(value))
                formula = next((other for other in shorter if other == formula or holds(other)), formula)
    return Fit(formula, np.errstate(all="ignore")(holds))


def _rounded(value: float | tuple[float, ...]) -> Iterator[float | tuple[float, ...]]:
    for digits in range(1, 8):
        for zero_below in (1e-4, 0):
            parts = tuple(
                float(f"{part:.{digits}g}") if abs(part) > zero_below else 0.0 for part in np.ravel(value)
            )
            yield parts if isinstance(value, tuple) else parts[0]


def number(value: Any) -> str:
    """A number, or one for each action where they are not all alike."""
    values = [f"{part:.6g}" for part in np.ravel(value)]
    return values[0] if len(set(values)) == 1 else f"({', '.join(values)})"


def interval(low: Any, high: Any) -> str:
    return f"[{number(low)}, {number(high)}]"


def reached(low: Any, high: Any) -> str:
    """Words the bounds of a clip. One that no value reached may be there all the same."""
    if np.isinf(low).all():
        return f"at most {number(high)} (no lower bound was reached)"
    if np.isinf(high).all():
        return f"at least {number(low)} (no upper bound was reached)"
    return interval(low, high).replace("-inf", "inf").replace("inf", "not reached")


def least_squares(columns: Iterable[Array], target: Array, weights: Array | float = 1.0) -> Array:
    matrix = np.column_stack(list(columns)) * np.reshape(weights, (-1, 1))
    if not (np.isfinite(matrix).all() and np.isfinite(target).all()):
        return np.full(matrix.shape[1], np.nan)
    return np.asarray(np.linalg.lstsq(matrix, target * weights, rcond=1e-10)[0])


def at_a_bound(values: Array) -> Array:
    """Entries that share the smallest or the largest value of their column, as clipped ones do."""
    extremes = [values == values.min(axis=0), values == values.max(axis=0)]
    clipped: Array = np.logical_or(*(extreme & (extreme.sum(axis=0) > 1) for extreme in extremes))
    return clipped


def affine(source: Array, result: Array, precision: float) -> tuple[Array, Array, Array]:
    """Each column's slope and shift that most rows keep to, and the entries that do, or are clipped."""
    source, result = source.astype(float), result.astype(float)
    slope, shift = np.ones(source.shape[1]), np.zeros(source.shape[1])
    with np.errstate(all="ignore"):
        moved = (np.abs(result - source) > precision * np.abs(source).max(axis=0)).mean(axis=0) > 0.5
        if moved.any() and len(source) > 1:
            order, half = np.argsort(source, axis=0), len(source) // 2
            x, y = (np.take_along_axis(values, order, 0) for values in (source, result))
            slopes = np.ma.masked_invalid((y[-half:] - y[:half]) / (x[-half:] - x[:half]))
            slope = np.where(moved, np.ma.median(slopes, axis=0).filled(0), 1)
            shift = np.where(moved, np.median(result - slope * source, axis=0), 0)
        return slope, shift, matches(slope * source + shift, result, precision, np.abs(shift))


def matches(predicted: Array, result: Array, precision: float, offset: Array | float = 0.0) -> Array:
    """Which entries are as predicted, or are the prediction clipped to one bound that all columns share."""
    bound = np.abs(result).max()
    tolerance = precision * (np.abs(result).max(axis=0) + offset) + 1e-12
    if (np.abs(result) == bound).sum() > 1 or bound == np.round(bound):
        predicted = predicted.clip(-bound, bound)
    same: Array = np.abs(predicted - result) <= tolerance
    return same
