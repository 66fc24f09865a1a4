"""Walks back from a value of one script that differs, and stops at values that the other script has too."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import cached_property

import numpy as np

from rlparity.inspection.origin import Point
from rlparity.probe.expressions.values import is_telling
from rlparity.probe.storage import Array
from rlparity.tracing.computation import SETTING_UP, Computation, Mark

MOST_PARTS = 8  # of an object, which may be a whole buffer


class Pool:
    """Some of a script's values, among which one of the other script's can be looked up."""

    def __init__(self, computation: Computation, values: Iterable[int], precision: float) -> None:
        self._computation, self._precision = computation, precision
        self._groups: dict[tuple[int, int | None], list[int]] = defaultdict(list)
        for index in filter(computation.is_known, values):
            value = computation.values[index]
            self._groups[value.size, None].append(index)
            self._groups[value.size, value.clock].append(index)
        self._fingerprints: dict[tuple[int, int | None], Array] = {}

    def find(self, other: Computation, value: int, clock: int | None = None) -> int | None:
        return next(iter(self.find_all(other, value, clock)), None)

    def find_all(self, other: Computation, value: int, clock: int | None) -> list[int]:
        key, wanted = (other.values[value].size, clock), other.fingerprints[value]
        if key not in self._fingerprints:
            self._fingerprints[key] = self._computation.fingerprints[self._groups[key]]
        with np.errstate(invalid="ignore"):
            close = np.abs(self._fingerprints[key] - wanted) <= self._precision * np.abs(wanted).max()
        return [self._groups[key][position] for position in np.flatnonzero(close.all(axis=1))]


class Trail:
    """All that leads to a point of one script."""

    def __init__(self, computation: Computation, point: Point, everything: Pool, precision: float) -> None:
        self.computation, self.point, self.everything, self.precision = (
            computation,
            point,
            everything,
            precision,
        )
        self.marks: dict[str, Mark] = {
            place: mark
            for place, mark in computation.marks.items()
            if place in point.marks or place.partition(" ")[0] in point.marks
        }

    @cached_property
    def ends(self) -> list[int]:
        """A call that takes a gradient is also given weights, which are no part of the loss."""
        ends: list[int] = []
        for place, mark in self.marks.items():
            losses = [value for value in mark.operands if self.computation.values[value].size == 1]
            ends += (place.startswith("gradient") and losses) or mark.operands
        return ends

    @cached_property
    def values(self) -> list[int]:
        return self.computation.behind(self.ends)

    @cached_property
    def pool(self) -> Pool:
        return Pool(self.computation, self.values, self.precision)

    @cached_property
    def clocks(self) -> tuple[int, int]:
        """These are the first and the last at which expressions were recorded."""
        clocks = [value.clock for value in self.computation.values if value.clock != SETTING_UP] or [0]
        return min(clocks), max(clocks)

    @cached_property
    def stores(self) -> Pool | None:
        stores = [value for value in self.values if self.computation.values[value].kind == "stored"]
        return Pool(self.computation, stores, self.precision) if stores else None


class Walk:
    """A loss may be equal while its gradient is not, so a walk can go on through single numbers."""

    def __init__(self, own: Trail, other: Trail, through_numbers: bool = False) -> None:
        self.own, self.other, self.computation = own, other, own.computation
        self._twins: dict[int, int | None] = {}
        self.unshared = self.computation.behind(
            own.ends,
            lambda value: (
                not self.is_shared(value) or (through_numbers and self.computation.values[value].size == 1)
            ),
        )

    def twin(self, index: int) -> int | None:
        """Returns the other script's value that equals this one."""
        if index not in self._twins:
            self._twins[index] = self._find_twin(index) if self.computation.is_known(index) else None
        return self._twins[index]

    def _find_twin(self, index: int) -> int | None:
        computation, other = self.computation, self.other
        value = computation.values[index]
        if value.kind == "stored":
            # A flag may equal a reward that is stored with it, so the other side must store as many.
            own, twins = (
                trail.stores.find_all(computation, index, value.clock) if trail.stores else []
                for trail in (self.own, other)
            )
            return twins[0] if twins and len(twins) >= len(own) else None
        # Single numbers and flags are equal by chance, unless they are made at the same time.
        if not is_telling(value.size, computation.fingerprints[index].tolist()):
            return other.pool.find(computation, index, value.clock)
        clocks = [None] if value.size > 1 else [value.clock, value.clock - 1, value.clock + 1]
        found = (other.everything.find(computation, index, clock) for clock in clocks)
        return next((twin for twin in found if twin is not None), None)

    def is_shared(self, index: int) -> bool:
        value, (first, last) = self.computation.values[index], self.other.clocks
        if value.kind == "given" or index in self.computation.constants:
            return True
        if not first <= value.clock <= last:  # the other side's were not recorded
            return True
        # What is stored may itself be new, so the walk goes on to it.
        return value.kind != "stored" and self.twin(index) is not None

    def inputs(self, index: int, depth: int = 3) -> list[int]:
        """Returns the operands that are data, also those inside objects such as distributions."""
        computation, found = self.computation, []
        for operand in computation.values[index].operands:
            if operand in computation.constants:
                continue
            if computation.values[operand].size:
                found.append(operand)
            elif depth:
                found += self.inputs(operand, depth - 1)[:MOST_PARTS]
        return found

    def _is_new(self, index: int) -> bool:
        value = self.computation.values[index]
        if value.kind == "stored":
            return bool(self.other.stores) and self.computation.is_known(index) and self.twin(index) is None
        is_computed = value.kind in ("computed", "drawn") and self.computation.is_known(index)
        return is_computed and not self.is_shared(index) and not self.only_rearranges(index)

    def only_rearranges(self, index: int) -> bool:
        """As `stack` and `concatenate` do."""
        computation = self.computation
        parts = [one for one in computation.values[index].operands if one not in computation.constants]
        parts = [one for one in parts if computation.values[one].size]
        sizes, size = (
            np.array([computation.values[one].size for one in parts]),
            computation.values[index].size,
        )
        if sizes.sum() != size:
            return False
        whole, each = computation.fingerprints[index], computation.fingerprints[parts]
        joined = [each[:, 0].min(), each[:, -2].max(), sizes @ each[:, -1] / size]
        return bool(np.abs(whole[[0, -2, -1]] - joined).max() <= self.own.precision * np.abs(whole).max())

    @cached_property
    def firsts(self) -> list[int]:
        """These values are new, though all that they were made from is not. The likeliest comes first."""
        firsts, spoilt = [], set[int]()
        for index in self.unshared:
            if not spoilt.isdisjoint(self.computation.values[index].operands):
                spoilt.add(index)
            elif self._is_new(index):
                spoilt.add(index)
                firsts.append(index)
        return sorted(firsts, key=lambda index: self.computation.values[index].kind == "stored")

    def constants_of(self, values: Sequence[int]) -> list[int]:
        """Returns the constants that go straight into these values, and those that they follow from."""
        computation = self.computation
        operands = [operand for value in values for operand in computation.values[value].operands]
        return computation.behind(
            operands, lambda value: value in computation.constants or not computation.values[value].size
        )


def first_non_finite(trail: Trail) -> int | None:
    computation = trail.computation
    broken = (value for value in trail.values if math.isinf(computation.fingerprints[value, -1]))
    return next(
        (
            one
            for one in broken
            if computation.values[one].clock != SETTING_UP and one not in computation.constants
        ),
        None,
    )
