"""`rlparity.check`, and the one path that it, the command and the pytest fixture take."""

import inspect
import json
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from rlparity.api import check as ladder
from rlparity.api.request import Request
from rlparity.checks import select_rungs
from rlparity.errors import RlparityError, unknown_name
from rlparity.files import require_writable
from rlparity.flags import LOOPS, names, optional_count
from rlparity.records import LoopName
from rlparity.report import artefacts, terminal
from rlparity.runs.process import WORKER_VARIABLE

PathLike = str | os.PathLike[str]


@dataclass(frozen=True)
class Finding:
    """One failure, with the fields that it has in `result.json`."""

    rung: str
    side: Literal["a", "b", "both"]
    cause: str | None
    message: str


@dataclass(frozen=True)
class Result:
    verdict: Literal["equivalent", "diverged", "inconclusive"]
    findings: tuple[Finding, ...]
    text: str  # what the command prints
    report: Path  # the HTML page, beside `result.json`


def check(
    a: str | type[Any],
    b: str | type[Any],
    *,
    config: PathLike | None = None,
    settings: Mapping[str, Any] | None = None,
    only: str | Sequence[str] | None = None,
    allow: str | Sequence[str] = (),
    seeds: int | None = None,
    loop: LoopName = "shared",
    python_a: PathLike | None = None,
    python_b: PathLike | None = None,
    baselines: PathLike | None = None,
    out: PathLike | None = None,
) -> Result:
    """Compares two learners, as `rlparity check` does. Each is a backend's name or an importable class.

    Raises `RlparityError` for bad input and for a learner that crashes.
    """
    request = make_request(**locals())
    return as_result(*carry_out(request))


def make_request(
    a: str | type[Any],
    b: str | type[Any],
    settings: Mapping[str, Any] | None = None,
    only: str | Sequence[str] | None = None,
    allow: str | Sequence[str] = (),
    seeds: int | None = None,
    loop: LoopName = "shared",
    **paths: PathLike | None,
) -> Request:
    if WORKER_VARIABLE in os.environ:
        raise RlparityError(
            'a learner\'s module starts a check when imported; move that under `if __name__ == "__main__":`'
        )
    if loop not in LOOPS:
        raise unknown_name("loop", str(loop), LOOPS)
    given: dict[str, Any] = {
        name: Path(path) if name in ("baselines", "out") else os.fspath(path)
        for name, path in paths.items()
        if path is not None
    }
    return Request(
        a=_backend(a),
        b=_backend(b),
        set=[f"{key}={_as_toml(value)}" for key, value in (settings or {}).items()],
        only=names(only) if isinstance(only, str) else only,
        allow=names(allow) if isinstance(allow, str) else allow,
        seeds=optional_count(seeds, "seeds"),
        loop=loop,
        **given,
    )


def carry_out(
    request: Request, progress: bool = False, accept_stored: bool = False
) -> tuple[ladder.CheckResult, list[Path]]:
    comparison, rungs = request.comparison(), select_rungs(request.only)
    out = require_writable(
        request.out or artefacts.DEFAULT_FOLDER / artefacts.comparison_slug(comparison), "--out"
    )
    accepted = comparison.baselines.accepted_differences() if accept_stored and comparison.baselines else ()
    with request.pool(progress) as pool:
        result = ladder.check(comparison, rungs, pool, accepted)
    return result, artefacts.write_check(result, out)


def as_result(result: ladder.CheckResult, files: Sequence[Path]) -> Result:
    if result.verdict is None:
        raise RlparityError(f"{result.error}\nThe rungs that had finished are in {files[0]}")
    findings = tuple(
        Finding(name, found.side, found.cause, found.text)
        for name, rung in result.rungs.items()
        for found in rung.findings
    )
    return Result(result.verdict, findings, terminal.check_text(result, files), files[-1])


def _as_toml(value: Any) -> str:
    """JSON's numbers, lists and strings are TOML's too, and `false` switches a setting off."""
    return json.dumps(
        False if value is None else value,
        default=lambda other: other.tolist() if hasattr(other, "tolist") else repr(other),
    )


def _backend(learner: str | type[Any]) -> str:
    """A class goes to its worker by name, so it must be one that a fresh process can import."""
    if isinstance(learner, str):
        return learner
    module = inspect.getmodule(learner) if isinstance(learner, type) else None
    file = getattr(module, "__file__", None)
    if file is None or getattr(module, learner.__name__, None) is not learner:
        raise RlparityError(
            f"{learner!r} cannot be run in a worker; pass a class from the top level of a .py file"
        )
    path = Path(file)
    return f"{path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path}:{learner.__name__}"
