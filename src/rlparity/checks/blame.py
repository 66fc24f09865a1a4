"""What the numerical rungs share: jobs that ended early, other networks, and which side a finding names."""

import math
from collections.abc import Iterator, Sequence
from functools import partial

from rlparity.checks.comparison import Comparison, Records, Side
from rlparity.checks.results import Finding, RungResult
from rlparity.records import Departure, Extent, Job, JobKind, Record

RANDOM_UPDATES = (
    "both updates draw random numbers, so their steps cannot be compared here; "
    "`rlparity diff` gives two training scripts the same numbers"
)


def lacks_dtype(record: Record | None) -> bool:
    return bool(record and record.stop and record.stop.reason == "dtype-not-offered")


def finest_jobs(comparison: Comparison, kind: JobKind, side: Side, records: Records) -> list[Job]:
    """The last is the one to judge: float64, or float32 once the learner has refused that."""
    fine, coarse = (
        comparison.shadowed_job(kind, side, comparison.first_seed, dtype) for dtype in ("float64", "float32")
    )
    return [fine, coarse] if lacks_dtype(records.get(fine)) else [fine]


def judge_stops(sides: Sequence[Side], records: Sequence[Record]) -> RungResult | None:
    """The result if either job ended early."""
    stops = [(side, record.stop) for side, record in zip(sides, records, strict=True) if record.stop]
    if not stops:
        return None
    findings = [
        Finding(side.label, "non-finite", f"{side}: {stop.message}")
        for side, stop in stops
        if stop.reason == "non-finite"
    ]
    if findings:
        return RungResult("failed", findings)
    return RungResult("skipped", notes=[f"{side} {stop.message}" for side, stop in stops])


def compare_shapes(sides: Sequence[Side], records: Sequence[Record], hides: str | None) -> Iterator[Finding]:
    """Networks that are not the reference's pass only if both sides have the same."""
    a, b = records
    names = [name for name in a.shapes | b.shapes if a.shapes.get(name) != b.shapes.get(name)]
    weights = sum(math.prod(record.shapes.get(name, [0])) for record in records for name in names)
    finding = partial(Finding, cause=None, extent=Extent(", ".join(names), weights), hides=hides)
    if a.misfit and b.misfit and names:
        ours, theirs = (record.shapes.get(names[0], "absent") for record in records)
        message = f"{sides[0]} and {sides[1]} have other networks than the reference, and than each other"
        yield finding("both", message=message, first_at=f"{names[0]}: {ours} in a, {theirs} in b")
    for side, record, other in zip(sides, (a, b), (b, a), strict=True):
        if record.misfit and not other.misfit:
            yield finding(
                side.label, message=f"{side} has other networks than the reference: {record.misfit}"
            )


def blame(
    sides: Sequence[Side], departures: Sequence[Sequence[Departure]], departs: Sequence[bool]
) -> Iterator[Finding]:
    """A finding for each of a side's departures. `departs` says which sides are off in any way."""
    for index, side in enumerate(sides):
        other = "departs too" if departs[1 - index] else "agrees with it"
        message = f"{side} departs from the reference; {sides[1 - index]} {other}"
        yield from (Finding.of(side.label, message, departure) for departure in departures[index])
