"""The log of a run of DDPG."""

from collections.abc import Iterator, Sequence

import numpy as np

from rlparity.envs.task import Episode, GoalTask
from rlparity.harness.run_log import RunLog
from rlparity.records import Array, Interval


class GoalRunLog(RunLog):
    def __init__(self, task: GoalTask, discount: float) -> None:
        super().__init__()
        self._task, self._discount = task, discount

    def note_episode(self, episode: Episode, policy_outputs: Array) -> None:
        self.batches.note_actions(policy_outputs)
        if self._task.has_goals:
            goal = episode.achieved_goals[-1:]
            self.batches.reached_reward = self._task.rewards(goal, goal, np.array(episode.infos[-1:]))[0]

    def _notes(self, intervals: Sequence[Interval]) -> Iterator[str]:
        return impossible_values(intervals, self._discount)


def impossible_values(intervals: Sequence[Interval], discount: float) -> Iterator[str]:
    """No policy earns more than the best reward for ever, or less than the worst; ending at once earns 0."""
    if not intervals or discount == 1:
        return
    worst = min(0.0, *(interval.min for interval in intervals))
    best = max(0.0, *(interval.max for interval in intervals))
    low, high = worst / (1 - discount), best / (1 - discount)
    slack = best - worst  # a healthy critic is off by a fraction of one step's reward
    extremes = [(value, at.step) for at in intervals for value in (at.q_min, at.q_max) if value is not None]
    if above := [extreme for extreme in extremes if extreme[0] > high + slack]:
        value, step = max(above)
        yield f"Q values rise to {value:+.3g} by step {step:,}, where the rewards allow at most {high:.3g}"
    if below := [extreme for extreme in extremes if extreme[0] < low - slack]:
        value, step = min(below)
        yield f"Q values fall to {value:+.3g} by step {step:,}, where the rewards allow at least {low:.3g}"
