"""The `train` job: one seed of a learner, from its own initial weights, with evaluations."""

from statistics import fmean
from typing import Any, cast

from rlparity.ddpg.batch_log import BatchLog
from rlparity.ddpg.config import DdpgConfig
from rlparity.ddpg.guard import GuardedLearner, make_specs
from rlparity.ddpg.loop import Loop
from rlparity.envs.task import GoalTask
from rlparity.errors import RlparityError
from rlparity.records import Job, Record, Run, Stopped


def record_training(job: Job, learner_class: type[Any]) -> Record:
    try:
        return Record(run=_train(job, learner_class, check_every_update=False))
    except Stopped as stopped:
        if stopped.stop.reason != "non-finite":
            raise RlparityError(f"it {stopped.stop.message}, the dtype of training runs") from stopped
        # Weights are read once a cycle, for speed. A repeat finds the very update and tensor.
        _train(job, learner_class, check_every_update=True)
        raise


def _train(job: Job, learner_class: type[Any], check_every_update: bool) -> Run:
    config = cast(DdpgConfig, job.config)
    task = GoalTask(config.env_id)
    learner = GuardedLearner(learner_class, make_specs(job, task)[0], check_every_update)
    loop = Loop(learner, task, config, job.seed)
    log = BatchLog(task, learner.spec)
    steps, success_rates, returns, intervals = [], [], [], []
    for cycle in range(1, config.cycles + 1):
        for _ in range(config.episodes_per_cycle):
            log.note_episode(loop.collect())
        for _ in range(config.updates_per_cycle):
            log.note_batch(loop.update())
        log.note_critic(learner.get_weights())
        if not config.ends_interval(cycle):
            continue
        if interval := log.summarise(loop.env_steps):
            intervals.append(interval)
        log = BatchLog(task, learner.spec)
        if config.evaluations:
            episodes = [loop.evaluate() for _ in range(config.eval_episodes)]
            steps.append(loop.env_steps)
            returns.append(fmean(episode.rewards.sum() for episode in episodes))
            if all(episode.success is not None for episode in episodes):
                success_rates.append(fmean(episode.success or 0.0 for episode in episodes))
    return Run(
        seed=job.seed,
        steps=tuple(steps),
        success_rate=tuple(success_rates) if len(success_rates) == len(steps) else None,
        mean_return=tuple(returns),
        env_steps=loop.env_steps,
        updates=learner.updates,
        intervals=tuple(intervals),
    )
