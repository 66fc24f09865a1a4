"""Faults on the way from the layers' gradients to the optimiser's step."""

from collections import Counter
from collections.abc import Iterator
from functools import partial

import numpy as np

from rlparity.explain.fits import rules_out
from rlparity.formulas.measured import Measured
from rlparity.inspection.findings import NotExercised, Outcome, between, fault, listed
from rlparity.inspection.where import step_sites, training_sites
from rlparity.probe.storage import Array
from rlparity.training.layers import Layer, Network
from rlparity.training.passes import uses_of

FEWEST_RESTARTS = 8  # from the same weights


def stale_gradients(side: Measured) -> Iterator[Outcome]:
    for network in filter(side.steps, side.model.networks):
        if (fit := side.assemblies[network]) is None:
            yield NotExercised(
                f"The gradient of {network.name} is no known sum of those at its dense layers, "
                "so it was not checked for leftovers of earlier gradients."
            )
        elif rules_out(fit, keeps_previous=False, keeps_other=False):
            subject, sites = f"the gradient of {network.name}", step_sites(side, network)
            yield fault("optimiser", subject, "stale-gradients", fit.formula.describe_start(), sites)


def untrained_weights(side: Measured) -> Iterator[Outcome]:
    if discarded := list(discarded_steps(side)):
        yield from discarded
        return
    for network in side.model.networks:
        report = partial(fault, "optimiser", f"the training of {network.name}", "untrained-parameter")
        idle = [
            (layer, name)
            for layer in network.layers
            for name in layer.design.trainable
            if name not in layer.tensors or not layer.tensors[name].moved
        ]
        if wanting := [(layer, name) for layer, name in idle if _should_move(side, layer, name)]:
            names = _names(network, wanting)
            yield report(
                f"works out gradients for {names}, but never changes them",
                training_sites(side, wanting[0][0]),
            )
        elif _gets_no_gradient(side, network):
            yield report("trains it, but no gradient reaches it", training_sites(side, network.layers[-1]))
        elif idle:
            yield NotExercised(
                f"In {network.name}, {_names(network, idle)} never changed. "
                "That may be on purpose, or start later."
            )


def changed_between_steps(side: Measured, network: Network) -> list[tuple[Array, Array, Array]]:
    """Returns each weight's first values, and where one step left it and the next one found it."""
    changes = []
    for tensor in network.tensors:
        left = np.array([entry.sketches.load()[1] for _, entry in tensor.steps[:-1]], float)
        if left.size and not np.array_equal(left, tensor.sketches[1:-1], equal_nan=True):
            changes.append((tensor.sketches[0], left, tensor.sketches[1:-1]))
    return changes


def _names(network: Network, weights: list[tuple[Layer, str]]) -> str:
    if len(weights) == sum(len(layer.design.trainable) for layer in network.layers):
        return "all of its weights"
    return listed(f"the {name} of layer {network.layers.index(layer) + 1}" for layer, name in weights)


def _should_move(side: Measured, layer: Layer, name: str) -> bool:
    """A layer that the script has frozen does not count, nor does a gradient that only passes through."""
    if tensor := layer.tensors.get(name):
        # A norm after a layer cancels its bias, whose gradient is then too small to move it.
        return name == next(iter(layer.design.trainable)) and all(entry.norm for _, entry in tensor.steps)
    own = [*side.model.all_passes("value"), *(one for one in side.model.all_passes("policy") if one.feeds)]
    calls = [use.call for use in uses_of(own) if use.layer is layer]
    # A kernel that is computed from trained weights changes without a step of its own.
    is_fixed = len({call.sketches[name].tobytes() for call in calls}) == 1
    return is_fixed and any(call.differentiated and not call.frozen for call in calls)


def _gets_no_gradient(side: Measured, network: Network) -> bool:
    """Its optimiser is given zeros, or its loss is differentiated only as far as the critic."""
    if network.tensors:
        return not any(entry.norm for tensor in network.tensors for _, entry in tensor.steps)
    passes = [one for one in side.model.all_passes("policy", network) if one.feeds]
    return bool(passes) and not any(use.call.frozen or use.call.differentiated for use in uses_of(passes))


def discarded_steps(side: Measured) -> Iterator[Outcome]:
    """Where weights are values, as in JAX, a step that is not assigned starts the next from the old ones."""
    firsts = [tensor for tensor in side.timeline.versions.values() if len(tensor.steps) == 1 and tensor.moved]
    restarts = Counter(tensor.sketches[0].tobytes() for tensor in firsts if np.ptp(tensor.sketches[0]))
    for tensor in firsts:
        if restarts[tensor.sketches[0].tobytes()] >= FEWEST_RESTARTS:
            step = tensor.steps[0][0]
            explanation = "works out new weights, but starts every step from the old ones again"
            yield fault(
                "optimiser",
                "an optimiser's step",
                "untrained-parameter",
                explanation,
                between(step.made_at, step.site),
            )
            return
