"""How the gradient that an optimiser gets is made from the gradients at a network's layers."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import StrEnum

import numpy as np

from rlparity.core.records import Array
from rlparity.explain.fits import Fit, changed, exact, least_squares


class Clipping(StrEnum):
    GLOBAL_NORM = "by the global norm"
    TENSOR_NORM = "by each tensor's norm"
    VALUE = "by value"


BY_GLOBAL_NORM, BY_TENSOR_NORM, BY_VALUE = CLIPPINGS = tuple(Clipping)


@dataclass(frozen=True)
class TensorGradient:
    """One tensor at one step. The three sums are over calls of its layer since its last step."""

    given: Array  # to the optimiser
    own: Array  # from the loss that trains this network
    other: Array  # from a loss that only passes through it
    target: Array  # from the TD target
    size: Array  # of the terms of those sums, which sets their rounding
    previous: Array  # as given at the last step
    weights: Array
    global_norm: float  # of all that this optimiser was given


@dataclass(frozen=True)
class Assembly:
    keeps_previous: bool = False
    keeps_other: bool = False
    through_target: bool = False
    decay: float = 0.0
    decays_biases: bool = True
    clipping: str | None = None
    threshold: float = np.inf

    def describe_start(self) -> str:
        if self.keeps_previous:
            return "adds each gradient to the last one"
        if self.keeps_other:
            return "keeps the gradient that another network's loss left"
        return "starts each gradient from zero"


def _summed(assembly: Assembly, tensor: TensorGradient) -> Array:
    summed = tensor.own + assembly.decay * (assembly.decays_biases or tensor.own.ndim > 1) * tensor.weights
    for counts, term in zip(
        (assembly.keeps_previous, assembly.keeps_other, assembly.through_target),
        (tensor.previous, tensor.other, tensor.target),
        strict=True,
    ):
        summed = summed + term if counts else summed
    return summed


def fit_assembly(steps: Sequence[Sequence[TensorGradient]], precision: float) -> Fit[Assembly] | None:
    def step_holds(assembly: Assembly, tensors: Sequence[TensorGradient]) -> bool:
        sums = [_summed(assembly, tensor) for tensor in tensors]
        factors = [1.0] * len(sums)
        if assembly.clipping == BY_GLOBAL_NORM and tensors[0].global_norm > assembly.threshold * (
            1 - 10 * precision
        ):
            # The optimiser may step other networks too, so the norm before clipping is not known.
            factors = [min(1.0, _norm([tensor.given for tensor in tensors]) / (_norm(sums) or 1))] * len(sums)
            if tensors[0].global_norm > assembly.threshold * (1 + 10 * precision):
                return False
        elif assembly.clipping == BY_TENSOR_NORM:
            factors = [min(1.0, assembly.threshold / (_norm([summed]) or 1)) for summed in sums]
        bound = assembly.threshold if assembly.clipping == BY_VALUE else np.inf
        for tensor, summed, factor in zip(tensors, sums, factors, strict=True):
            tolerance = (
                precision
                * (factor * (tensor.size + np.abs(summed)) + np.abs(tensor.given) * 10 * (factor < 1))
                + 1e-30
            )
            if not (np.abs((factor * summed).clip(-bound, bound) - tensor.given) <= tolerance).all():
                return False
        return True

    def candidates() -> Iterator[Assembly]:
        every = [tensor for tensors in steps for tensor in tensors]
        thresholds = [
            max(tensor.global_norm for tensor in every),
            max(_norm([tensor.given]) for tensor in every),
            max(float(np.abs(tensor.given).max()) for tensor in every),
        ]
        kernel = max(steps[0], key=lambda tensor: tensor.own.size)
        for previous, other, target in sorted(itertools.product((False, True), repeat=3), key=sum):
            plain = Assembly(previous, other, target)
            free = np.abs(kernel.given) < thresholds[2]
            slopes = least_squares(
                [_summed(plain, kernel)[free], kernel.weights[free]],
                kernel.given[free],
                1 / (kernel.size[free] + kernel.size.mean() / 100 + 1e-30),
            )
            decays = [
                changed(plain, decay=float(slopes[1] / slopes[0]), decays_biases=biases)
                for biases in (True, False)
            ]
            for assembly in (plain, *decays):
                yield assembly
                for clipping, threshold in zip(CLIPPINGS, thresholds, strict=True):
                    yield changed(assembly, clipping=clipping, threshold=threshold)

    return exact(candidates(), lambda assembly: all(step_holds(assembly, tensors) for tensors in steps))


def _norm(tensors: Sequence[Array]) -> float:
    return float(np.sqrt(sum(np.square(tensor).sum() for tensor in tensors)))
