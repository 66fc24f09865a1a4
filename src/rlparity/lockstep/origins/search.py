"""From the values that both scripts computed to each finding's origins. Nothing here starts a script."""

import itertools
from collections.abc import Collection, Sequence
from dataclasses import replace

from rlparity.inspection.findings import Difference
from rlparity.inspection.origin import Origin, Point
from rlparity.lockstep.origins import numbers
from rlparity.lockstep.origins.walk import Pool, Trail, Walk, first_non_finite
from rlparity.tracing.computation import SETTING_UP, Computation, Span

MOVING = ("target-period", "update-order")  # it is a question of when a target is moved
Walks = tuple[Walk, Walk]


class Search:
    def __init__(self, a: Computation, b: Computation, tolerance: float, in_lockstep: bool) -> None:
        """Without lockstep the two had other inputs, so that only their settings can be compared."""
        self._sides, self._precision, self._in_lockstep = (a, b), tolerance / 10, in_lockstep
        self._pools = [Pool(side, range(len(side.values)), self._precision) for side in self._sides]
        self._settings = numbers.differing_settings(a, b)

    def located(self, findings: Sequence[Difference]) -> list[Difference]:
        """A number that was measured is the surest origin. Another finding then looks for one of its own."""
        located = [self._by_measured_number(found) for found in findings]
        for position, found in enumerate(located):
            if not found.origins and found.needs_expressions:
                others = [one for one in located if found.cause is None or one.cause != found.cause]
                taken = {
                    origin.span for one in others for origin in one.origins if origin and origin.is_traced
                }
                located[position] = self._by_walking(found, taken)
        return located

    def _with_numbers(self, found: Difference, pair: Sequence[int | None]) -> Difference:
        if pair[0] is not None and pair[1] is not None:
            pair = numbers.first_set((pair[0], pair[1]), self._settings, *self._sides)
        origins = [
            None if value is None else Origin(side.values[value].span, True, side.number(value))
            for side, value in zip(self._sides, pair, strict=True)
        ]
        return replace(found, origins=tuple(origins))

    def _by_measured_number(self, found: Difference) -> Difference:
        (a, b), (in_a, in_b) = self._sides, numbers.measured(found)
        for pair in self._settings if found.needs_expressions else ():
            if numbers.is_among(a.number(pair[0]), in_a) and numbers.is_among(b.number(pair[1]), in_b):
                return self._with_numbers(found, pair)
        return found

    def _trails(self, points: Sequence[Point]) -> list[Trail]:
        triples = zip(self._sides, points, self._pools, strict=True)
        return [Trail(side, point, pool, self._precision) for side, point, pool in triples]

    def _by_walking(self, found: Difference, taken: Collection[Span]) -> Difference:
        trails = [self._trails(points) for points in found.points]
        if found.cause == "non-finite":
            broken = [(trail.computation, first_non_finite(trail)) for trail in trails[0]]
            return replace(found, origins=tuple(_origin(*pair) for pair in broken))
        if found.points[0][0].by_conditions:
            return self._by_conditions(found, trails[0], taken)
        # What another finding accounts for is the origin only if there is nothing else.
        for through_numbers in (False, True):
            walks = [(Walk(a, b, through_numbers), Walk(b, a, through_numbers)) for a, b in trails]
            for avoided, (in_a, in_b) in itertools.product((taken, ()), walks):
                firsts = _first(in_a, in_b, avoided), _first(in_b, in_a, avoided)
                if firsts != (None, None):
                    return self._from_walks(found, (in_a, in_b), firsts)
        if not any(trail.marks for trail in trails[0]):
            if found.cause in MOVING:
                return replace(found, origins=tuple(map(_mover, trails[0])))
            everywhere = [side.constants for side in self._sides]
            sole = [*map(numbers.sole_constant, self._sides, everywhere, numbers.measured(found))]
            return self._with_numbers(found, sole)
        a, b = trails[0]
        return _with_no_new_value(found, (Walk(a, b), Walk(b, a)))

    def _by_conditions(
        self, found: Difference, trails: Sequence[Trail], taken: Collection[Span]
    ) -> Difference:
        """The innermost condition says most."""
        for side, trail in enumerate(trails):
            for condition in [value for mark in trail.marks.values() for value in mark.conditions][::-1]:
                behind = trail.computation.behind([condition])
                for pair in self._settings:
                    if pair[side] in behind and trail.computation.values[pair[side]].span not in taken:
                        return self._with_numbers(found, pair)
        return found

    def _from_walks(self, found: Difference, walks: Walks, firsts: Sequence[int | None]) -> Difference:
        chosen = [[] if first is None else [first] for first in firsts]
        constants = [
            walk.constants_of(own if self._in_lockstep else walk.firsts)
            for walk, own in zip(walks, chosen, strict=True)
        ]
        for pair in self._settings:
            if pair[0] in constants[0] or pair[1] in constants[1]:
                return self._with_numbers(found, pair)
        sole = [*map(numbers.sole_constant, self._sides, constants, numbers.measured(found))]
        if None not in sole:
            return self._with_numbers(found, sole)
        if not self._in_lockstep:
            return found
        lacking = [
            _lacks_a_step(walks[side], firsts[side], walks[1 - side], firsts[1 - side]) for side in (0, 1)
        ]
        origins = []
        for side, (walk, first) in enumerate(zip(walks, firsts, strict=True)):
            if first is None or (lacking[side] is not None and lacking[1 - side] is None):
                origins.append(_producer(walk, lacking[side], first))
            else:
                origins.append(Origin(_culprit(walk, first, walks[1 - side], firsts[1 - side]), True))
        agreeing = [
            _agreeing(walk, first) for walk, first in zip(walks, firsts, strict=True) if first is not None
        ]
        return replace(found, origins=tuple(origins), agreeing=agreeing[-1])


