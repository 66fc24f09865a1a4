"""`rlparity.diff` and `rlparity.inspect`."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Literal

from rlparity.core.allowances import split_allowances
from rlparity.core.errors import RlparityError
from rlparity.core.files import write_atomically, write_json
from rlparity.core.output import PAGE, RESULT, discard_runs, result_folder
from rlparity.execution.scratch import RUN_VARIABLE
from rlparity.execution.termination import unwinding_on_sigterm
from rlparity.inspection.result import Conclusion
from rlparity.inspection.verdict import inspect_script
from rlparity.lockstep.diff import diff_scripts
from rlparity.lockstep.request import Request
from rlparity.report import scripts as report
from rlparity.report.progress import ProgressLine
from rlparity.tracing.blame import blaming_fairly
from rlparity.tracing.runner import DEFAULT_STEPS, DEFAULT_TIMEOUT, Job, Progress, Runner

PathLike = str | os.PathLike[str]

RECORDED_UPDATES, DEFAULT_ACTING_STEPS = 20, 200


@dataclass(frozen=True)
class ScriptFinding:
    """One difference or fault, with the fields that it has in `result.json`."""

    stage: str
    side: Literal["a", "b", "both"]
    cause: str | None
    message: str
    where: Mapping[str, Sequence[str]]
    provoked: bool
    origin: Mapping[str, Mapping[str, str] | None]
    size: float | None
    accept: str | None


@dataclass(frozen=True)
class ScriptResult:
    verdict: Literal["equivalent", "diverged", "inconclusive"]
    findings: tuple[ScriptFinding, ...]
    text: str  # what the command prints
    report: Path  # the HTML page, beside `result.json`
    notes: tuple[str, ...]
    recipes: Mapping[str, Mapping[str, Any]]  # by side


def diff(
    a: str,
    b: str,
    *,
    updates: int | None = None,
    steps: int | None = None,
    allow: str | Sequence[str] = (),
    timeout: float | None = None,
    cwd_a: PathLike | None = None,
    cwd_b: PathLike | None = None,
    out: PathLike | None = None,
    keep_weights: bool = False,
    from_step: int | None = None,
    seeds: int | None = None,
    jobs: int | None = None,
    scheduler: str | None = None,
    resume: bool = False,
    baselines: PathLike | None = None,
    unguarded: bool = False,
) -> ScriptResult:
    """Compares two training scripts, as `rlparity diff` does. Each is a command, such as `"python train.py"`.

    Raises `RlparityError` for bad input and for a script that crashes.
    """
    request = make_request(
        [a, b],
        [cwd_a, cwd_b],
        updates=updates,
        steps=steps,
        allow=allow,
        timeout=timeout,
        out=out,
        keep_weights=keep_weights,
        from_step=from_step,
        seeds=seeds,
        jobs=jobs,
        scheduler=scheduler,
        resume=resume,
        baselines=baselines,
        unguarded=unguarded,
    )
    return carry_out(request)[0]


def inspect(
    command: str,
    *,
    updates: int | None = None,
    steps: int | None = None,
    allow: str | Sequence[str] = (),
    timeout: float | None = None,
    cwd: PathLike | None = None,
    out: PathLike | None = None,
    unguarded: bool = False,
) -> ScriptResult:
    """Measures one training script and looks for faults in it, as `rlparity inspect` does.

    The verdict is `equivalent` if none is found. Raises `RlparityError` for bad input and for a crash.
    """
    request = make_request(
        [command],
        [cwd],
        updates=updates,
        steps=steps,
        allow=allow,
        timeout=timeout,
        out=out,
        unguarded=unguarded,
    )
    return carry_out(request)[0]


def make_request(
    commands: Sequence[str],
    folders: Sequence[PathLike | None],
    *,
    allow: str | Sequence[str] = (),
    out: PathLike | None = None,
    baselines: PathLike | None = None,
    **options: Any,
) -> Request:
    if not all(isinstance(command, str) for command in commands):
        raise RlparityError('give each command as one string, such as "python train.py --seed 1"')
    return Request(
        commands,
        [*map(_path, folders)],
        allow=split_allowances(allow),
        out=_path(out),
        baselines=_path(baselines),
        **options,
    )


def _path(given: PathLike | None) -> Path | None:
    return Path(given) if given else None


@unwinding_on_sigterm()
def carry_out(request: Request, progress: bool = False) -> tuple[ScriptResult, dict[str, Any]]:
    if RUN_VARIABLE in os.environ:
        raise RlparityError(
            "a script that is being compared starts a comparison itself; keep the two in different files"
        )
    with result_folder(request.out, request.folder_name, partial(report.error_document, request)) as out:
        if request.seeds and not request.resume:
            discard_runs(out)
        result, grid = _run(request, out, ProgressLine() if progress else lambda label, state: None)
        document, files = report.document(result, grid), [out / RESULT, out / PAGE]
        write_json(files[0], document)
        write_atomically(files[1], report.page(result, request, grid))
    return ScriptResult(
        result.verdict,
        tuple(ScriptFinding(**found) for found in document["findings"]),
        report.text(result, files, grid),
        files[1],
        tuple(document["notes"]),
        {script.command.side: script.recipe for script in result.scripts},
    ), document


def _run(request: Request, out: Path, progress: Progress) -> tuple[Conclusion, report.GridReport | None]:
    commands = request.commands()
    steps = request.steps or (DEFAULT_ACTING_STEPS if request.keep_weights else DEFAULT_STEPS)
    updates = request.updates or RECORDED_UPDATES
    # `diff` records only its first updates, and follows the rest as they come.
    job = Job(
        min(updates, RECORDED_UPDATES) if len(commands) > 1 else updates,
        steps,
        keep_weights=request.keep_weights,
    )
    with Runner(request.timeout or DEFAULT_TIMEOUT, progress) as runner, blaming_fairly(runner):
        if len(commands) == 1:
            return inspect_script(runner, commands[0], job, request.allow), None
        if not (request.seeds or request.baselines):
            return diff_scripts(runner, commands, job, request.allow, request.limits, request.from_step), None
        # These load pandas and matplotlib, which lockstep need not wait for.
        from rlparity.report.grid import write_grid
        from rlparity.seeds.whole_runs import diff_whole_runs

        result, curves = diff_whole_runs(runner, request, job, out)
    return result, write_grid(curves, out) if curves else None
