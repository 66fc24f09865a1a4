"""The rule of `rollout` and `twin`: do the two sides agree, and if not, which does the oracle blame?"""

from collections.abc import Sequence

from rlparity.checks.blame import blame, compare_shapes
from rlparity.checks.comparison import Side
from rlparity.checks.departure import first_departure
from rlparity.checks.parting import Gap, Parting, Precision, find_parting
from rlparity.checks.results import Finding, RungResult
from rlparity.records import Departure, Record, Signal

UNEXPLAINED = "this rung cannot say why; `structure` and `update` name the causes that show at once"


def judge_agreement(
    sides: Sequence[Side], records: Sequence[Record], precision: Precision, excuse_actions: bool = False
) -> RungResult:
    if findings := list(compare_shapes(sides, records)):
        return RungResult("failed", findings)
    parting = find_parting(records[0], records[1], precision)
    if records[0].misfit:
        return _judge_without_oracle(sides, records, parting, precision, records[0].misfit)
    allowed = [side.allowed if excuse_actions else () for side in sides]
    gaps = [first_departure(record, precision, own) for record, own in zip(records, allowed, strict=True)]
    if all(gaps):
        return _judge_without_oracle(sides, records, parting, precision, f"first at {gaps[0]}")
    if any(gaps):
        departures = [[Departure(None, UNEXPLAINED, str(gap))] if gap else [] for gap in gaps]
        return RungResult("failed", list(blame(sides, departures, [gap is not None for gap in gaps])))
    # Strictly, a side departs that passed only thanks to what is allowed. It will not stay with the other.
    excused = [
        side
        for side, record in zip(sides, records, strict=True)
        if record.adopted or (side.allowed and first_departure(record, precision))
    ]
    if parting.gap and excused:
        return _judge_excused(sides, records, parting, excused)
    if parting.sudden and _can_tell(parting.gap, records, precision):
        context = "both learners follow the reference, so their settings or tasks differ"
        return _parted(sides, parting, context)
    a, b = (side.config.model_copy(update={"device": "cpu"}) for side in sides)  # which is only rounding
    if parting.sudden and (settings := a.differences(b)):
        note = f"the sides part at {parting.gap}; float32 cannot tell rounding from {'; '.join(settings)}"
        return RungResult("inconclusive", notes=[note])
    if parting.gap:
        note = (
            f"rounding grew until {parting.gap}; that is chaos, as both sides follow the reference throughout"
        )
        return RungResult("passed", notes=[f"in {precision.dtype}, {note}"])
    return RungResult("passed")


def _judge_without_oracle(
    sides: Sequence[Side], records: Sequence[Record], parting: Parting, precision: Precision, how: str
) -> RungResult:
    if parting.sudden and _can_tell(parting.gap, records, precision):
        return _parted(sides, parting, "both depart from the reference, and from each other")
    note = f"both sides depart from the reference ({how})"
    if parting.gap:
        return RungResult(
            "inconclusive", notes=[f"{note} and drift apart by {parting.gap}: chaos or a fault"]
        )
    return RungResult("passed", notes=[f"{note} but agree with each other"])


def _judge_excused(
    sides: Sequence[Side], records: Sequence[Record], parting: Parting, excused: Sequence[Side]
) -> RungResult:
    assert parting.gap is not None
    if parting.gap.signal == Signal.BATCH and parting.gap.number == 1:  # the same episodes, other batches
        return _parted(sides, parting, "no allowed cause acts before that, so their settings differ")
    note = (
        f"with what is allowed for {' and '.join(side.label for side in excused)}, both sides follow the "
        f"reference throughout; they are not compared with each other past {parting.gap}"
    )
    return RungResult("passed", notes=[note])


def _can_tell(gap: Gap | None, records: Sequence[Record], precision: Precision) -> bool:
    """Once float32 networks train, one flipped ReLU parts two correct ones at a stroke."""
    updates = records[0].streams.get(Signal.WEIGHTS)
    return gap is not None and (precision.dtype == "float64" or not updates or gap.clock < updates.clock[0])


def _parted(sides: Sequence[Side], parting: Parting, context: str) -> RungResult:
    finding = Finding("both", None, f"{sides[0]} and {sides[1]} part; {context}", first_at=str(parting.gap))
    return RungResult("failed", [finding])
