"""Do the target networks start alike, and move alike and at the same times?"""

from collections.abc import Iterator

import numpy as np

from rlparity.explain.fits import number
from rlparity.formulas.measured import Measured
from rlparity.formulas.settings import Unlike, each, unlike, unlike_settings
from rlparity.formulas.targets import Start, Target
from rlparity.inspection.findings import Gap, NotExercised, listed
from rlparity.inspection.schedules import describe_period
from rlparity.lockstep.evidence import Evidence
from rlparity.lockstep.origins import points
from rlparity.lockstep.quantities import Basis, Checked, Earlier, Quantity
from rlparity.lockstep.stages.schedule import same_schedule

FROZEN_PERIODS = 50  # of the other side's, for which a target must stand still


def moves(evidence: Evidence, earlier: Earlier) -> Iterator[Checked]:
    a, b = evidence.sides
    for network_a, network_b in evidence.pairing.comparable_networks:
        # A target cannot move while its online network does not.
        learning = all(any(tensor.moved for tensor in network.tensors) for network in (network_a, network_b))
        if not (learning and network_a in a.targets and network_b in b.targets):
            continue
        targets = a.targets[network_a], b.targets[network_b]
        found = list(_target(evidence, earlier, *targets))
        yield from (one for one in found if not isinstance(one, Unlike))
        yield Quantity(
            stage="targets",
            subject=f"the target of {network_a.name}",
            at=[*map(points.at_its_move, evidence.sides, targets)],
            layers=[target.first_pass.uses[0].layer.name for target in targets],
            basis=Basis.FORMULAS,
            unlike=[one for one in found if isinstance(one, Unlike)],
        )


def _target(
    evidence: Evidence, earlier: Earlier, a: Target, b: Target
) -> Iterator[Unlike | Gap | NotExercised]:
    name = f"the target of {a.first_pass.network.name}"
    if not earlier.has("stored-weights"):  # a target's start is judged against its online network's
        yield from _starts(evidence, a, b)
    if not (a.moves and b.moves):
        yield _standing_still(name, a, b)
        return
    if not earlier.has("untrained-parameter"):
        yield from unlike("target-frozen", "frozen", _describe_frozen, sorted(a.frozen), sorted(b.frozen))
    if None not in (a.moves_statistics, b.moves_statistics):
        yield from unlike(
            "target-statistics", "moves", _describe_statistics, a.moves_statistics, b.moves_statistics
        )
    if a.moves_statistics and b.moves_statistics:
        yield NotExercised(
            "The targets' batch-norm statistics move on both sides, but how far was not compared.",
            comes_later=True,
        )
    yield from unlike_settings(a.averaging, b.averaging)
    if not (a.averaging or b.averaging):
        yield Gap(
            "targets",
            f"{name.capitalize()} moves by no known formula on either side, so it could not be compared.",
        )
    elif not (a.averaging and b.averaging):
        yield Unlike(None, each(_describe_averaging, a, b))
    early = bool(a.averaging and b.averaging) and any(
        target.averaging and target.averaging.formula.before_the_step for target in (a, b)
    )
    if not _same_times(evidence, a, b, early):
        periods = describe_period(evidence.a, a), describe_period(evidence.b, b)
        yield Unlike(
            "target-period", each(lambda period: f"moves it {period}", *periods), {"period": periods}
        )


def _standing_still(name: str, a: Target, b: Target) -> Unlike | NotExercised:
    if not (a.moves or b.moves):
        return NotExercised(
            f"{name.capitalize()} had not moved on either side after {min(a.uses, b.uses):,} "
            "updates, so how and when it moves was not compared.",
            comes_later=True,
        )
    still, moving = (a, b) if b.moves else (b, a)
    if still.uses < moving.moves[0].number:
        return NotExercised(
            f"One script ended before {name} was due to move, so how and when it moves was not compared."
        )
    # Some libraries do wait ten times as long as others.
    if still.uses < FROZEN_PERIODS * moving.moves[0].number:
        return Unlike("target-period", each(_describe_first_move, a, b))
    return Unlike("target-frozen", each(_describe_first_move, a, b), wrong=(not a.moves, not b.moves))


