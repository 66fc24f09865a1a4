"""What happens between one layer's output and its next use: an activation, a scale, noise and a clip."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field

import numpy as np
import scipy.special

from rlparity.core.records import Array
from rlparity.explain.fits import Fit, at_a_bound, changed, exact, least_squares, number, reached

FEWEST_ROWS = 8  # a formula of three numbers must be confirmed by more rows than that


def _exponential(y: Array, alpha: float = 1.0) -> Array:
    return np.where(y > 0, y, alpha * np.expm1(np.minimum(y, 0)))


ACTIVATIONS: dict[str, Callable[[Array], Array]] = {
    "none": lambda y: y,
    "relu": lambda y: np.maximum(y, 0),
    "tanh": np.tanh,
    "sigmoid": scipy.special.expit,
    "hard tanh": lambda y: y.clip(-1, 1),
    "softsign": lambda y: y / (1 + np.abs(y)),
    "elu": _exponential,
    "selu": lambda y: 1.0507009873554805 * _exponential(y, 1.6732632423543772),
    "gelu": lambda y: y * scipy.special.ndtr(y),
    "gelu (tanh form)": lambda y: y / 2 * (1 + np.tanh(np.sqrt(2 / np.pi) * (y + 0.044715 * y**3))),
    "silu": lambda y: y * scipy.special.expit(y),
    "softplus": lambda y: np.logaddexp(0, y),
    "mish": lambda y: y * np.tanh(np.logaddexp(0, y)),
    "relu6": lambda y: y.clip(0, 6),
}
SHARED_NOISE = {
    "": "",
    "rows": ", the same for all rows",
    "dimensions": ", the same for all of an action's dimensions",
    "all": ", one value for all",
}
OUTPUT_ACTIVATIONS = ("none", "tanh", "sigmoid", "hard tanh", "softsign")


@dataclass(frozen=True)
class Activation:
    name: str
    leak: float = 0.0
    dropout: float = 0.0

    @property
    def function(self) -> str:
        return f"leaky relu ({number(self.leak)})" if self.leak else self.name

    def __str__(self) -> str:
        return f"{self.function} with dropout of {number(self.dropout)}" if self.dropout else self.function


def fit_activation(
    output: Array, used: Array, precision: float, dropouts: Iterable[float] = ()
) -> Fit[Activation] | None:
    """Dropout may come before the activation or after it, and be off in some rows."""

    def holds(activation: Activation) -> bool:
        def activated(values: Array) -> Array:
            return np.asarray(ACTIVATIONS[activation.name](values) + activation.leak * np.minimum(values, 0))

        def matching(predicted: Array) -> Array:
            return np.asarray(np.abs(predicted - used) <= precision * (np.abs(predicted) + 1))

        plain, factor = matching(activated(output)).all(axis=1), 1 / (1 - activation.dropout)
        if not activation.dropout:
            return bool(plain.all())
        kept = matching(factor * activated(output)) | matching(activated(factor * output))
        dropped = (used == 0) | matching(activated(0 * output))
        return bool((plain | (kept | dropped).all(axis=1)).all() and (kept & ~dropped)[~plain].any())

    negative = output < 0
    leak = float(np.median(used[negative] / output[negative])) if negative.any() else 0.0
    plain = [*map(Activation, ACTIVATIONS), Activation("relu", leak)]
    return exact((changed(one, dropout=rate) for rate in (0.0, *dropouts) for one in plain), holds)


@dataclass(frozen=True)
class Actions:
    """A network's outputs, and the actions that were made of them. One row for each action."""

    output: Array
    action: Array
    draws: Mapping[str, Array]  # random numbers that may be the noise, by how they are spread over the rows
    # Rows that come one step after the last.
    follows: Array = field(default_factory=lambda: np.zeros(0, bool))


