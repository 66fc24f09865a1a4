"""Trains one backend on a grid of seeds."""

from collections.abc import Sequence
from dataclasses import dataclass

from rlparity.api.check import require_runnable
from rlparity.checks.comparison import Side, training_jobs
from rlparity.checks.curves import finished_and_stopped
from rlparity.config import Config
from rlparity.records import Run, Stop
from rlparity.runs.pool import Pool


@dataclass(frozen=True)
class TrainResult:
    backend: str
    config: Config
    runs: Sequence[Run]
    stops: dict[int, Stop]  # by seed, for the runs that did not finish
    reused: int


def train(backend: str, config: Config, seeds: range, pool: Pool) -> TrainResult:
    require_runnable(pool, Side("a", backend, config))
    jobs, reused_before = training_jobs(backend, config, seeds), pool.reused
    records = pool.run(jobs, label=f"train {backend}")
    runs, stops = finished_and_stopped(jobs, records)
    return TrainResult(backend, config, runs, stops, pool.reused - reused_before)
