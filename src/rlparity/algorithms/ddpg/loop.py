"""The training loop that every DDPG learner shares, with its replay buffer."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Protocol

import numpy as np

from rlparity.algorithms.ddpg.contract import Batch, find_action_layer
from rlparity.algorithms.ddpg.reference import q_values
from rlparity.algorithms.networks import Weights, shapes_of
from rlparity.algorithms.training import Loop, Normalizer, RunLog
from rlparity.core.errors import RlparityError
from rlparity.core.presets import DdpgConfig
from rlparity.core.records import Array, Tracer
from rlparity.environments.playing import (
    Episode,
    GoalEnvironment,
    play_evaluation,
    training_seed,
)

RewardFunction = Callable[[Array, Array, Array], Array]  # rows of (achieved, desired, info)

EVALUATED_TOGETHER = 10  # episodes; a call to `act` costs much the same for one row as for ten


class Inputs:
    """From observations and goals to the networks' inputs."""

    def __init__(self, normalize: bool) -> None:
        self._normalize = normalize
        self._observations, self._goals = Normalizer(), Normalizer()

    def observe(self, episode: Episode) -> None:
        self._observations.observe(episode.observations)
        # Relabelling turns achieved goals into desired ones, so the networks see both kinds.
        self._goals.observe(np.vstack([episode.desired_goals, episode.achieved_goals]))

    def __call__(self, observations: Array, goals: Array) -> Array:
        if self._normalize:
            observations, goals = self._observations(observations), self._goals(goals)
        return np.concatenate([observations, goals], axis=-1)


@dataclass(frozen=True)
class Sample:
    observations: Array
    actions: Array
    rewards: Array
    next_observations: Array
    terminals: Array
    goals: Array
    relabelled: Array


class Replay:
    """Hindsight experience replay (Andrychowicz et al., 2017), with the `future` strategy.

    It is a ring of transitions. Goals are relabelled when sampled, her_k times for each kept goal.
    """

    def __init__(self, capacity: int, her_k: int, compute_rewards: RewardFunction) -> None:
        self.capacity = capacity
        self._relabel_probability = her_k / (her_k + 1)
        self._compute_rewards = compute_rewards
        self._columns: dict[str, Array] = {}
        self._infos = np.empty(capacity, dtype=object)
        self._written = 0

    def __len__(self) -> int:
        return min(self._written, self.capacity)

    def add(self, episode: Episode) -> None:
        length = len(episode.actions)
        if length > self.capacity:
            raise RlparityError(
                f"buffer_size = {self.capacity} cannot hold an episode of {length} steps; raise buffer_size"
            )
        steps_left = np.arange(length)[::-1]
        rows = {
            "observations": episode.observations[:-1],
            "actions": episode.actions,
            "rewards": episode.rewards,
            "next_observations": episode.observations[1:],
            "terminals": (steps_left == 0) & episode.terminated,
            "goals": episode.desired_goals[:-1],
            "reached": episode.achieved_goals[1:],
            "steps_left": steps_left,
        }
        slots = (self._written + np.arange(length)) % self.capacity
        for name, values in rows.items():
            if name not in self._columns:
                # NaN, because a slot of zeros would train on without a sign of trouble.
                self._columns[name] = np.full((self.capacity, *values.shape[1:]), np.nan)
            self._columns[name][slots] = values
        self._infos[slots] = episode.infos
        self._written += length

    def sample(self, size: int, rng: np.random.Generator) -> Sample:
        if not len(self):
            raise RlparityError("replay slot 0 was sampled but never written: the buffer is empty")
        slots = rng.integers(len(self), size=size)
        rows = self._read(slots)
        reached, steps_left = rows.pop("reached"), rows.pop("steps_left").astype(int)
        relabelled = rng.random(size) < self._relabel_probability
        # The oldest slots are overwritten first, so the rest of a stored step's episode is still there.
        futures = (slots + rng.integers(steps_left + 1)) % self.capacity
        if relabelled.any():
            goals, infos = self._columns["reached"][futures[relabelled]], self._infos[slots[relabelled]]
            rows["goals"][relabelled] = goals
            rows["rewards"][relabelled] = self._compute_rewards(reached[relabelled], goals, infos)
        return Sample(**rows, relabelled=relabelled)

    def _read(self, slots: Array) -> dict[str, Array]:
        unwritten = slots[np.isnan(self._columns["steps_left"].take(slots))]
        if len(unwritten):
            raise RlparityError(f"replay slot {unwritten[0]} was sampled but never written")
        return {name: column.take(slots, axis=0) for name, column in self._columns.items()}


