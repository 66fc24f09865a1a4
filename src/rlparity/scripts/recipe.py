"""What a script was seen to do, as a document. Numbers stay numbers."""

from typing import Any

import numpy as np

from rlparity.explain.fits import UNBOUNDED, interval
from rlparity.explain.initialiser import describe_initial
from rlparity.explain.links import ActionRule
from rlparity.scripts import audit
from rlparity.scripts.findings import listed
from rlparity.scripts.layers import Network
from rlparity.scripts.measured import Measured
from rlparity.scripts.stages.loss import describe_kind, describe_reward
from rlparity.scripts.stages.networks import initial
from rlparity.scripts.stages.optimiser import (
    describe_clipping,
    describe_decay,
    describe_family,
    describe_rate,
    joined,
)
from rlparity.scripts.stages.schedule import describe_schedule
from rlparity.scripts.stages.targets import describe_period

Recipe = dict[str, Any]
NO_FIT = "fits no known formula"


def recipe(side: Measured) -> Recipe:
    networks, env = side.model.networks, side.experience.environment
    found = audit.sampling(side)
    return {
        "environment": {
            "name": env.name,
            "copies": len(side.timeline.training),
            "time_limit": env.time_limit,
        },
        "networks": {_key(network): _network(side, network) for network in networks},
        "batch": {"size": side.batch_size, "dtype": side.dtype}
        | (
            {"relabelled": round(float(found.relabelled.mean()), 2)}
            if found and side.experience.has_goals
            else {}
        ),
        "losses": {_key(network): loss for network in networks if (loss := _loss(side, network))},
        "optimisers": {
            _key(network): _optimiser(side, network) for network in networks if side.steps(network)
        },
        "targets": {_key(network): _target(side, network) for network in networks if network in side.targets},
        "schedule": {"updates": describe_schedule(side)},
        "exploration": _exploration(side),
    }


def _key(network: Network) -> str:
    return network.name.removeprefix("the ")


def _network(side: Measured, network: Network) -> Recipe:
    activations = [
        str(fit.formula) if fit else NO_FIT
        for (layer, _), fit in side.activations.items()
        if layer.network is network
    ]
    largest = max(
        (layer for layer in network.layers if layer.kernel),
        key=lambda layer: np.prod(layer.shape),
        default=None,
    )
    described: Recipe = {"layers": network.describe(), "activation": listed(activations or ["none"])}
    if largest:
        described["initial_weights"] = ", ".join(
            f"{name} {describe_initial(initial(tensor), digits=1)}"
            for name, tensor in largest.tensors.items()
        )
    return described


def _action(rule: ActionRule) -> str:
    output = "the output" if rule.activation == "none" else rule.activation
    parts = [rule.describe_scale().replace("output", output).removeprefix("1 × ")]
    parts += [f"plus {rule.describe_noise()}"] * bool(rule.draws) + [
        f"clipped to {rule.bounds}"
    ] * rule.is_clipped
    return ", ".join(parts)


def _loss(side: Measured, network: Network) -> Recipe | None:
    described: Recipe = {}
    if network in side.policy_losses:
        policy, penalty = side.policy_losses[network], side.penalty(network)
        described |= (
            {"maximises": policy.formula.aggregation, "weight": policy.formula.weight}
            if policy
            else {"maximises": NO_FIT}
        )
        described["penalty"] = str(penalty.formula) if penalty else NO_FIT
    if side.model.all_passes("value", network):
        if (fit := side.value_loss(network)) is None:
            return described | {"error": NO_FIT}
        loss, data = fit.formula, side.transitions[network]
        described |= {
            "error": describe_kind(loss),
            "weight": loss.weight,
            "discount": loss.discount,
            "reward": describe_reward(loss),
            "next_value": loss.next_value,
        }
        for name, rows, bootstraps in (
            ("terminated", data.terminated, loss.bootstraps_terminated),
            ("truncated", data.truncated & ~data.terminated, loss.bootstraps_truncated),
        ):
            if (rows & data.known).any():
                described[f"bootstraps_when_{name}"] = bootstraps
        described |= {} if loss.bounds == UNBOUNDED else {"target_clip": interval(*loss.bounds)}
        links = [
            fit
            for (role, layer), fit in side.action_links.items()
            if role == "target" and layer.network is network
        ]
        described |= {"target_action": _action(links[0].formula) if links[0] else NO_FIT} if links else {}
    return described or None


def _optimiser(side: Measured, network: Network) -> Recipe:
    fit, assembly = side.optimiser(network), side.assembly(network)
    if fit is None:
        return {"kind": NO_FIT}
    optimiser = joined(assembly.formula, fit.formula) if assembly else fit.formula
    described: Recipe = {
        "kind": describe_family(optimiser),
        "learning_rate": describe_rate(optimiser) if optimiser.schedule else optimiser.rate,
    }
    if optimiser.family in ("Adam", "AMSGrad"):
        described["kind"] += ", with epsilon before bias correction" * optimiser.early_epsilon
        described |= {"betas": [optimiser.beta_1, optimiser.beta_2], "epsilon": optimiser.epsilon}
    described |= {"weight_decay": describe_decay(optimiser).removeprefix("has ")} if optimiser.decay else {}
    return described | (
        {"clipping": describe_clipping(optimiser).removeprefix("clips gradients ")}
        if optimiser.clipping
        else {}
    )


def _target(side: Measured, network: Network) -> Recipe:
    target = side.targets[network]
    if not target.moves:
        return {"moves": f"not within {target.uses:,} updates"}
    return {
        "tau": target.averaging.formula.tau if target.averaging else NO_FIT,
        "moves": describe_period(side, target),
    }


def _exploration(side: Measured) -> Recipe:
    acting = side.acting
    later = acting.random[acting.warm_up :]
    rule = (
        _action(side.exploration.formula)
        if side.exploration
        else "the largest output"
        if acting.is_greedy()
        else NO_FIT
    )
    described: Recipe = {"random_warm_up": acting.warm_up}
    described |= {"random_share": round(float(later.mean()), 2)} if later.size else {}
    return described | {"action": rule if acting.by_policy else "not seen"}
