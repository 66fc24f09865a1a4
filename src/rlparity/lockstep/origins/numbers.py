"""Finds the number that two scripts set differently, where that is all that differs."""

import math
from collections.abc import Collection, Iterator, Sequence
from typing import Any

import numpy as np

from rlparity.formulas.entries import plain_value
from rlparity.inspection.findings import Difference
from rlparity.tracing.computation import Computation

AS_MEASURED = 1e-3  # relative
Pair = tuple[int, int]  # a's value and b's


def differing_settings(a: Computation, b: Computation) -> list[Pair]:
    """Pairs the numbers that have one name in both scripts, and not one value."""
    named: list[dict[str, dict[float, int]]] = [{}, {}]
    for own, computation in zip(named, (a, b), strict=True):
        for setting in sorted(computation.settings):
            for name in computation.names[setting]:
                own.setdefault(name, {}).setdefault(float(np.float32(computation.number(setting))), setting)
    pairs: list[Pair] = []
    for name in sorted(named[0].keys() & named[1].keys()):
        in_a, in_b = named[0][name], named[1][name]
        only_a, only_b = (
            [own[n] for n in own if n not in other] for own, other in ((in_a, in_b), (in_b, in_a))
        )
        pairs += zip(only_a, only_b, strict=False)
    return sorted(set(pairs))


def first_set(pair: Pair, pairs: Sequence[Pair], a: Computation, b: Computation) -> Pair:
    """A number may be worked out from another that differs already, as log α is from α."""
    behind = a.behind(pair[:1]), b.behind(pair[1:])
    return next((one for one in pairs if one[0] in behind[0] and one[1] in behind[1]), pair)


def measured(found: Difference) -> tuple[set[float], set[float]]:
    """Returns the numbers that the finding has for only a, and those for only b."""
    only_a, only_b = set[float](), set[float]()
    for pair in found.values.values():
        a, b = (set(_numbers(plain_value(value))) for value in pair)
        only_a, only_b = only_a | (a - b), only_b | (b - a)
    return only_a, only_b


def _numbers(value: Any) -> Iterator[float]:
    if isinstance(value, list | dict):
        for part in value.values() if isinstance(value, dict) else value:
            yield from _numbers(part)
    elif isinstance(value, int | float | np.number) and not isinstance(value, bool):
        yield float(value)


def is_among(number: float, numbers: Collection[float]) -> bool:
    """A bound may be written without its sign."""
    return any(math.isclose(abs(number), abs(one), rel_tol=AS_MEASURED) for one in numbers)


def sole_constant(computation: Computation, among: Collection[int], numbers: Collection[float]) -> int | None:
    """Returns the constant with one of these values other than 0 and 1, if only one expression has it."""
    telling = [number for number in numbers if abs(number) not in (0, 1)]
    found = [
        value
        for value in sorted(among)
        if computation.values[value].kind != "passed" and is_among(computation.number(value), telling)
    ]
    literals = [value for value in found if computation.values[value].kind == "literal"] or found
    literals = [
        value for value in literals if computation.number(value) * max(telling, key=abs) > 0
    ] or literals
    return literals[0] if len({computation.values[value].span for value in literals}) == 1 else None
