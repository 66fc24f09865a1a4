"""Do the two scripts draw their initial weights alike?"""

import collections
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from rlparity.core.records import Array
from rlparity.explain.initialiser import (
    SAME_SCALE,
    describe_initial,
    initialised_alike,
    is_round,
    root_mean_square,
)
from rlparity.explain.schemes import DEFAULT, schemes_of
from rlparity.formulas.settings import Unlike, each
from rlparity.inspection.findings import NotExercised
from rlparity.inspection.initial_weights import initial, repeated_layers
from rlparity.lockstep.evidence import Evidence
from rlparity.lockstep.origins import points
from rlparity.lockstep.pairing import parameter_name
from rlparity.lockstep.quantities import Basis, Checked, Earlier, Quantity
from rlparity.lockstep.stages.networks import at_layers
from rlparity.training.layers import Layer

FEWEST_ENTRIES = 32  # of a tensor whose size is much the same for every seed


class _Start(NamedTuple):
    """One tensor of a layer, on both sides."""

    name: str
    layers: tuple[Layer, Layer]
    tensors: tuple[Array, Array]

    def schemes(self, side: int) -> list[str]:
        design = self.layers[side].design
        kernel = design.weights[self.name if "kernel" in self.name else next(iter(design.trainable))]
        return schemes_of(self.tensors[side], design.kind, self.name, kernel)


def weights(evidence: Evidence, earlier: Earlier) -> Iterator[Checked]:
    yield from _initialisers(evidence)
    yield from _initial_parameters(evidence)
    yield from _repeats(evidence)


def _initialisers(evidence: Evidence) -> Iterator[Checked]:
    starts = [
        _Start(name, (a, b), (initial(a.tensors[name]), initial(b.tensors[name])))
        for b, a in evidence.pairing.twin.items()
        for name in a.tensors
        if name in b.tensors
    ]
    by_cause: dict[str, list[_Start]] = {}
    for start in starts:
        if np.isfinite(start.tensors).all() and not initialised_alike(*start.tensors, len(starts)):
            is_standard = start.schemes(0) and start.schemes(1)
            by_cause.setdefault("initialiser" if is_standard else "initialiser-scale", []).append(start)
    for cause, differing in by_cause.items():
        # The largest kernel and the largest bias: the others nearly always follow suit.
        by_kind = {
            "bias" in start.name: start for start in sorted(differing, key=lambda one: one.tensors[0].size)
        }
        shown = [by_kind[is_bias] for is_bias in sorted(by_kind)]
        explanation = "; ".join(
            f"the {name} of {layers[0].name} starts {describe_initial(a)} in a, "
            f"and {describe_initial(b)} in b"
            for name, layers, (a, b) in shown
        )
        if cause == "initialiser":
            schemes = _commonest_scheme(differing, 0), _commonest_scheme(differing, 1)
            summary = each(lambda scheme: f"follows {scheme}", *schemes)
            if schemes[0] == schemes[1]:
                summary = f"both follow {schemes[0]}, but draw from different distributions"
            named = Unlike(cause, f"{summary}: {explanation}", {"scheme": schemes})
        else:
            large = [start for start in differing if start.tensors[0].size >= FEWEST_ENTRIES] or differing
            sizes = np.array([[*map(root_mean_square, start.tensors)] for start in large])
            ends = {"smallest deviation": sizes.min(axis=0), "largest deviation": sizes.max(axis=0)}
            values = {name: (float(f"{a:.2g}"), float(f"{b:.2g}")) for name, (a, b) in ends.items()}
            named = Unlike(cause, explanation, values, leeway=SAME_SCALE)
        quantity = at_layers(evidence, "the initial weights", *shown[0].layers, [named], Basis.DISTRIBUTIONS)
        yield replace(quantity, detail=f"in {len(differing)} of {len(starts)} tensors")


def _commonest_scheme(starts: Sequence[_Start], side: int) -> str:
    """Glorot's and LeCun's are the same for a square kernel, so the other kernels decide."""
    kernels = [start for start in starts if "bias" not in start.name]
    counts = collections.Counter(scheme for start in kernels for scheme in start.schemes(side))
    if not counts:
        return DEFAULT
    return counts.most_common(1)[0][0]


def _initial_parameters(evidence: Evidence) -> Iterator[Checked]:
    for network, ours, theirs in evidence.pairing.parameters:
        one, other = (initial(tensor).ravel() for tensor in (ours, theirs))
        if one.size == 1 and not (np.allclose(one, other) or is_round(one.item()) or is_round(other.item())):
            yield NotExercised(
                f"Both scripts seem to start {parameter_name(network)} at random, "
                "and one draw cannot be compared."
            )
        elif not (np.allclose(one, other) if one.size == 1 else initialised_alike(one, other, 1)):
            sites = [tensor.steps[0][0].made_at for tensor in (ours, theirs)]
            is_alpha = evidence.b.stochastic and theirs is evidence.b.stochastic.log_alpha
            explanation = each(
                lambda tensor: f"starts it {describe_initial(tensor).replace('all', 'at')}", one, other
            )
            values = (
                {"start": (float(one.mean()), float(other.mean()))}
                if not (np.ptp(one) or np.ptp(other))
                else {}
            )
            yield Quantity(
                stage="networks",
                subject=f"the initial value of {parameter_name(network)}",
                at=[*map(points.set_at, evidence.sides, sites)],
                basis=Basis.DISTRIBUTIONS,
                unlike=[Unlike("entropy-term" if is_alpha else "initialiser", explanation, values)],
            )


def _repeats(evidence: Evidence) -> Iterator[Checked]:
    ours, theirs = map(repeated_layers, evidence.sides)
    if (pair := ours or theirs) and not (ours and theirs) and evidence.pairing.same_networks:
        twins = next(twins[::-1] for twins in evidence.pairing.twin.items() if pair[1] in twins)
        explanation = f"in {'a' if ours else 'b'}, {pair[0].name} and {pair[1].name} start identical"
        yield at_layers(
            evidence, "the initial weights", *twins, [Unlike("repeated-initial-weights", explanation)]
        )
