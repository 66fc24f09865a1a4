"""Gathers one training run, in whichever loop: its evaluations and its intervals of batches."""

from collections.abc import Iterator, Sequence
from statistics import fmean

from rlparity.ddpg.batch_log import BatchLog
from rlparity.envs.task import Episode, GoalTask
from rlparity.records import Interval, Record, Run
from rlparity.stopwatch import Stopwatch


class RunLog:
    def __init__(self, task: GoalTask, discount: float) -> None:
        self._task, self._discount = task, discount
        self.batches = BatchLog(task)
        self.stopwatch = Stopwatch()
        self._intervals: list[Interval] = []
        self._steps: list[int] = []
        self._returns: list[float] = []
        self._success_rates: list[float] = []

    def end_interval(self, step: int, evaluation: Sequence[Episode]) -> None:
        if interval := self.batches.summarise(step):
            self._intervals.append(interval)
        self.batches = BatchLog(self._task)
        if evaluation:
            self._steps.append(step)
            self._returns.append(fmean(episode.rewards.sum() for episode in evaluation))
            if all(episode.success is not None for episode in evaluation):
                self._success_rates.append(fmean(episode.success or 0.0 for episode in evaluation))

    def finish(self, seed: int, env_steps: int, updates: int) -> Record:
        run = Run(
            seed=seed,
            steps=tuple(self._steps),
            success_rate=tuple(self._success_rates) if len(self._success_rates) == len(self._steps) else None,
            mean_return=tuple(self._returns),
            env_steps=env_steps,
            updates=updates,
            intervals=tuple(self._intervals),
            notes=tuple(impossible_values(self._intervals, self._discount)),
        )
        return Record(run=run, pace=self.stopwatch.pace)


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
