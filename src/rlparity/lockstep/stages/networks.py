"""Do the two scripts have the same layers, and train the same ones?"""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from rlparity.formulas.actions.acting import spread_parameter
from rlparity.formulas.measured import Measured
from rlparity.formulas.sac.entropy import Alpha
from rlparity.formulas.settings import Unlike, each, unlike
from rlparity.inspection.findings import Gap, NotExercised, listed
from rlparity.inspection.origin import Point
from rlparity.lockstep.evidence import Evidence
from rlparity.lockstep.origins import points
from rlparity.lockstep.quantities import Basis, Checked, Earlier, Quantity, wrong_side
from rlparity.tracing.trace import load
from rlparity.training.layers import Layer, Network
from rlparity.training.passes import uses_of


def at_layers(
    evidence: Evidence,
    subject: str,
    a: Layer,
    b: Layer,
    named: Sequence[Unlike] = (),
    basis: Basis = Basis.TRACES,
) -> Quantity:
    """Places a quantity where each script makes a layer."""
    at = [*map(points.made_at, evidence.sides, (a, b))]
    return Quantity(
        stage="networks", subject=subject, at=at, layers=[a.name, b.name], basis=basis, unlike=named
    )


def architecture(evidence: Evidence, earlier: Earlier) -> Iterator[Checked]:
    a, b = evidence.sides
    others = [sorted(int(np.prod(tensor.shape)) for tensor in side.model.untapped) for side in (a, b)]
    # Where most weights are of a kind that no tap sees, the layers that are left say nothing.
    if any(
        sum(sizes)
        > sum(np.prod(shape) for layer in side.model.layers for shape in layer.design.trainable.values())
        for sizes, side in zip(others, (a, b), strict=True)
    ):
        return
    if (
        evidence.pairing.same_networks and evidence.pairing.same_parameters and others[0] == others[1]
    ) or a.experience.environment.sizes != b.experience.environment.sizes:
        return
    pairs = [pair for pair in evidence.pairing.comparable_networks if pair not in evidence.pairing.networks]
    layers = next(
        (
            pair
            for ours, theirs in pairs
            for pair in zip(ours.layers, theirs.layers, strict=False)
            if pair[0].design.form != pair[1].design.form
        ),
        (a.model.layers[0], b.model.layers[0]),
    )
    depths = [_action_layer(side) for side in (a, b)]
    widths = [
        [[layer.shape[1] for layer in network.layers] for network in side.model.networks] for side in (a, b)
    ]
    if evidence.pairing.same_networks and others[0] == others[1] and (found := _learnt_by_one_side(a, b)):
        yield found
    elif None not in depths and depths[0] != depths[1] and widths[0] == widths[1] and others[0] == others[1]:
        named = unlike(
            "critic-action-layer",
            "layer",
            lambda n: f"feeds the action into layer {n} of the critic",
            *depths,
        )
        yield at_layers(evidence, "the critic", *layers, named)
    else:
        sizes = [[layer.shape[1] for layer in side.model.layers] for side in (a, b)]
        weights = [sum(tensor.size for tensor in side.timeline.versions.values()) for side in (a, b)]
        values = {"widths": (sizes[0], sizes[1]), "weights": (weights[0], weights[1])}
        quantity = at_layers(
            evidence, "the layers", *layers, [Unlike("architecture", each(_describe, a, b), values)]
        )
        yield replace(
            quantity, at=[points.set_at(side, at.site) for side, at in zip((a, b), quantity.at, strict=True)]
        )


def _learnt_by_one_side(a: Measured, b: Measured) -> Quantity | None:
    """Finds an α or a log σ, where the other side has a fixed one."""
    learnt = [
        [
            (network, tensor)
            for network in (*side.model.networks, *side.model.parameters)
            for tensor in network.parameters
        ]
        for side in (a, b)
    ]
    side, extra = max(zip((a, b), learnt, strict=True), key=lambda pair: len(pair[1]))
    fewer = [network.name for network, _ in min(learnt, key=len)]
    extra = [pair for pair in extra if pair[0].name not in fewer]
    if len(extra) != 1 or side.stochastic is None:
        return None
    tensor = extra[0][1]
    step = tensor.steps[0][0]
    at = [Point((step if own is side else own.trace.steps[0]).made_at) for own in (a, b)]
    if tensor is side.stochastic.log_alpha:
        alphas = (Alpha.LEARNT, Alpha.FIXED) if side is a else (Alpha.FIXED, Alpha.LEARNT)
        subject, named = (
            "the entropy's weight",
            Unlike("entropy-term", f"only {side.side} learns α", {"alpha": alphas}),
        )
    elif tensor is spread_parameter(side.stochastic.head):
        subject, named = (
            "the policy's deviation",
            Unlike("untrained-parameter", f"only {side.side} trains log σ"),
        )
    else:
        return None
    return Quantity(stage="networks", subject=subject, at=at, basis=Basis.TRACES, unlike=[named])


def _describe(side: Measured) -> str:
    others = sum(int(np.prod(tensor.shape)) for tensor in side.model.untapped)
    networks = [
        f"{network.name} ({network.describe()})" for network in (*side.model.networks, *side.model.parameters)
    ]
    if others:
        networks.append(f"{others:,} weights outside known layers")
    return f"has {listed(networks)}"


def _action_layer(side: Measured) -> int | None:
    uses = uses_of(side.model.all_passes("policy"))
    layer = next(
        (use.layer for use in uses if any(source.within is not use.within for source, _ in use.sources)), None
    )
    return layer.network.layers.index(layer) + 1 if layer else None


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
        for name in layer.design.trainable
        if name not in layer.tensors or not (layer.tensors[name].moved or at_rate_zero)
    ]


def training(evidence: Evidence, earlier: Earlier) -> Iterator[Checked]:
    twin = evidence.pairing.twin
    for ours, theirs in evidence.pairing.networks:
        idle_a = set(_untrained_tensors(ours))
        idle_b = {(twin[layer], name) for layer, name in _untrained_tensors(theirs)}
        if only := sorted(idle_a ^ idle_b, key=lambda entry: (ours.layers.index(entry[0]), entry[1])):
            side = wrong_side(bool(idle_a - idle_b), bool(idle_b - idle_a))
            whole = len(only) == sum(len(layer.design.trainable) for layer in ours.layers)
            names = (
                "any of its weights"
                if whole
                else listed(f"the {name} of layer {ours.layers.index(layer) + 1}" for layer, name in only)
            )
            layers = (only[0][0], next(layer for layer in twin if twin[layer] is only[0][0]))
            steps = [
                (own.steps(one.network) or own.trace.steps)[0]
                for own, one in zip(evidence.sides, layers, strict=True)
            ]
            explanation = (
                f"{side if side != 'both' else 'one side'} never changes {names}, which the other side trains"
            )
            yield Quantity(
                stage="optimiser",
                subject=f"the training of {ours.name}",
                at=[Point(step.made_at or step.site) for step in steps],
                layers=[layer.name for layer in layers],
                basis=Basis.TRACES,
                unlike=[
                    Unlike("untrained-parameter", explanation, {"idle tensors": (len(idle_a), len(idle_b))})
                ],
            )
        elif not ours.tensors and any(
            choice.calls.keys() & set(ours.layers) for choice in evidence.a.acting.choices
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
