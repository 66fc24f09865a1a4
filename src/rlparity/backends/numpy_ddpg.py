"""The DDPG oracle as a learner."""

from rlparity.backends.numpy_parts import HoldsWeights
from rlparity.ddpg.contract import Batch, Spec, weight_shapes
from rlparity.ddpg.oracle import Oracle, policy
from rlparity.records import Array


class NumpyLearner(HoldsWeights):
    trainer_class = None  # the shared loop is its own

    def __init__(self, spec: Spec) -> None:
        super().__init__(weight_shapes(spec), spec.seed, spec.dtype)
        self.spec, self.oracle = spec, Oracle(spec)

    def act(self, observations: Array) -> Array:
        return policy(self.weights, observations)

    def update(self, batch: Batch) -> None:
        targets = self.oracle.td_targets(self.weights, batch)
        self.weights |= self.oracle.update_critic(self.weights, batch, targets)
        self.weights |= self.oracle.update_actor(self.weights, batch)
        self.weights |= self.oracle.update_targets(self.weights)
