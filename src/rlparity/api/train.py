"""Trains one backend on a grid of seeds."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from rlparity.api.check import require_runnable
from rlparity.checks.comparison import Side, training_jobs
from rlparity.checks.curves import finished_and_stopped
from rlparity.checks.pace import describe_pace
from rlparity.records import Job, Run, Stop
from rlparity.runs.pool import Pool


@dataclass(frozen=True)
class TrainResult:
    side: Side
    runs: Sequence[Run]
    stops: dict[int, Stop]  # by seed, for the runs that did not finish
    reused: Collection[Job]
    pace: str | None


def train(side: Side, seeds: range, pool: Pool) -> TrainResult:
    require_runnable(pool, ["curves"], side)
    jobs = training_jobs(side, seeds)
    records = pool.run(jobs, label=f"train {side.backend}")
    runs, stops = finished_and_stopped(jobs, records)
    return TrainResult(side, runs, stops, pool.store.reused & set(jobs), describe_pace(jobs, records))
