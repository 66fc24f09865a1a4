"""`rlparity read` and `rlparity curves`: the rule of the curves rung, on finished runs."""

import dataclasses
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from rlparity.checks.comparison import RungResult, Status
from rlparity.core.errors import RlparityError
from rlparity.core.findings import Finding
from rlparity.curves.align import Shortfall
from rlparity.curves.equivalence import SINGLE_ANALYSIS, Margin, Outcome, compare_curves
from rlparity.curves.learning import divergence, outcome_notes, return_without_success, shape_notes
from rlparity.curves.shape import SCORES
from rlparity.logs.columns import COUNTERS, ENVIRONMENT_STEPS, kind_of, metric_name, plain
from rlparity.logs.gathering import Gathered, gather, on_both_sides, screen
from rlparity.logs.log import LeftOut, LoggedRun
from rlparity.logs.runs import Choice

NAMES_SHOWN = 3  # of the files or runs that share a note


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
    left_out: Sequence[Sequence[LeftOut]] = ((), ())


def read(paths: Sequence[Path], choice: Choice) -> tuple[list[LoggedRun], list[str]]:
    found = gather(paths, choice)
    if len({run.metric for run in found.runs if run.is_mean}) > 1 and choice.metric is None:
        columns = dict.fromkeys(run.metric for run in found.runs)
        raise RlparityError(
            "\n  ".join([f"{paths[0]} has the means of several groups; choose one with --metric:", *columns])
        )
    return found.runs, [*found.doubts, *_left_out_notes(found.left_out)]


def compare_logs(sides: Sequence[LoggedSide], margin: Margin | None) -> LogsResult:
    found = [screen(gather(side.paths, side.choice)) for side in sides]
    _require_comparable(sides, found)
    return judge_runs(sides, found, margin, list(on_both_sides(found[0].runs, found[1].runs)))


def judge_runs(
    sides: Sequence[LoggedSide],
    found: Sequence[Gathered],
    margin: Margin | None = None,
    shared: Sequence[str] = (),
) -> LogsResult:
    """`shared` are doubts about runs that stand on both sides."""
    a, b = found
    if a.runs and b.runs:
        outcome = compare_curves(
            [run.curve for run in a.runs], [run.curve for run in b.runs], SINGLE_ANALYSIS, margin
        )
    else:
        outcome = Outcome("inconclusive", f"{sides[bool(a.runs)]} has no single run that can be compared")
    earliest = min((run.curve.steps[0] for run in (*a.runs, *b.runs)), default=0)
    found = [_compared(own, lacks, earliest) for own, lacks in zip(found, outcome.shortfalls, strict=True)]
    doubts = [list(_doubts(own)) for own in found]
    outcome = _with_doubts(outcome, [*doubts[0], *doubts[1], *shared])
    findings = [*divergence([str(side) for side in sides], outcome)]
    notes = [
        *outcome_notes(outcome),
        *_margin_notes(outcome, margin, from_logs=bool(sides[0].paths)),
        *shared,
    ]
    for side, own, its_doubts, shapes in zip(sides, found, doubts, outcome.shapes, strict=True):
        findings += _return_without_success(side, own.runs)
        remarks = [
            *_chosen(side, own.runs),
            *its_doubts,
            *_grouped([(run.name, note) for run in own.runs for note in run.notes]),
            *_left_out_notes([item for item in own.left_out if not item.rules_out_equivalence]),
            *shape_notes([run.name for run in own.runs], shapes),
        ]
        notes += [f"{side.label}: {remark}" for remark in remarks]
    status: Status = "failed" if findings else "passed" if outcome.verdict == "equivalent" else "inconclusive"
    rung = RungResult(status, findings, notes)
    return LogsResult(sides, [own.runs for own in found], outcome, rung, [own.left_out for own in found])


def _compared(found: Gathered, shortfalls: Mapping[int, Shortfall], earliest: float) -> Gathered:
    """With what only the other runs reveal about each. `earliest` is the first step with any value."""
    compared = Gathered([], list(found.left_out), found.doubts)
    for index, run in enumerate(found.runs):
        doubts, shortfall = list(run.doubts), shortfalls.get(index)
        if shortfall:
            doubts.append(f"it {shortfall.description}")
        elif run.nan_until is not None and run.nan_until >= earliest:
            doubts.append(
                f"it starts with NaN or empty cells up to step {run.nan_until:,.10g}, unlike others"
            )
        if shortfall and shortfall.left_out:
            compared.left_out.append(LeftOut(run.name, "; ".join(doubts), True, run.curve))
        else:
            compared.runs.append(dataclasses.replace(run, doubts=tuple(doubts)))
    return compared


