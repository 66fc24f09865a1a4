"""Entries of a recipe. People read their words, and baselines store and compare only their values."""

from collections.abc import Mapping
from enum import Enum
from typing import Any, Self

import numpy as np

from rlparity.explain.fits import Fit
from rlparity.formulas.actions.gaussian import Gaussian
from rlparity.formulas.actions.links import ActionRule


class Worded(str):
    """Words, with the values that they were made of. A value that does nothing is left out."""

    values: Mapping[str, Any]

    def __new__(cls, text: str, **values: Any) -> Self:
        worded = super().__new__(cls, text)
        plain = {name: plain_value(value) for name, value in values.items()}
        worded.values = {
            name: value for name, value in plain.items() if value and (name, value) != ("scale", 1)
        }
        return worded


def plain_value(value: Any) -> Any:
    """Returns what JSON can hold. Numbers keep six digits, and one stands for a tuple of equal ones."""
    if isinstance(value, Worded):
        return value.values
    if isinstance(value, Enum):
        return value.name.lower()
    if isinstance(value, list | tuple):
        parts = [plain_value(part) for part in value]
        return parts[0] if isinstance(value, tuple) and len(set(parts)) == 1 else parts
    if isinstance(value, float):
        return float(f"{value:.6g}") if np.isfinite(value) else None
    return value


NO_FIT, NOT_SEEN = Worded("fits no known formula", unknown="no_fit"), Worded("not seen", unknown="not_seen")


def bound(value: float | tuple[float, ...]) -> list[Any] | None:
    """A bound of zero does something, unlike other zeros, so bounds stand in a list."""
    return [plain_value(value)] if np.isfinite(value).any() else None


def action_entry(fit: Fit[ActionRule] | Fit[Gaussian] | None) -> Worded:
    if fit is None:
        return NO_FIT
    rule = fit.formula
    shared = {
        "activation": None if rule.activation == "none" else rule.activation,
        "scale": rule.scale,
        "shift": rule.shift,
        "low": bound(rule.low),
        "high": bound(rule.high),
    }
    if isinstance(rule, Gaussian):
        return Worded(
            f"{rule.describe_scale()}, {rule.describe_clip()}; it {rule.describe_std()}",
            **shared,
            mean_scale=None if set(rule.mean_scale) == {1} else rule.mean_scale,
            squashed=rule.squash == "tanh",
            bounding=rule.bounding,
            log_std=[plain_value(end) for end in rule.log_std_bounds],
            std_floor=rule.std_floor,
        )
    output = "the output" if rule.activation == "none" else rule.activation
    parts = [rule.describe_scale().replace("output", output).removeprefix("1 × ")]
    if rule.draws:
        parts.append(f"plus {rule.describe_noise()}")
        shared |= {"draws": rule.draws, "noise": rule.noise, "noise_bound": rule.noise_bound}
    if rule.is_clipped:
        parts.append(f"clipped to {rule.bounds}")
    return Worded(", ".join(parts), **shared, correlation=rule.correlation)
