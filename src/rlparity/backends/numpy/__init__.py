"""What the NumPy learners share."""

import numpy as np

from rlparity.algorithms.networks import Weights, initial_weights
from rlparity.core.records import Shapes


class HoldsWeights:
    def __init__(self, shapes: Shapes, seed: int, dtype: str) -> None:
        self.weights, self._dtype = initial_weights(shapes, seed, dtype), dtype

    def get_weights(self) -> Weights:
        return {name: tensor.copy() for name, tensor in self.weights.items()}

    def set_weights(self, weights: Weights) -> None:
        self.weights = {name: np.array(weights[name], dtype=self._dtype) for name in self.weights}