def _doubts(found: Gathered) -> Iterator[str]:
    """Whatever was not compared, and could have changed the verdict."""
    yield from found.doubts
    yield from _left_out_notes([item for item in found.left_out if item.rules_out_equivalence])
    yield from _grouped([(run.name, doubt) for run in found.runs for doubt in run.doubts])


def _with_doubts(outcome: Outcome, doubts: Sequence[str]) -> Outcome:
    """Also without the shapes of the runs that were left out."""
    a, b = (
        [shape for index, shape in enumerate(shapes) if not (index in lacks and lacks[index].left_out)]
        for shapes, lacks in zip(outcome.shapes, outcome.shortfalls, strict=True)
    )
    outcome = dataclasses.replace(outcome, shapes=(a, b))
    if doubts and outcome.differences and outcome.verdict != "diverged":
        besides = (
            ""
            if outcome.verdict == "equivalent" or any(outcome.shortfalls)
            else f". Besides, {outcome.reason}"
        )
        reason = f"{doubts[0]}. That rules out equivalence{besides}"
        return dataclasses.replace(outcome, verdict="inconclusive", reason=reason)
    if outcome.reason == outcome.unseen:
        return dataclasses.replace(outcome, reason=f"{outcome.reason}, or compare a part with --step-range")
    return outcome


def _grouped(remarks: Sequence[tuple[str, str]], verb: str = "") -> Iterator[str]:
    """One note for all the names that share a remark."""
    names = defaultdict(list)
    for name, remark in remarks:
        names[remark].append(name)
    for remark, own in names.items():
        more = f" and {len(own) - NAMES_SHOWN:,} more" if len(own) > NAMES_SHOWN else ""
        yield f"{verb}{'; '.join(own[:NAMES_SHOWN])}{more}: {remark}"


def _left_out_notes(left_out: Sequence[LeftOut]) -> Iterator[str]:
    return _grouped([(item.name, item.reason) for item in left_out], "left out ")


def _margin_notes(outcome: Outcome, asked: Margin | None, from_logs: bool) -> Iterator[str]:
    if not outcome.differences:
        return
    final = outcome.differences[SCORES.index("final value")]
    source = ", unless --margin sets another" if from_logs else ""
    if asked:
        source = ", as --margin asks"
    yield (
        f"the margin is {outcome.margin:.3g}{source}; the mean final value is {final.a:.3g} for a and "
        f"{final.b:.3g} for b, over {outcome.evaluations:,} evaluations"
    )
    if steps := outcome.outlying_steps:
        more = f" and {len(steps) - 1:,} more" if len(steps) > 1 else ""
        yield f"the margin ignores the outlying values at step {steps[0]:,.10g}{more}"


def _require_comparable(sides: Sequence[LoggedSide], screened: Sequence[Gathered]) -> None:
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
    for side, own in zip(sides, screened, strict=True):
        units = {plain(run.step) in COUNTERS: run for run in own.runs}
        if len(units) > 1 and side.choice.step is None:
            raise RlparityError(
                f"{units[True].name} counts in {units[True].step}, but {units[False].name} in "
                f"{units[False].step}; choose one with --step-{side.label}"
            )
    if counted and stepped:
        raise RlparityError(
            f"{counted[0].name} counts in {counted[0].step}, but {stepped[0].name} in {stepped[0].step}; "
            f"give the steps in one {counted[0].step} with --step-scale-a or --step-scale-b"
        )


def _chosen(side: LoggedSide, runs: Sequence[LoggedRun]) -> Iterator[str]:
    scale = f" times {side.choice.step_scale:,.10g}" if side.choice.step_scale else ""
    kinds = [f"{metric_name(run.metric)} over {run.step}{scale} ({run.format})" for run in runs]
    if len(set(kinds)) > 3:  # a column for each run
        kinds = [kinds[0].replace(" over ", " and its like over ")] * len(kinds)
    yield from (f"{kinds.count(kind)} runs of {kind}" for kind in dict.fromkeys(kinds))


def _return_without_success(side: LoggedSide, runs: Sequence[LoggedRun]) -> list[Finding]:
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
