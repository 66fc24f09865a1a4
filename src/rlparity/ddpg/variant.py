"""The oracle under other conventions. It can follow a sample of entries, which makes fits quick."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from rlparity.ddpg.contract import Update, Weights, select
from rlparity.ddpg.conventions import Conventions
from rlparity.ddpg.gradients import Gradients
from rlparity.records import Array

Entries = Mapping[str, Array]  # indices into each flattened tensor of one network


def pick(weights: Weights, entries: Entries) -> Array:
    return np.concatenate([weights[name].ravel()[indices] for name, indices in entries.items()])


@dataclass(frozen=True)
class Pull:
    """What moves an online network in one update, entry by entry."""

    weights: Array
    gradient: Array
    is_kernel: Array
    tensor_norms: Array
    global_norm: float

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

    def __init__(self, conventions: Conventions) -> None:
        self._conventions = conventions
        self._steps = 0
        self._mean = self._square = np.zeros(1)

    def step(self, pull: Pull) -> Array:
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
                weights = weights - adam.pace * decay
        self._steps += 1
        self._mean = adam.beta_1 * self._mean + (1 - adam.beta_1) * gradient
        self._square = adam.beta_2 * self._square + (1 - adam.beta_2) * gradient**2
        correction = np.sqrt(1 - adam.beta_2**self._steps)
        epsilon = adam.epsilon if adam.epsilon_before_correction else adam.epsilon * correction
        rate = adam.pace * correction / (1 - adam.beta_1**self._steps)
        stepped: Array = weights - rate * self._mean / (np.sqrt(self._square) + epsilon)
        return stepped


def polyak_step(update: Update, entries: Entries, conventions: Conventions) -> Array:
    online = update.before if conventions.follows_old_weights else update.after
    target = pick(update.before, entries)
    towards = pick(online, {name.removeprefix("target_"): indices for name, indices in entries.items()})
    moved: Array = target + conventions.pace * (towards - target)
    return moved


class Variant:
    """Predicts the whole of one network, through a learner's updates in order."""

    def __init__(self, network: str, conventions: Conventions) -> None:
        self._network, self._conventions = network, conventions
        self._gradients, self._optimiser = Gradients(network, conventions), Optimiser(conventions)

    def follow(self, update: Update) -> Weights:
        tensors = select(update.before, self._network)
        entries = {name: np.arange(tensor.size) for name, tensor in tensors.items()}
        if self._network.startswith("target_"):
            flat = polyak_step(update, entries, self._conventions)
        else:
            flat = self._optimiser.step(Pull.on(entries, tensors, self._gradients.at(update)))
        parts = np.split(flat, np.cumsum([tensor.size for tensor in tensors.values()])[:-1])
        return {name: part.reshape(tensors[name].shape) for name, part in zip(tensors, parts, strict=True)}
