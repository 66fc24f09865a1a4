"""Is each sampled row a step that happened? A row counts only for the first thing wrong with it."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from rlparity.ddpg.audit.rows import Decoded
from rlparity.envs import coded
from rlparity.records import Array, Departure

Symptom = tuple[Any, str | None, str]  # the rows that show it, its cause, and what they have
SAME_ACTION = 1e-5  # beyond rescaling in float32


def judge_steps(rows: Decoded) -> Iterator[Departure]:
    yield from _overrun(rows.ledger)
    sound = np.ones(len(rows), dtype=bool)
    for shown, cause, text in _symptoms(rows):
        if (guilty := shown & sound).any():
            explanation = f"{guilty.sum():,} of {len(rows):,} sampled rows {text}"
            yield Departure(cause, explanation, rows.place(int(guilty.argmax())))
            sound &= ~guilty
            if cause == "aliased-observation":
                return  # any row may have been overwritten
    newest, episodes = rows.here[:, 0].max(), len(rows.ledger.episodes)
    if sound.all() and newest < episodes / 2:
        yield Departure(None, f"nothing of the episodes from {newest + 1} to {episodes} is ever sampled")


def _overrun(ledger: coded.Ledger) -> Iterator[Departure]:
    for episode, played in ledger.episodes.items():
        if len(played.actions) > played.length:
            end = "time limit" if played.length == coded.TIME_LIMIT else "terminal state"
            explanation = (
                f"an episode runs for {len(played.actions)} steps, past its {end} at {played.length}"
            )
            yield Departure("episode-length", explanation, f"episode {episode}, step {played.length + 1}")
            return


def _symptoms(rows: Decoded) -> Iterator[Symptom]:
    sample, (episode, step), played = rows.sample, rows.here.T, rows.steps_played
    blank = np.isnan(sample.observations).all(axis=1) | ~sample.observations.any(axis=1)
    yield blank, "unwritten-slot", "hold only zeros or NaN: slots that were never written"
    values = np.column_stack(
        [sample.observations, sample.next_observations, sample.actions, sample.terminals]
    )
    yield ~np.isfinite(values).all(axis=1), "non-finite", "hold NaN or infinity"

    last, follows = step + 1 == played, (rows.reached == np.column_stack([episode, step + 1])).all(axis=1)
    yield (
        _aliased(rows, ~follows),
        "aliased-observation",
        "have an observation that a later step overwrote",
    )
    happened = (step >= 0) & (step < played)
    yield ~happened, None, "have an observation from which no step was taken; report them as stored, unscaled"
    after_reset = (
        last & (rows.reached[:, 1] == 0) & (rows.reached[:, 0] != episode) & (rows.reached[:, 0] > 0)
    )
    yield after_reset, "reset-observation", "end an episode with the first observation of another"
    ends = step + 1 >= rows.length
    terminal = ends & (rows.length < coded.TIME_LIMIT)
    # Nothing is bootstrapped from a terminal step, so what follows it cannot matter.
    yield (
        ~follows & ~(terminal & (sample.terminals == 1)),
        None,
        "have another next observation than followed",
    )
    taken = [
        rows.ledger.episodes[e].actions[s] if ok else [0, 0]
        for e, s, ok in zip(episode, step, happened, strict=True)
    ]
    yield np.abs(sample.actions - taken).max(axis=1) > SAME_ACTION, None, "have another action than was taken"

    # A buffer may rightly recompute the flag for a new goal, so only rows with their own goal count.
    wrong_flag = rows.own_goal & (sample.terminals != terminal)
    timed_out = wrong_flag & (ends | last) & (sample.terminals == 1)
    yield timed_out, "timeout-as-terminal", "are terminal where the episode only ran out of time"
    yield wrong_flag, None, "have another terminal flag than the task gave"
    yield from _goal_symptoms(rows, resets_leak=bool(after_reset.any()))


def _aliased(rows: Decoded, out_of_step: Array) -> Array:
    """The observation equals the next, or stands for many steps, or many steps have one next observation."""
    suspects = out_of_step & (rows.here[:, 0] > 0) & (rows.reached[:, 0] > 0)
    pairs = np.unique(np.hstack([rows.here, rows.reached])[suspects], axis=0)
    # Aliasing spoils most rows; a slip at the end of an episode spoils only its last.
    if suspects.mean() > 0.25:
        fewest = min(len(np.unique(half, axis=0)) for half in np.hsplit(pairs, 2))
        if (pairs[:, :2] == pairs[:, 2:]).all(axis=1).mean() > 0.5 or len(pairs) > 3 * fewest:
            return suspects
    return np.zeros(len(rows), dtype=bool)


def _goal_symptoms(rows: Decoded, resets_leak: bool) -> Iterator[Symptom]:
    sample, (episode, step), (goal_episode, goal_step) = rows.sample, rows.here.T, rows.goal.T
    unlike = ~np.isclose(sample.goals, rows.next_goals, rtol=0, atol=coded.UNIT / 4, equal_nan=True).all(
        axis=1
    )
    yield unlike, None, "have one goal beside the observation, and another beside the next"
    yield ~rows.own_goal & (goal_step == coded.GOAL_STEP), None, "have the goal that another episode set"
    strays = ~rows.own_goal & ((goal_episode != episode) | (goal_step < 0) | (goal_step > rows.steps_played))
    if resets_leak:
        strays &= goal_step != 0  # the stored observation's fault, and not the index's
    yield strays, "future-index", "have a goal from another episode, or from a slot that was never written"

    def matches(state_step: Array, goals: Array) -> Any:
        expected = coded.compute_reward(coded.UNIT * np.column_stack([episode, state_step]), goals)
        return np.abs(sample.rewards - expected) < 0.01

    yield ~np.isfinite(sample.rewards), "non-finite", "have a reward that is NaN or infinite"
    wrong = ~matches(step + 1, sample.goals)
    original = coded.UNIT * np.column_stack([-episode, np.full(len(rows), coded.GOAL_STEP)])
    yield (
        wrong & matches(step + 1, original),
        "stale-reward",
        "have a new goal, but the reward for the old one",
    )
    yield wrong & matches(step, sample.goals), None, "have the reward for the state before the action"
    yield wrong, None, "have another reward than compute_reward gives for their goal"
