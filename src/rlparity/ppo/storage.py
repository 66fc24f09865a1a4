"""Holds one rollout, a step of all environments at a time."""

import numpy as np

from rlparity.records import Array

COLUMNS = ("observations", "actions", "rewards", "next_observations", "terminated", "truncated")


class Storage:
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
