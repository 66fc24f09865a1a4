"""How well a set of conventions reproduces one network's updates, and the numbers that do so best."""

import dataclasses
import functools
import itertools
from collections.abc import Sequence
from typing import TypeVar

import numpy as np
import scipy

from rlparity import budget
from rlparity.ddpg.contract import select
from rlparity.ddpg.conventions import Conventions, Loss
from rlparity.ddpg.gradients import Gradients
from rlparity.ddpg.probes import Trace
from rlparity.ddpg.suspects import Number
from rlparity.ddpg.variant import Optimiser, Pull, Variant, pick, polyak_step
from rlparity.records import Array

SAMPLED_ENTRIES = 48  # of each tensor: a fit then costs little more for a wide network
LOSS_FIELDS = tuple(field.name for field in dataclasses.fields(Loss))
LARGEST_EXPONENT = 30  # keeps a fit that runs away finite
MOST_DIGITS = 9
NEGLIGIBLE_SCORE = 0.1

L = TypeVar("L", bound=Loss)


def whole_score(network: str, conventions: Conventions, traces: Sequence[Trace]) -> float:
    """Over every entry, by the rule that the rung itself uses."""
    scores: list[float] = []
    for trace in traces:
        variant = Variant(network, _as_probed(conventions, trace))
        for update in trace.updates:
            scores += (update.score(*item, conventions.pace) for item in variant.follow(update).items())
    return float(np.max(scores))


def _as_probed(loss: L, trace: Trace) -> L:
    return dataclasses.replace(loss, clip_low=-np.inf, clip_high=np.inf) if trace.unclipped else loss


class Fitter:
    """Works on a sample of the network's entries in one seed's probes."""

    def __init__(self, network: str, traces: Sequence[Trace]) -> None:
        self._network, self._traces, self._dtype = network, traces, traces[0].reference.dtype
        rng = np.random.default_rng(0)
        self._entries = {
            name: rng.permutation(tensor.size)[:SAMPLED_ENTRIES]
            for name, tensor in select(traces[0].updates[0].before, network).items()
        }
        observed, budgets = [], []
        for trace in traces:
            pace = trace.reference.pace(network)
            for update in trace.updates:
                observed.append(pick(update.after, self._entries))
                whole = {name: update.budget(name, update.after[name], pace) for name in self._entries}
                budgets.append(pick(whole, self._entries))
        self._observed, self._budgets = np.concatenate(observed), np.concatenate(budgets)
        self._pulls = functools.lru_cache(maxsize=256)(self._compute_pulls)

    def misfit(self, conventions: Conventions) -> float:
        """Logarithmic, so that mending one of two faults already counts."""
        return float(np.log1p(np.abs(self._residuals(conventions))).mean())

    def score(self, conventions: Conventions) -> float:
        return budget.score(self._residuals(conventions), np.ones(1), self._dtype)

    def guess(self, conventions: Conventions, numbers: Sequence[Number]) -> Conventions:
        grid = itertools.product(*(number.starts(getattr(conventions, number.name)) for number in numbers))
        return min((_with(conventions, numbers, values) for values in grid), key=self.misfit)

    def refine(
        self, conventions: Conventions, numbers: Sequence[Number], rounds: int, steps: int
    ) -> Conventions:
        def decoded(point: Array) -> Conventions:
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

    def nudged(self, conventions: Conventions, numbers: Sequence[Number]) -> Conventions:
        """The best of a few values nearby: steps that flip sign leave dips in which a fit can stall."""
        for number in numbers:
            here = _encode(number, getattr(conventions, number.name))
            reach = np.ptp(number.guesses) / len(number.guesses) if number.scale == "linear" else 1.0
            nearby = (_decode(number, here + reach * share) for share in np.linspace(-0.5, 0.5, 9))
            conventions = min((_with(conventions, [number], [value]) for value in nearby), key=self.misfit)
        return conventions

    def rounded(self, conventions: Conventions, numbers: Sequence[Number]) -> Conventions:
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

    def _residuals(self, conventions: Conventions) -> Array:
        predicted = []
        if self._network.startswith("target_"):
            updates = (update for trace in self._traces for update in trace.updates)
            predicted += [polyak_step(update, self._entries, conventions) for update in updates]
        else:
            loss = Loss(**{name: getattr(conventions, name) for name in LOSS_FIELDS})
            for pulls in self._pulls(loss):
                predicted += map(Optimiser(conventions).step, pulls)
        residuals: Array = (np.concatenate(predicted) - self._observed) / self._budgets
        return residuals

    def _compute_pulls(self, loss: Loss) -> list[list[Pull]]:
        followers = [Gradients(self._network, _as_probed(loss, trace)) for trace in self._traces]
        return [
            [Pull.on(self._entries, update.before, gradients.at(update)) for update in trace.updates]
            for trace, gradients in zip(self._traces, followers, strict=True)
        ]


def _with(conventions: Conventions, numbers: Sequence[Number], values: Sequence[float]) -> Conventions:
    changes = {number.name: float(value) for number, value in zip(numbers, values, strict=True)}
    return dataclasses.replace(conventions, **changes)  # type: ignore[arg-type]


def _encode(number: Number, value: float) -> float:
    if number.scale == "linear":
        return value
    return float(np.log(value if number.scale == "positive" else 1 - value))


def _decode(number: Number, coordinate: float) -> float:
    if number.scale == "linear":
        return coordinate
    size = float(np.exp(np.clip(coordinate, -LARGEST_EXPONENT, LARGEST_EXPONENT)))
    return size if number.scale == "positive" else max(1 - size, 0.0)
