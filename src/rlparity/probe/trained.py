"""Tells which trained tensor each of an optimiser's steps belongs to."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from .storage import Array, sketch


class Trained:
    """Tensors are numbered in the order of their first steps, which is the same in every run of a script."""

    def __init__(self) -> None:
        self.steps: Counter[int] = Counter()
        self._numbers: dict[object, int] = {}
        self._optimisers: list[tuple[Array, Array]] = []  # the weights before and after each one's last step

    @property
    def updates(self) -> int:
        return max(self.steps.values(), default=0)

    def step(
        self, old: Sequence[Array], new: Sequence[Array], identities: Sequence[object] | None
    ) -> list[int]:
        """Counts a step, and returns the numbers of its tensors."""
        names = self._follow_by_value(old, new) if identities is None else identities
        numbers = [self._numbers.setdefault(name, len(self._numbers)) for name in names]
        self.steps.update(numbers)
        return numbers

    def _follow_by_value(self, old: Sequence[Array], new: Sequence[Array]) -> list[object]:
        """JAX's weights are values. A step belongs to the optimiser whose last step left these weights."""
        before, after = (np.concatenate([sketch(tensor) for tensor in tensors]) for tensors in (old, new))
        alike = [i for i, (_, last) in enumerate(self._optimisers) if last.shape == before.shape]
        alike.sort(
            key=lambda i: (np.linalg.norm(self._optimisers[i][1] - before), self.steps[self._numbers[i, 0]])
        )
        distance = np.linalg.norm(self._optimisers[alike[0]][1] - before) if alike else np.inf
        # A twin that starts as a copy is one step behind; weights that the script changed by hand are near.
        is_twin = distance > 0 and any(np.array_equal(self._optimisers[i][0], before) for i in alike)
        if is_twin or distance > np.linalg.norm(before) / 2:
            alike = [len(self._optimisers)]
            self._optimisers.append((before, after))
        self._optimisers[alike[0]] = (before, after)
        return [(alike[0], position) for position in range(len(old))]
