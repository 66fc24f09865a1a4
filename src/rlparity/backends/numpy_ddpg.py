"""The oracle as a learner."""

import numpy as np

from rlparity.ddpg.contract import Batch, Spec, Weights
from rlparity.ddpg.oracle import Oracle, initial_weights, policy
from rlparity.records import Array


class NumpyLearner:
    trainer_class = None  # the shared loop is its own

    def __init__(self, spec: Spec) -> None:
        self.spec = spec
        self.oracle = Oracle(spec)
        self.weights = initial_weights(spec, np.random.default_rng(spec.seed))

    def get_weights(self) -> Weights:
        return {name: tensor.copy() for name, tensor in self.weights.items()}

    def set_weights(self, weights: Weights) -> None:
        self.weights = {name: np.array(weights[name], dtype=self.spec.dtype) for name in self.weights}

    def act(self, observations: Array) -> Array:
        return policy(self.weights, observations)

    def update(self, batch: Batch) -> None:
        targets = self.oracle.td_targets(self.weights, batch)
        self.weights |= self.oracle.update_critic(self.weights, batch, targets)
        self.weights |= self.oracle.update_actor(self.weights, batch)
        self.weights |= self.oracle.update_targets(self.weights)
