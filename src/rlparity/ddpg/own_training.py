"""The `train` job under `--loop own`: a Trainer runs, and rlparity logs its batches and evaluates it."""

from typing import Any, cast

import numpy as np
from numpy.typing import ArrayLike

from rlparity import calls
from rlparity.ddpg.config import DdpgConfig
from rlparity.ddpg.pipeline import Policy, act, read_rows, run_trainer, trainer_spec
from rlparity.ddpg.run_log import GoalRunLog
from rlparity.envs.building import make_env
from rlparity.envs.task import Episode, GoalTask, evaluation_seed
from rlparity.envs.watched import Watch
from rlparity.errors import RlparityError
from rlparity.experimental import Rows
from rlparity.records import Job, Record, require_finite


def train_in_own_loop(job: Job, trainer_class: type[Any]) -> Record:
    config = cast(DdpgConfig, job.config)
    task = GoalTask(config.env_id)
    watch = Watch(lambda: make_env(config.env_id), job.seed, task.has_goals)
    report = _Report(config, job.seed, watch, task)
    run_trainer(trainer_class, trainer_spec(config, job.seed, watch), report)
    if report.cycles != config.cycles or not watch.steps:
        raise RlparityError(
            f"run reported {report.cycles} cycles and took {watch.steps} steps; it should call report.cycle "
            f"spec.cycles = {config.cycles} times, and train on tasks from spec.make_env, in this process"
        )
    return report.log.finish(job.seed, watch.steps, report.updates)


class _Report:
    def __init__(self, config: DdpgConfig, seed: int, watch: Watch, task: GoalTask) -> None:
        self._config, self._watch, self._task = config, watch, task
        self._evaluation_resets = np.random.default_rng([seed, 1])
        self.log = GoalRunLog(self._task, config.discount)
        self.cycles = self.updates = 0

    def batch(self, rows: Rows) -> None:
        calls.still_working()
        self.updates += 1
        with self.log.stopwatch.paused():  # this time is ours, not the Trainer's
            sample, _ = read_rows(rows, self._watch)
            for name, values in vars(sample).items():
                require_finite(values, f"the {name} of batch {self.updates:,}")
            self.log.batches.note_batch(sample.rewards, sample.relabelled)

    def cycle(self, policy: Policy, q_values: ArrayLike | None = None) -> None:
        self.cycles += 1
        when = f"after update {self.updates:,}"
        if q_values is not None:
            require_finite(values := np.asarray(q_values).astype(np.float64), f"the Q values {when}")
            self.log.batches.note_q_values(values.ravel())
        self.log.stopwatch.end_cycle(self._watch.steps, self.updates)
        if self._config.ends_interval(self.cycles):
            with self.log.stopwatch.paused():
                self._end_interval(policy, when)

    def _end_interval(self, policy: Policy, when: str) -> None:
        def evaluate() -> Episode:
            calls.still_working()
            task, seed = self._task, evaluation_seed(self._evaluation_resets)
            episode = task.play(
                lambda _observation, _goal: act(policy, task.state, task.action_dim, when), seed
            )
            self.log.note_episode(episode, episode.actions)
            return episode

        # Even without evaluations, one episode shows how saturated the policy is, and any NaN in it.
        episodes = [evaluate() for _ in range(self._config.eval_episodes if self._config.evaluations else 1)]
        self.log.end_interval(self._watch.steps, episodes if self._config.evaluations else [])
