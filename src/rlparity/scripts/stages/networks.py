"""Do the two scripts have the same layers, start them alike, and train the same ones?"""

import itertools
from collections.abc import Iterator

import numpy as np

from rlparity.explain.initialiser import describe_initial, initialised_alike
from rlparity.scripts.findings import Difference, Gap, NotExercised, Outcome, between, listed
from rlparity.scripts.layers import Layer, Network
from rlparity.scripts.measured import Measured
from rlparity.scripts.passes import uses_of
from rlparity.scripts.probe.sites import Site
from rlparity.scripts.probe.storage import Array
from rlparity.scripts.stages.comparison import Comparison, each, wrong_side
from rlparity.scripts.trace import load
from rlparity.scripts.updates import Versions


def compare(comparison: Comparison) -> Iterator[Outcome]:
    yield from _architecture(comparison)
    yield from _initialisers(comparison)
    yield from _repeats(comparison)
    yield from _untrained(comparison)


def made_at(layer: Layer) -> Site:
    call = layer.first_call
    return between(call.made_at[-1:], call.site[-1:], call.made_at, call.site)


def _architecture(comparison: Comparison) -> Iterator[Outcome]:
    a, b = comparison.sides
    others = [sorted(int(np.prod(tensor.shape)) for tensor in side.model.untapped) for side in (a, b)]
    # Where most weights are of a kind that no tap sees, the dense layers that are left say nothing.
    if any(
        sum(sizes) > sum(np.prod(layer.shape) for layer in side.model.layers)
        for sizes, side in zip(others, (a, b), strict=True)
    ):
        return
    if (
        comparison.pairing.same_networks and others[0] == others[1]
    ) or a.experience.environment.sizes != b.experience.environment.sizes:
        return
    pairs = [
        pair for pair in comparison.pairing.comparable_networks if pair not in comparison.pairing.networks
    ]
    layers = next(
        (
            pair
            for ours, theirs in pairs
            for pair in zip(ours.layers, theirs.layers, strict=False)
            if (pair[0].shape, pair[0].has_bias) != (pair[1].shape, pair[1].has_bias)
        ),
        (a.model.layers[0], b.model.layers[0]),
    )
    where, names = (made_at(layers[0]), made_at(layers[1])), (layers[0].name, layers[1].name)
    depths = [_action_layer(side) for side in (a, b)]
    widths = [
        [[layer.shape[1] for layer in network.layers] for network in side.model.networks] for side in (a, b)
    ]
    if None not in depths and depths[0] != depths[1] and widths[0] == widths[1] and others[0] == others[1]:
        explanation = each(lambda depth: f"feeds the action into layer {depth} of the critic", *depths)
        yield Difference("networks", "the critic", "critic-action-layer", explanation, where, layers=names)
    else:
        yield Difference("networks", "the layers", "architecture", each(_describe, a, b), where, layers=names)


def _describe(side: Measured) -> str:
    others = sum(int(np.prod(tensor.shape)) for tensor in side.model.untapped)
    networks = [f"{network.name} ({network.describe()})" for network in side.model.networks]
    return f"has {listed([*networks, *[f'{others:,} weights outside dense layers'] * bool(others)])}"


def _action_layer(side: Measured) -> int | None:
    uses = uses_of(side.model.all_passes("policy"))
    layer = next(
        (use.layer for use in uses if any(source.within is not use.within for source, _ in use.sources)), None
    )
    return layer.network.layers.index(layer) + 1 if layer else None


def initial(tensor: Versions) -> Array:
    stored = tensor.steps[0][1].old
    return stored.load().astype(float) if stored else tensor.sketches[0]


