"""Is one update the same? Each side against the oracle; where that cannot settle it, against each other."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from rlparity import budget
from rlparity.checks.blame import blame, compare_shapes, finest_jobs, judge_stops
from rlparity.checks.comparison import Comparison, Records, Side
from rlparity.checks.results import Chart, Finding, RungResult
from rlparity.records import Array, Job, Record, Signal


def plan(comparison: Comparison, records: Records) -> list[Job]:
    jobs = [job for side in comparison.sides for job in finest_jobs(comparison, "update", side, records)]
    return jobs + (_direct_jobs(comparison, records) if all(job in records for job in jobs) else [])


def judge(comparison: Comparison, records: Records) -> RungResult:
    sides, jobs = comparison.sides, _oracle_jobs(comparison, records)
    pair = [records[job] for job in jobs]
    if stopped := judge_stops(sides, pair):
        return stopped
    if direct := _direct_jobs(comparison, records):
        return _judge_directly(sides, [records[job] for job in direct], direct[0].dtype)
    scores = {side.label: record.streams.get(Signal.SCORE) for side, record in zip(sides, pair, strict=True)}
    shared = _named(pair[0]) & _named(pair[1])
    own = [
        [found for found in record.departures if (found.cause, found.explanation) not in shared]
        for record in pair
    ]
    # The oracle takes on any plain network's shape, so here only one that it cannot run is a misfit.
    foreign = [record if _is_foreign(record) else dataclasses.replace(record, misfit=None) for record in pair]
    findings = [*compare_shapes(sides, foreign), *blame(sides, own, [_departs(record) for record in pair])]
    notes = [f"both sides have {cause}: {explanation}" for cause, explanation in sorted(shared)]
    for side, job, record in zip(sides, jobs, pair, strict=True):
        if (stream := scores[side.label]) and not record.departures:
            shape = f", with networks of its own shape ({record.misfit})" if record.misfit else ""
            used = f"{stream.values[-1].max():.2g} of the rounding budget"
            notes.append(f"in {job.dtype}, {side.label} follows the reference within {used}{shape}")
        notes += [f"{side.label}: {note}" for note in record.notes]
    lines: dict[str, Array] = {label: stream.values[-1] for label, stream in scores.items() if stream}
    ticks = next((stream.columns for stream in scores.values() if stream), ())
    chart = Chart("Error per update, against the reference", "rounding budgets", lines, 1.0, ticks=ticks)
    return RungResult("failed" if findings else "passed", findings, notes, charts=[chart] if lines else [])


def _oracle_jobs(comparison: Comparison, records: Records) -> list[Job]:
    return [finest_jobs(comparison, "update", side, records)[-1] for side in comparison.sides]


def _direct_jobs(comparison: Comparison, records: Records) -> list[Job]:
    """Needed where neither side is the reference and no named cause says how."""
    jobs = _oracle_jobs(comparison, records)
    a, b = (records[job] for job in jobs)
    if a.stop or b.stop or a.shapes != b.shapes or not (_is_unexplained(a) and _is_unexplained(b)):
        return []
    if _named(a) != _named(b):
        return []
    dtype = "float64" if all(job.dtype == "float64" for job in jobs) else "float32"
    return [
        comparison.shadowed_job("probes", side, comparison.first_seed, dtype) for side in comparison.sides
    ]


def _is_foreign(record: Record) -> bool:
    return Signal.SCORE not in record.streams


def _departs(record: Record) -> bool:
    return _is_foreign(record) or bool(record.departures)


def _is_unexplained(record: Record) -> bool:
    return _is_foreign(record) or any(departure.cause is None for departure in record.departures)


def _named(record: Record) -> set[tuple[str, str]]:
    return {(found.cause, found.explanation) for found in record.departures if found.cause}


def _judge_directly(sides: Sequence[Side], pair: Sequence[Record], dtype: str) -> RungResult:
    if stopped := judge_stops(sides, pair):
        return stopped
    a, b = pair
    by_place = {place: _scores_by_seed(a.tensors[place], b.tensors[place], dtype) for place in a.tensors}
    worst_by_seed = np.max(list(by_place.values()), axis=0)
    seed = int(worst_by_seed.argmin())  # as against the oracle, a fault must show in every seed
    by_update: dict[str, float] = {}
    for place, scores in by_place.items():
        update = place.partition(",")[0]
        by_update[update] = max(by_update.get(update, 0), scores[seed])
    lines = {"both": np.array(list(by_update.values()))}
    charts = [
        Chart("Error per update, between the sides", "rounding budgets", lines, 1.0, ticks=tuple(by_update))
    ]
    if worst_by_seed[seed] <= 1:
        note = (
            "both sides depart from the reference but agree with each other, "
            f"in {dtype} within {worst_by_seed[seed]:.2g} of the rounding budget"
        )
        return RungResult("passed", notes=[note], charts=charts)
    place = next(place for place, scores in by_place.items() if scores[seed] > 1)
    finding = Finding(
        "both",
        None,
        f"{sides[0]} and {sides[1]} both depart from the reference, and from each other",
        first_at=f"{place}: {budget.describe_score(by_place[place][seed])}",
        explanation="the reference cannot stand in for either side",
    )
    return RungResult("failed", [finding], charts=charts)


def _scores_by_seed(a: Array, b: Array, dtype: str) -> list[float]:
    (ours, our_budgets), (theirs, their_budgets) = a, b
    budgets = np.minimum(our_budgets, their_budgets)
    return [budget.score(*seed, dtype) for seed in zip(ours - theirs, budgets, strict=True)]
