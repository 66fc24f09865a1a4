"""The training loop that every learner shares, so that only the learner differs between two sides."""

import functools
from collections.abc import Iterator, Sequence

import numpy as np

from rlparity.envs.flat import FlatTask, play_together
from rlparity.envs.task import Episode, evaluation_seed, training_seed
from rlparity.harness.normalizer import Normalizer
from rlparity.ppo.config import PpoConfig
from rlparity.ppo.contract import LOG_STD, Batch, Rollout
from rlparity.ppo.guard import GuardedLearner, make_tasks
from rlparity.ppo.storage import COLUMNS, Storage
from rlparity.records import Array


class Loop:
    def __init__(
        self,
        learner: GuardedLearner,
        tasks: Sequence[FlatTask],
        config: PpoConfig,
        storage: Storage | None = None,
    ) -> None:
        self._learner, self._tasks, self._config = learner, tasks, config
        self._storage = storage or Storage(config.rollout_steps)
        # A stream for each purpose: evaluating more, or less, leaves training as it is.
        streams = np.random.default_rng(learner.spec.seed).spawn(4)
        self._resets, self._noise, self._shuffling, self._evaluation_resets = streams
        self._normalizer = Normalizer()
        self._observations = np.array([task.reset(training_seed(self._resets)) for task in tasks])
        self._seen = [self._observations.copy()]
        self.policy_outputs: list[Array] = []  # of the latest rollout
        self.env_steps = 0

    def inputs(self, observations: Array) -> Array:
        """From a row for each environment, in order."""
        rows = self._normalizer(observations) if self._config.normalize else observations.copy()
        tasks = self._config.tasks
        return np.hstack([rows, np.eye(tasks)[np.arange(len(rows)) % tasks]]) if tasks > 1 else rows

    def rescale_inputs(self) -> None:
        """Only between rollouts, or a stored log-probability would not be that of its stored input."""
        self._normalizer.observe(np.vstack(self._seen))
        self._seen = []

    def collect(self) -> Rollout:
        self.rescale_inputs()
        self.policy_outputs, log_std = [], self._learner.get_weights().get(LOG_STD)
        for _ in range(self._config.rollout_steps):
            inputs = self.inputs(self._observations)
            actions = self._sample(inputs, log_std)
            steps = [task.step(action) for task, action in zip(self._tasks, actions, strict=True)]
            self._observations = np.array([step.observation for step in steps])
            self._seen.append(self._observations.copy())
            rewards, *flags = np.array([(step.reward, step.terminated, step.truncated) for step in steps]).T
            columns = inputs, actions, rewards, self.inputs(self._observations), *flags
            self._storage.add(dict(zip(COLUMNS, columns, strict=True)))
            for index in np.flatnonzero(np.maximum(*flags)).tolist():
                self._observations[index] = self._tasks[index].reset(training_seed(self._resets))
        self.env_steps += self._config.rollout_steps * len(self._tasks)
        return Rollout(**self._storage.take(), tasks=np.arange(len(self._tasks)) % self._config.tasks)

    def minibatches(self, rows: Batch) -> Iterator[Batch]:
        """Every row once in each epoch."""
        for _ in range(self._config.epochs):
            order = self._shuffling.permutation(len(rows.tasks))
            yield from map(rows.rows, order.reshape(-1, self._config.batch_size))

    def evaluate(self) -> list[Episode]:
        """Without noise, and in other instances of the tasks, since training's episodes go on."""
        episodes: list[Episode] = []
        while missing := self._config.eval_episodes * self._config.tasks - len(episodes):
            tasks = self._evaluation_tasks[:missing]
            seeds = [evaluation_seed(self._evaluation_resets) for _ in tasks]
            episodes += play_together(tasks, lambda seen: self._learner.act(self.inputs(seen)), seeds)
        return episodes

    @functools.cached_property
    def _evaluation_tasks(self) -> list[FlatTask]:
        return make_tasks(self._config, len(self._tasks))

    def _sample(self, inputs: Array, log_std: Array | None) -> Array:
        self.policy_outputs.append(outputs := self._learner.act(inputs))
        if self._tasks[0].discrete:
            return self._tasks[0].likeliest(outputs + self._noise.gumbel(size=outputs.shape))
        assert log_std is not None
        return outputs + np.exp(log_std) * self._noise.standard_normal(outputs.shape)


def prepare(learner: GuardedLearner, rollout: Rollout) -> Batch:
    """All of a rollout's rows, as the learner sees them before it trains on any."""
    observations, actions = rollout.rows
    values, log_probs, _ = learner.evaluate(observations, actions)
    advantages, returns = learner.advantages(rollout)
    tasks = np.tile(rollout.tasks, len(rollout.rewards))
    return Batch(observations, actions, log_probs, values, advantages.ravel(), returns.ravel(), tasks)
