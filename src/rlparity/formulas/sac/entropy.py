"""SAC's entropy terms: an action's log-probability, its place in the actor's loss, and the loss of α."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum

import numpy as np

from rlparity.core.records import Array
from rlparity.explain.fits import Fit, changed, exact, least_squares, number
from rlparity.formulas.actions.gaussian import Gaussian

ROUNDING = 2.5e-7  # relative, of a few operations in float32
# Of 1 - tanh². XLA's tanh is a polynomial, with which this is off by up to 5.5e-7, and NumPy's by 1.4e-7.
TANH_ROUNDING = 6e-7
USUAL_EPSILON, LARGEST_EPSILON = 1e-6, 1e-5
FEWEST_STEPS = 4


class Alpha(StrEnum):
    FIXED = "a fixed weight"
    LEARNT = "the learnt α"
    STEPPED = "α as this update has changed it"
    LOG = "log α"


@dataclass(frozen=True)
class LogProb:
    """The Gaussian's, less `sign * log(scale * (1 - tanh²) + epsilon)`, which corrects for the squashing."""

    sign: int = 1
    squashes_again: bool = False  # takes that tanh of the action, which has been through one already
    scaled: bool = False
    averaged: bool = False  # over the action's dimensions, where it should be summed
    epsilon: float | None = 0.0  # None stands for any small one

    def __str__(self) -> str:
        if not self.sign:
            return "does not correct log π for a tanh"
        inner = "1 - tanh² of the squashed action" if self.squashes_again else "1 - tanh²"
        inner = f"scale × ({inner})" if self.scaled else inner
        if self.epsilon != 0:
            inner += " + a small number" if self.epsilon is None else f" + {number(self.epsilon)}"
        return f"corrects log π by log({inner})" + (", with the wrong sign" if self.sign < 0 else "")


PLAIN_LOG_PROB = LogProb()


def log_prob_forms(policy: Gaussian) -> list[LogProb]:
    corrected = [LogProb(), LogProb(scaled=True), LogProb(-1), LogProb(squashes_again=True)]
    forms = [*corrected * (policy.squash == "tanh"), LogProb(0)]
    return [changed(form, averaged=averaged) for averaged in (False, True) for form in forms]


def with_epsilons(form: LogProb) -> list[LogProb]:
    return [changed(form, epsilon=epsilon) for epsilon in (0.0, USUAL_EPSILON, None)[: 3 if form.sign else 1]]


@dataclass(frozen=True)
class Draws:
    """A policy's draws for some batches: each array is `(batches, rows, dimensions)`."""

    policy: Gaussian
    output: Array
    spread: Array
    noise: Array
    action_scale: Array  # the environment's
    alphas: Mapping[str, Array]  # `(batches, 1)`, for each thing that may weight the entropy
    _log_probs: dict[LogProb, tuple[Array, Array]] = field(default_factory=dict)

    def log_prob(self, form: LogProb) -> tuple[Array, Array]:
        """Also how far float32 may be off: much, where σ is tiny or tanh saturates."""
        if form not in self._log_probs:
            log_std, sample = (
                self.policy.log_std(self.spread),
                self.policy.sample(self.output, self.spread, self.noise),
            )
            values = -(self.noise**2) / 2 - log_std - np.log(2 * np.pi) / 2
            slack = ROUNDING * (np.abs(sample * self.noise) * np.exp(-log_std) + np.abs(log_std))
            if form.sign:
                sample = np.tanh(sample) if form.squashes_again else sample
                scale = self.action_scale if form.scaled else 1
                correction = np.log(4 * scale) - 2 * np.logaddexp(sample, -sample)
                if form.epsilon:
                    correction = np.logaddexp(correction, np.log(form.epsilon))
                rounding = TANH_ROUNDING * scale * bool(form.epsilon)
                rounding = LARGEST_EPSILON if form.epsilon is None else rounding
                values = values - form.sign * correction
                slack = slack + rounding * np.exp(-correction.clip(-50)) + 2 * ROUNDING * np.abs(sample)
            reduce = np.mean if form.averaged else np.sum
            self._log_probs[form] = reduce(values, axis=-1), reduce(slack, axis=-1)
        return self._log_probs[form]


@dataclass(frozen=True)
class Entropy:
    """`weight` × `alpha` × log π."""

    alpha: str = Alpha.FIXED
    weight: float = 0.0
    log_prob: LogProb = PLAIN_LOG_PROB

    def term(self, draws: Draws) -> tuple[Array, Array]:
        values, slack = draws.log_prob(self.log_prob)
        weight = self.weight * draws.alphas.get(self.alpha, np.nan)
        return weight * values, np.abs(weight) * slack


