"""Choices of one script that are legal, but often mistakes. None of them is a finding."""

import dataclasses
from collections.abc import Iterator

import numpy as np

from rlparity.core.records import Array, Interval
from rlparity.curves.batches import SATURATED, BatchLog, impossible_values
from rlparity.explain.fits import number, rules_out
from rlparity.formulas import audit
from rlparity.formulas.actions.acting import DiscreteRule
from rlparity.formulas.actions.gaussian import Gaussian
from rlparity.formulas.actions.links import ActionRule
from rlparity.formulas.measured import Measured
from rlparity.formulas.ppo.advantages import NEXT_VALUE
from rlparity.inspection.episodes import RESETS, episode_habit, repeats_a_seed
from rlparity.inspection.initial_weights import repeated_layers
from rlparity.tracing.trace import load

# Of the action's range. The usual noise of DDPG and TD3 is 5% to 10% of it.
LITTLE_NOISE = 0.02
FEW_RANDOM_ACTIONS = 0.02


def sampled_rewards(side: Measured) -> Interval | None:
    log = BatchLog()
    for rewards in audit.batch_rewards(side).values():
        if np.isfinite(rewards).any():
            log.note_batch(rewards[np.isfinite(rewards)])
    return log.summarise(side.model.window[-1].clock)


def doubtful_choices(side: Measured) -> Iterator[str]:
    for notes in (_batches, _values, _saturation, _exploration, _episodes, _training):
        yield from notes(side)


def relabels_nothing(side: Measured) -> bool:
    found = audit.sampling(side) if side.experience.has_goals else None
    return bool(found and found.relabelled.size and not found.relabelled.any())


def _batches(side: Measured) -> Iterator[str]:
    if relabels_nothing(side):
        yield (
            "The environment has goals, but no goal in the batches is relabelled. "
            "If the script is meant to use HER, it does not."
        )
    batches = [rewards[np.isfinite(rewards)] for rewards in audit.batch_rewards(side).values()]
    equal = [rewards[0] for rewards in batches if rewards.size > 1 and not np.ptp(rewards)]
    if len(equal) > len(batches) / 2:
        ends = side.experience.terminated.any() and equal[0] != 0
        lesson = "only the ends of episodes tell" if ends else "nothing in them tells"
        yield (
            f"In {len(equal)} of {len(batches)} batches all rewards are equal ({number(equal[0] + 0.0)}), "
            f"so {lesson} a good action from a bad one."
        )
    if 0 < (share := audit.traced_share(side)) < 1:
        yield (
            f"{1 - share:.1%} of the rows in the batches hold no step that the environment made, "
            "and were not checked."
        )


def _values(side: Measured) -> Iterator[str]:
    """Of the last plain update, and of more than a few rows: a new network's values scatter."""
    rewards = sampled_rewards(side)
    for network, data in () if side.stochastic else side.transitions.items():  # entropy adds to the rewards
        plain = [one for one in side.model.all_passes("value", network) if not one.update.provoked]
        fit = side.value_losses.get(network)
        if fit and plain and rewards and (rewards.min or rewards.max):
            loss = fit.formula
            worst, best = np.sort(
                np.array([rewards.min, rewards.max]) * loss.reward_scale + loss.reward_shift
            )
            low, high = np.quantile(data.value[: len(plain)][-1], [0.25, 0.75])
            seen = dataclasses.replace(rewards, min=worst, max=best, q_min=low, q_max=high)
            for sentence in impossible_values([seen], loss.discount):
                yield f"In a quarter of the rows of {network.name}, {sentence}."


def _saturation(side: Measured) -> Iterator[str]:
    rule, head = side.exploration and side.exploration.formula, side.acting.head
    if not (rule and "tanh" in (rule.activation, isinstance(rule, Gaussian) and rule.squash)):
        return
    passes = [
        one for role in ("value", "policy") for one in side.model.all_passes(role) if not one.update.provoked
    ]
    calls = [use.call for one in passes for use in one.uses if use.layer is head]
    size = side.experience.action.shape[1]
    if calls and (share := (np.abs(np.tanh(load(calls[-1].output)[:, :size])) > SATURATED).mean()) > 0.5:
        yield (
            f"The actor is saturated: {share:.0%} of its outputs lie where tanh passes on almost no "
            "gradient. Large inputs, large initial weights or a high learning rate do that."
        )


def _noise(side: Measured) -> Array | None:
    """Its standard deviation in one step, for each dimension of the action."""
    rule = side.exploration and side.exploration.formula
    if isinstance(rule, ActionRule):
        return np.abs(rule.noise) * bool(rule.draws)
    plain = [one for one in side.acting.by_policy if not any(call.provoked for call in one.calls.values())]
    samples = side.stochastic and side.acting.samples(side.stochastic.order, plain[-100:])
    return np.median(np.exp(rule.log_std(samples.spread)), axis=0) * rule.scale if rule and samples else None


def _exploration(side: Measured) -> Iterator[str]:
    acting, env = side.acting, side.experience.environment
    later = acting.random[acting.warm_up :]
    if not later.size or later.mean() > FEW_RANDOM_ACTIONS:
        return
    if acting.discrete_rule == DiscreteRule.GREEDY and not later.any():
        yield f"After its warm-up, the script took the greedy action in all {later.size:,} steps."
    noise, width = _noise(side), np.subtract(env.high, env.low)
    if (
        noise is not None
        and np.isfinite(width).all()
        and (share := float(np.max(noise / width))) < LITTLE_NOISE
    ):
        yield (
            f"The exploration noise of a step is at most {share:.2%} of the action's range, "
            "where 5% or more is usual."
            if share
            else "After its warm-up, the script adds no exploration noise to its actions."
        )


def _episodes(side: Measured) -> Iterator[str]:
    if (habit := episode_habit(side)) not in (None, RESETS):
        yield f"The script {habit}."
    if repeats_a_seed(side.experience.environment):
        yield "The script gives every episode the same seed, so all of them start alike."


def _training(side: Measured) -> Iterator[str]:
    if pair := repeated_layers(side):
        yield f"The weights of {pair[0].name} and {pair[1].name} start identical."
    for _, gae in side.on_policy.advantage_fits if side.on_policy else ():
        if rules_out(gae, last_value=NEXT_VALUE):
            yield f"A rollout ends on {gae.formula.last_value}, and not on {NEXT_VALUE}."
