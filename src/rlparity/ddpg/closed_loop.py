"""The `rollout` and `twin` jobs: a learner plays and trains from given weights, and all of it is recorded."""

import dataclasses
from collections.abc import Mapping
from typing import Any, cast

import numpy as np

from rlparity.ddpg.config import DdpgConfig
from rlparity.ddpg.contract import Batch, Update, unstack
from rlparity.ddpg.conventions import Conventions
from rlparity.ddpg.diagnosis import Examination
from rlparity.ddpg.guard import GuardedLearner, make_specs
from rlparity.ddpg.inputs import Inputs
from rlparity.ddpg.layout import find_action_layer, first_misfit
from rlparity.ddpg.loop import Loop
from rlparity.ddpg.probes import Prober
from rlparity.ddpg.shadow import Adopted, Shadow
from rlparity.ddpg.structure import find_output
from rlparity.envs.task import GoalTask
from rlparity.harness.guard import offered_dtypes
from rlparity.harness.layout import shared_weights
from rlparity.harness.search import Explanation
from rlparity.harness.step_log import trace_update
from rlparity.records import Array, Departure, Job, Record, Signal, Tracer

ROLLOUT_EPISODES = 2
# Initial biases are zero and initial targets are copies, which would hide a mix-up of either.
ROLLOUT_WEIGHT_JITTER = 0.05


class RecordedLearner(GuardedLearner):
    """Has the oracle beside it, unless its networks are not the reference's."""

    def __init__(self, job: Job, learner_class: type[Any], task: GoalTask, jitter: float) -> None:
        spec, self._reference = make_specs(job, task)
        super().__init__(learner_class, spec)
        self.tracer = Tracer()
        shapes = self.shapes()
        action_layer = find_action_layer(shapes, spec) if "critic-action-layer" in job.allowed else None
        self._misfit = first_misfit(shapes, self._reference, action_layer or 0)
        self._adopted = Adopted() if self._misfit else self._adopt(job, learner_class, bool(action_layer))
        self._shadow = None if self._misfit else Shadow(self._reference, self._adopted, self.tracer)
        self._weights = shared_weights(shapes, job.seed, jitter, job.dtype)
        self.load_weights(self._weights)
        self._departures: tuple[Departure, ...] = ()
        # The oracle needs the weights after every update, so a second learner takes training's shortcut.
        self._hurried = GuardedLearner(learner_class, spec) if self.takes_stacks else None
        if self._hurried:
            self._hurried.load_weights(self._weights)

    def act(self, observations: Array) -> Array:
        actions = super().act(observations)
        self.tracer.add(Signal.POLICY_OUTPUT, actions)
        if self._shadow:
            self._shadow.act(self._weights, self._copy(observations))
        return actions

    def update(self, batch: Batch) -> None:
        super().update(batch)
        after = self.get_weights()
        trace_update(self.tracer, vars(batch), after)
        if self._shadow:
            seen = Batch(*(self._copy(rows).astype(np.float64) for rows in vars(batch).values()))
            self._shadow.update(Update(self._weights, seen, after))
        self._weights = after

    def update_in_turn(self, batches: Batch) -> None:
        for batch in unstack(batches):
            self.update(batch)
        if self._hurried and not self._departures:
            self._hurried.update_in_turn(batches)
            weights = self._hurried.get_weights()
            if differing := [name for name in weights if (weights[name] != self._weights[name]).any()]:
                explanation = "updates made in one call give other weights than the same made one by one"
                self._departures = (Departure(None, explanation, f"update {self.updates}, {differing[0]}"),)

    def record(self) -> Record:
        adopted = self._adopted.causes + (self._shadow.steps.adopted if self._shadow else ())
        return dataclasses.replace(
            self.tracer.record(),
            shapes=self._shapes,
            misfit=self._misfit,
            adopted=adopted,
            departures=self._departures,
        )

    def _adopt(self, job: Job, learner_class: type[Any], late_actions: bool) -> Adopted:
        unrecorded = GuardedLearner(learner_class, self.spec) if "output-activation" in job.allowed else None
        output = find_output(unrecorded) if unrecorded else "tanh"
        causes = {"critic-action-layer": late_actions, "output-activation": output != "tanh"}
        explanations: Mapping[str, Explanation[Conventions]] = {}
        if job.kind == "twin" and job.allowed:
            # In the finest dtype, as in the `update` rung, so that both find the same values.
            dtype = offered_dtypes(learner_class)[-1]
            spec, reference = (
                dataclasses.replace(spec, dtype=dtype) for spec in (self.spec, self._reference)
            )
            explanations = Examination(Prober(learner_class, spec, reference)).explained_by(job.allowed)
            causes |= {cause: True for found in explanations.values() for cause in sorted(found.causes)}
        return Adopted(
            tuple(cause for cause, found in causes.items() if found),
            output,
            {network: found.conventions for network, found in explanations.items()},
            follows_schedule="lr-schedule" in job.allowed,
        )


def record_rollout(job: Job, learner_class: type[Any]) -> Record:
    rng, task = np.random.default_rng(job.seed), GoalTask(job.config.env_id)
    learner = RecordedLearner(job, learner_class, task, ROLLOUT_WEIGHT_JITTER)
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
    return learner.record()


def record_twin(job: Job, learner_class: type[Any]) -> Record:
    config, task = cast(DdpgConfig, job.config), GoalTask(job.config.env_id)
    learner = RecordedLearner(job, learner_class, task, jitter=0.0)
    loop = Loop(learner, task, config, job.seed)
    for _ in range(config.cycles):
        for _ in range(config.episodes_per_cycle):
            loop.collect().episode.trace(learner.tracer)
        list(loop.train())
    return learner.record()
