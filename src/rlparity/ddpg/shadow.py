"""A learner with the oracle beside it, which records how far each action and update is from its own."""

import functools
from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from rlparity import budget
from rlparity.ddpg.contract import Spec, Update, Weights, network_of, select
from rlparity.ddpg.conventions import Conventions, Output
from rlparity.ddpg.gradients import squash
from rlparity.ddpg.oracle import Oracle, forward
from rlparity.ddpg.variant import Variant
from rlparity.records import Array, Signal, Tracer

CLEAR_STEP = 0.01  # of the learning rate: the ratio of smaller steps is mostly rounding
OTHER_RATE = 1e-5  # beyond constants rounded to float32


@dataclass(frozen=True)
class Adopted:
    """A learner's conventions that the user allows, and that the oracle therefore takes on."""

    causes: tuple[str, ...] = ()
    output: Output = "tanh"
    conventions: Mapping[str, Conventions] = field(default_factory=dict)  # by network
    follows_schedule: bool = False


class Shadow:
    def __init__(self, reference: Spec, adopted: Adopted, tracer: Tracer) -> None:
        self._reference, self._adopted, self._tracer = reference, adopted, tracer
        self._oracle = Oracle(reference)
        self._variants = [Variant(*item) for item in adopted.conventions.items()]
        self._updates = 0
        self.followed_schedule = False

    def act(self, weights: Weights, observations: Array) -> None:
        actions, _ = squash(forward(weights, "actor", observations)[-1], self._adopted.output)
        self._tracer.add(Signal.ORACLE_OUTPUT, actions)

    def update(self, update: Update) -> None:
        predicted = self._oracle.follow(update)
        for variant in self._variants:
            predicted |= variant.follow(update)
        ratios, spreads = {}, {}
        for network in ("critic", "actor"):
            ratios[network], spreads[network] = self._step_ratio(update, select(predicted, network), network)
            # Not on the first update: a rate that starts wrong is no schedule.
            if self._adopted.follows_schedule and self._updates:
                self.followed_schedule |= abs(ratios[network] - 1) > OTHER_RATE
                for name, before in select(update.before, network).items():
                    predicted[name] = before + ratios[network] * (predicted[name] - before)
        self._updates += 1
        self._tracer.add_named(Signal.STEP_RATIO, ratios)
        self._tracer.add_named(Signal.STEP_SPREAD, spreads)
        errors = {name: np.abs(update.after[name] - tensor) for name, tensor in predicted.items()}
        self._tracer.add_named(Signal.RESIDUAL, {name: error.max() for name, error in errors.items()})
        if self._reference.dtype == "float32":
            self._add_scores(update, predicted, errors)

    def _pace(self, network: str) -> float:
        conventions = self._adopted.conventions.get(network)
        return conventions.pace if conventions else self._reference.pace(network)

    def _step_ratio(self, update: Update, predicted: Weights, network: str) -> tuple[float, float]:
        actual, expected = (
            np.concatenate([(weights[name] - update.before[name]).ravel() for name in predicted])
            for weights in (update.after, predicted)
        )
        clear = np.abs(expected) > CLEAR_STEP * self._pace(network)
        if not clear.any():
            return 1.0, 0.0
        low, middle, high = np.percentile(actual[clear] / expected[clear], [25, 50, 75])
        return middle, high - low

    def _add_scores(self, update: Update, predicted: Weights, errors: Weights) -> None:
        online, targets = {}, {}
        for name, error in errors.items():
            before, pace = update.before[name], self._pace(network_of(name))
            if name.startswith("target_"):
                towards = update.after[name.removeprefix("target_")]
                allowed = budget.average_budget(before, predicted[name], towards, pace, "float32")
                targets[name] = (error / allowed).max()
            else:
                allowed = budget.step_budget(before, predicted[name], pace, "float32")
                online[name] = budget.score(error, allowed, "float32")
        self._tracer.add_named(Signal.SCORE, online)
        self._tracer.add_named(Signal.AVERAGE_SCORE, targets)


def fingerprint(values: Array) -> float:
    """One number for a tensor: two fingerprints differ by about the tensors' root mean square difference."""
    return float(_projection(values.size) @ values.ravel())


@functools.cache
def _projection(size: int) -> Array:
    projection: Array = np.random.default_rng(0).standard_normal(size) / np.sqrt(size)
    return projection
