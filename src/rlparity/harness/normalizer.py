"""Scales the networks' inputs."""

import numpy as np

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
