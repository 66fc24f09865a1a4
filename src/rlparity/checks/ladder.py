"""The rungs, cheapest first, and how a check runs them."""

import dataclasses
import itertools
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass

from rlparity.algorithms.skeleton import AnyAlgorithm
from rlparity.backends import require_backend
from rlparity.baselines import BaselinesFolder
from rlparity.baselines.formats import AcceptedDifference
from rlparity.checks import curves, env, replay, rollout, structure, twin, update
from rlparity.checks.accepted import accept, relevant_differences, with_allowed_causes
from rlparity.checks.comparison import (
    Comparison,
    Records,
    RungResult,
    Side,
    overall_verdict,
    training_jobs,
    unless_dtypes_differ,
)
from rlparity.checks.curves import describe_speed, finished_and_stopped
from rlparity.core.errors import RlparityError, unknown_name
from rlparity.core.records import Job, Record, Run, Stop, Support, as_kind
from rlparity.core.versions import installed_versions
from rlparity.curves.equivalence import Verdict
from rlparity.execution.cache import is_cacheable
from rlparity.execution.pool import Pool


@dataclass(frozen=True)
class Rung:
    plan: Callable[[Comparison, Records], list[Job]]  # every job it needs, as far as the records can tell
    judge: Callable[[Comparison, Records], RungResult]


RUNGS = {
    "env": Rung(env.plan, env.judge),
    "structure": Rung(structure.plan, structure.judge),
    "replay": Rung(replay.plan, replay.judge),
    "update": Rung(update.plan, update.judge),
    "rollout": Rung(rollout.plan, rollout.judge),
    "twin": Rung(twin.plan, twin.judge),
    "curves": Rung(curves.plan, curves.judge),
}


def select_rungs(names: Sequence[str] | None, available: Sequence[str] = tuple(RUNGS)) -> list[str]:
    """In the ladder's order; None selects all."""
    if names is not None and not names:
        raise RlparityError(f"an empty list selects no rung; choose from {', '.join(available)}")
    for name in names or ():
        if name not in available:
            raise unknown_name("rung", name, available)
    return [name for name in available if names is None or name in names]


@dataclass(frozen=True)
class CheckResult:
    comparison: Comparison
    rungs: dict[str, RungResult]  # every rung, selected or not
    error: str | None  # a crash; the rungs that had finished keep their results
    reused: Collection[Job]  # those whose records came from the cache
    selected: Sequence[str]
    versions: Sequence[dict[str, str]]  # of each side's packages

    @property
    def verdict(self) -> Verdict | None:
        return None if self.error else overall_verdict(self.rungs.values())


def check(
    comparison: Comparison,
    rungs: Sequence[str],
    pool: Pool,
    accepted: Sequence[AcceptedDifference] = (),
) -> CheckResult:
    versions = require_runnable(pool, rungs, *comparison.sides)
    comparison = with_allowed_causes(comparison, accepted)
    if comparison.baselines:
        comparison = _with_baselines(comparison, rungs, comparison.baselines)
    reused_before = set(pool.store.reused)
    # A rung seldom fills every core, so the first jobs of those to come fill the rest.
    upcoming = {name: RUNGS[name].plan(comparison, {}) for name in rungs}
    results = dict.fromkeys(RUNGS, RungResult("skipped", notes=["not selected"]))
    error = None
    for name in rungs:
        del upcoming[name]
        if error is None:
            try:
                result = _run_rung(name, comparison, pool, [*itertools.chain(*upcoming.values())])
                results[name] = accept(result, name, comparison, accepted)
            except RlparityError as crash:
                error = str(crash)
        if error is not None:
            results[name] = RungResult("skipped", notes=["not finished, because a backend crashed"])
    reused, curves = pool.store.reused - reused_before, results["curves"]
    results["curves"] = dataclasses.replace(curves, notes=[*curves.notes, *resumed_notes(reused)])
    return CheckResult(comparison, results, error, reused, rungs, versions)


def check_seed(
    comparison: Comparison, rung: str, seed: int, pool: Pool, accepted: Sequence[AcceptedDifference] = ()
) -> CheckResult:
    """One seed of a grid. Only the whole rung says whether an accepted difference has changed or gone."""
    alone = dataclasses.replace(comparison, first_seed=seed, weight_sets=1)
    result = check(alone, [rung], pool, accepted)
    own = result.rungs[rung]
    if any(entry.rung == rung and not entry.cause for entry in relevant_differences(comparison, accepted)):
        own = RungResult("skipped", notes=["an accepted difference has the size of the whole rung's seeds"])
    notes = [note for note in own.notes if note not in own.stale]
    # Drawing the charts takes about as long as the seed itself.
    own = dataclasses.replace(own, notes=notes, stale=(), charts=() if own.status == "passed" else own.charts)
    return dataclasses.replace(result, rungs=result.rungs | {rung: own})