def _starts(evidence: Evidence, a: Target, b: Target) -> Iterator[Unlike]:
    """Lockstep gives b the outputs of a's target, so what each has loaded must be compared here."""
    explanation = each(lambda start: f"starts it {start}", a.start, b.start)
    if a.start == b.start:
        if a.start is not Start.COPY and evidence.pairing.starts_alike and not _start_alike(evidence, a, b):
            yield Unlike("stored-weights", "the online weights start alike, and the target's do not")
    elif Start.LAGGING in (a.start, b.start):
        explanation += f", so {'b' if a.start is Start.LAGGING else 'a'} has not loaded it"
        yield Unlike("target-init", explanation, {"start": (a.start.name.lower(), b.start.name.lower())})
    else:
        yield Unlike("target-init", explanation, {"copy": (a.start is Start.COPY, b.start is Start.COPY)})


def _start_alike(evidence: Evidence, a: Target, b: Target) -> bool:
    calls = {use.layer: use.call for use in a.first_pass.uses}
    return all(
        np.allclose(calls[twin].sketches[name], sketch, rtol=evidence.tolerance / 10)
        for use in b.first_pass.uses
        if (twin := evidence.pairing.twin.get(use.layer)) in calls
        for name, sketch in use.call.sketches.items()
        if not (name == "kernel" and use.layer in evidence.pairing.orders)
    )


def _describe_first_move(target: Target) -> str:
    if target.moves:
        return f"moves it within {target.moves[0].number:,} updates"
    return f"has not moved it in {target.uses:,} updates"


def _describe_frozen(frozen: list[str]) -> str:
    return f"never moves {listed(frozen)}" if frozen else "moves all of it"


def _describe_statistics(moves_them: bool) -> str:
    return f"{'moves' if moves_them else 'never moves'} the statistics of its batch norms"


def _describe_averaging(target: Target) -> str:
    if target.averaging:
        return f"moves it with tau {number(target.averaging.formula.tau)}"
    return "moves it in a way that is no average with the online network"


def _steps_before(target: Target, order: int) -> int:
    return max(tensor.count(order) for tensor in target.first_pass.network.tensors)


def _same_times(evidence: Evidence, ours: Target, theirs: Target, early: bool) -> bool:
    # A move shows only once the online network has left the target behind.
    moves = [
        [move for move in target.moves if _steps_before(target, move.calls[0].order) > early]
        for target in (ours, theirs)
    ]
    if same_schedule(*evidence.sides):
        last = min(ours.uses, theirs.uses)
        return [move.number for move in moves[0] if move.number <= last] == [
            move.number for move in moves[1] if move.number <= last
        ]
    # The updates are made at other times, so it is enough that the periods agree by some count.
    periods = [_periods(side, target) for side, target in zip(evidence.sides, (ours, theirs), strict=True)]
    return not all(periods) or any(
        low <= periods[1][unit][1] and periods[1][unit][0] <= high
        for unit, (low, high) in periods[0].items()
        if unit in periods[1]
    )


def _periods(side: Measured, target: Target) -> dict[str, tuple[float, float]]:
    """The shortest and the longest that the mean time between moves can be, in each unit of time."""
    if len(target.moves) < 2:
        return {}
    (first, *_, last), before, count = target.moves, target.previous_uses, len(target.moves) - 1
    periods: dict[str, tuple[float, float]] = {
        "updates": ((last.number - first.number) / count,) * 2,
        "steps": ((before[-1].clock - first.clock + 1) / count, (last.clock - before[0].clock - 1) / count),
    }
    for network in side.model.networks:
        if network.tensors:
            steps = (
                np.diff([network.tensors[0].count(move.calls[0].order) for move in (first, last)])[0] / count
            )
            periods[network.name] = (steps, steps)
    return periods