def _origin(computation: Computation, value: int | None) -> Origin | None:
    return None if value is None else Origin(computation.values[value].span, True)


def _mover(trail: Trail) -> Origin | None:
    """Returns the call that first leads to a use of tau, if possible on a weight of the target's size."""
    if trail.point.move is None or trail.point.move[0] == 1:
        return None
    computation, (tau, size) = trail.computation, trail.point.move
    taus = {one for one in computation.constants if numbers.is_among(computation.number(one), [tau])}
    users = [
        one for one in computation.values if one.clock != SETTING_UP and not taus.isdisjoint(one.operands)
    ]
    users.sort(key=lambda one: one.size != size)
    return Origin((users[0].callers or [users[0].span])[-1], True) if users else None


def _first(walk: Walk, other: Walk, taken: Collection[Span]) -> int | None:
    """Leaves out values that come of an expression or a number that is `taken`."""
    values = walk.computation.values

    def is_free(first: int) -> bool:
        return not any(values[value].span in taken for value in (first, *walk.constants_of([first])))

    by_expression = {values[first].span: first for first in walk.firsts[::-1]}.values()
    firsts = [first for first in walk.firsts if first in by_expression]
    # The other side may make the same draw inside its framework, where no expression has it.
    if not any(other.computation.values[first].kind == "drawn" for first in other.firsts):
        firsts.sort(key=lambda first: values[first].kind == "drawn")
    return next(filter(is_free, firsts), None)


def _lacks_a_step(walk: Walk, first: int | None, other: Walk, other_first: int | None) -> int | None:
    """If only the other side puts a value through one more step, this returns that value."""
    own, others = walk.computation.values, other.computation.values
    if other_first is None:
        return None
    if first is None or (others[other_first].clock < own[first].clock and own[first].kind != "stored"):
        steps = [other_first, *(other.unshared if first is None else ())]
        found = (
            walk.own.pool.find(other.computation, value) for step in steps for value in other.inputs(step)
        )
        return next((value for value in found if value is not None), None)
    inputs = walk.inputs(first)
    pool = Pool(walk.computation, inputs, walk.own.precision)
    for step in other.unshared:
        shared = [value for value in other.inputs(step) if other.is_shared(value)]
        common = [twin for value in shared if (twin := pool.find(other.computation, value)) is not None]
        if others[step].kind != "computed" or len(common) != 1 or others[step].size != own[common[0]].size:
            continue
        # This side's first new value must come of a later operation, and not of that step done otherwise.
        if len(shared) > 1:
            twins = [walk.twin(value) for value in inputs if value not in common]
            is_later = any(
                twin is not None and twin in other.own.values and twin not in other.computation.behind([step])
                for twin in twins
            )
        else:
            is_later = own[first].size != others[step].size or len(inputs) > len(other.inputs(step))
        if is_later:
            return common[0]
    return None


