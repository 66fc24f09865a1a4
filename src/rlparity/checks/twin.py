"""Is a whole training run the same? From the same weights and random streams, in float64 if both offer it."""

import dataclasses
from collections.abc import Iterator, Sequence

from rlparity.algorithms.skeleton import AnyAlgorithm
from rlparity.checks.agreement import (
    PRECISIONS,
    RESIDUAL_TOLERANCE,
    Precision,
    find_divergence,
    gaps_by_event,
    judge_agreement,
    update_gap,
)
from rlparity.checks.comparison import (
    Chart,
    Comparison,
    Records,
    RungResult,
    Side,
    finest_jobs,
    judge_stops,
    lacks_dtype,
)
from rlparity.core.records import Array, Job, Signal, Trajectory, UpdateScores, as_kind


def record(algorithm: AnyAlgorithm) -> Trajectory:
    learner, recorder = algorithm.beside_reference(jitter=0.0)
    loop, cycles = algorithm.loop(learner), algorithm.config.cycles
    for _ in range(cycles):
        loop.collect(recorder)
        recorder.sample_actions(cycles)
        loop.train()
    return recorder.record()


def plan(comparison: Comparison, records: Records) -> list[Job]:
    if comparison.loop == "own":
        return []
    # The first `rollout` job is quick, and says whether a side offers float64.
    trials = [comparison.job("rollout", side, comparison.first_seed, "float64") for side in comparison.sides]
    if not all(job in records for job in trials):
        return trials
    dtype = "float32" if any(lacks_dtype(records[job]) for job in trials) else "float64"
    jobs = [comparison.job("twin", side, comparison.first_seed, dtype) for side in comparison.sides]
    # If the reference can stand in for neither side, `update` says whether both draw random numbers.
    done = [own for own in map(records.get, jobs) if isinstance(own, Trajectory)]
    if len(done) == 2 and all(record.mismatch or update_gap(record, PRECISIONS[dtype]) for record in done):
        jobs += [job for side in comparison.sides for job in finest_jobs(comparison, "update", side, records)]
    return jobs


def judge(comparison: Comparison, records: Records) -> RungResult:
    if comparison.loop == "own":
        return RungResult(
            "skipped", notes=["it needs the shared loop's random streams; leave out --loop own"]
        )
    sides, jobs = comparison.sides, plan(comparison, records)
    if stopped := judge_stops(sides, [records[job] for job in jobs[:2]]):
        return stopped
    pair, precision = [as_kind(Trajectory, records[job]) for job in jobs[:2]], PRECISIONS[jobs[0].dtype]
    updates = [own for own in map(records.get, jobs[2:]) if isinstance(own, UpdateScores)]
    random_updates = sum(own.draws_random_numbers for own in updates) == 2
    result = judge_agreement(sides, [pair[:1], pair[1:]], precision, random_updates)
    result = dataclasses.replace(result, charts=list(_charts(sides, pair, precision)))
    if result.status != "passed":
        return result
    if Signal.WEIGHTS not in pair[0].streams:
        return RungResult("inconclusive", notes=["training made no update, so there is none to compare"])
    return dataclasses.replace(result, notes=[_summary(pair, precision), *result.notes])


def _summary(pair: Sequence[Trajectory], precision: Precision) -> str:
    facts = []
    if not pair[0].mismatch:
        a, b = (record.streams[Signal.RESIDUAL].values.max() for record in pair)
        facts.append(f"the largest departure from the reference is {a:.2g} for a and {b:.2g} for b")
    divergence = find_divergence(pair[0], pair[1], precision)
    if divergence.gap is None:
        facts.append(f"the sides stay within {divergence.largest_before:.2g} of each other")
    updates = len(pair[0].streams[Signal.WEIGHTS].clock)
    return f"over {updates:,} updates in {precision.dtype}, {'; '.join(facts)}"


def _charts(sides: Sequence[Side], pair: Sequence[Trajectory], precision: Precision) -> Iterator[Chart]:
    signal, unit, limit = (
        (Signal.RESIDUAL, "largest error in a weight", RESIDUAL_TOLERANCE)
        if precision.dtype == "float64"
        else (Signal.SCORE, "rounding budgets", 1.0)
    )
    errors: dict[str, Array] = {
        side.label: record.streams[signal].values.max(axis=1)
        for side, record in zip(sides, pair, strict=True)
        if signal in record.streams
    }
    if errors:
        yield Chart("Error per update, against the reference", unit, errors, limit, "update")
    if len(gaps := gaps_by_event(pair[0], pair[1], Signal.WEIGHTS)):
        yield Chart(
            "Gap between the sides' weights", "difference", {"both": gaps}, precision.threshold, "update"
        )
