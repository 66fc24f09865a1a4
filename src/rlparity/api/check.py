"""`rlparity.check`."""

import inspect
import os
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

from rlparity.backends import require_backend
from rlparity.baselines import BaselinesFolder
from rlparity.checks import ladder
from rlparity.checks.accepted import read_accepted, require_allowable
from rlparity.checks.comparison import Comparison, make_sides
from rlparity.checks.ladder import select_rungs
from rlparity.core.allowances import Allowance, split_allowances
from rlparity.core.config import Settings
from rlparity.core.errors import RlparityError, unknown_name
from rlparity.core.flags import LOOPS, names, optional_count, skipped_checks
from rlparity.core.output import result_folder
from rlparity.core.presets import resolve_config
from rlparity.core.records import LoopName
from rlparity.core.user_code import is_installed
from rlparity.execution.pool import Pool, Running
from rlparity.execution.process import WORKER_VARIABLE
from rlparity.report import terminal
from rlparity.report.documents import error_document
from rlparity.report.output_folder import config_name, result_name, write_check

PathLike = str | os.PathLike[str]


@dataclass(frozen=True, kw_only=True)
class Request:
    """A check as the command line, the Python function and the pytest fixture all ask for it."""

    a: str
    b: str
    config: str | None = None
    settings: Settings = field(default_factory=dict)
    settings_a: Settings = field(default_factory=dict)
    settings_b: Settings = field(default_factory=dict)
    only: Sequence[str] | None = None
    allow: str | Sequence[str] = ()
    skip: str | Sequence[str] = ()
    seeds: int | None = None
    loop: LoopName = "shared"
    python_a: str | None = None
    python_b: str | None = None
    baselines: Path | None = None
    out: Path | None = None
    running: Running = field(default_factory=Running)

    @property
    def folder_name(self) -> str:
        return result_name((self.a, self.b), config_name(self.config, self.settings))

    def comparison(self) -> Comparison:
        if self.loop not in LOOPS:
            raise unknown_name("loop", str(self.loop), LOOPS)
        shared = resolve_config(self.config, self.settings)
        allowances = tuple(map(Allowance.parse, split_allowances(self.allow)))
        for allowance in allowances:
            require_allowable(str(allowance.cause), shared.config.algorithm)
        sides = make_sides(shared, (self.a, self.b), self.settings_a, self.settings_b, self.loop)
        a, b = replace(sides[0], python=self.python_a), replace(sides[1], python=self.python_b)
        for side in (a, b):
            require_backend(side.backend, side.python)
        return Comparison(
            shared,
            (a, b),
            optional_count(self.seeds, "seeds"),
            allowances=allowances,
            skip=skipped_checks(self.skip),
            baselines=BaselinesFolder.open(self.baselines),
        )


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
    skip: str | Sequence[str] = (),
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
    request = make_request(
        a,
        b,
        config=config,
        settings=settings,
        only=only,
        allow=allow,
        skip=skip,
        seeds=seeds,
        loop=loop,
        python_a=python_a,
        python_b=python_b,
        baselines=baselines,
        out=out,
    )
    return as_result(*carry_out(request))


def make_request(
    a: str | type[Any],
    b: str | type[Any],
    *,
    settings: Settings | None = None,
    only: str | Sequence[str] | None = None,
    **options: Any,
) -> Request:
    """Takes the arguments of `check`."""
    if WORKER_VARIABLE in os.environ:
        raise RlparityError(
            'a learner\'s module starts a check when imported; move that under `if __name__ == "__main__":`'
        )
    # A class was imported in this process, so its worker may need the same folders.
    folders = [
        str(Path(entry).absolute()) for entry in sys.path if isinstance(a, type) or isinstance(b, type)
    ]
    paths = {"config": str, "python_a": str, "python_b": str, "baselines": Path, "out": Path}
    for name, convert in paths.items():
        if options.get(name) is not None:
            options[name] = convert(os.fspath(options[name]))
    return Request(
        a=_backend(a),
        b=_backend(b),
        settings={key: _plain(value) for key, value in (settings or {}).items()},
        only=names(only) if isinstance(only, str) else only,
        **options,
        running=Running(python_path=tuple(folder for folder in folders if not is_installed(f"{folder}/"))),
    )


def carry_out(request: Request, accept_stored: bool = False) -> tuple[ladder.CheckResult, list[Path]]:
    with result_folder(request.out, request.folder_name, error_document) as out:
        comparison, rungs = request.comparison(), select_rungs(request.only)
        accepted = read_accepted(comparison.baselines) if accept_stored and comparison.baselines else ()
        with Pool(request.running) as pool:
            result = ladder.check(comparison, rungs, pool, accepted)
        return result, write_check(result, out)


def as_result(result: ladder.CheckResult, files: Sequence[Path]) -> Result:
    if result.verdict is None:
        raise RlparityError(f"{result.error}\nThe rungs that had finished are in {files[0]}")
    findings = tuple(
        Finding(name, found.side, found.cause, found.text)
        for name, rung in result.rungs.items()
        for found in rung.findings
    )
    return Result(result.verdict, findings, terminal.check_text(result, files), files[-1])


def _plain(value: Any) -> Any:
    """NumPy's numbers and arrays as Python's, which a config takes."""
    if isinstance(value, list | tuple):
        return list(map(_plain, value))
    return value.tolist() if hasattr(value, "tolist") else value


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
