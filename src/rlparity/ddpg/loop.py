"""The training loop that every learner shares, so that only the learner differs between two sides."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from rlparity.ddpg.config import DdpgConfig
from rlparity.ddpg.contract import LONGEST_STACK, Batch, unstack
from rlparity.ddpg.inputs import Inputs
from rlparity.ddpg.replay import Replay
from rlparity.envs.task import Episode, GoalTask, evaluation_seed, training_seed
from rlparity.records import Array


@dataclass(frozen=True)
class Collected:
    episode: Episode
    policy_outputs: Array  # the actions before exploration noise


@dataclass(frozen=True)
class Sampled:
    batch: Batch
    relabelled: Array


class Trainee(Protocol):
    def act(self, observations: Array) -> Array: ...

    def update_in_turn(self, batches: Batch) -> None: ...


class Loop:
    def __init__(self, learner: Trainee, task: GoalTask, config: DdpgConfig, seed: int) -> None:
        self._learner, self._task, self._config = learner, task, config
        # A stream for each purpose: evaluating more, or less, leaves training as it is.
        self._resets, self._noise, self._sampling, self._evaluation_resets = np.random.default_rng(
            seed
        ).spawn(4)
        most_steps = config.cycles * config.episodes_per_cycle * task.longest_episode
        self._replay = Replay(min(config.buffer_size, most_steps), config.her_k, task.rewards)
        self._inputs = Inputs(config.normalize)
        self.env_steps = 0

    def collect(self) -> Collected:
        """Plays and stores one episode with exploration."""
        outputs = []

        def explore(observation: Array, goal: Array) -> Array:
            outputs.append(self._act(observation, goal))
            noisy = outputs[-1] + self._config.noise_sigma * self._noise.standard_normal(
                self._task.action_dim
            )
            uniform = self._noise.uniform(-1, 1, self._task.action_dim)
            return uniform if self._noise.random() < self._config.random_action_prob else noisy.clip(-1, 1)

        episode = self._task.play(explore, training_seed(self._resets))
        self._replay.add(episode)
        self._inputs.observe(episode)
        self.env_steps += len(episode.actions)
        return Collected(episode, np.stack(outputs))

    def train(self) -> Iterator[Sampled]:
        """Makes a cycle's updates, as they are asked for."""
        for left in range(self._config.updates_per_cycle, 0, -LONGEST_STACK):
            sample = self._replay.sample(self._config.batch_size, self._sampling, min(left, LONGEST_STACK))
            batches = Batch(
                observations=self._inputs(sample.observations, sample.goals),
                actions=sample.actions,
                rewards=sample.rewards,
                next_observations=self._inputs(sample.next_observations, sample.goals),
                terminals=sample.terminals,
            )
            self._learner.update_in_turn(batches)
            yield from map(Sampled, unstack(batches), sample.relabelled)

    def evaluate(self) -> Episode:
        """Plays one episode without noise."""
        return self._task.play(self._act, evaluation_seed(self._evaluation_resets))

    def _act(self, observation: Array, goal: Array) -> Array:
        action: Array = self._learner.act(self._inputs(observation, goal)[None])[0]
        return action
