"""From a task's observation and goal to the networks' input."""

import numpy as np

from rlparity.envs.task import Episode
from rlparity.records import Array

CLIP = 5.0
# Keeps an entry that never moves, such as FetchReach's fingers, from being blown up into noise.
SMALLEST_SPREAD = 0.01


class Normalizer:
    """Running mean and standard deviation; the identity, but for the clip, until it has seen data."""

    def __init__(self) -> None:
        self._count = 0
        self._mean: Array = np.zeros(1)
        self._squared_deviations: Array = np.zeros(1)
        self._spread: Array = np.ones(1)

    def observe(self, rows: Array) -> None:
        # Merging centred sums, unlike summing squares, keeps its precision far from zero.
        shift, count = rows.mean(axis=0) - self._mean, self._count + len(rows)
        between = shift**2 * self._count * len(rows) / count
        self._squared_deviations = self._squared_deviations + len(rows) * rows.var(axis=0) + between
        self._mean = self._mean + shift * len(rows) / count
        self._count = count
        self._spread = np.maximum(np.sqrt(self._squared_deviations / count), SMALLEST_SPREAD)

    def __call__(self, values: Array) -> Array:
        normalized: Array = ((values - self._mean) / self._spread).clip(-CLIP, CLIP)
        return normalized


class Inputs:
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
