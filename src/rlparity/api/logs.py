"""`rlparity read` and `rlparity curves`: the rule of the curves rung, on finished runs."""

import dataclasses
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from rlparity.checks.hovering import return_without_success
from rlparity.checks.learning import divergence, outcome_notes, shape_notes
from rlparity.checks.results import Finding, RungResult, Status
from rlparity.errors import RlparityError
from rlparity.logs.columns import COUNTERS, ENVIRONMENT_STEPS, kind_of, plain
from rlparity.logs.gathering import gather
from rlparity.logs.log import LoggedRun
from rlparity.logs.runs import Choice
from rlparity.logs.screening import Screened, on_both_sides, screen
from rlparity.stats.equivalence import ONE_LOOK, Margin, Outcome, compare_curves


@dataclass(frozen=True)
class LoggedSide:
    label: Literal["a", "b"]
    paths: Sequence[Path]
    choice: Choice

    def __str__(self) -> str:
        more = f" and {len(self.paths) - 1} more" if len(self.paths) > 1 else ""
        return f"{self.label} ({self.paths[0]}{more})"


@dataclass(frozen=True)
class LogsResult:
    sides: Sequence[LoggedSide]
    runs: Sequence[Sequence[LoggedRun]]  # by side, those that count
    outcome: Outcome
    rung: RungResult


def read(paths: Sequence[Path], choice: Choice) -> tuple[list[LoggedRun], list[str]]:
    found = gather(paths, choice)
    if not found.runs:
        raise RlparityError([*found.empty, *found.notes][0])
    if len({run.metric for run in found.runs if run.is_mean}) > 1 and choice.metric is None:
        columns = dict.fromkeys(run.metric for run in found.runs)
        raise RlparityError(
            "\n  ".join([f"{paths[0]} has the means of several groups; choose one with --metric:", *columns])
        )
    return found.runs, [*found.notes, *found.empty]


def compare_logs(sides: Sequence[LoggedSide], margin: Margin | None) -> LogsResult:
    a, b = screened = [_screen(side) for side in sides]
    _require_comparable(sides, screened)
    shared = list(on_both_sides(a.runs, b.runs))
    doubts = [*a.doubts, *b.doubts, *shared]
    if a.runs and b.runs:
        outcome = compare_curves(
            [run.curve for run in a.runs], [run.curve for run in b.runs], ONE_LOOK, margin
        )
    else:
        outcome = Outcome("inconclusive", f"{sides[bool(a.runs)]} has no single run that can be compared")
    if doubts and outcome.verdict == "equivalent":
        outcome = dataclasses.replace(
            outcome, verdict="inconclusive", reason=f"{doubts[0]}, which rules out equivalence"
        )
    findings = [*divergence([str(side) for side in sides], outcome)]
    notes = [*outcome_notes(outcome), *shared]
    for side, own, shapes in zip(sides, screened, outcome.shapes, strict=True):
        findings += _hovering(side, own.runs)
        remarks = [*_chosen(side, own.runs), *own.notes, *shape_notes([run.name for run in own.runs], shapes)]
        notes += [f"{side.label}: {remark}" for remark in remarks]
    status: Status = "failed" if findings else "passed" if outcome.verdict == "equivalent" else "inconclusive"
    return LogsResult(sides, [a.runs, b.runs], outcome, RungResult(status, findings, notes))


def _screen(side: LoggedSide) -> Screened:
    found = gather(side.paths, side.choice)
    if not found.runs:
        raise RlparityError(f"side {side.label} has no run: {[*found.empty, *found.notes][0]}")
    return screen(found)


def _require_comparable(sides: Sequence[LoggedSide], screened: Sequence[Screened]) -> None:
    """Columns that rlparity picked itself must mean the same in every run."""
    runs = [(side.choice, run) for side, own in zip(sides, screened, strict=True) for run in own.runs]
    metrics = {kind_of(run.metric): run for choice, run in runs if choice.metric is None}
    if "success" in metrics and "return" in metrics:
        one, other = metrics["success"], metrics["return"]
        raise RlparityError(
            f"{one.name} gives {one.metric}, but {other.name} gives {other.metric}; "
            "choose one measure with --metric, or --metric-a and --metric-b"
        )
    counted = [
        run for choice, run in runs if plain(run.step) in COUNTERS and not (choice.step_scale or choice.step)
    ]
    stepped = [run for _, run in runs if plain(run.step) in ENVIRONMENT_STEPS or run.format == "monitor"]
    if counted and stepped:
        raise RlparityError(
            f"{counted[0].name} counts in {counted[0].step}, but {stepped[0].name} in {stepped[0].step}; "
            f"give the steps in one {counted[0].step} with --step-scale-a or --step-scale-b"
        )


def _chosen(side: LoggedSide, runs: Sequence[LoggedRun]) -> Iterator[str]:
    scale = f" times {side.choice.step_scale:,.10g}" if side.choice.step_scale else ""
    kinds = [f"{run.metric.rpartition(' - ')[2]} over {run.step}{scale} ({run.format})" for run in runs]
    if len(set(kinds)) > 3:  # a column for each run
        kinds = [kinds[0].replace(" over ", " and its like over ")] * len(kinds)
    yield from (f"{kinds.count(kind)} runs of {kind}" for kind in dict.fromkeys(kinds))


def _hovering(side: LoggedSide, runs: Sequence[LoggedRun]) -> list[Finding]:
    both = [
        run.companions
        for run in runs
        if run.companions and all(len(curve.steps) > 1 for curve in run.companions.values())
    ]
    if len(both) <= len(runs) / 2:
        return []
    return return_without_success(
        side.label, str(side), [own["return"] for own in both], [own["success"] for own in both]
    )
