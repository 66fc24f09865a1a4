"""The `rollout` and `twin` jobs: a learner plays and trains from given weights, and all of it is recorded."""

import dataclasses
from collections.abc import Sequence
from typing import Any, cast

import numpy as np

from rlparity import budget
from rlparity.envs.flat import FlatTask, play_together
from rlparity.harness.guard import offered_dtypes
from rlparity.harness.layout import first_difference, shared_weights
from rlparity.harness.networks import forward
from rlparity.harness.probes import JITTER
from rlparity.harness.step_log import StepLog, trace_update
from rlparity.ppo.advantages import estimate
from rlparity.ppo.config import PpoConfig
from rlparity.ppo.contract import ESTIMATES, LOSSES, OUTPUTS, Batch, Rollout, weight_shapes
from rlparity.ppo.conventions import Conventions
from rlparity.ppo.diagnosis import Examination
from rlparity.ppo.guard import GuardedLearner, make_specs, make_tasks
from rlparity.ppo.loop import Loop, prepare
from rlparity.ppo.oracle import Evaluation, Objective, Oracle
from rlparity.ppo.probes import Prober
from rlparity.records import Array, Job, Record, Signal, Tracer

ROLLOUT_EPISODES = 2


class RecordedLearner(GuardedLearner):
    """Has the oracle beside it, unless its networks are not the reference's."""

    def __init__(self, job: Job, learner_class: type[Any], task: FlatTask, jitter: float) -> None:
        spec, self._reference = make_specs(job, task)
        super().__init__(learner_class, spec)
        self.tracer = Tracer()
        self._misfit = first_difference(self.shapes(), weight_shapes(self._reference))
        self._rules, self._adopted = self._adopt(job, learner_class)
        self._oracle = Oracle(self._rules)
        self._steps = StepLog(
            self.tracer, job.dtype, lambda _: self._rules.pace, "lr-schedule" in job.allowed
        )
        self._scores: dict[str, float] = {}  # of the latest that each method returned
        self._weights = shared_weights(self._shapes, job.seed, jitter, job.dtype)
        self.load_weights(self._weights)

    def act(self, observations: Array) -> Array:
        self.tracer.add(Signal.POLICY_OUTPUT, outputs := super().act(observations))
        if not self._misfit:
            passes = forward(self._weights, "actor", self._copy(observations), hidden=self._rules.hidden)
            self.tracer.add(Signal.ORACLE_OUTPUT, passes[-1])
        return outputs

    def evaluate(self, observations: Array, actions: Array) -> Sequence[Array]:
        outputs = super().evaluate(observations, actions)
        if not self._misfit:
            seen = self._copy(observations), self._copy(actions)
            self._score(OUTPUTS, outputs, Evaluation(self._weights, *seen, self._rules).outputs)
        return outputs

    def advantages(self, rollout: Rollout) -> Sequence[Array]:
        estimates = super().advantages(rollout)
        if not self._misfit:
            self._score(
                ESTIMATES, estimates, estimate(self._weights, self._copy_fields(rollout), self._rules)
            )
        return estimates

    def update(self, batch: Batch) -> Sequence[Array]:
        losses, before = super().update(batch), self._weights
        self._weights = self.get_weights()
        trace_update(
            self.tracer, {"observations": batch.observations, "actions": batch.actions}, self._weights
        )
        if not self._misfit:
            objective = Objective(before, self._copy_fields(batch), self._rules)
            self._score(LOSSES, losses, objective.losses)
            self.tracer.add_named(Signal.DIRECT_SCORE, self._scores)
            self._steps.add(before, self._weights, self._oracle.step(before, objective.gradient()))
        return losses

    def record(self) -> Record:
        adopted = self._adopted + self._steps.adopted
        return dataclasses.replace(
            self.tracer.record(), shapes=self._shapes, misfit=self._misfit, adopted=adopted
        )

    def _score(self, names: Sequence[str], returned: Sequence[Array], predicted: Sequence[Array]) -> None:
        self._scores |= zip(names, map(budget.direct_score, returned, predicted), strict=True)

    def _adopt(self, job: Job, learner_class: type[Any]) -> tuple[Conventions, tuple[str, ...]]:
        rules, causes = Conventions.reference(self._reference), set[str]()
        if job.allowed and not self._misfit and (job.kind == "twin" or "hidden-activation" in job.allowed):
            # In the finest dtype, as in the `update` rung, so that both find the same values.
            dtype = offered_dtypes(learner_class)[-1]
            spec, reference = (dataclasses.replace(own, dtype=dtype) for own in (self.spec, self._reference))
            for found in (
                Examination(Prober(learner_class, spec, reference)).explained_by(job.allowed).values()
            ):
                changed = {name for suspect in found.suspects for name in suspect.touches}
                rules = dataclasses.replace(
                    rules, **{name: getattr(found.conventions, name) for name in changed}
                )
                causes |= found.causes
        return rules, tuple(sorted(causes))


def record_rollout(job: Job, learner_class: type[Any]) -> Record:
    config, rng = cast(PpoConfig, job.config), np.random.default_rng(job.seed)
    tasks = make_tasks(config, config.tasks)
    learner = RecordedLearner(job, learner_class, tasks[0], JITTER)
    inputs = Loop(learner, tasks, config).inputs

    def act_twice(observations: Array) -> Array:
        outputs = learner.act(inputs(observations))
        learner.tracer.add(Signal.REPEATED_OUTPUT, GuardedLearner.act(learner, inputs(observations)))
        return outputs

    for _ in range(ROLLOUT_EPISODES):
        for episode in play_together(tasks, act_twice, rng.integers(2**31, size=len(tasks)).tolist()):
            episode.trace(learner.tracer)
    return learner.record()


def record_twin(job: Job, learner_class: type[Any]) -> Record:
    config = cast(PpoConfig, job.config)
    tasks = make_tasks(config, config.envs)
    learner = RecordedLearner(job, learner_class, tasks[0], jitter=0.0)
    loop = Loop(learner, tasks, config)
    for _ in range(config.cycles):
        rollout = loop.collect()
        for step in zip(rollout.actions, rollout.next_observations, rollout.rewards, strict=True):
            for signal, values in zip((Signal.ACTION, Signal.OBSERVATION, Signal.REWARD), step, strict=True):
                learner.tracer.add(signal, values)
        for batch in loop.minibatches(prepare(learner, rollout)):
            learner.update(batch)
    return learner.record()