def _producer(walk: Walk, value: int | None, first: int | None) -> Origin | None:
    """What a network gave is produced by the call of the network, and not by that of its last layer."""
    while value is not None and len(walk.inputs(value)) == 1 and walk.only_rearranges(value):
        value = walk.inputs(value)[0]
    if value is None or first is None or walk.computation.values[value].kind != "given":
        return _origin(walk.computation, value)
    made, used = walk.computation.values[value], walk.computation.values[first]
    return Origin(next((call for call in made.callers if call not in used.callers), made.span), True)


def _culprit(walk: Walk, first: int, other: Walk, other_first: int | None) -> Span:
    """An expression that is right for its other callers may have been handed the wrong inputs."""
    computation, value = walk.computation, walk.computation.values[first]
    pool = Pool(
        other.computation, [] if other_first is None else other.inputs(other_first), walk.own.precision
    )
    if other_first is not None and all(pool.find(computation, one) is not None for one in walk.inputs(first)):
        return value.span
    innocent = {
        one.callers[::-1]
        for index, one in enumerate(computation.values)
        if (one.span, one.size) == (value.span, value.size)
        and one.callers != value.callers
        and value.size > 1
        and walk.twin(index) is not None
    }
    callers = value.callers[::-1]
    own = (
        call
        for depth, call in enumerate(callers, 1)
        if all(callers[:depth] != one[:depth] for one in innocent)
    )
    return next(own, value.span) if innocent else value.span


def _with_no_new_value(found: Difference, walks: Walks) -> Difference:
    """Either a value goes to the wrong place, or one side alone cuts a gradient."""
    a, b = walks
    for end in b.own.ends:
        twin = b.twin(end)
        if (
            twin is not None
            and b.computation.values[end].size > 1
            and a.own.pool.find(b.computation, end) is None
        ):
            names = (value.operands[twin] for value in a.computation.values if twin in value.operands)
            if name := next(filter(str.isidentifier, names), None):
                return replace(found, agreeing=(f"b passes the value that a calls {name}",))
    cuts = [(walk, cut) for walk, other in (walks, walks[::-1]) for cut in _own_cuts(walk, other)]
    if found.stage != "loss" or len({walk.computation.values[cut].span for walk, cut in cuts}) != 1:
        return found
    cutting, cut = cuts[0]
    origins = [_origin(walk.computation, cut if walk is cutting else cutting.twin(cut)) for walk in walks]
    return replace(found, origins=tuple(origins))


def _own_cuts(walk: Walk, other: Walk) -> list[int]:
    own, others = (
        [v for v in one.own.values if one.computation.values[v].kind == "cut"] for one in (walk, other)
    )
    pool = Pool(other.computation, others, walk.own.precision)
    return [cut for cut in own if walk.twin(cut) is not None and pool.find(walk.computation, cut) is None]


def _agreeing(walk: Walk, first: int) -> tuple[str, ...]:
    """Names the nearest values that have a name, and that the other side has too."""
    values, named = walk.computation.values, dict[str, str]()
    waiting = list(values[first].operands.items())
    for operand, name in waiting[:8]:
        waiting += [] if name else values[operand].operands.items()
    for operand, name in waiting:
        if (
            name.isidentifier()
            and operand not in walk.computation.constants
            and walk.twin(operand) is not None
        ):
            named.setdefault(
                name, f"{name}, {' × '.join(str(n) for n in values[operand].shape or () if n > 1) or 1}"
            )
    return tuple(named.values())
