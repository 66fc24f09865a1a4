"""`rlparity.diff`."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from rlparity.core.errors import RlparityError
from rlparity.core.files import DEFAULT_FOLDER, require_writable, slug, write_atomically, write_json
from rlparity.core.flags import names
from rlparity.execution.termination import unwinding_on_sigterm
from rlparity.report import diff as report
from rlparity.report.diff import ProgressLine
from rlparity.scripts.command import DiffRequest
from rlparity.scripts.diff import DiffResult, diff_scripts
from rlparity.scripts.process import RUN_VARIABLE, Job, Progress, Runner

PathLike = str | os.PathLike[str]

DEFAULT_UPDATES, DEFAULT_STEPS, DEFAULT_TIMEOUT = 20, 100_000, 600
DEFAULT_ACTING_STEPS = 200


@dataclass(frozen=True)
class ScriptFinding:
    """One difference, with the fields that it has in `result.json`."""

    stage: str
    side: Literal["a", "b", "both"]
    cause: str | None
    message: str
    where: Mapping[str, Sequence[str]]
    provoked: bool


@dataclass(frozen=True)
class ScriptResult:
    verdict: Literal["equivalent", "diverged", "inconclusive"]
    findings: tuple[ScriptFinding, ...]
    text: str  # what the command prints
    report: Path  # the HTML page, beside `result.json`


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
) -> ScriptResult:
    """Compares two training scripts, as `rlparity diff` does. Each is a command, such as `"python train.py"`.

    Raises `RlparityError` for bad input and for a script that crashes.
    """
    request = make_request(
        a,
        b,
        updates=updates,
        steps=steps,
        allow=allow,
        timeout=timeout,
        cwd_a=cwd_a,
        cwd_b=cwd_b,
        out=out,
        keep_weights=keep_weights,
    )
    return carry_out(request)[0]


def make_request(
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
) -> DiffRequest:
    if not (isinstance(a, str) and isinstance(b, str)):
        raise RlparityError('give each command as one string, such as "python train.py --seed 1"')
    causes = names(allow) if isinstance(allow, str) else list(allow)
    folders = [Path(folder) if folder else None for folder in (cwd_a, cwd_b, out)]
    return DiffRequest(
        a, b, updates, steps, causes, timeout, folders[0], folders[1], folders[2], keep_weights
    )


@unwinding_on_sigterm()
def carry_out(request: DiffRequest, progress: bool = False) -> tuple[ScriptResult, dict[str, Any]]:
    if RUN_VARIABLE in os.environ:
        raise RlparityError(
            "a script that is being compared starts a comparison itself; keep the two in different files"
        )
    name = "-".join(["diff", *(slug(command.name)[:80] for command in request.commands())])
    out = require_writable(request.out or DEFAULT_FOLDER / name, "--out")
    files = [out / "result.json", out / "report.html"]
    try:
        for file in files:  # an earlier run's verdict must not be taken for this one's
            file.unlink(missing_ok=True)
        result = _run(request, ProgressLine() if progress else lambda label, state: None)
    except RlparityError as error:
        write_json(files[0], report.error_document(request, str(error)))
        raise
    document = report.diff_document(result)
    write_json(files[0], document)
    write_atomically(files[1], report.diff_page(result, request))
    findings = tuple(ScriptFinding(**found) for found in document["findings"])
    return ScriptResult(result.verdict, findings, report.diff_text(result, files), files[1]), document


def _run(request: DiffRequest, progress: Progress) -> DiffResult:
    steps = request.steps or (DEFAULT_ACTING_STEPS if request.keep_weights else DEFAULT_STEPS)
    job = Job(request.updates or DEFAULT_UPDATES, steps, keep_weights=request.keep_weights)
    with Runner(request.timeout or DEFAULT_TIMEOUT, progress) as runner:
        return diff_scripts(runner, request.commands(), job, request.allow)