@dataclass(frozen=True)
class ActionRule:
    """`clip(scale * activation(output) + shift + noise, low, high)`, with numbers for each action."""

    activation: str
    scale: tuple[float, ...]
    shift: tuple[float, ...]
    draws: str | None
    noise: tuple[float, ...]  # times the draws
    noise_bound: tuple[float, ...]
    correlation: float  # of the noise with the previous step's
    low: tuple[float, ...]
    high: tuple[float, ...]

    def squashed(self, output: Array) -> Array:
        squashed: Array = np.array(self.scale) * ACTIVATIONS[self.activation](output) + self.shift
        return squashed

    @property
    def is_clipped(self) -> bool:
        return bool(np.isfinite([self.low, self.high]).any())

    @property
    def bounds(self) -> str:
        return reached(self.low, self.high)

    def describe_scale(self) -> str:
        return f"{number(self.scale)} × output" + (f" + {number(self.shift)}" if any(self.shift) else "")

    def describe_noise(self) -> str:
        if self.draws is None:
            return "no noise"
        kind, _, shared = self.draws.partition("/")
        text = f"noise of size {number(self.noise)} ({kind}{SHARED_NOISE[shared]})"
        text += f", clipped to ±{number(self.noise_bound)}" if np.isfinite(self.noise_bound).any() else ""
        return text + (f", correlated by {number(self.correlation)} over time" if self.correlation else "")


def fit_actions(data: Actions, precision: float) -> Fit[ActionRule] | None:
    if len(data.output) < FEWEST_ROWS or data.output.shape != data.action.shape:
        return None
    clipped = at_a_bound(data.action)
    tolerance = precision * (np.abs(data.action).max(axis=0) + 1e-3)

    def holds(rule: ActionRule) -> bool:
        if rule.draws is not None and rule.draws not in data.draws:
            return False
        predicted, checked = rule.squashed(data.output), np.ones(data.action.shape, bool)
        noise = np.array(rule.noise) * (data.draws[rule.draws] if rule.draws else 0)
        if rule.correlation:
            if not data.follows.size:
                return False
            noise = noise + rule.correlation * np.roll(data.action - predicted, 1, axis=0)
            checked = data.follows[:, None] & ~np.roll(_at_extremes(data.action), 1, axis=0)
        predicted = (predicted + noise.clip(-np.array(rule.noise_bound), rule.noise_bound)).clip(
            rule.low, rule.high
        )
        return bool(
            checked.sum() >= FEWEST_ROWS and (np.abs(predicted - data.action) <= tolerance)[checked].all()
        )

    def candidates() -> Iterator[ActionRule]:
        for correlated in (False, True) if data.follows.any() else (False,):
            for draws in (None, *data.draws)[correlated:]:
                for activation in OUTPUT_ACTIVATIONS:
                    yield from _solve(data, activation, draws, correlated, ~clipped, tolerance)

    return exact(candidates(), holds)


def _at_extremes(action: Array) -> Array:
    extreme: Array = (action == action.min(axis=0)) | (action == action.max(axis=0))
    return extreme