def resumed_notes(reused: Collection[Job]) -> list[str]:
    return [
        f"--resume reused {count} of the runs of {backend}, on your word that no data file has changed since"
        for backend, count in sorted(Counter(job.backend for job in reused if not is_cacheable(job)).items())
    ]


def _with_baselines(comparison: Comparison, rungs: Sequence[str], folder: BaselinesFolder) -> Comparison:
    """Bands follow the shared config, so a side's own settings show as leaving its band."""
    sides = comparison.sides
    return dataclasses.replace(
        comparison,
        bands={
            side.backend: folder.band(side.backend, comparison.shared, side.loop)
            for side in sides
            if "curves" in rungs and "band" not in comparison.skip
        },
        goldens={
            side.config.env_id: folder.golden(side.config.env_id)
            for side in sides
            if "env" in rungs and "golden" not in comparison.skip
        },
    )


def _run_rung(name: str, comparison: Comparison, pool: Pool, later: Sequence[Job]) -> RungResult:
    rung = RUNGS[name]
    records: dict[Job, Record] = {}
    while missing := [job for job in rung.plan(comparison, records) if job not in records]:
        records |= pool.run(missing, name, later)
    result = unless_dtypes_differ(rung.judge(comparison, records), records.values(), name)
    notes = [
        f"{side}: TF32 is on, which multiplies with three digits. To rule that out, set device=cuda"
        for side in comparison.sides
        if result.findings and side.config.device == "cuda-tf32"
    ]
    return dataclasses.replace(result, notes=[*result.notes, *notes])


def record_playable(algorithm: AnyAlgorithm) -> Support:
    algorithm.require_playable()
    return Support({}, installed_versions())


def record_refusals(algorithm: AnyAlgorithm) -> Support:
    refusals = {rung: tuple(algorithm.refusals(rung)) for rung in RUNGS if rung != "env"}
    return Support(refusals, installed_versions())


def ask_for_refusals(pool: Pool, sides: Sequence[Side]) -> list[Support]:
    jobs = [
        Job("refusals", side.backend, side.config, side.config, 0, python=side.python, loop=side.loop)
        for side in sides
    ]
    records = pool.run(jobs, label=None)
    return [as_kind(Support, records[job]) for job in jobs]


def require_runnable(pool: Pool, rungs: Sequence[str], *sides: Side) -> list[dict[str, str]]:
    """Finds a missing backend, an unplayable environment or a refused setting. Returns the versions."""
    for side in sides:
        require_backend(side.backend, side.python)
        if "curves" in rungs:
            pool.store.start_grid(*training_jobs(side, range(1)))
    jobs = [Job("playable", side.backend, side.config, side.config, 0, python=side.python) for side in sides]
    if set(rungs) != {"env"}:  # which takes any environment
        pool.run(jobs, label=None)
    answers = ask_for_refusals(pool, sides)
    for side, answer in zip(sides, answers, strict=True):
        refused = {rung: reasons for rung in rungs if (reasons := answer.refusals.get(rung))}
        if reasons := tuple(dict.fromkeys(reason for reasons in refused.values() for reason in reasons)):
            advice = ["Change that with --set, or choose another --config."] if "honour" in reasons[0] else []
            heading = f"{side.backend} cannot run {', '.join(refused)} as configured:"
            raise RlparityError("\n  ".join([heading, *reasons, *advice]))
    return [answer.versions for answer in answers]


@dataclass(frozen=True)
class TrainResult:
    side: Side
    runs: Sequence[Run]
    stops: dict[int, Stop]  # by seed, for the runs that did not finish
    reused: Collection[Job]
    speed: str | None


def train(side: Side, seeds: range, pool: Pool) -> TrainResult:
    require_runnable(pool, ["curves"], side)
    jobs = training_jobs(side, seeds)
    records = pool.run(jobs, label=f"train {side.backend}")
    runs, stops = finished_and_stopped(jobs, records)
    return TrainResult(side, runs, stops, pool.store.reused & set(jobs), describe_speed(jobs, records))
