"""Do they learn equally well? A seed grid in float32, against each other and against stored bands."""

import dataclasses
from collections.abc import Iterator, Sequence
from statistics import median

from rlparity.algorithms.skeleton import AnyAlgorithm
from rlparity.baselines.formats import Metric
from rlparity.checks.comparison import (
    Comparison,
    CurvesEvidence,
    Records,
    RungResult,
    SideRuns,
    Status,
    is_allowed,
    training_jobs,
)
from rlparity.core.errors import RlparityError
from rlparity.core.findings import Extent, Finding
from rlparity.core.records import Curve, Job, NotRun, Run, Stop, Stopped, Training
from rlparity.curves.band import fit_band, judge_band
from rlparity.curves.equivalence import (
    INTERIM_ANALYSIS,
    SEEDS_AT_ANALYSES,
    SINGLE_ANALYSIS,
    Levels,
    Outcome,
    compare_curves,
)
from rlparity.curves.learning import (
    divergence,
    negative_examples,
    negative_shares,
    outcome_notes,
    return_without_success,
    shape_notes,
    side_negative_examples,
)
from rlparity.curves.shape import Shape, count_collapsed


def record(algorithm: AnyAlgorithm) -> Training:
    """One seed, from the learner's own initial weights."""
    if training := algorithm.train_in_own_loop():
        return training
    try:
        return _train(algorithm, check_every_update=False)
    except Stopped as stopped:
        if stopped.stop.reason != "non-finite":
            raise RlparityError(f"it {stopped.stop.message}, the dtype of training runs") from stopped
        # Weights are read once a cycle, for speed. A repeat finds the very update and tensor.
        _train(type(algorithm)(algorithm.job, algorithm.learner_class), check_every_update=True)
        raise


def _train(algorithm: AnyAlgorithm, check_every_update: bool) -> Training:
    config, learner = algorithm.config, algorithm.learner(check_every_update)
    loop, log = algorithm.loop(learner), algorithm.run_log()
    for cycle in range(1, config.cycles + 1):
        loop.collect()
        loop.train()
        loop.log_cycle(log, learner.get_weights())
        log.stopwatch.end_cycle(loop.env_steps, learner.updates)
        if config.ends_interval(cycle):
            with log.stopwatch.paused():
                log.end_interval(loop.env_steps, loop.evaluate() if config.evaluations else [])
    return log.finish(algorithm.job.seed, loop.env_steps, learner.updates)


def plan(comparison: Comparison, records: Records) -> list[Job]:
    if not _evaluates(comparison):
        return []
    return [job for jobs in _grid(comparison, _seeds_so_far(comparison, records)) for job in jobs]


def judge(comparison: Comparison, records: Records) -> RungResult:
    if not _evaluates(comparison):
        return RungResult(
            "inconclusive", notes=["a curve needs at least 2 evaluations; see eval_every and eval_episodes"]
        )
    return _analyse(comparison, records, _seeds_so_far(comparison, records))


def _evaluates(comparison: Comparison) -> bool:
    return all(side.config.evaluations >= 2 for side in comparison.sides)


def _grid(comparison: Comparison, seeds: int) -> list[list[Job]]:
    grid = range(comparison.first_seed, comparison.first_seed + seeds)
    return [training_jobs(side, grid) for side in comparison.sides]


def _seeds_so_far(comparison: Comparison, records: Records) -> int:
    """The first number of seeds that is not trained yet, or after which more would change nothing."""
    if comparison.seeds:
        return comparison.seeds
    for seeds in SEEDS_AT_ANALYSES[:-1]:
        if any(job not in records for jobs in _grid(comparison, seeds) for job in jobs):
            return seeds
        if not _more_seeds_help(_analyse(comparison, records, seeds), comparison):
            return seeds
    return SEEDS_AT_ANALYSES[-1]


def _more_seeds_help(result: RungResult, comparison: Comparison) -> bool:
    evidence = result.evidence
    if evidence is None or evidence.outcome is None:
        return False
    # A finding may yet be accepted, and then the bands decide.
    if any(side.band and side.band.more_seeds_help(SEEDS_AT_ANALYSES[-1]) for side in evidence.sides):
        return True
    if not all(is_allowed(found, comparison.sides) for found in result.findings):
        return False
    is_hidden = evidence.outcome.verdict == "diverged" and result.findings[0].hides
    return bool(evidence.outcome.more_seeds_help or is_hidden)


