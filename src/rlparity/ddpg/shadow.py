"""The `rollout` and `twin` jobs: a learner starts from given weights, with the oracle beside it."""

import functools
from typing import Any, cast

import numpy as np

from rlparity.ddpg.config import DdpgConfig
from rlparity.ddpg.contract import Batch, Spec, Weights, select
from rlparity.ddpg.guard import GuardedLearner, first_misfit, make_spec
from rlparity.ddpg.inputs import Inputs
from rlparity.ddpg.loop import Loop
from rlparity.ddpg.oracle import Oracle, initial_weights, policy
from rlparity.envs.task import GoalTask
from rlparity.records import Array, Job, Record, Signal, Stop, Stopped, Tracer

ROLLOUT_EPISODES = 2
# Initial biases are zero and initial targets are copies, which would hide a mix-up of either.
ROLLOUT_WEIGHT_JITTER = 0.05


class ShadowedLearner(GuardedLearner):
    """Records, for each call, what the oracle would have done from the learner's own weights."""

    def __init__(self, learner_class: type[Any], spec: Spec, reference: Spec, weights: Weights) -> None:
        super().__init__(learner_class, spec)
        if misfit := first_misfit(self.get_weights(), reference):
            raise Stopped(Stop("other-weights", f"cannot take the reference's weights: {misfit}"))
        self.set_weights(weights)
        self.tracer = Tracer()
        self._oracle = Oracle(reference)
        self._weights = {name: tensor.astype(np.float64) for name, tensor in weights.items()}

    def act(self, observations: Array) -> Array:
        actions = super().act(observations)
        self.tracer.add(Signal.POLICY_OUTPUT, actions)
        self.tracer.add(Signal.ORACLE_OUTPUT, policy(self._weights, self._copy(observations)))
        return actions

    def update(self, batch: Batch) -> None:
        super().update(batch)
        before, after = self._weights, self.get_weights()
        # Each stage restarts from the learner's result, so rounding cannot build up in the oracle.
        predicted = self._oracle.update_critic(before, batch, self._oracle.td_targets(before, batch))
        predicted |= self._oracle.update_actor(before | select(after, "critic"), batch)
        predicted |= self._oracle.update_targets(before | select(after, "critic") | select(after, "actor"))
        self.tracer.add_named(Signal.BATCH, {name: fingerprint(rows) for name, rows in vars(batch).items()})
        self.tracer.add_named(Signal.WEIGHTS, {name: fingerprint(after[name]) for name in before})
        self.tracer.add_named(
            Signal.RESIDUAL, {name: np.abs(after[name] - predicted[name]).max() for name in before}
        )
        self._weights = {name: after[name] for name in before}


def fingerprint(values: Array) -> float:
    """One number for a tensor: two fingerprints differ by about the tensors' root mean square difference."""
    return float(_projection(values.size) @ values.ravel())


@functools.cache
def _projection(size: int) -> Array:
    projection: Array = np.random.default_rng(0).standard_normal(size) / np.sqrt(size)
    return projection


def record_rollout(job: Job, learner_class: type[Any]) -> Record:
    rng = np.random.default_rng(job.seed)
    task, learner = _start(job, learner_class, rng, ROLLOUT_WEIGHT_JITTER)
    # Inputs scaled as in training make the actions vary; on raw ones they are nearly constant.
    inputs = Inputs(cast(DdpgConfig, job.config).normalize)
    inputs.observe(task.play(lambda _observation, _goal: rng.uniform(-1, 1, task.action_dim), job.seed))

    def act_twice(observation: Array, goal: Array) -> Array:
        rows = inputs(observation, goal)[None]
        action: Array = learner.act(rows)[0]
        learner.tracer.add(Signal.REPEATED_OUTPUT, GuardedLearner.act(learner, rows))
        return action

    for _ in range(ROLLOUT_EPISODES):
        task.play(act_twice, int(rng.integers(2**31))).trace(learner.tracer)
    return learner.tracer.record()


def record_twin(job: Job, learner_class: type[Any]) -> Record:
    config = cast(DdpgConfig, job.config)
    task, learner = _start(job, learner_class, np.random.default_rng(job.seed), jitter=0.0)
    loop = Loop(learner, task, config, job.seed)
    for _ in range(config.cycles):
        for _ in range(config.episodes_per_cycle):
            loop.collect().episode.trace(learner.tracer)
        for _ in range(config.updates_per_cycle):
            loop.update()
    return learner.tracer.record()


def _start(
    job: Job, learner_class: type[Any], rng: np.random.Generator, jitter: float
) -> tuple[GoalTask, ShadowedLearner]:
    task = GoalTask(job.config.env_id)
    spec, reference = (
        make_spec(job, cast(DdpgConfig, config), task) for config in (job.config, job.reference)
    )
    weights = {
        name: (tensor + jitter * rng.standard_normal(tensor.shape)).astype(job.dtype)
        for name, tensor in initial_weights(reference, rng).items()
    }
    return task, ShadowedLearner(learner_class, spec, reference, weights)
