"""With --keep-weights: did the two scripts load the same weights?"""

from collections.abc import Iterator, Mapping
from functools import partial
from typing import NamedTuple

import numpy as np

from rlparity.core.records import Array
from rlparity.explain.fits import number
from rlparity.formulas.settings import Unlike
from rlparity.inspection.findings import NotExercised, listed
from rlparity.lockstep.evidence import Evidence
from rlparity.lockstep.quantities import Checked, Earlier
from rlparity.lockstep.stages.networks import at_layers
from rlparity.training.layers import Layer

Weights = Mapping[tuple[Layer, str], Array]


class Fault(NamedTuple):
    cause: str
    kind: str  # one word, for its allowance
    text: str


def _loaded(layer: Layer) -> dict[str, Array]:
    return {name: stored.load() for name, stored in layer.first_call.weights.items()}


def weights(evidence: Evidence, earlier: Earlier) -> Iterator[Checked]:
    pairing = evidence.pairing
    # In a's order of layers, so that the first that differs is named first.
    twins = sorted(pairing.twin.items(), key=lambda pair: evidence.a.model.layers.index(pair[1]))
    stored = {(ours, name): tensor for _, ours in twins for name, tensor in _loaded(ours).items()}
    equal = partial(_equal, evidence.tolerance / 10)
    for theirs, ours in twins:
        faults: dict[Fault, list[str]] = {}
        for name, tensor in _loaded(theirs).items():
            order = pairing.orders.get(theirs) if name == "kernel" else None
            own = stored.get((ours, name))
            if own is None or equal(own if order is None else own[order], tensor):
                continue
            if order is not None and equal(own, tensor):
                fault = Fault(
                    "layer-convention",
                    "unmoved",
                    "is a's as it stands, though b lays the layer's input out in another order",
                )
            else:
                fault = _explain(ours, name, tensor, stored, equal)
            faults.setdefault(fault, []).append(name)
        named = [
            Unlike(cause, f"b's {listed(names)} {text}", {"weights": ("kept", kind)})
            for (cause, kind, text), names in faults.items()
        ]
        yield at_layers(evidence, ours.name, ours, theirs, named)
    yield NotExercised(
        "Weights that only one script acts with, or neither, such as a critic's, were not compared."
    )


def _equal(precision: float, ours: Array, theirs: Array) -> bool:
    return ours.shape == theirs.shape and bool(np.abs(ours - theirs).max() <= precision * np.abs(ours).max())


def _explain(layer: Layer, name: str, tensor: Array, stored: Weights, equal: partial[bool]) -> Fault:
    own = stored[layer, name]
    if np.ptp(tensor) == 0:
        untouched = ", as if it had not been loaded" if tensor.flat[0] in (0, 1) else ""
        return Fault("stored-weights", "constant", f"is all {number(tensor.flat[0])}{untouched}")
    if tensor.ndim > 1 and any(equal(own.swapaxes(*axes), tensor) for axes in ((0, 1), (-1, -2))):
        return Fault("stored-weights", "transposed", "is a's, transposed")
    for (other, other_name), candidate in stored.items():
        if equal(candidate, tensor) and other is layer and "gate" in name:
            return Fault("layer-convention", "gates", f"is a's {other_name}: the gates are in another order")
        if equal(candidate, tensor):
            return Fault("stored-weights", "swapped", f"is the {other_name} that a has in {other.name}")
    if equal(np.sort(own, axis=None), np.sort(tensor, axis=None)):
        return Fault("stored-weights", "reordered", "holds a's numbers in another order")
    gap = f"{np.abs(own - tensor).max():.3g}"
    return Fault("stored-weights", gap, f"differs from a's by up to {gap}")
