"""The `train` job: one seed of a learner, from its own initial weights, with evaluations."""

import functools
from typing import Any, cast

from rlparity.ddpg.config import DdpgConfig
from rlparity.ddpg.guard import GuardedLearner, make_specs
from rlparity.ddpg.layout import find_action_layer
from rlparity.ddpg.loop import Loop
from rlparity.ddpg.oracle import q_values
from rlparity.ddpg.own_training import train_in_own_loop
from rlparity.ddpg.pipeline import trainer_of
from rlparity.ddpg.run_log import GoalRunLog
from rlparity.envs.task import GoalTask
from rlparity.harness.layout import shapes_of
from rlparity.harness.run_log import train_and_locate
from rlparity.records import Job, Record


def record_training(job: Job, learner_class: type[Any]) -> Record:
    if job.loop == "own" and (trainer_class := trainer_of(learner_class)):
        return train_in_own_loop(job, trainer_class)
    return train_and_locate(functools.partial(_train, job, learner_class))


def _train(job: Job, learner_class: type[Any], check_every_update: bool) -> Record:
    config = cast(DdpgConfig, job.config)
    task = GoalTask(config.env_id)
    learner = GuardedLearner(learner_class, make_specs(job, task)[0], check_every_update)
    loop, log = Loop(learner, task, config, job.seed), GoalRunLog(task, config.discount)
    for cycle in range(1, config.cycles + 1):
        for _ in range(config.episodes_per_cycle):
            collected = loop.collect()
            log.note_episode(collected.episode, collected.policy_outputs)
        batch = None
        for sampled in loop.train():
            batch = sampled.batch
            log.batches.note_batch(batch.rewards, sampled.relabelled)
        weights = learner.get_weights()
        # The contract has no Q method, so the oracle evaluates the critic, on the latest batch.
        if batch and find_action_layer(shapes_of(weights), learner.spec) is not None:
            log.batches.note_q_values(q_values(weights, batch.observations, batch.actions))
        log.stopwatch.end_cycle(loop.env_steps, learner.updates)
        if config.ends_interval(cycle):
            episodes = config.eval_episodes if config.evaluations else 0
            with log.stopwatch.paused():
                log.end_interval(loop.env_steps, [loop.evaluate() for _ in range(episodes)])
    return log.finish(job.seed, loop.env_steps, learner.updates)
