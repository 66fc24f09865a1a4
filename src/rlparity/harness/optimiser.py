"""Adam under any of its conventions. It can follow a sample of entries, which makes fits quick."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

import numpy as np

from rlparity.harness.networks import Weights
from rlparity.records import Array

BETA_1, BETA_2, EPSILON = 0.9, 0.999, 1e-8
SAMPLED_ENTRIES = 48  # of each tensor: a fit then costs little more for a wide network

Entries = Mapping[str, Array]  # indices into each flattened tensor


@dataclass(frozen=True, kw_only=True)
class Stepping:
    """All that decides the step, given the gradient."""

    pace: float  # the learning rate, or a target's tau
    beta_1: float = BETA_1
    beta_2: float = BETA_2
    epsilon: float = EPSILON
    epsilon_before_correction: bool = False
    clipping: Literal["value", "tensor", "global"] | None = None
    threshold: float = math.inf
    decay_kind: Literal["l2", "decoupled"] | None = None
    decay: float = 0.0
    decays_biases: bool = True


def all_entries(tensors: Weights) -> Entries:
    return {name: np.arange(tensor.size) for name, tensor in tensors.items()}


def some_entries(tensors: Weights) -> Entries:
    rng = np.random.default_rng(0)
    return {name: rng.permutation(tensor.size)[:SAMPLED_ENTRIES] for name, tensor in tensors.items()}


def shaped_like(tensors: Weights, flat: Array) -> Weights:
    """The reverse of picking all entries."""
    parts = np.split(flat, np.cumsum([tensor.size for tensor in tensors.values()])[:-1])
    return {name: part.reshape(tensors[name].shape) for name, part in zip(tensors, parts, strict=True)}


def pick(weights: Weights, entries: Entries) -> Array:
    return np.concatenate([weights[name].ravel()[indices] for name, indices in entries.items()])


@dataclass(frozen=True)
class Pull:
    """What moves an online network in one update, entry by entry."""

    weights: Array
    gradient: Array
    is_kernel: Array
    tensor_norms: Array
    global_norm: float | Array

    @classmethod
    def on(cls, entries: Entries, weights: Weights, gradient: Weights) -> "Pull":
        norms = [np.linalg.norm(gradient[name]) for name in entries]
        counts = [len(indices) for indices in entries.values()]
        return cls(
            pick(weights, entries),
            pick(gradient, entries),
            np.repeat([name.endswith("kernel") for name in entries], counts),
            np.repeat(norms, counts),
            float(np.linalg.norm(norms)),
        )


class Optimiser:
    """Adam, after clipping and weight decay."""

    def __init__(self, conventions: Stepping) -> None:
        self._conventions = conventions
        self._steps = 0
        self._mean = self._square = np.zeros(1)

    def step(self, pull: Pull, scheduled: float = 1.0) -> Array:
        """`scheduled` is the share of the learning rate that applies to this update."""
        adam, weights, gradient = self._conventions, pull.weights, pull.gradient
        if adam.clipping == "value":
            gradient = gradient.clip(-adam.threshold, adam.threshold)
        elif adam.clipping:
            norm = pull.tensor_norms if adam.clipping == "tensor" else pull.global_norm
            gradient = gradient * adam.threshold / np.maximum(norm, adam.threshold)
        if adam.decay_kind:
            decay = adam.decay * weights * (pull.is_kernel | adam.decays_biases)
            if adam.decay_kind == "l2":
                gradient = gradient + decay
            else:
                weights = weights - scheduled * adam.pace * decay
        self._steps += 1
        self._mean = adam.beta_1 * self._mean + (1 - adam.beta_1) * gradient
        self._square = adam.beta_2 * self._square + (1 - adam.beta_2) * gradient**2
        correction = np.sqrt(1 - adam.beta_2**self._steps)
        epsilon = adam.epsilon if adam.epsilon_before_correction else adam.epsilon * correction
        rate = scheduled * adam.pace * correction / (1 - adam.beta_1**self._steps)
        stepped: Array = weights - rate * self._mean / (np.sqrt(self._square) + epsilon)
        return stepped
