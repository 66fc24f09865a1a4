"""Is each sampled row a step that happened? Each column is judged, whatever is wrong with the others."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from rlparity.ddpg.audit.rows import Decoded
from rlparity.envs import coded
from rlparity.records import Array, Departure, Extent

Symptom = tuple[Any, str | None, str]  # the rows that show it, its cause, and what they have
SAME_ACTION = 1e-5  # beyond rescaling in float32
TWO_GOALS = "have one goal beside the observation, and another beside the next"


def judge_steps(rows: Decoded) -> tuple[list[Departure], Decoded]:
    """Also returns the rows that can be traced to a step."""
    traced = np.ones(len(rows), dtype=bool)
    departures = list(_judge(rows, _observation_symptoms(rows), traced))
    if traced.mean() < 0.5 or any(found.cause == "aliased-observation" for found in departures):
        departures = [replace(found, hides="the rows cannot be traced to steps") for found in departures]
        return [*_overrun(rows.ledger), *departures], rows
    symptoms = (*_step_symptoms(rows), _goal_symptoms(rows), _reward_symptoms(rows))
    departures += (found for column in symptoms for found in _judge(rows, column, traced.copy()))
    newest, episodes = rows.here[traced, 0].max(), len(rows.ledger.episodes)
    if newest < episodes / 2:
        explanation = f"nothing of the episodes from {newest + 1} to {episodes} is ever sampled"
        departures.append(Departure(None, explanation))
    return [*_overrun(rows.ledger), *departures], rows.where(traced)


def _judge(rows: Decoded, symptoms: Iterable[Symptom], sound: Array) -> Iterator[Departure]:
    """A row counts for the first of these that it shows, and is then struck from `sound`."""
    for shown, cause, text in symptoms:
        if (faulty := shown & sound).any():
            sound &= ~faulty
            explanation = f"{faulty.sum():,} of {len(rows):,} sampled rows {text}"
            extent = Extent(f"rows that {text}", faulty.mean(), 6 * faulty.std() / len(rows) ** 0.5)
            hides = "relabelling cannot be judged on rows with two goals" if text == TWO_GOALS else None
            yield Departure(cause, explanation, rows.place(int(faulty.argmax())), extent=extent, hides=hides)


def _overrun(ledger: coded.Ledger) -> Iterator[Departure]:
    for episode, played in ledger.episodes.items():
        if len(played.actions) > played.length:
            end = "time limit" if played.length == coded.TIME_LIMIT else "terminal state"
            explanation = (
                f"an episode runs for {len(played.actions)} steps, past its {end} at {played.length}"
            )
            yield Departure("episode-length", explanation, f"episode {episode}, step {played.length + 1}")
            return


def _observation_symptoms(rows: Decoded) -> Iterator[Symptom]:
    sample, step = rows.sample, rows.here[:, 1]
    # An observation alone may be blank for other reasons, such as a stack of frames that starts empty.
    values = np.hstack([sample.observations, sample.actions])
    blank = ~np.nan_to_num(values).any(axis=1)
    yield blank, "unwritten-slot", "hold only zeros or NaN: slots that were never written"
    values = np.column_stack([values, sample.next_observations, sample.terminals])
    yield ~np.isfinite(values).all(axis=1), "non-finite", "hold NaN or infinity"
    yield _aliased(rows), "aliased-observation", "have an observation that a later step overwrote"
    happened = (step >= 0) & (step < rows.steps_played)
    yield ~happened, None, "have an observation from which no step was taken; report them as stored, unscaled"


def _step_symptoms(rows: Decoded) -> Iterator[list[Symptom]]:
    """Those of the next observation, of the action and of the terminal flag."""
    sample, (episode, step), played = rows.sample, rows.here.T, rows.steps_played
    terminal = (step + 1 >= rows.length) & (rows.length < coded.TIME_LIMIT)
    # Nothing is bootstrapped from a terminal step, so what follows it cannot matter.
    matters = ~(terminal & (sample.terminals == 1))
    yield [
        (_after_reset(rows), "reset-observation", "end an episode with the first observation of another"),
        (~_follows(rows) & matters, None, "have another next observation than followed"),
    ]
    taken = [
        rows.ledger.episodes[own].actions[index] if 0 <= index < count else [0, 0]
        for own, index, count in zip(episode, step, played, strict=True)
    ]
    errors = np.abs(sample.actions - taken).max(axis=1)
    yield [(errors > SAME_ACTION, None, "have another action than was taken")]
    # A buffer may rightly recompute the flag for a new goal, so only rows with their own goal count.
    wrong = rows.own_goal & (sample.terminals != terminal)
    timed_out = wrong & (sample.terminals == 1)
    # Inverted flags also mark the time limits, but not those alone.
    timed_out &= (step + 1 >= np.minimum(rows.length, played))[timed_out].all()
    yield [
        (timed_out, "timeout-as-terminal", "are terminal where the episode only ran out of time"),
        (wrong, None, "have another terminal flag than the task gave"),
    ]


def _follows(rows: Decoded) -> Any:
    return (rows.reached - rows.here == (0, 1)).all(axis=1)


def _after_reset(rows: Decoded) -> Any:
    (episode, step), (next_episode, next_step) = rows.here.T, rows.reached.T
    return (step + 1 == rows.steps_played) & (next_step == 0) & (next_episode != episode) & (next_episode > 0)


def _aliased(rows: Decoded) -> Any:
    """The observation equals the next, or stands for many steps, or many steps have one next observation."""
    suspects = ~_follows(rows) & (rows.here[:, 0] > 0) & (rows.reached[:, 0] > 0)
    pairs = np.unique(np.hstack([rows.here, rows.reached])[suspects], axis=0)
    # Aliasing spoils most rows; a slip at the end of an episode spoils only its last.
    if suspects.mean() > 0.25:
        fewest = min(len(np.unique(half, axis=0)) for half in np.hsplit(pairs, 2))
        if (pairs[:, :2] == pairs[:, 2:]).all(axis=1).mean() > 0.5 or len(pairs) > 3 * fewest:
            return suspects
    return np.zeros(len(rows), dtype=bool)


def _goal_symptoms(rows: Decoded) -> Iterator[Symptom]:
    same = np.isclose(rows.sample.goals, rows.next_goals, rtol=0, atol=coded.UNIT / 4, equal_nan=True)
    yield ~same.all(axis=1), None, TWO_GOALS
    strays = ~rows.own_goal & ~rows.achieved_goal
    yield strays & (rows.goal[:, 1] == coded.GOAL_STEP), None, "have the goal that another episode set"
    if _after_reset(rows).any():
        strays &= rows.goal[:, 1] != 0  # the stored observation's fault, and not the index's
    yield strays, "future-index", "have a goal from another episode, or from a slot that was never written"


def _reward_symptoms(rows: Decoded) -> Iterator[Symptom]:
    sample, reached = rows.sample, rows.here + np.array([0, 1])

    def matches(states: Array, goals: Array) -> Any:
        return np.abs(sample.rewards - coded.compute_reward(coded.UNIT * states, goals)) < 0.01

    yield ~np.isfinite(sample.rewards), "non-finite", "have a reward that is NaN or infinite"
    # A wrong next observation is one fault, also where a new reward is computed from it.
    wrong = ~matches(reached, sample.goals) & ~matches(rows.reached, sample.goals)
    stale = wrong & matches(reached, coded.goals_set(rows.here[:, 0]))
    yield stale, "stale-reward", "have a new goal, but the reward for the old one"
    yield wrong & matches(rows.here, sample.goals), None, "have the reward for the state before the action"
    yield wrong, None, "have another reward than their step and goal earn"
