"""Is a whole training run the same? In float64, from the same weights and random streams."""

import dataclasses

from rlparity.checks.agreement import judge_agreement, judge_stops
from rlparity.checks.comparison import Comparison, Records
from rlparity.checks.parting import PRECISIONS, find_parting
from rlparity.checks.results import RungResult
from rlparity.records import Job, Signal

PRECISION = PRECISIONS["float64"]


def plan(comparison: Comparison, records: Records) -> list[Job]:
    return [
        comparison.shadowed_job("twin", side, comparison.first_seed, PRECISION.dtype)
        for side in comparison.sides
    ]


def judge(comparison: Comparison, records: Records) -> RungResult:
    a, b = (records[job] for job in plan(comparison, records))
    result = judge_stops(comparison.sides, (a, b)) or judge_agreement(comparison.sides, (a, b), PRECISION)
    if result.status != "passed":
        return result
    if Signal.RESIDUAL not in a.streams:
        return RungResult("inconclusive", notes=["training made no update, so there is none to compare"])
    residuals = [record.streams[Signal.RESIDUAL].values for record in (a, b)]
    summary = (
        f"over {len(residuals[0]):,} updates the largest departure from the reference is "
        f"{residuals[0].max():.2g} for a and {residuals[1].max():.2g} for b"
    )
    parting = find_parting(a, b, PRECISION)
    if parting.gap is None:
        summary += f"; the sides stay within {parting.largest_before:.2g} of each other"
    return dataclasses.replace(result, notes=[summary, *result.notes])
