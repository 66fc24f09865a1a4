"""What one script's batches are made of: which steps and goals, and which of their rows are sound."""

from dataclasses import dataclass

import numpy as np

from rlparity.formulas.measured import Measured
from rlparity.formulas.td.loss import Reward
from rlparity.formulas.td.transitions import candidate_rewards
from rlparity.probe.storage import Array
from rlparity.training.batches import CLIPPED_GOAL, NO_GOAL, OTHER_EPISODE, UNKNOWN, Batch
from rlparity.training.passes import Pass
from rlparity.training.updates import Update


def steps_of(side: Measured, update: Update) -> Array | None:
    """The step that each row of an update's batch holds, or -1."""
    if side.on_policy and update in side.on_policy.clocks:
        return np.asarray(side.experience.by_clock[side.on_policy.clocks[update]])
    batch = side.batches.batches.get(update)
    return np.where(batch.traced, batch.steps, -1) if batch else None


def traced_share(side: Measured) -> float:
    """Returns the share of the rows that hold a step, or else are padding that gives no gradient."""
    shares: list[float] = []
    for update, anchor in side.batches.anchors.items():
        steps, trained = steps_of(side, update), rows_with_gradient(anchor)
        if steps is None or (steps < 0).all():
            shares.append(0.0)
        else:
            shares.append(((steps >= 0) | (~trained if len(steps) == len(trained) else False)).mean())
    return float(np.mean(shares or [0]))


def batch_rewards(side: Measured) -> dict[Update, Array]:
    """The reward for each row's step and goal, or a wrong one that the loss shows. NaN if unknown."""
    fit = next(filter(None, side.value_losses.values()), None)
    found = {}
    for update in side.batches.anchors:
        if not side.on_policy and (batch := side.batches.batches.get(update)):
            rewards = candidate_rewards(batch, side.experience)[fit.formula.reward if fit else Reward.OWN]
            found[update] = np.where(batch.traced, rewards, np.nan)
        elif (steps := steps_of(side, update)) is not None:
            found[update] = np.where(steps >= 0, side.experience.reward[steps], np.nan)
    return found


def rows_with_gradient(one: Pass) -> Array:
    heads = [use.call.gradient().any(axis=1) for use in one.heads or one.uses[-1:]]
    return np.asarray(np.any(heads, axis=0))


def valid_rows(side: Measured, batch: Batch | None, rows: int) -> Array:
    """Rows that hold, in every column, what one step of the environment gave."""
    if batch is None or (side.batches.labels == UNKNOWN).any():
        return np.zeros(rows, bool)
    valid: Array = batch.traced & (batch.goal_time != NO_GOAL)
    return valid


def unused_next_observations(side: Measured, batch: Batch) -> Array:
    """Rows whose TD target does not bootstrap, and so may hold any next observation."""
    fit = side.value_losses.get(batch.anchor.network)
    terminated = side.experience.terminated[batch.steps] & (not (fit and fit.formula.bootstraps_terminated))
    unused: Array = batch.traced & (
        terminated
        | side.experience.truncated[batch.steps] & bool(fit and not fit.formula.bootstraps_truncated)
    )
    return unused


def follows_the_batch(side: Measured, one: Pass) -> Array | None:
    """For each row of a pass, whether it holds the batch's observation or, for a TD target, the next one."""
    if one.role != "target":
        return side.batches.rows_holding(one, None)
    right = side.batches.rows_holding(one, side.experience.next_observation)
    if right is None:
        return None
    batch, rows = side.batches.batches[one.update], side.batches.rows_of(one)
    follows: Array = right | (unused_next_observations(side, batch) | ~batch.traced)[rows]
    return follows


@dataclass(frozen=True)
class Sampling:
    """Of the traced rows of all batches that were recorded in full."""

    ages: Array  # from 0 for the first step to 1 for the latest, of each different row of a batch
    relabelled: Array
    distinct: int  # of those rows
    other_episode: Array
    offsets: Array  # of each different relabelled goal, from the state that its step led to
    remaining: Array  # the largest such offset in its episode


def sampling(side: Measured) -> Sampling | None:
    batches, experience = list(side.batches.batches.values()), side.experience
    if not batches:
        return None
    usable = [batch.traced & (batch.goal_time != NO_GOAL) for batch in batches]
    steps, times, unique = (
        np.concatenate([getattr(batch, name)[rows] for batch, rows in zip(batches, usable, strict=True)])
        for name in ("steps", "goal_time", "goal_is_unique")
    )
    if not steps.size:
        return None
    ticks = np.sort(experience.tick)
    ages = [
        np.searchsorted(ticks, experience.tick[batch.steps[batch.traced]]) / max(batch.anchor.update.clock, 1)
        for batch in batches
    ]
    pairs = np.unique(np.column_stack([steps, times])[unique & (times >= 0)], axis=0)
    known = times != CLIPPED_GOAL
    return Sampling(
        np.concatenate(ages),
        (times[known] >= 0) | (times[known] == OTHER_EPISODE),
        len(np.unique(np.column_stack([steps, times]), axis=0)),
        times == OTHER_EPISODE,
        pairs[:, 1] - experience.time[pairs[:, 0]] - 1,
        experience.lengths[experience.episode[pairs[:, 0]]] - experience.time[pairs[:, 0]] - 1,
    )
