"""The names and shapes of a learner's weights, and weights that fit them."""

import zlib
from collections.abc import Sequence

import numpy as np

from rlparity.errors import RlparityError
from rlparity.harness.networks import Weights, network_of
from rlparity.records import Shapes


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
            fix = "transpose it" if bias == shape[:1] else "mend one of them"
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