def describe_entropy_weight(alpha: str, weight: float) -> str:
    if alpha == Alpha.FIXED or not weight:
        return f"weights the entropy by {number(weight)}" if weight else "has no entropy term"
    return f"weights the entropy by {f'{number(weight)} × '.removeprefix('1 × ')}{alpha}"


def fit_actor_entropy(
    draws: Draws,
    gradients: Sequence[Array],
    upstream: Array,
    upstream_size: Array,
    loss_weight: float,
    precision: float,
) -> Fit[Entropy] | None:
    """From the gradients at the mean's output and, if a layer gives it, the deviation's.

    `upstream` is the gradient that the critics send back to the action.
    """
    policy, (_, rows, size) = draws.policy, draws.output.shape
    sample, std = policy.sample(draws.output, draws.spread, draws.noise), np.exp(policy.log_std(draws.spread))
    squashed = np.tanh(sample) if policy.squash == "tanh" else 0 * sample
    action = policy.scale * (squashed if policy.squash == "tanh" else sample) + policy.shift
    passed = upstream * policy.scale * (1 - squashed**2) * ((action >= policy.low) & (action <= policy.high))
    chains = [policy.mean_gradient(draws.output), std * draws.noise * policy.log_std_gradient(draws.spread)]
    rest = np.array([gradient - passed * chain for gradient, chain in zip(gradients, chains, strict=False)])
    # Elsewhere the gradient is a small difference of large terms.
    usable = np.broadcast_to((np.abs(squashed) < 0.98) & (std > 0.02), rest.shape)

    def unit(alpha: str, form: LogProb) -> tuple[Array, Array]:
        """The term's gradients at a weight of one, and their usual size."""
        weight = (
            loss_weight
            * draws.alphas.get(alpha, np.full((1, 1), np.nan))[..., None]
            / rows
            / size**form.averaged
        )
        by_sample = (
            2 * form.sign * (np.tanh(squashed) * (1 - squashed**2) if form.squashes_again else squashed)
        )
        parts = [by_sample * chains[0], by_sample * chains[1] - policy.log_std_gradient(draws.spread)]
        return weight * np.array(parts[: len(rest)]), np.abs(weight)

    def holds(entropy: Entropy) -> bool:
        term, usual = unit(entropy.alpha, entropy.log_prob)
        sizes = upstream_size * np.abs(policy.scale) + abs(entropy.weight) * usual * (10 + 0.1 / std)
        tolerance = precision * sizes * (1 + np.abs(chains[1]))
        return bool((np.abs(rest - entropy.weight * term) <= tolerance)[usable].all())

    def candidates() -> Iterator[Entropy]:
        forms = [form for form in log_prob_forms(policy) if not form.scaled]
        learnt = [alpha for alpha in draws.alphas if alpha != Alpha.FIXED]
        yield from (Entropy(alpha, 1.0, form) for form, alpha in itertools.product(forms, learnt))
        for form, alpha in itertools.product(forms, draws.alphas):
            yield Entropy(alpha, float(least_squares([unit(alpha, form)[0][usable]], rest[usable])[0]), form)

    return exact(candidates(), holds) if usable.mean() > 0.1 else None


@dataclass(frozen=True)
class Temperature:
    """`-weight` × (α or its log) × the mean of (log π + `target_entropy`)."""

    source: str  # of log π
    multiplies: str
    weight: float
    target_entropy: float


def fit_temperature(
    parameter: Array, gradient: Array, draws: Mapping[str, Draws], log_prob: LogProb, precision: float
) -> Fit[Temperature] | None:
    """One value of log α and its gradient for each batch of each of the `draws`."""
    factors = {"log α": np.ones(len(parameter)), "α": np.exp(parameter)}
    means = {source: np.mean(one.log_prob(log_prob), axis=-1) for source, one in draws.items()}

    def holds(loss: Temperature) -> bool:
        if loss.source not in means:
            return False
        mean, slack = means[loss.source]
        errors = gradient / (-loss.weight * factors[loss.multiplies]) - mean - loss.target_entropy
        return bool(
            (np.abs(errors) <= slack + precision * (np.abs(mean) + abs(loss.target_entropy) + 1)).all()
        )

    def candidates() -> Iterator[Temperature]:
        for source, multiplies in itertools.product(draws, factors):
            for weight in (1.0, -1.0, float(draws[source].noise.shape[1])):
                # Where tanh saturates, an update tells little about log π.
                mean, slack = means[source]
                targets = gradient / (-weight * factors[multiplies]) - mean
                target = np.average(targets, weights=(slack + precision) ** -2.0)
                yield Temperature(source, multiplies, weight, float(target))

    return exact(candidates(), holds) if len(parameter) >= FEWEST_STEPS else None