def _initialisers(comparison: Comparison) -> Iterator[Outcome]:
    tensors = [
        (name, ours, theirs, initial(ours.tensors[name]), initial(theirs.tensors[name]))
        for theirs, ours in comparison.pairing.twin.items()
        for name in ("kernel", "bias")
        if name in ours.tensors and name in theirs.tensors
    ]
    unlike = [
        entry
        for entry in tensors
        if np.isfinite(entry[3:]).all() and not initialised_alike(*entry[3:], len(tensors))
    ]
    if unlike:
        # The largest kernel and the largest bias: the others nearly always follow suit.
        shown = {entry[0]: entry for entry in sorted(unlike, key=lambda entry: entry[3].size)}
        texts = [
            f"the {name} of {ours.name} starts {describe_initial(one)} in a, "
            f"and {describe_initial(other)} in b"
            for name, ours, _, one, other in (shown[name] for name in sorted(shown, reverse=True))
        ]
        _, ours, theirs, *_ = shown.get("kernel") or shown["bias"]
        subject = f"the initial weights, in {len(unlike)} of {len(tensors)} tensors"
        yield Difference(
            "networks",
            subject,
            "initialiser",
            "; ".join(texts),
            (made_at(ours), made_at(theirs)),
            layers=(ours.name, theirs.name),
        )


def _repeated(side: Measured) -> tuple[Layer, Layer] | None:
    drawn = [
        (layer, initial(layer.kernel))
        for layer in side.model.layers
        if layer.kernel and np.ptp(layer.kernel.sketches[0])
    ]
    return next(
        (
            (one, other)
            for (one, kernel), (other, same) in itertools.combinations(drawn, 2)
            if np.array_equal(kernel, same)
        ),
        None,
    )


def _repeats(comparison: Comparison) -> Iterator[Outcome]:
    ours, theirs = map(_repeated, comparison.sides)
    if (pair := ours or theirs) and not (ours and theirs) and comparison.pairing.same_networks:
        twins = next(twins[::-1] for twins in comparison.pairing.twin.items() if pair[1] in twins)
        explanation = f"in {'a' if ours else 'b'}, {pair[0].name} and {pair[1].name} start identical"
        yield Difference(
            "networks",
            "the initial weights",
            "repeated-initial-weights",
            explanation,
            (made_at(twins[0]), made_at(twins[1])),
            layers=(twins[0].name, twins[1].name),
        )


def _untrained_tensors(network: Network) -> list[tuple[Layer, str]]:
    """A network that gets gradients and stays as it is has a rate of zero, as the optimiser's fit shows."""
    gets_gradients = any(
        entry.gradient and load(entry.gradient).any()
        for tensor in network.tensors
        for _, entry in tensor.steps[:3]
    )
    at_rate_zero = gets_gradients and not any(tensor.moved for tensor in network.tensors)
    return [
        (layer, name)
        for layer in network.layers
        for name in ("kernel", "bias")[: 1 + layer.has_bias]
        if name not in layer.tensors or not (layer.tensors[name].moved or at_rate_zero)
    ]


def _untrained(comparison: Comparison) -> Iterator[Outcome]:
    twin = comparison.pairing.twin
    for ours, theirs in comparison.pairing.networks:
        idle_a = set(_untrained_tensors(ours))
        idle_b = {(twin[layer], name) for layer, name in _untrained_tensors(theirs)}
        if only := sorted(idle_a ^ idle_b, key=lambda entry: (ours.layers.index(entry[0]), entry[1])):
            side = wrong_side(bool(idle_a - idle_b), bool(idle_b - idle_a))
            whole = len(only) == sum(1 + layer.has_bias for layer in ours.layers)
            names = (
                "any of its weights"
                if whole
                else listed(f"the {name} of layer {ours.layers.index(layer) + 1}" for layer, name in only)
            )
            layers = (only[0][0], next(layer for layer in twin if twin[layer] is only[0][0]))
            sites = [
                between(
                    layer.first_call.site,
                    steps[0].site if (steps := one.steps(layer.network)) else (),
                    *(step.made_at for step in steps[:1]),
                )
                for one, layer in zip(comparison.sides, layers, strict=True)
            ]
            explanation = (
                f"{side if side != 'both' else 'one side'} never changes {names}, which the other side trains"
            )
            yield Difference(
                "optimiser",
                f"the training of {ours.name}",
                "untrained-parameter",
                explanation,
                (sites[0], sites[1]),
                side,
                layers=(layers[0].name, layers[1].name),
            )
        elif not ours.tensors and any(
            choice.calls.keys() & set(ours.layers) for choice in comparison.a.acting.choices
        ):
            yield Gap(
                "networks",
                f"Neither script had trained {ours.name} when it was stopped. "
                "If that starts later, raise --updates.",
            )
        elif idle_a:
            yield NotExercised(
                f"Some weights of {ours.name} are never trained, and their values were not compared."
            )
