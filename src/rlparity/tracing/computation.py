"""The values that a script's own expressions computed, each with those that it was made from."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np

from rlparity.probe.storage import Array

SETTING_UP = -1  # the clock before the first reset


class Span(NamedTuple):
    """An expression's place. Columns count bytes, as in Python's `ast`."""

    file: str
    line: int
    column: int
    end_line: int
    end_column: int


class Value(NamedTuple):
    span: Span
    # A `given` one came from a layer, a step or an environment, and a `passed` one was only handed on.
    kind: Literal["literal", "computed", "drawn", "given", "passed", "stored", "cut"]
    clock: int
    callers: tuple[Span, ...]  # the calls that were under way, from the outermost
    shape: Sequence[int] | None  # None for an object, such as a distribution
    operands: Mapping[int, str]  # earlier values, with the names that it had them by

    @property
    def size(self) -> int:
        return 0 if self.shape is None else math.prod(self.shape)


class Mark(NamedTuple):
    """Ties what a tap saw to the user's code."""

    operands: Sequence[int]  # of the innermost call
    conditions: Sequence[int]  # of the branches and loops that led to it


@dataclass(frozen=True, eq=False)
class Computation:
    """A value is referred to by its position."""

    values: Sequence[Value]
    fingerprints: Array  # for each value, some of its sorted entries and then their mean; NaN if unknown
    marks: Mapping[str, Mark]

    def behind(self, values: Iterable[int], enters: Callable[[int], bool] = lambda value: True) -> list[int]:
        """Returns these values and all that they were made from, in order, as far as `enters` allows."""
        entered: dict[int, bool] = {}
        waiting = list(values)
        while waiting:
            if (value := waiting.pop()) not in entered:
                entered[value] = enters(value)
                waiting += self.values[value].operands if entered[value] else ()
        return sorted(value for value, was_entered in entered.items() if was_entered)

    @cached_property
    def settings(self) -> set[int]:
        """These are the numbers that the code spells out, or works out while it sets itself up."""
        is_uniform = self.fingerprints[:, 0] == self.fingerprints[:, -2]
        return {
            index
            for index, value in enumerate(self.values)
            if value.kind == "literal" or (value.clock == SETTING_UP and is_uniform[index])
        }

    @cached_property
    def constants(self) -> set[int]:
        """These are the settings, and the counts and numbers that follow from them alone."""
        constants = set(self.settings)
        for index, value in enumerate(self.values):
            is_plain = value.kind in ("computed", "passed") and value.size <= 1
            if is_plain and constants.issuperset(value.operands) and (value.operands or not value.size):
                constants.add(index)
        return constants

    @cached_property
    def names(self) -> dict[int, set[str]]:
        """Returns the names under which each setting was used, in lower case."""
        names: dict[int, set[str]] = {setting: set() for setting in self.settings}
        for value in self.values:
            for operand, name in value.operands.items():
                if operand in names and name.isidentifier():
                    names[operand].add(name.lower())
        return names

    def number(self, value: int) -> float:
        return float(self.fingerprints[value, 0])

    def is_known(self, value: int) -> bool:
        return not np.isnan(self.fingerprints[value, 0])
