"""The PPO reference as a learner."""

from collections.abc import Sequence

from rlparity.algorithms.networks import forward
from rlparity.algorithms.ppo.contract import Batch, Rollout, Spec, weight_shapes
from rlparity.algorithms.ppo.reference import Evaluation, Objective, Reference, estimate
from rlparity.algorithms.ppo.variants import Conventions
from rlparity.backends.numpy import HoldsWeights
from rlparity.core.records import Array


class NumpyLearner(HoldsWeights):
    def __init__(self, spec: Spec) -> None:
        super().__init__(weight_shapes(spec), spec.seed, spec.dtype)
        self.rules = Conventions.reference(spec)
        self.reference = Reference(self.rules)

    def act(self, observations: Array) -> Array:
        return forward(self.weights, "actor", observations, hidden=self.rules.hidden)[-1]

    def evaluate(self, observations: Array, actions: Array) -> Sequence[Array]:
        return Evaluation(self.weights, observations, actions, self.rules).outputs

    def advantages(self, rollout: Rollout) -> Sequence[Array]:
        return estimate(self.weights, rollout, self.rules)

    def update(self, batch: Batch) -> Sequence[Array]:
        objective = Objective(self.weights, batch, self.rules)
        self.set_weights(self.reference.step(self.weights, objective.gradient()))
        return objective.losses
