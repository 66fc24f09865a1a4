"""The terms of DQN, DDPG and TD3, on which SAC builds."""

from collections.abc import Iterator
from functools import partial
from typing import Any

from rlparity.explain.fits import UNBOUNDED, Fit, reached
from rlparity.formulas.entries import NO_FIT, Worded, action_entry, bound
from rlparity.formulas.measured import Measured
from rlparity.formulas.sac.terms import SHAPE_LOG_PROB, entropy_entry, rival, steady_rows
from rlparity.formulas.td.loss import ValueLoss, describe_kind, describe_reward, fit_value_loss
from rlparity.formulas.terms import Term
from rlparity.training.layers import Network


def terms(side: Measured) -> Iterator[Term]:
    on_policy = {*side.on_policy.policy_heads, *side.on_policy.value_heads} if side.on_policy else set()
    for network in side.model.networks:
        passes = side.model.all_passes("value", network)
        if passes and not on_policy.issuperset(network.heads):
            yield Term(
                name="value",
                network=network,
                passes=passes,
                uses=[use for one in passes for use in one.heads],
                fit=side.value_losses.get(network),
                recipe=_value_recipe(side, network),
                has_rewards=True,
                shaped_by=SHAPE_LOG_PROB if side.stochastic else (),
                confirm=partial(_confirm, side, network),
                steady_rows=partial(steady_rows, side),
                rival=partial(rival, side),
            )
        if network in side.policy_losses:
            yield from _actor_terms(side, network)


def _confirm(side: Measured, network: Network, loss: ValueLoss) -> Fit[ValueLoss] | None:
    data = side.transitions.get(network)
    return fit_value_loss(data, side.precision, loss) if data else None


def _actor_terms(side: Measured, network: Network) -> Iterator[Term]:
    passes = [one for one in side.model.all_passes("policy", network) if one.feeds]
    fit = side.policy_losses[network]
    yield Term(
        name="climb",
        network=network,
        passes=passes,
        uses=[use for one in passes for critic in one.feeds for use in critic.heads],
        fit=fit,
        recipe={"maximises": fit.formula.aggregation, "weight": fit.formula.weight}
        if fit
        else {"maximises": NO_FIT},
        gradient="its gradient at the critic's output",
    )
    if not side.stochastic:
        penalty, entry = side.penalties[network], NO_FIT
        if penalty:
            entry = Worded(str(penalty.formula), action=penalty.formula.action, output=penalty.formula.output)
        yield Term(
            name="actor",
            network=network,
            passes=passes,
            uses=[use for one in passes for use in one.heads],
            fit=penalty,
            recipe={"penalty": entry},
            gradient="its gradient at the actor's output",
            # It comes back through the action's scale and clip, and through every critic that saw it.
            shaped_by=("forward", "target-aggregation", "output-activation", "action-scale", "action-clip"),
        )


def _value_recipe(side: Measured, network: Network) -> dict[str, Any]:
    if (fit := side.value_losses.get(network)) is None:
        return {"error": NO_FIT}
    loss = fit.formula
    low, high = map(bound, loss.reward_bounds)
    recipe = {
        "error": Worded(describe_kind(loss), kind=loss.kind, delta=loss.delta, smooth=loss.divided_by_delta),
        "weight": loss.weight,
        "discount": loss.discount,
        "reward": Worded(
            describe_reward(loss), scale=loss.reward_scale, shift=loss.reward_shift, low=low, high=high
        ),
        "next_value": loss.next_value,
    }
    if side.stochastic:
        recipe["entropy"] = entropy_entry(loss.alpha, loss.entropy_weight)
    if loss.bounds != UNBOUNDED:
        low, high = map(bound, loss.bounds)
        recipe["target_clip"] = Worded(reached(*loss.bounds), low=low, high=high)
    for (role, layer), rule in side.action_links.items():
        if role == "target" and layer.network is network:
            recipe.setdefault("target_action", action_entry(rule))
    return recipe
