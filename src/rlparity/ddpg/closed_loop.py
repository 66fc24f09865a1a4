"""The `rollout` and `twin` jobs: a learner plays and trains from given weights, and all of it is recorded."""

from dataclasses import replace
from typing import Any, cast

import numpy as np

from rlparity import budget
from rlparity.ddpg.config import DdpgConfig
from rlparity.ddpg.contract import NETWORKS, Batch, Update, unstack
from rlparity.ddpg.conventions import Output
from rlparity.ddpg.diagnosis import Examination
from rlparity.ddpg.gradients import squash
from rlparity.ddpg.guard import GuardedLearner, make_specs
from rlparity.ddpg.inputs import Inputs
from rlparity.ddpg.layout import find_action_layer, first_misfit
from rlparity.ddpg.loop import Loop
from rlparity.ddpg.oracle import Oracle
from rlparity.ddpg.probes import Prober
from rlparity.ddpg.structure import find_output
from rlparity.ddpg.variant import Variant
from rlparity.envs.task import GoalTask
from rlparity.harness.layout import shared_weights
from rlparity.harness.networks import forward, network_of
from rlparity.harness.probes import JITTER
from rlparity.harness.recorder import Recorder
from rlparity.records import Array, Departure, Job, Record, Signal

ROLLOUT_EPISODES = 2


class RecordedLearner(GuardedLearner):
    """Has the reference beside it, with the conventions that are allowed, unless its networks are others."""

    def __init__(self, job: Job, learner_class: type[Any], task: GoalTask, jitter: float) -> None:
        spec, reference = make_specs(job, task)
        super().__init__(learner_class, spec)
        self.recorder, self._oracle = Recorder(job, super().act), Oracle(reference)
        shapes, adopted = self.shapes(), self.recorder.adopted
        action_layer = find_action_layer(shapes, spec) if "critic-action-layer" in job.allowed else None
        self._misfit = first_misfit(shapes, reference, action_layer or 0)
        self._output: Output = "tanh"
        self._variants, self._paces = [], {network: reference.pace(network) for network in NETWORKS}
        if not self._misfit and "output-activation" in job.allowed:
            self._output = find_output(GuardedLearner(learner_class, spec))
        adopted |= {"critic-action-layer"} if action_layer else set()
        adopted |= {"output-activation"} if self._output != "tanh" else set()
        if not self._misfit and job.kind == "twin" and job.allowed:
            prober = Prober(learner_class, spec, reference, config=job.config).in_finest_dtype()
            for network, found in Examination(prober).explained_by(job.allowed).items():
                self._variants.append(Variant(network, found.conventions))
                self._paces[network] = found.conventions.pace
                adopted |= found.causes
        self._weights = shared_weights(shapes, job.seed, jitter, job.dtype)
        self.load_weights(self._weights)
        self._departures: tuple[Departure, ...] = ()
        # The oracle needs the weights after every update, so a second learner takes training's shortcut.
        self._hurried = GuardedLearner(learner_class, spec) if self.takes_stacks else None
        if self._hurried:
            self._hurried.load_weights(self._weights)

    def act(self, observations: Array) -> Array:
        passes = [] if self._misfit else forward(self._weights, "actor", self._copy(observations))
        return self.recorder.act(observations, squash(passes[-1], self._output)[0] if passes else None)

    def update(self, batch: Batch) -> None:
        super().update(batch)
        before, self._weights = self._weights, self.get_weights()
        self.recorder.add_update(vars(batch), self._weights)
        if not self._misfit:
            seen = Batch(*(self._copy(rows).astype(np.float64) for rows in vars(batch).values()))
            self._follow(Update(before, seen, self._weights, self.updates))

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
        record = replace(self.recorder.record(), departures=self._departures)
        return replace(record, shapes=self._shapes, misfit=self._misfit)

    def _follow(self, update: Update) -> None:
        before, after, predicted = update.before, update.after, self._oracle.follow(update)
        for variant in self._variants:
            predicted |= variant.follow(update)
        self.recorder.add_steps(before, after, predicted, self._paces)
        if self.spec.dtype == "float32":
            scores = {}
            for name in (name for name in predicted if name.startswith("target_")):
                towards, tau = after[name.removeprefix("target_")], self._paces[network_of(name)]
                allowed = budget.average_budget(before[name], predicted[name], towards, tau, "float32")
                scores[name] = (np.abs(after[name] - predicted[name]) / allowed).max()
            self.recorder.add_named(Signal.DIRECT_SCORE, scores)


def record_rollout(job: Job, learner_class: type[Any]) -> Record:
    rng, task = np.random.default_rng(job.seed), GoalTask(job.config.env_id)
    learner = RecordedLearner(job, learner_class, task, JITTER)
    # Inputs scaled as in training make the actions vary; on raw ones they are nearly constant.
    inputs = Inputs(cast(DdpgConfig, job.config).normalize)
    inputs.observe(task.play(lambda _observation, _goal: rng.uniform(-1, 1, task.action_dim), job.seed))
    for _ in range(ROLLOUT_EPISODES):
        # One row at a time, as training and evaluation act.
        episode = task.play(lambda *state: learner.act(inputs(*state)[None])[0], int(rng.integers(2**31)))
        episode.trace(learner.recorder)
    learner.recorder.sample_actions()
    return learner.record()


def record_twin(job: Job, learner_class: type[Any]) -> Record:
    config, task = cast(DdpgConfig, job.config), GoalTask(job.config.env_id)
    learner = RecordedLearner(job, learner_class, task, jitter=0.0)
    loop = Loop(learner, task, config, job.seed)
    for _ in range(config.cycles):
        for _ in range(config.episodes_per_cycle):
            loop.collect().episode.trace(learner.recorder)
        learner.recorder.sample_actions(config.cycles)
        list(loop.train())
    return learner.record()
