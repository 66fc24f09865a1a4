"""The commands that read logs. They load pandas, which the others need not wait for."""

import shlex
from argparse import Namespace
from pathlib import Path

from rlparity.api.logs import LoggedSide, compare_logs, read
from rlparity.checks.results import overall_verdict
from rlparity.cli.output import EXIT_STATUS, show
from rlparity.errors import RlparityError
from rlparity.files import require_writable
from rlparity.logs.runs import Choice
from rlparity.report import logs
from rlparity.report.artefacts import DEFAULT_FOLDER
from rlparity.stats.equivalence import Margin

CHOICES = ("metric", "step", "step_scale")


def run_read(arguments: Namespace) -> int:
    runs, notes = read([arguments.file], Choice(*(getattr(arguments, name) for name in CHOICES)))
    show(arguments, logs.read_document(runs, notes), logs.read_text(runs, notes))
    return 0


def run_curves(arguments: Namespace) -> int:
    def choice(side: str) -> Choice:
        return Choice(*(getattr(arguments, f"{name}_{side}") or getattr(arguments, name) for name in CHOICES))

    sides = [LoggedSide("a", arguments.a, choice("a")), LoggedSide("b", arguments.b, choice("b"))]
    out = require_writable(arguments.out or DEFAULT_FOLDER / "curves", "--out")
    result = compare_logs(sides, _margin(arguments.margin))
    command = _command(arguments, sides)
    files = logs.write_logs(result, command, out)
    show(arguments, logs.logs_document(result), logs.logs_text(result, command, files))
    return EXIT_STATUS[overall_verdict([result.rung])]


def _margin(text: str | None) -> Margin | None:
    if text is None:
        return None
    try:
        size = float(text.strip().removesuffix("%"))
    except ValueError:
        size = 0
    if not 0 < size < float("inf"):
        raise RlparityError(
            f"--margin {text} is not a positive number or share; write, for example, 0.05 or 10%"
        )
    return Margin(size / 100, of_range=True) if "%" in text else Margin(size)


def _command(arguments: Namespace, sides: list[LoggedSide]) -> str:
    words = ["rlparity", "curves"]
    for side in sides:
        words += [
            f"--{side.label}",
            *(f"./{path}" if str(path).startswith("-") else str(Path(path)) for path in side.paths),
        ]
    for name in (*(f"{name}{side}" for name in CHOICES for side in ("", "_a", "_b")), "margin"):
        if (value := getattr(arguments, name)) is not None:
            words.append(f"--{name.replace('_', '-')}={value}")
    return shlex.join(words)


COMMANDS = {"read": run_read, "curves": run_curves}
