"""The `rollout` and `twin` jobs: a learner plays and trains from given weights, and all of it is recorded."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, cast

import numpy as np

from rlparity import budget
from rlparity.envs.flat import FlatTask, play_together
from rlparity.harness.layout import first_difference, shared_weights
from rlparity.harness.networks import forward
from rlparity.harness.probes import JITTER
from rlparity.harness.recorder import Recorder
from rlparity.ppo.advantages import estimate
from rlparity.ppo.config import PpoConfig
from rlparity.ppo.contract import ESTIMATES, LOSSES, NETWORKS, OUTPUTS, Batch, Rollout, weight_shapes
from rlparity.ppo.conventions import Conventions
from rlparity.ppo.diagnosis import Examination
from rlparity.ppo.guard import GuardedLearner, make_specs, make_tasks
from rlparity.ppo.loop import Loop, prepare
from rlparity.ppo.oracle import Evaluation, Objective, Oracle
from rlparity.ppo.probes import Prober
from rlparity.records import Array, Job, Record, Signal


class RecordedLearner(GuardedLearner):
    """Has the oracle beside it, unless its networks are not the reference's."""

    def __init__(self, job: Job, learner_class: type[Any], task: FlatTask, jitter: float) -> None:
        spec, reference = make_specs(job, task)
        super().__init__(learner_class, spec)
        self.recorder, self._rules = Recorder(job, super().act), Conventions.reference(reference)
        self._misfit = first_difference(self.shapes(), weight_shapes(reference))
        if job.allowed and not self._misfit and (job.kind == "twin" or "hidden-activation" in job.allowed):
            examination = Examination(Prober(learner_class, spec, reference).in_finest_dtype())
            for found in examination.explained_by(job.allowed).values():
                changed = (name for suspect in found.suspects for name in suspect.touches)
                self._rules = replace(
                    self._rules, **{name: vars(found.conventions)[name] for name in changed}
                )
                self.recorder.adopted |= found.causes
        self._oracle = Oracle(self._rules)
        self._scores: dict[str, float] = {}  # of the latest that each method returned
        self._weights = shared_weights(self._shapes, job.seed, jitter, job.dtype)
        self.load_weights(self._weights)

    def act(self, observations: Array) -> Array:
        if self._misfit:
            return self.recorder.act(observations, None)
        passes = forward(self._weights, "actor", self._copy(observations), hidden=self._rules.hidden)
        return self.recorder.act(observations, passes[-1])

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
        self.recorder.add_update(
            {"observations": batch.observations, "actions": batch.actions}, self._weights
        )
        if not self._misfit:
            objective = Objective(before, self._copy_fields(batch), self._rules)
            self._score(LOSSES, losses, objective.losses)
            self.recorder.add_named(Signal.DIRECT_SCORE, self._scores)
            predicted = self._oracle.step(before, objective.gradient())
            self.recorder.add_steps(
                before, self._weights, predicted, dict.fromkeys(NETWORKS, self._rules.pace)
            )
        return losses

    def record(self) -> Record:
        return replace(self.recorder.record(), shapes=self._shapes, misfit=self._misfit)

    def _score(self, names: Sequence[str], returned: Sequence[Array], predicted: Sequence[Array]) -> None:
        self._scores |= zip(names, map(budget.direct_score, returned, predicted), strict=True)


def record_rollout(job: Job, learner_class: type[Any]) -> Record:
    config, rng = cast(PpoConfig, job.config), np.random.default_rng(job.seed)
    shared = cast(PpoConfig, job.reference)
    tasks = make_tasks(config, shared.envs)
    learner = RecordedLearner(job, learner_class, tasks[0], JITTER)
    inputs = Loop(learner, tasks, config).inputs
    # Training acts on a row for each environment, and an evaluation's last round on the episodes left.
    for rows in (shared.envs, shared.eval_episodes * shared.tasks % shared.envs or shared.envs):
        seeds = rng.integers(2**31, size=rows).tolist()
        for episode in play_together(tasks[:rows], lambda seen: learner.act(inputs(seen)), seeds):
            episode.trace(learner.recorder)
    learner.recorder.sample_actions()
    return learner.record()


def record_twin(job: Job, learner_class: type[Any]) -> Record:
    config = cast(PpoConfig, job.config)
    tasks = make_tasks(config, config.envs)
    learner = RecordedLearner(job, learner_class, tasks[0], jitter=0.0)
    loop = Loop(learner, tasks, config)
    for _ in range(config.cycles):
        rollout = loop.collect()
        learner.recorder.sample_actions(config.cycles)
        for step in zip(rollout.actions, rollout.next_observations, rollout.rewards, strict=True):
            for signal, values in zip((Signal.ACTION, Signal.OBSERVATION, Signal.REWARD), step, strict=True):
                learner.recorder.add(signal, values)
        for batch in loop.minibatches(prepare(learner, rollout)):
            learner.update(batch)
    return learner.record()
