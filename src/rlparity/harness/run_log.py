"""Gathers one training run, in whichever loop: its evaluations and its intervals of batches."""

from collections.abc import Callable, Iterable, Sequence
from statistics import fmean

from rlparity.envs.task import Episode
from rlparity.errors import RlparityError
from rlparity.harness.batch_log import BatchLog
from rlparity.records import Interval, Record, Run, Stopped
from rlparity.stopwatch import Stopwatch


class RunLog:
    def __init__(self) -> None:
        self.batches = BatchLog()
        self.stopwatch = Stopwatch()
        self._intervals: list[Interval] = []
        self._steps: list[int] = []
        self._returns: list[float] = []
        self._success_rates: list[float] = []

    def end_interval(self, step: int, evaluation: Sequence[Episode]) -> None:
        if interval := self.batches.summarise(step):
            self._intervals.append(interval)
        self.batches = BatchLog()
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
            notes=tuple(self._notes(self._intervals)),
        )
        return Record(run=run, pace=self.stopwatch.pace)

    def _notes(self, intervals: Sequence[Interval]) -> Iterable[str]:
        return ()


def train_and_locate(train: Callable[[bool], Record]) -> Record:
    """`train` is told whether to read the weights after every update."""
    try:
        return train(False)
    except Stopped as stopped:
        if stopped.stop.reason != "non-finite":
            raise RlparityError(f"it {stopped.stop.message}, the dtype of training runs") from stopped
        # Weights are read once a cycle, for speed. A repeat finds the very update and tensor.
        train(True)
        raise