def _solve(
    data: Actions, activation: str, draws: str | None, correlated: bool, free: Array, tolerance: Array
) -> Iterator[ActionRule]:
    squashed, action = ACTIVATIONS[activation](data.output), data.action
    noise = data.draws[draws] if draws else np.zeros(action.shape)
    free = free & ~_at_extremes(action)
    if correlated:
        free = free & np.roll(free, 1, axis=0) & data.follows[:, None]
    solutions = []
    for j in range(action.shape[1]):
        rows = free[:, j]
        if rows.sum() < FEWEST_ROWS - 2:
            return
        if rows.sum() > 4 * FEWEST_ROWS:  # small draws are not clipped
            rows = rows & (
                np.abs(noise[:, j]) <= np.quantile(np.abs(noise[rows, j]), max(0.1, 24 / rows.sum()))
            )
        columns = [squashed[:, j], np.ones(len(action)), noise[:, j]]
        columns += [np.roll(action[:, j], 1), np.roll(squashed[:, j], 1)] if correlated else []
        solutions.append(least_squares((column[rows] for column in columns), action[rows, j]))
    scale, shift, size, *earlier = np.transpose(solutions)
    correlation = float(np.mean(earlier[0])) if correlated else 0.0
    shift = shift / (1 - correlation)
    unbounded = (np.inf,) * len(scale)
    rule = ActionRule(
        activation,
        floats(scale),
        floats(shift),
        draws,
        floats(size),
        unbounded,
        correlation,
        floats(-np.array(unbounded)),
        unbounded,
    )
    added = np.where(free, np.abs(action - rule.squashed(data.output)), 0).max(axis=0)
    for bound in (unbounded, floats(added)) if draws and not correlated else (unbounded,):
        rule = changed(rule, noise_bound=bound)
        yield rule
        predicted = rule.squashed(data.output) + (size * noise).clip(-np.array(bound), bound)
        low, high = action.min(axis=0), action.max(axis=0)
        reached = [(predicted < low - tolerance).any(axis=0), (predicted > high + tolerance).any(axis=0)]
        # An action that never reached a bound is given the one that the others share, if that holds.
        yield (
            changed(
                rule, low=floats(np.full(len(low), low.min())), high=floats(np.full(len(low), high.max()))
            )
            if all(map(np.any, reached))
            else rule
        )
        yield changed(
            rule,
            low=floats(np.where(reached[0], low, -np.inf)),
            high=floats(np.where(reached[1], high, np.inf)),
        )
        yield changed(rule, low=floats(low), high=floats(high))


def floats(values: Array) -> tuple[float, ...]:
    return tuple(map(float, values))


@dataclass(frozen=True)
class Penalty:
    """Weights of terms that the actor's loss adds to what it gets back from the critic."""

    action: float = 0.0  # of the mean squared action, before its scale
    output: float = 0.0  # of the mean squared output, before its activation
    # These make a penalty larger without being one. The scale counts as its square.
    action_scale: float = 1.0
    loss_weight: float = 1.0

    def __str__(self) -> str:
        terms = [
            (self.action, "the mean squared action"),
            (self.output, "the mean squared output before its activation"),
        ]
        return " and ".join(f"{number(weight)} × {term}" for weight, term in terms if weight) or "no penalty"


def fit_penalty(
    rule: ActionRule,
    output: Array,
    gradient: Array,
    upstream: Array,
    upstream_size: Array,
    entries: int,
    precision: float,
) -> Fit[Penalty] | None:
    """`upstream` is the gradient at the action, and `entries` the number of actions in the loss's mean."""
    activation, step = ACTIVATIONS[rule.activation], 1e-6
    slope = (activation(output + step) - activation(output - step)) / (2 * step)
    action = rule.squashed(output)
    passed = slope * np.array(rule.scale) * upstream * ((action >= rule.low) & (action <= rule.high))
    terms = [2 * activation(output) * slope / entries, 2 * output / entries]

    def holds(penalty: Penalty) -> bool:
        size = (
            upstream_size * np.abs(rule.scale)
            + abs(penalty.action) * (1 / entries + np.abs(terms[0]))
            + np.abs(penalty.output * terms[1])
        )
        predicted = passed + penalty.action * terms[0] + penalty.output * terms[1]
        return bool((np.abs(predicted - gradient) <= precision * size).all())

    rest, weights = (gradient - passed).ravel(), 1 / (upstream_size.ravel() + upstream_size.mean() + 1e-30)
    alone = [float(least_squares([term.ravel()], rest, weights)[0]) for term in terms]
    both = map(float, least_squares((term.ravel() for term in terms), rest, weights))
    sizes = [(0.0, 0.0), (alone[0], 0.0), (0.0, alone[1]), tuple(both)]
    return exact((Penalty(*size) for size in sizes), holds)
