"""Is one update the same? Each side against the reference or, if that cannot settle it, the other side."""

import dataclasses
import functools
from collections.abc import Sequence
from statistics import geometric_mean

import numpy as np

from rlparity.algorithms.skeleton import AnyAlgorithm
from rlparity.checks.comparison import (
    RANDOM_UPDATES,
    Chart,
    Comparison,
    Records,
    RungResult,
    Side,
    blame,
    compare_shapes,
    finest_jobs,
    judge_stops,
)
from rlparity.core.findings import Finding
from rlparity.core.records import Array, Job, ProbeSamples, UpdateScores, as_kind
from rlparity.explain import rounding


def record(algorithm: AnyAlgorithm) -> UpdateScores:
    """A few updates on synthetic weights and batches, against the reference, with the causes of any error."""
    return algorithm.diagnose()


def record_samples(algorithm: AnyAlgorithm) -> ProbeSamples:
    """The same updates, for comparing one learner with another."""
    return algorithm.prober(algorithm.job.reference).comparable()


def plan(comparison: Comparison, records: Records) -> list[Job]:
    jobs = [job for side in comparison.sides for job in finest_jobs(comparison, "update", side, records)]
    direct = _direct_jobs(comparison, records) if all(job in records for job in jobs) else []
    return jobs + [job for pair in direct for job in pair]


def judge(comparison: Comparison, records: Records) -> RungResult:
    sides, jobs = comparison.sides, _reference_jobs(comparison, records)
    if stopped := judge_stops(sides, [records[job] for job in jobs]):
        return stopped
    pair = [as_kind(UpdateScores, records[job]) for job in jobs]
    random_updates = all(record.draws_random_numbers for record in pair)
    if direct := _direct_jobs(comparison, records):
        results = (_judge_directly(sides, jobs, records, random_updates) for jobs in direct)
        return max(results, key=lambda result: (result.status == "failed", result.status == "inconclusive"))
    shared = _named(pair[0]) & _named(pair[1])
    own = [
        [own for own in record.departures if (own.cause, own.explanation) not in shared] for record in pair
    ]
    # The reference takes on any plain network's shape, so here only one that it cannot run is a mismatch.
    foreign = [
        record if _is_foreign(record) else dataclasses.replace(record, mismatch=None) for record in pair
    ]
    findings = list(compare_shapes(sides, foreign, hides="the sides cannot be given the same weights"))
    blamed = blame(sides, own, [_is_foreign(record) or bool(record.departures) for record in pair])
    findings += (finding for finding in blamed if finding.cause or not random_updates)
    notes = [f"both sides have {cause}: {explanation}" for cause, explanation in sorted(shared)]
    for side, job, record in zip(sides, jobs, pair, strict=True):
        if record.scores and not record.departures:
            shape = f", with networks of its own shape ({record.mismatch})" if record.mismatch else ""
            used = f"{max(record.scores.values()):.2g} of the rounding budget"
            trained = f", and also as it trains, on batches of {side.config.batch_size:,}"
            notes.append(f"in {job.dtype}, {side.label} follows the reference within {used}{shape}{trained}")
        if record.draws_random_numbers and not random_updates:
            notes.append(f"only the update of {side.label} draws random numbers; `rlparity diff` shows where")
        notes += [f"{side.label}: {note}" for note in record.notes]
    lines: dict[str, Array] = {
        side.label: np.array(list(record.scores.values()))
        for side, record in zip(sides, pair, strict=True)
        if record.scores
    }
    ticks = tuple(pair[0].scores or pair[1].scores)
    chart = Chart("Error per update, against the reference", "rounding budgets", lines, 1.0, ticks=ticks)
    if random_updates:
        return RungResult("inconclusive", findings, [RANDOM_UPDATES, *notes])
    return RungResult("failed" if findings else "passed", findings, notes, charts=[chart] if lines else [])


def _reference_jobs(comparison: Comparison, records: Records) -> list[Job]:
    return [finest_jobs(comparison, "update", side, records)[-1] for side in comparison.sides]


def _direct_jobs(comparison: Comparison, records: Records) -> list[list[Job]]:
    """A pair for each dtype, where neither side is the reference and no named cause says how."""
    jobs = _reference_jobs(comparison, records)
    a, b = (records[job] for job in jobs)
    if not (isinstance(a, UpdateScores) and isinstance(b, UpdateScores)):
        return []
    if (a.shapes, _named(a)) != (b.shapes, _named(b)) or not (_is_unexplained(a) and _is_unexplained(b)):
        return []
    job = functools.partial(comparison.job, "probes", seed=comparison.first_seed)
    dtypes = ("float64", "float32") if all(own.dtype == "float64" for own in jobs) else ("float32",)
    return [[job(side, dtype=dtype) for side in comparison.sides] for dtype in dtypes]


def _is_foreign(record: UpdateScores) -> bool:
    return not record.scores


def _is_unexplained(record: UpdateScores) -> bool:
    return _is_foreign(record) or any(departure.cause is None for departure in record.departures)


def _named(record: UpdateScores) -> set[tuple[str, str]]:
    return {(found.cause, found.explanation) for found in record.departures if found.cause}


def _judge_directly(
    sides: Sequence[Side], jobs: Sequence[Job], records: Records, random_updates: bool
) -> RungResult:
    pair, dtype = [records[job] for job in jobs], jobs[0].dtype
    if stopped := judge_stops(sides, pair):
        return stopped
    a, b = (as_kind(ProbeSamples, own).by_place for own in pair)
    by_place = {place: _scores_by_seed(a[place], b[place], dtype) for place in a}
    worst_by_seed = np.max(list(by_place.values()), axis=0)
    seed = int(worst_by_seed.argmin())  # as against the reference, a fault must show in every seed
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
    if random_updates:
        return RungResult("inconclusive", notes=[RANDOM_UPDATES])
    over = {place: scores[seed] for place, scores in by_place.items() if scores[seed] > 1}
    place, score = next(iter(over.items()))
    finding = Finding(
        "both",
        None,
        f"{sides[0]} and {sides[1]} both depart from the reference, and from each other",
        first_at=f"{place}: {rounding.describe_score(score)}",
        explanation="the reference cannot stand in for either side",
        extent=rounding.extent(f"{place}, in {dtype}", geometric_mean(over.values()), dtype),
    )
    return RungResult("failed", [finding], charts=charts)


def _scores_by_seed(a: Array, b: Array, dtype: str) -> list[float]:
    (ours, our_budgets), (theirs, their_budgets) = a, b
    budgets = np.minimum(our_budgets, their_budgets)
    return [rounding.score(*seed, dtype) for seed in zip(ours - theirs, budgets, strict=True)]
