"""Multilayer perceptrons as named NumPy arrays: their shapes, their passes and synthetic weights for them."""

import zlib
from collections.abc import Mapping, Sequence
from typing import Literal

import numpy as np

from rlparity.core.errors import RlparityError
from rlparity.core.records import Array, Shapes
from rlparity.explain.optimiser import Gradients

Weights = dict[str, Array]  # "actor/0/kernel": (in, out), "actor/0/bias": (out,), ...
Activation = Literal["relu", "tanh"]
SAMPLED_ENTRIES = 48  # of each tensor: a fit then costs little more for a wide network

Entries = Mapping[str, Array]  # indices into each flattened tensor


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
    weights: Weights, network: str, activations: list[Array], upstream: Array, hidden: Activation = "relu"
) -> tuple[Weights, Array]:
    """From the loss's gradient at the output to those for the weights, and for inputs and actions."""
    gradients, late_actions = {}, []
    for layer in reversed(range(len(activations) - 1)):
        gradients[f"{network}/{layer}/kernel"] = activations[layer].T @ upstream
        gradients[f"{network}/{layer}/bias"] = upstream.sum(axis=0)
        upstream = upstream @ weights[f"{network}/{layer}/kernel"].T
        if layer > 0:
            units = len(weights[f"{network}/{layer - 1}/bias"])
            late_actions.append(upstream[:, units:])
            outputs = activations[layer][:, :units]
            upstream = upstream[:, :units] * (outputs > 0 if hidden == "relu" else 1 - outputs**2)
    return gradients, np.hstack([upstream, *late_actions])


def in_update_order(name: str, networks: Sequence[str]) -> tuple[int, int, bool, str]:
    """A sort key: networks as an update takes them, layers from the input, a kernel before its bias."""
    network, layer = [*name.split("/"), ""][:2]
    return (
        networks.index(network) if network in networks else len(networks),
        int(layer) if layer.isdecimal() else 2**31,
        not name.endswith("/kernel"),
        name,
    )


def shapes_of(weights: Weights) -> Shapes:
    return {name: tensor.shape for name, tensor in weights.items()}


def require_well_formed(shapes: Shapes, networks: Sequence[str]) -> None:
    """Refuses what is no architecture at all, but a slip in `get_weights`."""
    for network in networks:
        if network not in map(network_of, shapes):
            raise RlparityError(
                f"get_weights returned nothing of the {network}; it should return names such as "
                f"{network}/0/kernel, and its names are {', '.join(list(shapes)[:4]) or 'none'}"
                + (", ..." if len(shapes) > 4 else "")
            )
    for name, shape in shapes.items():
        bias = shapes.get(name.removesuffix("kernel") + "bias")
        if name.endswith("/kernel") and len(shape) == 2 and bias not in (None, shape[1:]):
            fix = "transpose it" if bias == shape[:1] else "fix one of them"
            raise RlparityError(
                f"get_weights returned {name} with shape {shape} and its bias with shape {bias}; "
                f"a kernel should be (in, out) and a bias (out,), so {fix}"
            )


def first_difference(shapes: Shapes, expected: Shapes) -> str | None:
    for name, shape in expected.items():
        if name not in shapes:
            return f"it has no {name}"
        if shapes[name] != shape:
            return f"its {name} has shape {shapes[name]}, not {shape}"
    return next((f"it has an extra {name}" for name in shapes if name not in expected), None)


def layer_widths(shapes: Shapes, network: str) -> list[int]:
    widths: list[int] = []
    while bias := shapes.get(f"{network}/{len(widths)}/bias"):
        widths.append(bias[0])
    return widths


def output_layer(shapes: Shapes, network: str) -> str:
    """The prefix of the names of a network's last numbered layer."""
    return f"{network}/{len(layer_widths(shapes, network)) - 1}/"


def shared_weights(shapes: Shapes, seed: int, jitter: float, dtype: str) -> Weights:
    """Weights that depend on a tensor's name and shape alone, so both sides get the same for any networks.

    Without `jitter` they are initial weights: zero biases, and targets as copies.
    """
    weights = {}
    for name, shape in shapes.items():
        online, own = (
            np.random.default_rng([seed, zlib.crc32(key.encode()), stream])
            for stream, key in enumerate((name.removeprefix("target_"), name))
        )
        if len(shape) > 1:
            tensor = online.uniform(-1, 1, shape) * np.sqrt(6 / sum(shape))
        else:
            # 1 suits a gain or a variance.
            tensor = np.full(shape, 0.0 if name.endswith(("bias", "log_std")) else 1.0)
        weights[name] = np.asarray(tensor + jitter * own.standard_normal(shape), dtype).astype(np.float64)
    return weights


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


def gradients_at(entries: Entries, weights: Weights, gradient: Weights) -> Gradients:
    """What an optimiser is given for these entries in one step."""
    norms = [np.linalg.norm(gradient[name]) for name in entries]
    counts = [len(indices) for indices in entries.values()]
    return Gradients(
        pick(weights, entries)[None],
        pick(gradient, entries)[None],
        np.repeat([name.endswith("kernel") for name in entries], counts),
        np.repeat(norms, counts),
        np.array(np.linalg.norm(norms)),
    )
