"""Multilayer perceptrons as named arrays, in plain NumPy."""

from typing import Literal

import numpy as np

from rlparity.records import Array, Shapes

Weights = dict[str, Array]  # "actor/0/kernel": (in, out), "actor/0/bias": (out,), ...
Activation = Literal["relu", "tanh"]


def network_of(name: str) -> str:
    return name.partition("/")[0]


def select(weights: Weights, network: str) -> Weights:
    return {name: tensor for name, tensor in weights.items() if name.startswith(f"{network}/")}


def initial_weights(shapes: Shapes, seed: int, dtype: str) -> Weights:
    """Glorot-uniform kernels, zeros for the rest, targets as copies."""
    rng, weights = np.random.default_rng(seed), Weights()
    for name, shape in shapes.items():
        if name.startswith("target_"):
            weights[name] = weights[name.removeprefix("target_")].copy()
        else:
            limit = np.sqrt(6 / sum(shape)) if name.endswith("kernel") else 0.0
            weights[name] = rng.uniform(-limit, limit, shape).astype(dtype)
    return weights


def forward(
    weights: Weights, network: str, inputs: Array, actions: Array | None = None, hidden: Activation = "relu"
) -> list[Array]:
    """Each layer's input, then the linear output. `actions` join at the layer that has rows for them."""
    depth = len(select(weights, network)) // 2
    activations = [inputs]
    for layer in range(depth):
        kernel, bias = weights[f"{network}/{layer}/kernel"], weights[f"{network}/{layer}/bias"]
        if actions is not None and activations[-1].shape[1] < len(kernel):
            activations[-1] = np.hstack([activations[-1], actions])
        output = activations[-1] @ kernel + bias
        if layer < depth - 1:
            output = np.maximum(output, 0) if hidden == "relu" else np.tanh(output)
        activations.append(output)
    return activations


def backward(
    weights: Weights, network: str, activations: list[Array], slope: Array, hidden: Activation = "relu"
) -> tuple[Weights, Array]:
    """From the loss's slope at the output to its gradients for the weights, and for inputs and actions."""
    gradients, late_actions = {}, []
    for layer in reversed(range(len(activations) - 1)):
        gradients[f"{network}/{layer}/kernel"] = activations[layer].T @ slope
        gradients[f"{network}/{layer}/bias"] = slope.sum(axis=0)
        slope = slope @ weights[f"{network}/{layer}/kernel"].T
        if layer > 0:
            units = len(weights[f"{network}/{layer - 1}/bias"])
            late_actions.append(slope[:, units:])
            outputs = activations[layer][:, :units]
            slope = slope[:, :units] * (outputs > 0 if hidden == "relu" else 1 - outputs**2)
    return gradients, np.hstack([slope, *late_actions])
