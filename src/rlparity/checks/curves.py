"""Do they learn equally well? A seed grid in float32, against each other and against stored bands."""

import dataclasses
from collections.abc import Iterator, Sequence

from rlparity.baselines.formats import Metric
from rlparity.checks.bands import band_findings, band_notes, with_band
from rlparity.checks.collapse import negative_examples, negative_shares, side_negative_examples
from rlparity.checks.comparison import Comparison, Records, training_jobs
from rlparity.checks.hovering import return_without_success
from rlparity.checks.learning import divergence, outcome_notes, shape_notes
from rlparity.checks.metric import as_curves, choose_metric
from rlparity.checks.pace import describe_pace
from rlparity.checks.results import CurvesEvidence, Finding, RungResult, SideRuns, Status
from rlparity.records import Extent, Job, Run, Stop
from rlparity.stats.equivalence import EACH_OF_SEVERAL_LOOKS, LOOKS, ONE_LOOK, Levels, Outcome, compare_curves
from rlparity.stats.shape import Shape, count_collapsed


def finished_and_stopped(jobs: Sequence[Job], records: Records) -> tuple[list[Run], dict[int, Stop]]:
    return (
        [run for job in jobs if (run := records[job].run)],
        {job.seed: stop for job in jobs if (stop := records[job].stop)},
    )


def plan(comparison: Comparison, records: Records) -> list[Job]:
    if not _evaluates(comparison):
        return []
    return [job for jobs in _grid(comparison, _current_look(comparison, records)) for job in jobs]


def judge(comparison: Comparison, records: Records) -> RungResult:
    if not _evaluates(comparison):
        return RungResult(
            "inconclusive", notes=["a curve needs at least 2 evaluations; see eval_every and eval_episodes"]
        )
    return _judge_look(comparison, records, _current_look(comparison, records))


def _evaluates(comparison: Comparison) -> bool:
    return all(side.config.evaluations >= 2 for side in comparison.sides)


def _grid(comparison: Comparison, seeds: int) -> list[list[Job]]:
    grid = range(comparison.first_seed, comparison.first_seed + seeds)
    return [training_jobs(side, grid) for side in comparison.sides]


def _current_look(comparison: Comparison, records: Records) -> int:
    """The first number of seeds that is not trained yet, or after which more would change nothing."""
    if comparison.seeds:
        return comparison.seeds
    for seeds in LOOKS[:-1]:
        if any(job not in records for jobs in _grid(comparison, seeds) for job in jobs):
            return seeds
        result = _judge_look(comparison, records, seeds)
        outcome = result.evidence and result.evidence.outcome
        if not (outcome and all(found.is_allowed(comparison.sides) for found in result.findings)):
            return seeds
        if not (outcome.more_seeds_help or (outcome.verdict == "diverged" and result.findings[0].hides)):
            return seeds
    return LOOKS[-1]


def _judge_look(comparison: Comparison, records: Records, seeds: int) -> RungResult:
    a, b = (
        SideRuns(side, *finished_and_stopped(jobs, records))
        for side, jobs in zip(comparison.sides, _grid(comparison, seeds), strict=True)
    )
    metric = choose_metric([*a.runs, *b.runs])
    if findings := [_stopped(side) for side in (a, b) if side.stops]:
        return RungResult("failed", findings, evidence=CurvesEvidence(metric, (a, b), None, alarming=True))

    levels = ONE_LOOK if comparison.seeds else EACH_OF_SEVERAL_LOOKS
    outcome = compare_curves(as_curves(a.runs, metric), as_curves(b.runs, metric), levels)
    sides = [with_band(side, comparison, metric) for side in (a, b)]
    findings = [
        *_learning_findings(comparison, sides, metric, outcome, levels),
        *(found for side in sides for found in band_findings(side, comparison)),
    ]
    above_band = any(side.band and len(side.band.above) for side in sides)
    alarming = bool(findings) or above_band or any(map(count_collapsed, outcome.shapes))

    notes = list(outcome_notes(outcome))
    for side, shapes, jobs in zip(sides, outcome.shapes, _grid(comparison, seeds), strict=True):
        remarks = (
            *_shape_notes(side.runs, shapes, alarming),
            *_run_notes(side.runs),
            *band_notes(side, comparison),
            describe_pace(jobs, records),
        )
        notes += [f"{side.side}: {remark}" for remark in remarks if remark]
    status: Status = "failed" if findings else "passed" if outcome.verdict == "equivalent" else "inconclusive"
    return RungResult(status, findings, notes, CurvesEvidence(metric, sides, outcome, alarming))


def _learning_findings(
    comparison: Comparison, sides: Sequence[SideRuns], metric: Metric, outcome: Outcome, levels: Levels
) -> list[Finding]:
    findings = list(divergence([str(side.side) for side in sides], outcome))
    if findings and findings[0].is_allowed(comparison.sides):  # a collapse: the other runs are still compared
        index, curves = "ab".index(findings[0].side), [as_curves(side.runs, metric) for side in sides]
        runs = zip(curves[index], outcome.shapes[index], strict=True)
        curves[index] = [curve for curve, shape in runs if shape.collapse_step is None]
        none_left = Outcome("inconclusive", "no run is left")
        outcome = compare_curves(curves[0], curves[1], levels) if curves[index] else none_left
        if outcome.verdict == "diverged":
            findings.append(
                Finding("both", None, f"the runs that did not collapse diverge too: {outcome.reason}")
            )
    findings += (found for side in sides if metric == "success_rate" for found in _hovering(side))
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


def _hovering(side: SideRuns) -> list[Finding]:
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
