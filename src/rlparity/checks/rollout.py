"""Do the same weights give the same episode? Closed loop in the task, in each dtype."""

import dataclasses
from collections.abc import Sequence

from rlparity.checks.agreement import judge_agreement
from rlparity.checks.blame import judge_stops
from rlparity.checks.comparison import Comparison, Records, Side
from rlparity.checks.parting import PRECISIONS, Precision, find_parting, gaps_by_event
from rlparity.checks.results import Chart, Finding, RungResult, overall_status
from rlparity.records import Array, Job, Record, Signal

WEIGHT_SETS = 3


def _jobs(comparison: Comparison, side: Side, dtype: str) -> list[Job]:
    seeds = range(comparison.first_seed, comparison.first_seed + WEIGHT_SETS)
    return [comparison.shadowed_job("rollout", side, seed, dtype) for seed in seeds]


def plan(comparison: Comparison, records: Records) -> list[Job]:
    return [
        job for side in comparison.sides for dtype in PRECISIONS for job in _jobs(comparison, side, dtype)
    ]


def judge(comparison: Comparison, records: Records) -> RungResult:
    results, charts = [], list[Chart]()
    for dtype, precision in PRECISIONS.items():
        by_side = [[records[job] for job in _jobs(comparison, side, dtype)] for side in comparison.sides]
        results.append(_judge_dtype(comparison.sides, by_side, precision))
        pair = [own[0] for own in by_side]
        is_first_failure = results[-1].findings and not any(result.findings for result in results[:-1])
        if (is_first_failure or not charts) and not any(record.stop for record in pair):
            charts = _charts(comparison.sides, pair, precision)
    # One fault shows in both dtypes, and is reported once, with the sum of its sizes.
    findings: dict[tuple[str, str | None], Finding] = {}
    for found in (found for result in results for found in result.findings):
        if (first := findings.setdefault(key := (found.side, found.cause), found)) is not found:
            extent = first.extent and found.extent and first.extent + found.extent
            findings[key] = dataclasses.replace(first, extent=extent, hides=first.hides or found.hides)
    notes = dict.fromkeys(note for result in results for note in result.notes)
    return RungResult(overall_status(results), list(findings.values()), list(notes), charts=charts)


def _judge_dtype(
    sides: Sequence[Side], by_side: Sequence[Sequence[Record]], precision: Precision
) -> RungResult:
    pairs = list(zip(*by_side, strict=True))
    if stopped := next(filter(None, (judge_stops(sides, pair) for pair in pairs)), None):
        return stopped
    result = judge_agreement(sides, by_side, precision)
    if result.findings or result.notes:
        return result
    largest = max(find_parting(a, b, precision).largest_before for a, b in pairs)
    steps = sum(len(record.streams[Signal.ACTION].clock) for record in by_side[0])
    note = f"in {precision.dtype} the sides stay within {largest:.2g} of each other over {steps:,} steps"
    return RungResult("passed", notes=[note])


def _charts(sides: Sequence[Side], pair: Sequence[Record], precision: Precision) -> list[Chart]:
    actions: dict[str, Array] = {
        side.label: record.streams[Signal.ACTION].values for side, record in zip(sides, pair, strict=True)
    }
    gaps = {"both": gaps_by_event(pair[0], pair[1], Signal.ACTION)}
    return [
        Chart(f"Actions from the same weights, in {precision.dtype}", "action", actions, events="step"),
        Chart("Gap between the sides' actions", "difference", gaps, precision.parted, "step"),
    ]
