"""The `train` job: one seed of a learner, from its own initial weights, with evaluations."""

import functools
from typing import Any, cast

import numpy as np

from rlparity.harness.run_log import RunLog, train_and_locate
from rlparity.ppo.config import PpoConfig
from rlparity.ppo.guard import GuardedLearner, make_specs, make_tasks
from rlparity.ppo.loop import Loop, prepare
from rlparity.records import Job, Record


def record_training(job: Job, learner_class: type[Any]) -> Record:
    return train_and_locate(functools.partial(_train, job, learner_class))


def _train(job: Job, learner_class: type[Any], check_every_update: bool) -> Record:
    config = cast(PpoConfig, job.config)
    tasks = make_tasks(config, config.envs)
    learner = GuardedLearner(learner_class, make_specs(job, tasks[0])[0], check_every_update)
    loop, log = Loop(learner, tasks, config), RunLog()
    for cycle in range(1, config.cycles + 1):
        rollout = loop.collect()
        rows = prepare(learner, rollout)
        for batch in loop.minibatches(rows):
            learner.update(batch)
        log.batches.note_batch(np.tile(rollout.rewards.ravel(), config.epochs), relabelled=np.zeros(1))
        log.batches.note_q_values(rows.values)
        if not tasks[0].discrete:
            log.batches.note_actions(np.vstack(loop.policy_outputs))
        log.stopwatch.end_cycle(loop.env_steps, learner.updates)
        if config.ends_interval(cycle):
            with log.stopwatch.paused():
                learner.get_weights()  # for a NaN from the last update
                log.end_interval(loop.env_steps, loop.evaluate() if config.evaluations else [])
    return log.finish(job.seed, loop.env_steps, learner.updates)
