"""`diff` with `--seeds` or `--baselines`: lockstep, then the stored recipes, then the seed grid."""

import contextlib
import dataclasses
from collections.abc import Sequence
from pathlib import Path

from rlparity.baselines import BaselinesFolder
from rlparity.core.output import RUNS
from rlparity.execution.pool import Running
from rlparity.inspection.findings import Difference, Gap, NotExercised, Outcome
from rlparity.lockstep.diff import diff_scripts
from rlparity.lockstep.request import Request
from rlparity.lockstep.verdict import DiffResult
from rlparity.seeds import curves
from rlparity.seeds.baselines import Held, stored_band
from rlparity.seeds.grid import Grid
from rlparity.seeds.survey import survey
from rlparity.tracing.runner import Job, Runner


def diff_whole_runs(
    runner: Runner, request: Request, job: Job, out: Path
) -> tuple[DiffResult, curves.Curves | None]:
    commands = request.commands()
    folder = request.baselines and BaselinesFolder.open(request.baselines)
    # A missing baseline or scheduler should not wait for lockstep.
    stored = [stored_band(command, folder) for command in commands] if folder else []
    running = Running(jobs=request.jobs, resume=request.resume, scheduler=request.scheduler)
    grid = Grid(running, runner.timeout, out / RUNS, runner.progress) if request.seeds else None
    with grid or contextlib.nullcontext():
        result = diff_scripts(runner, commands, job, request.allow, request.limits)
        surveys = [survey(runner, command, job.steps) for command in commands]
        held = [Held(*pair, folder) for pair in zip(surveys, stored, strict=True)] if folder else []
        outcomes = [found for side in held for found in (*side.environment(runner), *side.recipe())]
        if grid is None or request.seeds is None:
            unchecked = NotExercised("Only --seeds holds the scripts' curves to their stored bands.")
            return _extended(result, [*outcomes, unchecked], []), None
        trained = grid.train([one.plan for one in surveys], range(request.seeds))
    judged = curves.judge(trained)
    outcomes += curves.outcomes(trained, judged, result.differences)
    notes = [
        f"--resume reused {side.reused} runs of {side.command.side}, "
        "on your word that no data file has changed since"
        for side in trained
        if side.reused
    ]
    if held:
        bands, found, remarks = zip(*map(Held.curves, held, trained), strict=True)
        judged = dataclasses.replace(judged, bands=bands)
        outcomes, notes = [*outcomes, *found[0], *found[1]], [*notes, *remarks[0], *remarks[1]]
    if judged.judged.outcome.differences:
        result = dataclasses.replace(result, seeds=tuple(len(runs) for runs in judged.judged.runs))
    if judged.judged.outcome.verdict == "equivalent":  # which says more of the rest than lockstep could
        result = dataclasses.replace(result, unreached=None)
    return _extended(result, outcomes, notes), judged


def _extended(result: DiffResult, outcomes: Sequence[Outcome], notes: Sequence[str]) -> DiffResult:
    return dataclasses.replace(
        result,
        differences=[*result.differences, *(one for one in outcomes if isinstance(one, Difference))],
        gaps=[*result.gaps, *(one.reason for one in outcomes if isinstance(one, Gap))],
        not_exercised=[
            *result.not_exercised,
            *(one.sentence for one in outcomes if isinstance(one, NotExercised)),
        ],
        notes=[*result.notes, *notes],
    )
