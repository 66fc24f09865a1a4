"""Do the same weights give the same episode? Closed loop in the task, in each dtype."""

import dataclasses
from collections.abc import Sequence

from rlparity.checks.agreement import judge_agreement
from rlparity.checks.blame import judge_stops
from rlparity.checks.comparison import Comparison, Records, Side
from rlparity.checks.departure import affine_fit, output_gap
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
    results = []
    for dtype, precision in PRECISIONS.items():
        by_side = [[records[job] for job in _jobs(comparison, side, dtype)] for side in comparison.sides]
        result = _judge_dtype(comparison.sides, by_side, precision)
        first = [own[0] for own in by_side]
        if not any(record.stop for record in first):
            result = dataclasses.replace(result, charts=_charts(comparison.sides, first, precision))
        results.append(result)
    # One fault shows in both dtypes, and is reported once.
    findings = {(found.side, found.cause): found for result in results[::-1] for found in result.findings}
    allowed = {(side.label, cause) for side in comparison.sides for cause in side.allowed}
    for result in results:
        if any((found.side, found.cause) not in allowed for found in result.findings):
            return result
    notes = dict.fromkeys(note for result in results for note in result.notes)
    charts = next((result.charts for result in results if result.charts), ())
    return RungResult(overall_status(results), list(findings.values()), list(notes), charts=charts)


def _judge_dtype(
    sides: Sequence[Side], by_side: Sequence[Sequence[Record]], precision: Precision
) -> RungResult:
    pairs = list(zip(*by_side, strict=True))
    results = []
    for pair in pairs:
        if result := judge_stops(sides, pair) or _judge_repeatability(sides, pair, precision):
            return result
        results.append(judge_agreement(sides, pair, precision))
    if failed := next((result for result in results if result.findings), None):
        records = {side.label: own for side, own in zip(sides, by_side, strict=True) if not own[0].misfit}
        finding = failed.findings[0]
        if (
            finding.side != "both"
            and finding.side in records
            and (fit := affine_fit(records[finding.side], precision))
        ):
            finding = dataclasses.replace(finding, cause="action-scale", explanation=fit)
        return RungResult("failed", [finding])
    notes = [note for result in results for note in result.notes][:1]
    if not notes:
        largest = max(find_parting(a, b, precision).largest_before for a, b in pairs)
        steps = sum(len(record.streams[Signal.ACTION].clock) for record in by_side[0])
        notes = [
            f"in {precision.dtype} the sides stay within {largest:.2g} of each other over {steps:,} steps"
        ]
    return RungResult(overall_status(results), notes=notes)


def _judge_repeatability(
    sides: Sequence[Side], pair: Sequence[Record], precision: Precision
) -> RungResult | None:
    findings = [
        Finding(
            side.label,
            "noisy-evaluation",
            f"{side} gives two actions for one input",
            first_at=str(gap),
            explanation="act should add no noise, since the loop does the exploring",
        )
        for side, record in zip(sides, pair, strict=True)
        if (gap := output_gap(record, Signal.REPEATED_OUTPUT, precision.action_error))
    ]
    return RungResult("failed", findings) if findings else None


def _charts(sides: Sequence[Side], pair: Sequence[Record], precision: Precision) -> list[Chart]:
    actions: dict[str, Array] = {
        side.label: record.streams[Signal.ACTION].values for side, record in zip(sides, pair, strict=True)
    }
    gaps = {"both": gaps_by_event(pair[0], pair[1], Signal.ACTION)}
    return [
        Chart(f"Actions from the same weights, in {precision.dtype}", "action", actions, events="step"),
        Chart("Gap between the sides' actions", "difference", gaps, precision.parted, "step"),
    ]