def _analyse(comparison: Comparison, records: Records, seeds: int) -> RungResult:
    a, b = (
        SideRuns(side, *finished_and_stopped(jobs, records))
        for side, jobs in zip(comparison.sides, _grid(comparison, seeds), strict=True)
    )
    metric = choose_metric([*a.runs, *b.runs])
    if findings := [_stopped(side) for side in (a, b) if side.stops]:
        return RungResult("failed", findings, evidence=CurvesEvidence(metric, (a, b), None, alarming=True))

    levels = SINGLE_ANALYSIS if comparison.seeds else INTERIM_ANALYSIS
    outcome = compare_curves(as_curves(a.runs, metric), as_curves(b.runs, metric), levels)
    sides = [_with_band(side, comparison, metric) for side in (a, b)]
    bands = [_judge_band(side, comparison) for side in sides]
    findings = [
        *_learning_findings(comparison, sides, metric, outcome, levels),
        *(found for band in bands for found in band.findings),
    ]
    leaves_band = any(side.band and (len(side.band.above) or len(side.band.below)) for side in sides)
    alarming = bool(findings) or leaves_band or any(map(count_collapsed, outcome.shapes))

    # The first note is the reason for an inconclusive rung.
    notes = [note for band in bands if band.status == "inconclusive" for note in band.notes]
    notes += outcome_notes(outcome)
    for side, shapes, jobs, band in zip(sides, outcome.shapes, _grid(comparison, seeds), bands, strict=True):
        remarks = (
            *_shape_notes(side.runs, shapes, alarming),
            *_run_notes(side.runs),
            describe_speed(jobs, records),
        )
        notes += [f"{side.side}: {remark}" for remark in remarks if remark]
        notes += [note for note in band.notes if note not in notes]
    is_open = any(band.status == "inconclusive" for band in bands) or not (
        outcome.verdict == "equivalent" or findings
    )
    status: Status = "inconclusive" if is_open else "failed" if findings else "passed"
    not_run = [missing for band in bands for missing in band.not_run]
    return RungResult(
        status, findings, notes, CurvesEvidence(metric, sides, outcome, alarming), not_run=not_run
    )


def _learning_findings(
    comparison: Comparison, sides: Sequence[SideRuns], metric: Metric, outcome: Outcome, levels: Levels
) -> list[Finding]:
    findings = list(divergence([str(side.side) for side in sides], outcome))
    if findings and is_allowed(
        findings[0], comparison.sides
    ):  # a collapse: the other runs are still compared
        index, curves = "ab".index(findings[0].side), [as_curves(side.runs, metric) for side in sides]
        runs = zip(curves[index], outcome.shapes[index], strict=True)
        curves[index] = [curve for curve, shape in runs if shape.collapse_step is None]
        none_left = Outcome("inconclusive", "no run is left")
        outcome = compare_curves(curves[0], curves[1], levels) if curves[index] else none_left
        if outcome.verdict == "diverged":
            findings.append(
                Finding("both", None, f"the runs that did not collapse diverge too: {outcome.reason}")
            )
    findings += (
        found for side in sides if metric == "success_rate" for found in _return_without_success(side)
    )
    hides = f"apart from what is allowed, {outcome.reason}" if outcome.verdict == "inconclusive" else None
    return [dataclasses.replace(own, extent=_extent(comparison, outcome), hides=hides) for own in findings]


def _extent(comparison: Comparison, outcome: Outcome) -> Extent | None:
    """The largest difference in a score. Both it and an accepted size are estimates from a few seeds."""
    if not outcome.differences:
        return None
    area, largest = outcome.differences[0], max(outcome.differences, key=lambda own: abs(own.b - own.a))
    place = f"the curves, with {comparison.sides[area.b < area.a].backend} lower"
    return Extent(place, abs(largest.b - largest.a), 2**0.5 * largest.half_width)


