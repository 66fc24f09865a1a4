"""What a script was seen to do, as a document. Numbers stay numbers."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from rlparity.explain.fits import number, rules_out
from rlparity.explain.initialiser import describe_initial, initial_scheme
from rlparity.explain.optimiser import Optimiser
from rlparity.formulas import audit
from rlparity.formulas.actions.links import Activation
from rlparity.formulas.entries import NO_FIT, NOT_SEEN, Worded, action_entry, plain_value
from rlparity.formulas.families import loss_terms
from rlparity.formulas.measured import Measured
from rlparity.formulas.optimiser import (
    describe_decay,
    describe_family,
    describe_rate,
    joined,
)
from rlparity.formulas.ppo.advantages import BOOTSTRAPS, TERMINAL
from rlparity.inspection.findings import listed
from rlparity.inspection.initial_weights import initial
from rlparity.inspection.sampling import batch_entries, random_share
from rlparity.inspection.schedules import SAME_RATE, describe_period, describe_schedule, rates_by_rollout
from rlparity.training.layers import Network

Recipe = dict[str, Any]
TRAINING = ("batch", "losses", "optimisers", "targets", "schedule")


def recipe(side: Measured, with_endings: Measured | None = None) -> Recipe:
    """A run whose episodes were ended early shows what the losses do at endings that did not come."""
    networks, env = side.model.networks, side.experience.environment
    described = {
        "environment": {
            "name": env.name,
            "copies": len(side.timeline.training),
            "time_limit": env.time_limit,
        },
        "networks": {_key(network): _network(side, network) for network in networks},
    }
    if side.timeline.only_acts:
        exploration = _exploration(side) if networks else {}
        return described | {name: {} for name in TRAINING} | {"exploration": exploration}
    if side.run.job.is_resumed:  # the formulas need the steps and the updates that came before
        targets = {_key(network): _target(side, network) for network in networks if network in side.targets}
        return (
            described
            | {name: {} for name in TRAINING}
            | {"targets": targets, "exploration": _exploration(side)}
        )
    found, networks = audit.sampling(side), [*networks, *side.model.parameters]
    relabelled = round(float(found.relabelled.mean()), 2) if found and found.relabelled.size else NOT_SEEN
    return described | {
        "batch": {"size": side.batch_size, "dtype": side.dtype}
        | ({"relabelled": relabelled} if side.experience.has_goals else {})
        | batch_entries(side)
        | ({"order": side.on_policy.order} if side.on_policy and side.on_policy.order else {}),
        "losses": _losses(side, with_endings),
        "optimisers": {
            _key(network): _optimiser(side, network) for network in networks if side.steps(network)
        },
        "targets": {_key(network): _target(side, network) for network in networks if network in side.targets},
        "schedule": {"updates": describe_schedule(side)},
        "exploration": _exploration(side),
    }


def flattened(recipe: Mapping[str, Any], path: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], Any]]:
    for key, value in recipe.items():
        yield from flattened(value, (*path, key)) if isinstance(value, Mapping) else [((*path, key), value)]


def values_of(recipe: Recipe) -> dict[str, Any]:
    """Returns each entry's values, by its path. No rewording changes them."""
    return {"/".join(path): plain_value(entry) for path, entry in flattened(recipe)}


def shown(value: Any) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, list):
        return ", ".join(map(number, value))
    return "none" if value is None else value if isinstance(value, str) else number(value)


def _key(network: Network) -> str:
    return network.name.removeprefix("the ")


def _network(side: Measured, network: Network) -> Recipe:
    fits = [fit for (layer, _), fit in side.activations.items() if layer.network is network]
    functions = dict.fromkeys([fit.formula if fit else None for fit in fits] or [Activation("none")])
    described: Recipe = {
        "layers": Worded(network.describe(), parts=network.parts()),
        "activation": Worded(
            listed(str(function or NO_FIT) for function in functions),
            functions=[
                function and [function.name, function.leak, function.dropout] for function in functions
            ],
        ),
    }
    if trained := [layer for layer in network.layers if layer.kernel]:
        largest = max(trained, key=lambda layer: layer.kernel.size if layer.kernel else 0)
        tensors = {name: initial(tensor) for name, tensor in list(largest.tensors.items())[:2]}
        described["initial_weights"] = Worded(
            ", ".join(f"{name} {describe_initial(tensor, digits=1)}" for name, tensor in tensors.items()),
            schemes=[initial_scheme(tensor, digits=1) for tensor in tensors.values()],
        )
    return described


