"""The DDPG reference as a learner."""

from rlparity.algorithms.ddpg.contract import Batch, Spec, weight_shapes
from rlparity.algorithms.ddpg.reference import Reference, policy
from rlparity.backends.numpy import HoldsWeights
from rlparity.core.records import Array


class NumpyLearner(HoldsWeights):
    trainer_class = None  # the shared loop is its own

    def __init__(self, spec: Spec) -> None:
        super().__init__(weight_shapes(spec), spec.seed, spec.dtype)
        self.spec, self.reference = spec, Reference(spec)

    def act(self, observations: Array) -> Array:
        return policy(self.weights, observations)

    def update(self, batch: Batch) -> None:
        targets = self.reference.td_targets(self.weights, batch)
        self.weights |= self.reference.update_critic(self.weights, batch, targets)
        self.weights |= self.reference.update_actor(self.weights, batch)
        self.weights |= self.reference.update_targets(self.weights)
