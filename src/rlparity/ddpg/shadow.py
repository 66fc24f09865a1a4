"""A learner with the oracle beside it, which records how far each action and update is from its own."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from rlparity import budget
from rlparity.ddpg.contract import Spec, Update
from rlparity.ddpg.conventions import Conventions, Output
from rlparity.ddpg.gradients import squash
from rlparity.ddpg.oracle import Oracle
from rlparity.ddpg.variant import Variant
from rlparity.harness.networks import Weights, forward, network_of
from rlparity.harness.step_log import StepLog
from rlparity.records import Array, Signal, Tracer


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
        self.steps = StepLog(tracer, reference.dtype, self._pace, adopted.follows_schedule)

    def act(self, weights: Weights, observations: Array) -> None:
        actions, _ = squash(forward(weights, "actor", observations)[-1], self._adopted.output)
        self._tracer.add(Signal.ORACLE_OUTPUT, actions)

    def update(self, update: Update) -> None:
        predicted = self._oracle.follow(update)
        for variant in self._variants:
            predicted |= variant.follow(update)
        self.steps.add(update.before, update.after, predicted)
        if self._reference.dtype == "float32":
            targets = (name for name in predicted if name.startswith("target_"))
            scores = {name: self._target_score(update, name, predicted[name]) for name in targets}
            self._tracer.add_named(Signal.DIRECT_SCORE, scores)

    def _pace(self, network: str) -> float:
        conventions = self._adopted.conventions.get(network)
        return conventions.pace if conventions else self._reference.pace(network)

    def _target_score(self, update: Update, name: str, predicted: Array) -> float:
        towards, tau = update.after[name.removeprefix("target_")], self._pace(network_of(name))
        allowed = budget.average_budget(update.before[name], predicted, towards, tau, "float32")
        return float((np.abs(update.after[name] - predicted) / allowed).max())
