"""The training loop that every PPO learner shares, with its rollout storage."""

import functools
from collections.abc import Sequence

import numpy as np

from rlparity.algorithms.networks import Weights
from rlparity.algorithms.ppo.contract import LOG_STD, Batch, PpoGuard, Rollout, make_envs
from rlparity.algorithms.training import Loop, Normalizer, RunLog
from rlparity.core.presets import PpoConfig
from rlparity.core.records import Array, Signal, Tracer
from rlparity.environments.playing import (
    Episode,
    FlatEnvironment,
    play_evaluation,
    training_seed,
)

COLUMNS = ("observations", "actions", "rewards", "next_observations", "terminated", "truncated")


class Storage:
    """Holds one rollout, a step of all environments at a time."""

    def __init__(self, size: int) -> None:
        self.size, self.position = size, 0
        self.columns: dict[str, Array] = {}

    def add(self, step: dict[str, Array]) -> None:
        if not self.columns:
            self.columns = {name: np.zeros((self.size, *row.shape), row.dtype) for name, row in step.items()}
        for name, row in step.items():
            self.columns[name][self.position] = row
        self.position += 1

    def take(self) -> dict[str, Array]:
        """The rollout. The next step begins another."""
        columns, self.columns, self.position = self.columns, {}, 0
        return columns


class PpoLoop(Loop):
    def __init__(
        self,
        learner: PpoGuard,
        envs: Sequence[FlatEnvironment],
        config: PpoConfig,
        storage: Storage | None = None,
    ) -> None:
        self._learner, self._envs, self._config = learner, envs, config
        self._storage = storage or Storage(config.rollout_steps)
        # A stream for each purpose: evaluating more, or less, leaves training as it is.
        streams = np.random.default_rng(learner.spec.seed).spawn(4)
        self._resets, self._noise, self._shuffling, self._evaluation_resets = streams
        self._normalizer = Normalizer()
        self._observations = np.array([env.reset(training_seed(self._resets)).observation for env in envs])
        self._seen = [self._observations.copy()]
        self._policy_outputs: list[Array] = []  # of the latest rollout

    def inputs(self, observations: Array) -> Array:
        """From a row for each environment, in order."""
        rows = self._normalizer(observations) if self._config.normalize else observations.copy()
        tasks = self._config.tasks
        return np.hstack([rows, np.eye(tasks)[np.arange(len(rows)) % tasks]]) if tasks > 1 else rows

    def rescale_inputs(self) -> None:
        """Only between rollouts, or a stored log-probability would not be that of its stored input."""
        self._normalizer.observe(np.vstack(self._seen))
        self._seen = []

    def collect(self, tracer: Tracer | None = None) -> Rollout:
        self.rescale_inputs()
        self._policy_outputs, log_std = [], self._learner.get_weights().get(LOG_STD)
        for _ in range(self._config.rollout_steps):
            inputs = self.inputs(self._observations)
            actions = self._sample(inputs, log_std)
            steps = [env.step(action) for env, action in zip(self._envs, actions, strict=True)]
            self._observations = np.array([step.state.observation for step in steps])
            self._seen.append(self._observations.copy())
            rewards, *flags = np.array([(step.reward, step.terminated, step.truncated) for step in steps]).T
            columns = inputs, actions, rewards, self.inputs(self._observations), *flags
            self._storage.add(dict(zip(COLUMNS, columns, strict=True)))
            for index in np.flatnonzero(np.maximum(*flags)).tolist():
                self._observations[index] = self._envs[index].reset(training_seed(self._resets)).observation
        self.env_steps += self._config.rollout_steps * len(self._envs)
        tasks = np.arange(len(self._envs)) % self._config.tasks
        self._rollout = rollout = Rollout(**self._storage.take(), tasks=tasks)
        if tracer:
            for step in zip(rollout.actions, rollout.next_observations, rollout.rewards, strict=True):
                for signal, values in zip(
                    (Signal.ACTION, Signal.OBSERVATION, Signal.REWARD), step, strict=True
                ):
                    tracer.add(signal, values)
        return rollout

    def train(self) -> None:
        """On every row once in each epoch."""
        self._rows = rows = prepare(self._learner, self._rollout)
        for _ in range(self._config.epochs):
            for indices in self._shuffling.permutation(len(rows.tasks)).reshape(-1, self._config.batch_size):
                self._learner.update(rows.rows(indices))

    def log_cycle(self, log: RunLog, weights: Weights) -> None:
        rewards = np.tile(self._rollout.rewards.ravel(), self._config.epochs)
        log.batches.note_batch(rewards, relabelled=np.zeros(1))
        log.batches.note_q_values(self._rows.values)
        if not self._envs[0].discrete:
            log.batches.note_actions(np.vstack(self._policy_outputs))

    def evaluate(self) -> list[Episode]:
        """In other instances of the environments, since training's episodes go on."""
        count = self._config.eval_episodes * self._config.tasks
        return play_evaluation(self._evaluation_envs, self.act, count, self._evaluation_resets)

    def act(self, observations: Array, _goals: Array) -> Array:
        """Without noise."""
        return self._envs[0].likeliest(self._learner.act(self.inputs(observations)))

    @functools.cached_property
    def _evaluation_envs(self) -> list[FlatEnvironment]:
        return make_envs(self._config, len(self._envs))

    def _sample(self, inputs: Array, log_std: Array | None) -> Array:
        self._policy_outputs.append(outputs := self._learner.act(inputs))
        if self._envs[0].discrete:
            return self._envs[0].likeliest(outputs + self._noise.gumbel(size=outputs.shape))
        assert log_std is not None
        return outputs + np.exp(log_std) * self._noise.standard_normal(outputs.shape)


def prepare(learner: PpoGuard, rollout: Rollout) -> Batch:
    """All of a rollout's rows, as the learner sees them before it trains on any."""
    observations, actions = rollout.rows
    values, log_probs, _ = learner.evaluate(observations, actions)
    advantages, returns = learner.advantages(rollout)
    tasks = np.tile(rollout.tasks, len(rollout.rewards))
    return Batch(observations, actions, log_probs, values, advantages.ravel(), returns.ravel(), tasks)
