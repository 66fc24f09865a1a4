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
        self._left: dict[tuple[int, ...], bytes] = {}  # what each group's last step made of its first tensor

    @property
    def updates(self) -> int:
        return max(self.steps.values(), default=0)

    def number_of(self, identity: object) -> int | None:
        """Returns None for a tensor that the script has rebuilt since."""
        return self._numbers.get(identity)

    def step(
        self, old: Sequence[Array], new: Sequence[Array], identities: Sequence[object] | None
    ) -> list[int]:
        """Counts a step, and returns the numbers of its tensors."""
        if identities is None:
            identities = self._follow_by_value(old, new)
        elif identities:
            self._follow_a_rebuilding(sketch(old[0]).tobytes(), identities)
        for name in identities:
            if name not in self._numbers:
                self._numbers[name] = len(self.steps)
            self.steps[self._numbers[name]] += 1
        numbers = [self._numbers[name] for name in identities]
        if numbers and (left := sketch(new[0]).tobytes()) != sketch(old[0]).tobytes():
            self._left[tuple(numbers)] = left
        return numbers

    def _follow_a_rebuilding(self, found: bytes, identities: Sequence[object]) -> None:
        """New objects that hold what a step left behind are the same tensors, rebuilt and restored."""
        for numbers, left in self._left.items():
            is_restored = left == found and len(numbers) == len(identities)
            if is_restored and set(numbers) != set(map(self._numbers.get, identities)):
                self._numbers = {name: n for name, n in self._numbers.items() if n not in numbers}
                self._numbers |= zip(identities, numbers, strict=True)
                return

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
