"""What a script was seen to do, as a document. Numbers stay numbers."""

from typing import Any

from rlparity.explain.advantages import Gae
from rlparity.explain.entropy import describe_entropy_weight
from rlparity.explain.fits import UNBOUNDED, interval
from rlparity.explain.gaussian import Gaussian
from rlparity.explain.initialiser import describe_initial
from rlparity.explain.links import ActionRule
from rlparity.scripts import audit
from rlparity.scripts.findings import listed
from rlparity.scripts.layers import Network
from rlparity.scripts.measured import Measured
from rlparity.scripts.on_policy import OnPolicy
from rlparity.scripts.stages.loss import describe_kind, describe_reward
from rlparity.scripts.stages.networks import initial
from rlparity.scripts.stages.on_policy import describe_ratio_clip, describe_rewards, describe_value_clip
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
TRAINING = ("batch", "losses", "optimisers", "targets", "schedule")


def recipe(side: Measured) -> Recipe:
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
        return described | {name: {} for name in TRAINING} | {"exploration": _exploration(side)}
    found, networks = audit.sampling(side), [*networks, *side.model.parameters]
    return described | {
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
        key=lambda layer: layer.kernel.size if layer.kernel else 0,
        default=None,
    )
    described: Recipe = {"layers": network.describe(), "activation": listed(activations or ["none"])}
    if largest:
        described["initial_weights"] = ", ".join(
            f"{name} {describe_initial(initial(tensor), digits=1)}"
            for name, tensor in list(largest.tensors.items())[:2]
        )
    return described


def _action(rule: ActionRule | Gaussian) -> str:
    if isinstance(rule, Gaussian):
        return f"{rule.describe_scale()}, {rule.describe_clip()}; it {rule.describe_std()}"
    output = "the output" if rule.activation == "none" else rule.activation
    parts = [rule.describe_scale().replace("output", output).removeprefix("1 × ")]
    parts += [f"plus {rule.describe_noise()}"] * bool(rule.draws) + [
        f"clipped to {rule.bounds}"
    ] * rule.is_clipped
    return ", ".join(parts)


def _gae(gae: Gae) -> Recipe:
    return {"discount": gae.discount, "lambda": gae.gae_lambda, "reward": describe_rewards(gae)}


def _on_policy_loss(losses: OnPolicy, network: Network) -> Recipe:
    described: Recipe = {}
    if set(losses.policy_heads) & set(network.layers):
        described["objective"] = NO_FIT
        if policy := losses.surrogate and losses.surrogate.formula:
            described |= _gae(policy.gae) | {
                "objective": describe_ratio_clip(policy),
                "advantages": str(policy.normalisation),
                "entropy_weight": policy.entropy_weight,
            }
    if set(losses.value_heads) & set(network.layers):
        described["error"] = NO_FIT
        if value := losses.return_loss and losses.return_loss.formula:
            described |= _gae(value.gae) | {
                "error": f"squared error; it {describe_value_clip(value)}",
                "weight": value.weight,
            }
    return described


def _loss(side: Measured, network: Network) -> Recipe | None:
    if side.on_policy:
        return _on_policy_loss(side.on_policy, network)
    if not network.layers:
        return (
            {"target_entropy": side.temperature.formula.target_entropy}
            if side.temperature
            else {"error": NO_FIT}
        )
    described: Recipe = {}
    if network in side.policy_losses:
        policy, penalty = side.policy_losses[network], side.penalty(network)
        described |= (
            {"maximises": policy.formula.aggregation, "weight": policy.formula.weight}
            if policy
            else {"maximises": NO_FIT}
        )
        if side.stochastic:
            term = side.actor_entropy and side.actor_entropy.formula
            described["entropy"] = describe_entropy_weight(term.alpha, term.weight) if term else NO_FIT
        else:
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
        if side.stochastic:
            described["entropy"] = describe_entropy_weight(loss.alpha, loss.entropy_weight)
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
    rule = _action(side.exploration.formula) if side.exploration else acting.discrete_rule or NO_FIT
    described: Recipe = {"random_warm_up": acting.warm_up}
    described |= {"random_share": round(float(later.mean()), 2)} if later.size else {}
    return described | {"action": rule if acting.by_policy else "not seen"}
