"""From a task's observation and goal to the networks' input."""

import numpy as np

from rlparity.envs.task import Episode
from rlparity.harness.normalizer import Normalizer
from rlparity.records import Array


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
