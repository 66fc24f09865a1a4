"""Do the same weights give the same episode? Closed loop in the task, in each dtype."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from rlparity.checks.agreement import judge_agreement, judge_stops, output_gap
from rlparity.checks.comparison import Comparison, Records, Side
from rlparity.checks.parting import PRECISIONS, Precision, find_parting
from rlparity.checks.results import Finding, RungResult, overall_status
from rlparity.records import Array, Job, Record, Signal

WEIGHT_SETS = 3
SMALLEST_SCALE = 1e-3  # an output that ignores the actor is not a scaled one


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
        results.append(_judge_dtype(comparison.sides, by_side, precision))
        if results[-1].findings:
            return results[-1]
    notes = dict.fromkeys(note for result in results for note in result.notes)
    return RungResult(overall_status(results), notes=list(notes))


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
        blamed = {side.label: records for side, records in zip(sides, by_side, strict=True)}
        finding = failed.findings[0]
        if finding.side != "both" and (fit := _affine_fit(blamed[finding.side], precision)):
            finding = dataclasses.replace(finding, cause="action-scale", message=f"{finding.message}. {fit}")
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
        Finding(side.label, "noisy-evaluation", f"{side} gives two actions for one input. First at {gap}")
        for side, record in zip(sides, pair, strict=True)
        if (gap := output_gap(record, Signal.REPEATED_OUTPUT, precision.action_error))
    ]
    return RungResult("failed", findings) if findings else None


def _affine_fit(records: Sequence[Record], precision: Precision) -> str | None:
    """Says how the outputs are a scaled and shifted oracle's, if one fit holds for every set of weights."""
    outputs, expected = (
        np.vstack([record.streams[signal].values for record in records])
        for signal in (Signal.POLICY_OUTPUT, Signal.ORACLE_OUTPUT)
    )
    fits = [
        np.linalg.lstsq(np.column_stack([column, np.ones_like(column)]), output)[0]
        for column, output in zip(expected.T, outputs.T, strict=True)
    ]
    scales, shifts = np.transpose(fits)
    # A learner may hold its scale in float32, and then round the product to it, whatever its dtype.
    tolerance = max(precision.action_error, 4 * float(np.finfo(np.float32).eps)) * max(
        np.abs(outputs).max(), 1
    )
    error = np.abs(expected * scales + shifts - outputs).max()
    plain_error = np.abs(expected - outputs).max()
    if error > tolerance or plain_error <= 2 * tolerance or np.abs(scales).min() < SMALLEST_SCALE:
        return None
    return f"Its act returns the actor's output times {_show(scales)} plus {_show(shifts)}"


def _show(values: Array) -> str:
    shown = [f"{value + 0.0:g}" for value in values.round(5)]
    return shown[0] if len(set(shown)) == 1 else f"[{', '.join(shown)}]"
