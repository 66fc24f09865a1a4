"""The PPO oracle as a learner."""

from collections.abc import Sequence

from rlparity.backends.numpy_parts import HoldsWeights
from rlparity.harness.networks import forward
from rlparity.ppo.advantages import estimate
from rlparity.ppo.contract import Batch, Rollout, Spec, weight_shapes
from rlparity.ppo.conventions import Conventions
from rlparity.ppo.oracle import Evaluation, Objective, Oracle
from rlparity.records import Array


class NumpyLearner(HoldsWeights):
    def __init__(self, spec: Spec) -> None:
        super().__init__(weight_shapes(spec), spec.seed, spec.dtype)
        self.rules = Conventions.reference(spec)
        self.oracle = Oracle(self.rules)

    def act(self, observations: Array) -> Array:
        return forward(self.weights, "actor", observations, hidden=self.rules.hidden)[-1]

    def evaluate(self, observations: Array, actions: Array) -> Sequence[Array]:
        return Evaluation(self.weights, observations, actions, self.rules).outputs

    def advantages(self, rollout: Rollout) -> Sequence[Array]:
        return estimate(self.weights, rollout, self.rules)

    def update(self, batch: Batch) -> Sequence[Array]:
        objective = Objective(self.weights, batch, self.rules)
        self.set_weights(self.oracle.step(self.weights, objective.gradient()))
        return objective.losses