def _losses(side: Measured, with_endings: Measured | None) -> Recipe:
    described: Recipe = {}
    terms = loss_terms(side)
    for network in (*side.model.networks, *side.model.parameters):
        loss = {
            name: entry for term in terms if term.network is network for name, entry in term.recipe.items()
        }
        if "discount" in loss:
            loss |= endings(network.name, side, with_endings)
        if loss:
            described[_key(network)] = loss
    return described


def endings(name: str, side: Measured, with_endings: Measured | None) -> Recipe:
    described: Recipe = dict.fromkeys(["bootstraps_when_terminated", "bootstraps_when_truncated"], NOT_SEEN)
    for run in filter(None, (with_endings, side)):
        for _, gae in run.on_policy.advantage_fits if run.on_policy else ():
            if rules_out(gae, bootstraps_terminated=not gae.formula.bootstraps_terminated):
                described["bootstraps_when_terminated"] = gae.formula.bootstraps_terminated
            if any(rules_out(gae, time_limit=other) for other in (BOOTSTRAPS, TERMINAL)):
                described["bootstraps_when_truncated"] = gae.formula.time_limit != TERMINAL
        for fit in filter(None, (fit for network, fit in run.value_losses.items() if network.name == name)):
            for ending in ("terminated", "truncated"):
                bootstraps = getattr(fit.formula, field := f"bootstraps_{ending}")
                if rules_out(fit, **{field: not bootstraps}):
                    described[f"bootstraps_when_{ending}"] = bootstraps
    return described


def _optimiser(side: Measured, network: Network) -> Recipe:
    fit, assembly = side.optimisers[network], side.assemblies[network]
    if fit is None:
        return {"kind": NO_FIT}
    optimiser = joined(assembly.formula, fit.formula) if assembly else fit.formula
    described: Recipe = {"kind": _kind(optimiser), "learning_rate": optimiser.rate}
    if shares := optimiser.schedule:
        ends = [float(f"{optimiser.rate * share:.4g}") for share in (shares[0], shares[-1])]
        described["learning_rate"] = Worded(describe_rate(optimiser), rates=ends, steps=len(shares))
    rates = rates_by_rollout(side, network) if side.on_policy else []
    if len(rates) > 1 and np.ptp(rates) > SAME_RATE * rates[0]:
        described["rates_of_the_first_rollouts"] = [float(f"{rate:.4g}") for rate in rates[:3]]
    if optimiser.family in ("Adam", "AMSGrad"):
        described |= {"betas": [optimiser.beta_1, optimiser.beta_2], "epsilon": optimiser.epsilon}
    if optimiser.decay:
        described["weight_decay"] = Worded(
            describe_decay(optimiser).removeprefix("has "),
            kind=optimiser.decay_kind,
            decay=optimiser.decay,
            kernels_only=not optimiser.decays_biases,
        )
    if clipping := optimiser.clipping:
        text = f"{clipping} at {number(optimiser.threshold)}"
        described["clipping"] = Worded(text, clipping=clipping, threshold=optimiser.threshold)
    # Adam undoes a common factor, so a clip inside it that acts on every step shows only beside epsilon.
    tenths = {"epsilon": optimiser.epsilon / 10, "threshold": optimiser.threshold / 10}
    if fit.formula.clipping and "epsilon" in described and not rules_out(fit, **tenths):
        ratio = optimiser.threshold / optimiser.epsilon
        entry = Worded(f"{clipping} at {number(ratio)} × epsilon", clipping=clipping, epsilons=ratio)
        described |= {"epsilon": NOT_SEEN, "clipping": entry}
    return described


def _kind(optimiser: Optimiser) -> Worded:
    text, values = describe_family(optimiser), dict[str, Any](family=optimiser.family)
    if "SGD" in optimiser.family:
        return Worded(text, **values, momentum=optimiser.beta_1)
    if optimiser.family == "RMSprop":
        values |= {"decay": optimiser.beta_2, "epsilon": optimiser.epsilon}
    elif optimiser.early_epsilon:
        text += ", with epsilon before bias correction"
    return Worded(text, **values, early_epsilon=optimiser.early_epsilon)


def _target(side: Measured, network: Network) -> Recipe:
    target = side.targets[network]
    if not target.moves:
        return {"moves": Worded(f"not within {target.uses:,} updates", not_within=target.uses)}
    return {
        "tau": target.averaging.formula.tau if target.averaging else NO_FIT,
        "moves": describe_period(side, target),
    }


def _exploration(side: Measured) -> Recipe:
    acting = side.acting
    rule = action_entry(side.exploration) if side.exploration else acting.discrete_rule or NO_FIT
    described: Recipe = {"random_warm_up": acting.warm_up}
    described |= {} if (share := random_share(side)) is None else {"random_share": round(share, 2)}
    return described | {"action": rule if acting.by_policy else NOT_SEEN}