def _stopped(side: SideRuns) -> Finding:
    seed, stop = next(iter(side.stops.items()))
    count = f"{len(side.stops)} of {len(side.stops) + len(side.runs)} seeds stopped"
    return Finding(side.side.label, "non-finite", f"{side.side}, seed {seed}: {stop.message} ({count})")


def _return_without_success(side: SideRuns) -> list[Finding]:
    returns, successes = as_curves(side.runs, "mean_return"), as_curves(side.runs, "success_rate")
    return return_without_success(side.side.label, str(side.side), returns, successes)


def _run_notes(runs: Sequence[Run]) -> Iterator[str]:
    """The first seed's, since a grid's runs mostly say the same."""
    if noted := [run for run in runs if run.notes]:
        others = f" ({len(noted)} of {len(runs)} seeds have such a note)" if len(noted) > 1 else ""
        yield f"seed {noted[0].seed}: {'; '.join(noted[0].notes)}{others}"


def _shape_notes(runs: Sequence[Run], shapes: Sequence[Shape], alarming: bool) -> Iterator[str]:
    names = [f"seed {run.seed}" for run in runs]
    yield from shape_notes(names, shapes, lambda index, step: negative_examples(runs[index], step))
    if shapes and alarming and not count_collapsed(shapes) and any(map(negative_shares, runs)):
        yield side_negative_examples(runs)


def _with_band(side: SideRuns, comparison: Comparison, metric: Metric) -> SideRuns:
    """A stored band catches two sides that got worse together."""
    band = comparison.bands.get(side.side.backend)
    if band is None or band.metric != metric:
        return side
    return dataclasses.replace(side, band=fit_band(band.curves(), as_curves(side.runs, metric), band.margin))


def _judge_band(side: SideRuns, comparison: Comparison) -> RungResult:
    folder, backend, fit = comparison.baselines, side.side.backend, side.band
    if folder is None:
        return RungResult("skipped")
    if "band" in comparison.skip:
        return RungResult("skipped", notes=[f"{side.side}: band left out, as --skip asks"])
    stored, refresh = (
        comparison.bands[backend],
        folder.band_command(backend, comparison.shared, comparison.loop),
    )
    if stored is None and folder.required:
        path = folder.band_path(backend, comparison.shared, comparison.loop)
        missing = NotRun("band", f"the baseline {path} is missing; record it with: {refresh}")
        return RungResult("inconclusive", not_run=[missing])
    if stored is None:
        return RungResult(
            "skipped", notes=[f"{side.side}: band skipped, as none is stored for this backend and config"]
        )
    status, how = judge_band(fit, stored.metric)
    if status == "failed":
        message = f"{side.side} {how}. If that is intended, refresh it with: {refresh} --accept-worse"
        return RungResult("failed", [Finding(side.side.label, None, message, against_baseline=True)])
    advice = f". Refresh it with: {refresh}" if fit and (len(fit.above) or fit.is_too_wide) else ""
    return RungResult(status, notes=[f"{side.side} {how}{advice}"])


def describe_speed(jobs: Sequence[Job], records: Records) -> str | None:
    """It is reported, and never judged."""
    speeds = [own.speed for job in jobs if isinstance(own := records[job], Training) and own.speed]
    if not speeds:
        return None
    steps = median(speed.steps_per_second for speed in speeds)
    updates = median(speed.updates_per_second for speed in speeds)
    return f"trains at {steps:,.0f} steps and {updates:,.0f} updates per second"


def choose_metric(runs: Sequence[Run]) -> Metric:
    return "success_rate" if all(run.success_rate is not None for run in runs) else "mean_return"


def as_curves(runs: Sequence[Run], metric: Metric) -> list[Curve]:
    return [Curve(run.steps, getattr(run, metric)) for run in runs]


def curves_in(metric: Metric, runs: Sequence[Run]) -> list[Curve] | None:
    """Returns None unless every run has the metric."""
    return as_curves(runs, metric) if metric in ("mean_return", choose_metric(runs)) else None


def finished_and_stopped(jobs: Sequence[Job], records: Records) -> tuple[list[Run], dict[int, Stop]]:
    return (
        [own.run for job in jobs if isinstance(own := records[job], Training)],
        {job.seed: stop for job in jobs if isinstance(stop := records[job], Stop)},
    )
