"""The rule of the numerical rungs: do the two sides agree, and if not, which does the oracle blame?"""

from collections.abc import Sequence

import numpy as np

from rlparity.checks.comparison import Side
from rlparity.checks.parting import Gap, Precision, earliest, find_parting, first_gap
from rlparity.checks.results import Finding, RungResult
from rlparity.records import Record, Signal

# Correct float64 code stays below 1e-14, and constants rounded to float32 below this.
RESIDUAL_TOLERANCE = 1e-8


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
    messages = [f"{side} {stop.message}" for side, stop in stops]
    if any(stop.reason == "dtype-not-offered" for _, stop in stops):
        return RungResult("skipped", notes=messages)
    if len(stops) == len(sides):
        return RungResult(
            "inconclusive", notes=[*messages, "only `--only curves` can compare these learners"]
        )
    return RungResult("failed", [Finding(stops[0][0].label, None, messages[0])])


def output_gap(record: Record, other: Signal, tolerance: float) -> Gap | None:
    """The first of the policy's outputs that is unlike `other`."""
    outputs = record.streams[Signal.POLICY_OUTPUT]
    return first_gap(
        Signal.POLICY_OUTPUT, np.abs(outputs.values - record.streams[other].values), outputs, tolerance
    )


def first_departure(record: Record, precision: Precision) -> Gap | None:
    """The first action or update that is not the oracle's."""
    residuals = record.streams.get(Signal.RESIDUAL)
    return earliest(
        output_gap(record, Signal.ORACLE_OUTPUT, precision.action_error),
        first_gap(Signal.WEIGHTS, residuals.values, residuals, RESIDUAL_TOLERANCE) if residuals else None,
    )


def judge_agreement(sides: Sequence[Side], records: Sequence[Record], precision: Precision) -> RungResult:
    departures = [first_departure(record, precision) for record in records]
    parting = find_parting(records[0], records[1], precision)
    if sum(departure is not None for departure in departures) == 1:
        off = 0 if departures[0] else 1
        blame = f"{sides[off]} departs from the reference; {sides[1 - off]} agrees with it"
        message = f"{blame}. First at {departures[off]}"
        return RungResult("failed", [Finding(sides[off].label, None, message)])
    both_depart = all(departures)
    if parting.sudden:
        context = (
            "both depart from the reference, and from each other"
            if both_depart
            else "both learners follow the reference, so their settings or tasks differ"
        )
        message = f"{sides[0]} and {sides[1]} part at {parting.gap}; {context}"
        return RungResult("failed", [Finding("both", None, message)])
    if both_depart:
        note = f"both sides depart from the reference ({departures[0]})"
        if parting.gap:
            return RungResult(
                "inconclusive", notes=[f"{note} and drift apart by {parting.gap}: chaos or a fault"]
            )
        return RungResult("passed", notes=[f"{note} but agree with each other"])
    if parting.gap:
        note = (
            f"rounding grew until {parting.gap}; that is chaos, as both sides follow the reference throughout"
        )
        return RungResult("passed", notes=[f"in {precision.dtype}, {note}"])
    return RungResult("passed")
