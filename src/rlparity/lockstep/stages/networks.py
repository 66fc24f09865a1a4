"""Do the two scripts have the same layers, start them alike, and train the same ones?"""

from collections.abc import Iterator, Sequence

import numpy as np

from rlparity.explain.initialiser import describe_initial, initialised_alike, is_round
from rlparity.formulas.actions.acting import spread_parameter
from rlparity.formulas.measured import Measured
from rlparity.formulas.settings import Unlike, each, unlike
from rlparity.inspection.findings import Gap, NotExercised, between, listed
from rlparity.inspection.initial_weights import initial, repeated_layers
from rlparity.inspection.where import training_sites
from rlparity.lockstep.evidence import Evidence
from rlparity.lockstep.pairing import parameter_name
from rlparity.lockstep.quantities import Basis, Checked, Earlier, Quantity, wrong_side
from rlparity.tracing.trace import load
from rlparity.training.layers import Layer, Network
from rlparity.training.passes import uses_of


def at_layers(
    subject: str, a: Layer, b: Layer, named: Sequence[Unlike] = (), basis: Basis = Basis.TRACES
) -> Quantity:
    """Places a quantity where each script makes and first calls a layer."""
    calls = a.first_call, b.first_call
    where = [between(call.made_at[-1:], call.site[-1:], call.made_at, call.site) for call in calls]
    return Quantity(
        stage="networks", subject=subject, where=where, layers=[a.name, b.name], basis=basis, unlike=named
    )


def starts(evidence: Evidence, earlier: Earlier) -> Iterator[Checked]:
    yield from _initialisers(evidence)
    yield from _initial_parameters(evidence)
    yield from _repeats(evidence)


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
        yield at_layers("the critic", *layers, named)
    else:
        yield at_layers("the layers", *layers, [Unlike("architecture", each(_describe, a, b))])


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
    sites = [
        between(one.made_at, one.site)
        for one in (step if own is side else own.trace.steps[0] for own in (a, b))
    ]
    if tensor is side.stochastic.log_alpha:
        subject, named = "the entropy's weight", Unlike("entropy-term", f"only {side.side} learns α")
    elif tensor is spread_parameter(side.stochastic.head):
        subject, named = (
            "the policy's deviation",
            Unlike("untrained-parameter", f"only {side.side} trains log σ"),
        )
    else:
        return None
    return Quantity(stage="networks", subject=subject, where=sites, basis=Basis.TRACES, unlike=[named])


def _describe(side: Measured) -> str:
    others = sum(int(np.prod(tensor.shape)) for tensor in side.model.untapped)
    networks = [
        f"{network.name} ({network.describe()})" for network in (*side.model.networks, *side.model.parameters)
    ]
    return f"has {listed([*networks, *[f'{others:,} weights outside known layers'] * bool(others)])}"


def _action_layer(side: Measured) -> int | None:
    uses = uses_of(side.model.all_passes("policy"))
    layer = next(
        (use.layer for use in uses if any(source.within is not use.within for source, _ in use.sources)), None
    )
    return layer.network.layers.index(layer) + 1 if layer else None


def _initialisers(evidence: Evidence) -> Iterator[Checked]:
    tensors = [
        (name, ours, theirs, initial(ours.tensors[name]), initial(theirs.tensors[name]))
        for theirs, ours in evidence.pairing.twin.items()
        for name in ours.tensors
        if name in theirs.tensors
    ]
    differing = [
        entry
        for entry in tensors
        if np.isfinite(entry[3:]).all() and not initialised_alike(*entry[3:], len(tensors))
    ]
    if differing:
        # The largest kernel and the largest bias: the others nearly always follow suit.
        shown = {"bias" in entry[0]: entry for entry in sorted(differing, key=lambda entry: entry[3].size)}
        texts = [
            f"the {name} of {ours.name} starts {describe_initial(one)} in a, "
            f"and {describe_initial(other)} in b"
            for name, ours, _, one, other in (shown[name] for name in sorted(shown))
        ]
        _, ours, theirs, *_ = shown[min(shown)]
        subject = f"the initial weights, in {len(differing)} of {len(tensors)} tensors"
        yield at_layers(subject, ours, theirs, [Unlike("initialiser", "; ".join(texts))], Basis.DISTRIBUTIONS)


def _initial_parameters(evidence: Evidence) -> Iterator[Checked]:
    for network, ours, theirs in evidence.pairing.parameters:
        one, other = (initial(tensor).ravel() for tensor in (ours, theirs))
        if one.size == 1 and not (np.allclose(one, other) or is_round(one.item()) or is_round(other.item())):
            yield NotExercised(
                f"Both scripts seem to start {parameter_name(network)} at random, "
                "and one draw cannot be compared."
            )
        elif not (np.allclose(one, other) if one.size == 1 else initialised_alike(one, other, 1)):
            sites = [between(step.made_at, step.site) for step in (ours.steps[0][0], theirs.steps[0][0])]
            is_alpha = evidence.b.stochastic and theirs is evidence.b.stochastic.log_alpha
            explanation = each(
                lambda tensor: f"starts it {describe_initial(tensor).replace('all', 'at')}", one, other
            )
            yield Quantity(
                stage="networks",
                subject=f"the initial value of {parameter_name(network)}",
                where=sites,
                basis=Basis.DISTRIBUTIONS,
                unlike=[Unlike("entropy-term" if is_alpha else "initialiser", explanation)],
            )


def _repeats(evidence: Evidence) -> Iterator[Checked]:
    ours, theirs = map(repeated_layers, evidence.sides)
    if (pair := ours or theirs) and not (ours and theirs) and evidence.pairing.same_networks:
        twins = next(twins[::-1] for twins in evidence.pairing.twin.items() if pair[1] in twins)
        explanation = f"in {'a' if ours else 'b'}, {pair[0].name} and {pair[1].name} start identical"
        yield at_layers("the initial weights", *twins, [Unlike("repeated-initial-weights", explanation)])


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
            sites = [training_sites(*pair) for pair in zip(evidence.sides, layers, strict=True)]
            explanation = (
                f"{side if side != 'both' else 'one side'} never changes {names}, which the other side trains"
            )
            yield Quantity(
                stage="optimiser",
                subject=f"the training of {ours.name}",
                where=sites,
                layers=[layer.name for layer in layers],
                basis=Basis.TRACES,
                unlike=[Unlike("untrained-parameter", explanation)],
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
