"""Faults of a replay buffer that show in one script's batches alone, and what its batches are made of."""

from collections import Counter
from dataclasses import dataclass

import numpy as np

from rlparity.scripts.batches import CLIPPED_GOAL, NO_GOAL, OTHER_EPISODE, UNKNOWN, Batch
from rlparity.scripts.findings import between
from rlparity.scripts.measured import Measured
from rlparity.scripts.passes import Pass, same_rows
from rlparity.scripts.probe.sites import Site
from rlparity.scripts.probe.storage import Array


def valid_rows(side: Measured, batch: Batch | None, rows: int) -> Array:
    """Rows that hold, in every column, what one step of the environment gave."""
    if batch is None or (side.batches.labels == UNKNOWN).any():
        return np.zeros(rows, bool)
    valid: Array = batch.traced & (batch.goal_time != NO_GOAL)
    return valid


def unused_next_observations(side: Measured, batch: Batch) -> Array:
    """Rows whose TD target does not bootstrap, and so may hold any next observation."""
    fit = side.value_loss(batch.anchor.network)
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


def unwritten_slots(side: Measured) -> str | None:
    rows = np.concatenate([one.batch for one in side.batches.anchors.values()] or [np.ones((1, 1))])
    empty = ~rows.any(axis=1) & side.experience.observation.any(axis=1).all()
    # Behind a normaliser an empty slot still shows by its action.
    if (
        side.batches.batches
        and side.experience.environment.choices is None
        and side.experience.action.any(axis=1).all()
    ):
        is_action = side.batches.labels >= side.experience.observation.shape[1]
        traced = np.concatenate([batch.traced for batch in side.batches.batches.values()])
        empty |= is_action.any() & ~traced & ~rows[:, is_action].any(axis=1)
    return (
        f"samples rows of zeros that no step wrote: {empty.mean():.1%} of all rows" if empty.any() else None
    )


def reset_observations(side: Measured) -> str | None:
    wrong = right = 0
    for one in side.model.all_passes("target"):
        if (follows := follows_the_batch(side, one)) is not None and not follows.all():
            with np.errstate(invalid="ignore"):
                reset = side.batches.rows_holding(one, np.nan_to_num(side.experience.after_reset))
            assert reset is not None
            wrong, right = wrong + (reset & ~follows).sum(), right + (~reset & ~follows).sum()
    return (
        "takes the first observation of the next episode as the next observation of a last step"
        if wrong > right
        else None
    )


def aliased_observations(side: Measured) -> str | None:
    targets = [
        one
        for one in side.model.all_passes("target")
        if one.update in side.batches.anchors and one.batch.size
    ]
    if not targets:
        return None
    if side.batches.holds_next_observation and all(
        same_rows(one, side.batches.anchors[one.update]) for one in targets
    ):
        return "holds the next observation in place of the observation, as if a later step had overwritten it"
    one = next((one for one in targets if not one.fed_by), targets[0])
    if _holds_one_observation_an_episode(side, one):
        return "holds one observation for all steps of an episode, as if each step overwrote the last"
    # Rows from many steps that all hold one state, which is a real one.
    (state, count), *_ = Counter(row.tobytes() for row in one.batch.astype(np.float32)).most_common(1)
    real = state in {row.tobytes() for row in side.experience.states.astype(np.float32)}
    varied = len(np.unique(side.experience.states, axis=0)) > len(side.experience.states) / 2
    return (
        "holds one and the same observation in most rows, as if each step overwrote the last"
        if real and varied and count > max(one.rows / 2, 4) and len(side.experience) > 20
        else None
    )


def _holds_one_observation_an_episode(side: Measured, target: Pass) -> bool:
    """This shows behind a normaliser too. Rounding leaves no such pattern, nor does a stale `state`."""
    steps = side.batches.guessed_steps.get(target.update)
    if steps is None or len(steps) != target.rows or len(np.unique(steps)) < 20:
        return False
    known = steps >= 0
    episodes = side.experience.episode[steps[known]]

    def share_by_episode(rows: Array) -> float:
        """Of the columns, those that change only between episodes."""
        spreads = [np.ptp(rows[episodes == episode], axis=0) for episode in np.unique(episodes)]
        return float((~np.any(spreads, axis=0) & (np.ptp(rows, axis=0) > 0)).mean())

    # If only the next observations are alike, the buffer may as well have picked the wrong ones.
    observations = side.batches.anchors[target.update].batch[known]
    real = side.experience.next_observation[steps[known]]
    return (
        share_by_episode(target.batch[known]) > 0.5 >= share_by_episode(real)
        and share_by_episode(observations) > 0.25
    )


def repeated_randomness(side: Measured) -> tuple[str, Site] | None:
    """Two generators may well have one seed. But no key, and no state at one line, should come twice."""
    seen: dict[object, Site] = {}
    # An on-policy update may sample actions on its way to their log-probabilities, and not use them.
    updates = side.timeline.updates if side.model.on_policy else ()
    unused = {draw for update in updates for draw in update.draws if draw.kind in ("normal", "uniform")}
    for draw in side.trace.draws:
        if draw.state and draw.tick and draw not in unused:
            state = draw.state if draw.state.startswith("key") else (draw.state, draw.site)
            if state in seen:
                return "draws twice from one key or seed, and so gets the same numbers", between(
                    seen[state], draw.site, draw.site
                )
            seen[state] = draw.site
    return None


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
