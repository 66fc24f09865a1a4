"""Climbs the ladder for one pair of backends."""

import dataclasses
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from rlparity.backends import require_backend
from rlparity.baselines.folder import BaselinesFolder
from rlparity.baselines.formats import AcceptedDifference
from rlparity.checks import RUNGS
from rlparity.checks.accepted import accept, with_accepted_causes
from rlparity.checks.comparison import Comparison, Side, training_jobs
from rlparity.checks.results import RungResult, overall_verdict
from rlparity.errors import RlparityError
from rlparity.records import Job, Record
from rlparity.runs.pool import Pool
from rlparity.runs.store import is_cacheable
from rlparity.stats.equivalence import Verdict


@dataclass(frozen=True)
class CheckResult:
    comparison: Comparison
    rungs: dict[str, RungResult]  # every rung, selected or not
    error: str | None  # a crash; the rungs that had finished keep their results
    reused: Collection[Job]  # those whose records came from the cache
    selected: Sequence[str]
    versions: Sequence[dict[str, str]]  # of each side's environment

    @property
    def verdict(self) -> Verdict | None:
        return None if self.error else overall_verdict(self.rungs.values())


def require_runnable(pool: Pool, rungs: Sequence[str], *sides: Side) -> list[dict[str, str]]:
    """Finds a missing backend, an unplayable task or a refused setting before any rung runs.

    Returns the sides' versions.
    """
    for side in sides:
        require_backend(side.backend, side.python)
        if "curves" in rungs:
            pool.store.start_grid(*training_jobs(side, range(1)))
    jobs = [Job("playable", side.backend, side.config, side.config, 0, python=side.python) for side in sides]
    if set(rungs) != {"env"}:  # which takes any task
        pool.run(jobs, label=None)
    asked = [
        dataclasses.replace(job, kind="refusals", loop=side.loop)
        for job, side in zip(jobs, sides, strict=True)
    ]
    answers = pool.run(asked, label=None)
    for side, job in zip(sides, asked, strict=True):
        refused = {rung: reasons for rung in rungs if (reasons := answers[job].refusals.get(rung))}
        if reasons := tuple(dict.fromkeys(reason for reasons in refused.values() for reason in reasons)):
            raise RlparityError(
                "\n  ".join([f"{side.backend} cannot run {', '.join(refused)} as configured:", *reasons])
                + (
                    "\n  Change that with --set, or choose another --config."
                    if "honour" in reasons[0]
                    else ""
                )
            )
    return [answers[job].versions for job in asked]


def check(
    comparison: Comparison,
    rungs: Sequence[str],
    pool: Pool,
    accepted: Sequence[AcceptedDifference] = (),
) -> CheckResult:
    versions = require_runnable(pool, rungs, *comparison.sides)
    comparison = with_accepted_causes(comparison, accepted)
    if comparison.baselines:
        comparison = _with_baselines(comparison, rungs, comparison.baselines)
    results = dict.fromkeys(RUNGS, RungResult("skipped", notes=["not selected"]))
    error, reused_before = None, set(pool.store.reused)
    for name in rungs:
        if error is None:
            try:
                results[name] = accept(_climb(name, comparison, pool), name, comparison, accepted)
            except RlparityError as crash:
                error = str(crash)
        if error is not None:
            results[name] = RungResult("skipped", notes=["not finished, because a backend crashed"])
    reused, curves = pool.store.reused - reused_before, results["curves"]
    results["curves"] = dataclasses.replace(curves, notes=[*curves.notes, *resumed_notes(reused)])
    return CheckResult(comparison, results, error, reused, rungs, versions)


def resumed_notes(reused: Collection[Job]) -> list[str]:
    return [
        f"--resume reused {count} of the runs of {backend}, on your word that nothing has changed since"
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
            if "curves" in rungs
        },
        goldens={side.config.env_id: folder.golden(side.config.env_id) for side in sides if "env" in rungs},
    )


def _climb(name: str, comparison: Comparison, pool: Pool) -> RungResult:
    rung = RUNGS[name]
    records: dict[Job, Record] = {}
    while missing := [job for job in rung.plan(comparison, records) if job not in records]:
        records |= pool.run(missing, label=name)
    return rung.judge(comparison, records)
