"""From the episodes of a grid's runs to learning curves, which the rule of `rlparity curves` judges."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from statistics import median

import numpy as np

from rlparity.baselines.formats import Metric, ScriptRun
from rlparity.checks.curves import as_curves, choose_metric
from rlparity.checks.logs import LoggedSide, LogsResult, judge_runs
from rlparity.core.records import Run
from rlparity.curves.band import BandFit
from rlparity.inspection.findings import Difference, Gap, NotExercised, Outcome, Side, listed
from rlparity.logs.gathering import Gathered
from rlparity.logs.log import LeftOut, LoggedRun
from rlparity.logs.runs import Choice
from rlparity.seeds.grid import Trained

MOST_POINTS, FEWEST_EPISODES = 20, 8  # of a curve, and for each of its points
_in_the_curves = partial(Difference, stage="curves")


@dataclass(frozen=True)
class _ScriptSide(LoggedSide):
    command: str = ""

    def __str__(self) -> str:
        return f"{self.label} ({self.command})"


@dataclass(frozen=True)
class Curves:
    judged: LogsResult
    metric: Metric
    runs: Sequence[Sequence[Run]]  # by side
    bands: Sequence[BandFit | None] = (None, None)

    @property
    def is_alarming(self) -> bool:
        """Then the rewards of the batches are shown."""
        collapsed = any(shape.collapse_step for shapes in self.judged.outcome.shapes for shape in shapes)
        return (
            bool(self.judged.rung.findings)
            or collapsed
            or any(band and len(band.below) for band in self.bands)
        )


def spacing(runs: Sequence[ScriptRun]) -> int:
    """The steps from one point of a curve to the next."""
    points = min(max(int(median(len(run.steps) for run in runs)) // FEWEST_EPISODES, 2), MOST_POINTS)
    return max(int(median(run.steps[-1] for run in runs)) // points, 1)


def as_run(run: ScriptRun, width: int) -> Run:
    """A point is the mean of the episodes that ended since the last one, or else the episode under way."""
    steps = width * np.arange(1, max(round(run.steps[-1] / width), 1) + 1)
    ends = np.searchsorted(run.steps, steps, "right")
    ends[-1] = len(run.steps)
    starts = np.r_[0, ends[:-1]].clip(max=len(run.steps) - 1)

    def means(values: Sequence[float]) -> tuple[float, ...]:
        return tuple(
            float(np.mean(values[start : max(end, start + 1)]))
            for start, end in zip(starts, ends, strict=True)
        )

    success_rate = None if run.successes is None else means(run.successes)
    return Run(
        run.seed,
        tuple(steps.tolist()),
        success_rate,
        means(run.returns),
        run.steps[-1],
        0,
        tuple(run.intervals),
    )


def judge(sides: Sequence[Trained]) -> Curves:
    width = spacing([run for side in sides for run in side.runs]) if any(side.runs for side in sides) else 1
    runs = [[as_run(run, width) for run in side.runs] for side in sides]
    metric = choose_metric([*runs[0], *runs[1]])
    titled = [_ScriptSide("b" if n else "a", (), Choice(), side.command.text) for n, side in enumerate(sides)]
    found = [
        Gathered(
            [] if side.repeats_one_run else [_logged(run, metric) for run in own],
            [LeftOut(f"seed {seed}", f"it {one.message}", True) for seed, one in side.unfinished.items()],
            [],
        )
        for side, own in zip(sides, runs, strict=True)
    ]
    return Curves(judge_runs(titled, found), metric, runs)


def _logged(run: Run, metric: Metric) -> LoggedRun:
    names: dict[str, Metric] = {"return": "mean_return", "success": "success_rate"}
    both = {name: as_curves([run], own)[0] for name, own in names.items() if run.success_rate is not None}
    curve = as_curves([run], metric)[0]
    return LoggedRun(
        f"seed {run.seed}", Path(), "training episodes", "environment steps", metric, curve, companions=both
    )


def outcomes(sides: Sequence[Trained], curves: Curves, earlier: Sequence[Difference]) -> Iterator[Outcome]:
    """`earlier` is what lockstep found, allowed or not."""
    for side in sides:
        label: Side = "a" if side is sides[0] else "b"
        for seed, one in side.unfinished.items():
            if one.reason == "crashed":
                yield Gap("curves", f"Seed {seed} of {label} {one.message}.")
        if broken := {seed: one for seed, one in side.unfinished.items() if one.reason == "non-finite"}:
            seeds, first = listed(map(str, broken)), min(broken)
            explanation = f"seed {first} of {label} {broken[first].message}"
            subject = f"seeds {seeds}" if len(broken) > 1 else f"seed {seeds}"
            yield _in_the_curves(subject=subject, cause="non-finite", explanation=explanation, side=label)
        if side.runs and not any(run.intervals for run in side.runs):
            yield NotExercised(
                f"No variable of {label} was seen to hold its batches' rewards, so they have no histograms."
            )
    if repeating := [side.command.side for side in sides if side.repeats_one_run]:
        has_seed = all(side.command.has_seed for side in sides if side.repeats_one_run)
        advice = (
            "The script ignores the argument that holds {seed}, or it is missing from the one that seeds it."
            if has_seed
            else '{seed} is missing from the command: write it as in "python train.py --seed {seed}".'
        )
        yield Gap(
            "curves",
            f"Every seed of {listed(repeating)} repeats one run, so the curves were not compared. {advice}",
        )
        return
    causes = [found.cause for found in earlier if found.cause]
    reason = f". The likely reason is {listed(causes)}, though the curves cannot prove that" if causes else ""
    for found in curves.judged.rung.findings:
        explanation = ": ".join(filter(None, [found.message, found.explanation])) + reason
        yield _in_the_curves(
            subject="the learning curves", cause=found.cause, explanation=explanation, side=found.side
        )
    # A finding with a cause may be allowed, which does not make the curves equivalent.
    outcome = curves.judged.outcome
    if outcome.verdict != "equivalent" and all(found.cause for found in curves.judged.rung.findings):
        reason = "they diverge" if outcome.verdict == "diverged" else outcome.reason
        yield Gap("curves", f"The curves were not shown to be equivalent: {reason}.")
