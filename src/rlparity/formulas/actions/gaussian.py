"""A Gaussian policy, from its outputs, its noise and the actions that it made of them."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from rlparity.core.records import Array
from rlparity.explain.fits import (
    UNBOUNDED,
    Fit,
    at_a_bound,
    changed,
    exact,
    interval,
    least_squares,
    number,
    reached,
)
from rlparity.formulas.actions.links import ACTIVATIONS, FEWEST_ROWS, floats

MEASURABLE_STD = 1e-3  # a smaller one is lost in the rounding of the mean


@dataclass(frozen=True)
class Samples:
    """One row for each action."""

    output: Array  # that the mean is made of
    spread: Array  # that the deviation is made of
    noise: Array
    action: Array
    # Spreads that did and did not get a gradient. They show a bound that is too low to see in an action.
    passing: Array | None = None
    blocked: Array | None = None


@dataclass(frozen=True)
class Gaussian:
    """`clip(scale * squash(mean + std * noise) + shift, low, high)`."""

    activation: str  # of the mean
    mean_scale: tuple[float, ...]
    squash: str
    scale: tuple[float, ...]
    shift: tuple[float, ...]
    low: tuple[float, ...]
    high: tuple[float, ...]
    bounding: str = "clip"  # of log σ; or "tanh" or "softplus"
    log_std_bounds: tuple[float, float] = UNBOUNDED
    std_floor: float = 0.0  # added to a softplus

    def mean(self, output: Array) -> Array:
        return np.asarray(self.mean_scale * ACTIVATIONS[self.activation](output))

    def mean_gradient(self, output: Array) -> Array:
        return np.asarray(self.mean_scale * (1 - (self.activation == "tanh") * np.tanh(output) ** 2))

    def log_std(self, spread: Array) -> Array:
        low, high = self.log_std_bounds
        if self.bounding == "softplus":
            return np.asarray(np.log(np.logaddexp(0, spread) + self.std_floor))
        if self.bounding == "tanh":
            return np.asarray(low + (high - low) * (np.tanh(spread) + 1) / 2)
        return np.asarray(spread.clip(low, high))

    def log_std_gradient(self, spread: Array) -> Array:
        return np.asarray((self.log_std(spread + 1e-7) - self.log_std(spread - 1e-7)) / 2e-7)

    def sample(self, output: Array, spread: Array, noise: Array) -> Array:
        return np.asarray(self.mean(output) + np.exp(self.log_std(spread)) * noise)

    def describe_std(self) -> str:
        low, high = self.log_std_bounds
        if self.bounding == "softplus":
            return "takes σ from a softplus" + (f" plus {number(self.std_floor)}" if self.std_floor else "")
        if low == high:
            return f"has a fixed σ of {number(np.exp(low))}"
        if self.bounding == "tanh":
            return f"squashes log σ into {interval(low, high)} with tanh"
        return (
            "reached no bound of log σ"
            if (low, high) == UNBOUNDED
            else f"clips log σ to {reached(low, high)}"
        )

    def describe_shape(self) -> str:
        mean = "the output" if self.activation == "none" else f"{number(self.mean_scale)} × tanh"
        draw = f"a Gaussian draw around {mean.removeprefix('1 × ')}"
        return draw if self.squash == "none" else f"tanh of {draw}"

    def describe_scale(self) -> str:
        scale = f"{number(self.scale)} × ".removeprefix("1 × ") + self.describe_shape()
        return f"{scale}, plus {number(self.shift)}" if any(self.shift) else scale

    def describe_clip(self) -> str:
        is_clipped = np.isfinite([self.low, self.high]).any()
        return f"clipped to {reached(self.low, self.high)}" if is_clipped else "not clipped"


def fit_gaussian(
    data: Samples, bounds: tuple[Array, Array], precision: float, hints: Sequence[Gaussian] = ()
) -> Fit[Gaussian] | None:
    """`bounds` are the environment's, which are the usual source of a scale. `hints` are tried last."""
    if len(data.action) < FEWEST_ROWS:
        return None

    def holds(policy: Gaussian) -> bool:
        mean, sample = policy.mean(data.output), policy.sample(data.output, data.spread, data.noise)
        squashed = ACTIVATIONS[policy.squash](sample)
        gradient = 1 - squashed**2 if policy.squash == "tanh" else 1
        tolerance = precision * np.abs(policy.scale) * (1 + gradient * (np.abs(mean) + np.abs(sample - mean)))
        predicted = np.clip(np.multiply(policy.scale, squashed) + policy.shift, policy.low, policy.high)
        if policy.bounding == "clip" and data.passing is not None and data.blocked is not None:
            low, high = policy.log_std_bounds
            if (data.passing < low).any() or ((data.blocked > low) & (data.blocked < min(high, 0))).any():
                return False
        return bool(((np.abs(predicted - data.action) <= tolerance) | np.isinf(sample)).all())

    def candidates() -> Iterator[Gaussian]:
        ones, seen = np.ones(data.action.shape[1]), (data.action.min(axis=0), data.action.max(axis=0))
        ranges = [(-ones, ones), bounds, seen] if np.isfinite(bounds).all() else [(-ones, ones), seen]
        scalings = dict.fromkeys((floats((high - low) / 2), floats((high + low) / 2)) for low, high in ranges)
        means = [("none", floats(ones)), *(("tanh", scale) for scale, _ in scalings)]
        for squash, mean, scaling in itertools.product(("tanh", "none"), means, scalings):
            start = Gaussian(
                mean[0],
                mean[1],
                squash,
                scaling[0],
                scaling[1],
                floats(-np.inf * ones),
                floats(np.inf * ones),
            )
            for policy in _with_std(start, data):
                yield policy
                yield changed(policy, low=floats(bounds[0] * ones), high=floats(bounds[1] * ones))
                yield changed(policy, low=floats(seen[0].min() * ones), high=floats(seen[1].max() * ones))

    # Over a narrow range any bound of σ can stand in for a scale, so the plainest comes first.
    with np.errstate(all="ignore"):
        plainest = sorted(
            candidates(), key=lambda one: (one.bounding != "clip", np.ptp(one.log_std_bounds) < 1)
        )
    return exact([*plainest, *hints], holds)


