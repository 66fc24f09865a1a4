"""What the names and shapes of a learner's weights say about its networks."""

import zlib

import numpy as np

from rlparity.ddpg.contract import NETWORKS, Spec, Weights, network_of, weight_shapes
from rlparity.errors import RlparityError
from rlparity.records import Shapes


def in_update_order(name: str) -> tuple[int, int, bool, str]:
    """A sort key: networks as an update takes them, layers from the input, a kernel before its bias."""
    network, layer = [*name.split("/"), ""][:2]
    return (
        NETWORKS.index(network) if network in NETWORKS else len(NETWORKS),
        int(layer) if layer.isdecimal() else 2**31,
        not name.endswith("/kernel"),
        name,
    )


def shapes_of(weights: Weights) -> Shapes:
    return {name: tensor.shape for name, tensor in weights.items()}


def require_well_formed(shapes: Shapes) -> None:
    """Refuses what is no architecture at all, but a slip in `get_weights`."""
    for network in NETWORKS:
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


def first_misfit(shapes: Shapes, spec: Spec, action_layer: int = 0) -> str | None:
    """The first way in which `shapes` are not those of the reference networks."""
    expected = weight_shapes(spec, action_layer)
    for name, shape in expected.items():
        if name not in shapes:
            return f"it has no {name}"
        if shapes[name] != shape:
            return f"its {name} has shape {shapes[name]}, not {shape}"
    return next((f"it has an extra {name}" for name in shapes if name not in expected), None)


def find_action_layer(shapes: Shapes, spec: Spec) -> int | None:
    """Where actions enter the critic; None unless all networks are plain ones that the oracle can run."""
    actor, critic = (_widths(shapes, network) for network in ("actor", "critic"))
    if actor[-1:] != [spec.action_dim] or critic[-1:] != [1]:
        return None
    for layer in range(len(critic)):
        if shapes == weight_shapes(spec, layer, {"actor": actor[:-1], "critic": critic[:-1]}):
            return layer
    return None


def _widths(shapes: Shapes, network: str) -> list[int]:
    widths: list[int] = []
    while bias := shapes.get(f"{network}/{len(widths)}/bias"):
        widths.append(bias[0])
    return widths


def output_layer(shapes: Shapes, network: str) -> str:
    """The prefix of the names of a network's last numbered layer."""
    return f"{network}/{len(_widths(shapes, network)) - 1}/"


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
            tensor = np.full(shape, 0.0 if name.endswith("bias") else 1.0)  # 1 suits a gain or a variance
        weights[name] = np.asarray(tensor + jitter * own.standard_normal(shape), dtype).astype(np.float64)
    return weights