class Learner(Protocol):
    def act(self, observations: Array) -> Array: ...
    def update(self, batch: Batch) -> object: ...


def evaluated_together(config: DdpgConfig) -> int:
    """A user's own environment may be costly to build, or allow only one instance."""
    return 1 if ":" in config.env_id else max(min(config.eval_episodes, EVALUATED_TOGETHER), 1)


def log_episode(log: RunLog, env: GoalEnvironment, episode: Episode, policy_outputs: Array) -> None:
    log.batches.note_actions(policy_outputs)
    if env.has_goals:
        goal = episode.achieved_goals[-1:]
        log.batches.reached_reward = env.rewards(goal, goal, np.array(episode.infos[-1:]))[0]


class DdpgLoop(Loop):
    def __init__(self, learner: Learner, env: GoalEnvironment, config: DdpgConfig, seed: int) -> None:
        self._learner, self._env, self._config = learner, env, config
        # A stream for each purpose: evaluating more, or less, leaves training as it is.
        streams = np.random.default_rng(seed).spawn(4)
        self._resets, self._noise, self._sampling, self._evaluation_resets = streams
        most_steps = config.cycles * config.episodes_per_cycle * env.longest_episode
        self._replay = Replay(min(config.buffer_size, most_steps), config.her_k, env.rewards)
        self._inputs = Inputs(config.normalize)
        # Of the latest cycle: episodes with the actions before noise, and each batch's rewards and flags.
        self._played: list[tuple[Episode, Array]] = []
        self._sampled: list[tuple[Array, Array]] = []
        self._latest: Batch | None = None

    def collect(self, tracer: Tracer | None = None) -> None:
        self._played = []
        for _ in range(self._config.episodes_per_cycle):
            outputs: list[Array] = []
            episode = self._env.play(partial(self._explore, outputs), training_seed(self._resets))
            self._replay.add(episode)
            self._inputs.observe(episode)
            self.env_steps += len(episode.actions)
            self._played.append((episode, np.concatenate(outputs)))
            if tracer:
                episode.trace(tracer)

    def train(self) -> None:
        self._sampled = []
        for _ in range(self._config.updates_per_cycle):
            sample = self._replay.sample(self._config.batch_size, self._sampling)
            self._latest = Batch(
                observations=self._inputs(sample.observations, sample.goals),
                actions=sample.actions,
                rewards=sample.rewards,
                next_observations=self._inputs(sample.next_observations, sample.goals),
                terminals=sample.terminals,
            )
            self._learner.update(self._latest)
            self._sampled.append((sample.rewards, sample.relabelled))

    def log_cycle(self, log: RunLog, weights: Weights) -> None:
        for episode, outputs in self._played:
            log_episode(log, self._env, episode, outputs)
        for rewards, relabelled in self._sampled:
            log.batches.note_batch(rewards, relabelled)
        # The contract has no Q method, so the reference evaluates the critic, on the latest batch.
        sizes = self._env.input_dim, self._env.action_dim
        if (batch := self._latest) and find_action_layer(shapes_of(weights), *sizes) is not None:
            log.batches.note_q_values(q_values(weights, batch.observations, batch.actions))

    def evaluate(self) -> list[Episode]:
        count = self._config.eval_episodes
        return play_evaluation(self._evaluation_envs, self._act, count, self._evaluation_resets)

    @cached_property
    def _evaluation_envs(self) -> list[GoalEnvironment]:
        more = evaluated_together(self._config) - 1
        return [self._env, *(GoalEnvironment(self._config.env_id) for _ in range(more))]

    def _explore(self, outputs: list[Array], observations: Array, goals: Array) -> Array:
        outputs.append(output := self._act(observations, goals))
        noisy = output + self._config.noise_sigma * self._noise.standard_normal(output.shape)
        uniform = self._noise.uniform(-1, 1, output.shape)
        return uniform if self._noise.random() < self._config.random_action_prob else noisy.clip(-1, 1)

    def _act(self, observations: Array, goals: Array) -> Array:
        return self._learner.act(self._inputs(observations, goals))
