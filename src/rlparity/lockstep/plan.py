"""What b must know of the pairing, to follow a through a whole run."""

from pathlib import Path
from typing import Any

from rlparity.lockstep.pairing import Pairing
from rlparity.probe.storage import Writer
from rlparity.probe.stream.fingerprints import digest
from rlparity.tracing.trace import Call, load
from rlparity.training.layers import Layer, kernel_sketch


def plan_of(pairing: Pairing, folder: Path) -> dict[str, Any]:
    layers = list(pairing.orders)
    tensors: dict[int, tuple[int, int | None]] = {}
    for pair in pairing.steps:
        is_permuted = pair.layer in pairing.orders and pair.name == "kernel"
        order = layers.index(pair.layer) if pair.layer and is_permuted else None
        tensors[pair.entries[1].tensor] = pair.entries[0].tensor, order
    firsts = {versions.steps[0][0] for versions in pairing.b.timeline.versions.values()}
    return {
        "training": [env.index for env in pairing.b.timeline.training],
        "orders": [pairing.orders[layer].tolist() for layer in layers],
        "tensors": tensors,
        # A step that also holds a tensor which has had its first is left to be compared like any other.
        "first_steps": {
            step.index: list(step.tensors)
            for step in firsts
            if all(pairing.b.timeline.versions[tensor].steps[0][0] is step for tensor in step.tensors)
        },
        "starts": _starts(pairing, folder),
        "transposed": _transposed(pairing),
        "squashed_size": pairing.squashed_size,
        "is_dense": not pairing.calls,
    }


def _starts(pairing: Pairing, folder: Path) -> dict[int, dict[str, Any]]:
    """For the weights that each layer of b starts from, these name a's, and hold those of a dense layer."""
    calls: list[tuple[Layer, Call, Call]] = [(b, a.first_call, b.first_call) for b, a in pairing.twin.items()]
    calls += [(b.layer, a.call, b.call) for a, b in pairing.uses]
    writer = Writer(folder)
    starts: dict[int, dict[str, Any]] = {}
    for layer, a, b in calls:
        twin, order = pairing.twin[layer], pairing.orders.get(layer)
        if any(one.kernel and one.kernel.count(call.order) for one, call in ((twin, a), (layer, b))):
            continue
        start = starts.setdefault(digest(kernel_sketch(b)), {"digests": []})
        start["digests"] = list({*start["digests"], digest(kernel_sketch(a))})
        is_known = layer.design.kind == "dense" and len(twin.tensors) == len(twin.design.trainable)
        if is_known and twin.is_online(a) and "weights" not in start:
            weights = {name: load(tensor.steps[0][1].old) for name, tensor in twin.tensors.items()}
            weights["kernel"] = weights["kernel"] if order is None else weights["kernel"][order]
            start["weights"] = {name: writer.store(tensor) for name, tensor in weights.items()}
    writer.close()
    return starts


def _transposed(pairing: Pairing) -> dict[str, tuple[int, int]]:
    """For each kind of draw that b lays out in another order, this is the table that a sees in it."""
    a, b = pairing.a, pairing.b
    shapes = {}
    if (
        a.on_policy
        and b.on_policy
        and {a.on_policy.flattening, b.on_policy.flattening} == {"by time", "by environment"}
    ):
        copies = len(a.timeline.training)
        shapes["order"] = (-1, copies) if a.on_policy.flattening == "by time" else (copies, -1)
    if a.stochastic and b.stochastic and a.stochastic.order != b.stochastic.order:
        size = a.experience.action.shape[1]
        shapes["normal"] = (-1, size) if a.stochastic.order == "C" else (size, -1)
    return shapes