def _with_std(start: Gaussian, data: Samples) -> Iterator[Gaussian]:
    unscaled = (data.action - start.shift) / start.scale
    sample = np.arctanh(unscaled) if start.squash == "tanh" else unscaled
    std = (sample - start.mean(data.output)) / data.noise
    usable = ~at_a_bound(data.action) & (np.abs(data.noise) > 0.2) & (np.abs(data.output) < 10)
    usable &= (std > MEASURABLE_STD) & ((np.abs(sample) < 2.5) | (start.squash == "none"))
    if usable.sum() < FEWEST_ROWS:
        return
    std, spread = std[usable], data.spread[usable]
    log_std = np.log(std)
    raised, lowered = log_std[log_std > spread + 0.02], log_std[log_std < spread - 0.02]
    low, high = (
        float(np.median(rows)) if rows.size else none
        for rows, none in zip((raised, lowered), UNBOUNDED, strict=True)
    )
    if data.passing is not None and data.blocked is not None and not raised.size and (data.blocked < 0).any():
        low = float(data.blocked[data.blocked < 0].max() + data.passing.min()) / 2
    # A large σ saturates nearly every action, so the usual bound is tried as well.
    yield from (changed(start, log_std_bounds=(low, top)) for top in (high, 2.0))
    half, middle = least_squares([np.tanh(spread), np.ones(len(spread))], log_std, np.minimum(std, 1))
    yield changed(start, bounding="tanh", log_std_bounds=(float(middle - half), float(middle + half)))
    yield changed(
        start, bounding="softplus", std_floor=max(float(np.median(std - np.logaddexp(0, spread))), 0.0)
    )
