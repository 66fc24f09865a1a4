"""`rlparity diff` and `rlparity inspect`."""

import sys
from argparse import Namespace
from typing import Any

from rlparity.api.scripts import carry_out
from rlparity.cli import EXIT_STATUS, show
from rlparity.core.errors import RlparityError
from rlparity.report.scripts import error_document
from rlparity.scripts.request import Request


def run_diff(arguments: Namespace) -> int:
    commands, folders = [arguments.a, arguments.b], [arguments.cwd_a, arguments.cwd_b]
    own = ("keep_weights", "seeds", "jobs", "scheduler", "resume", "baselines")
    return _run(arguments, Request(commands, folders, **_options(arguments, *own)))


def run_inspect(arguments: Namespace) -> int:
    return _run(arguments, Request([arguments.a], [arguments.cwd], **_options(arguments)))


def _options(arguments: Namespace, *own: str) -> dict[str, Any]:
    return {name: getattr(arguments, name) for name in ("updates", "steps", "allow", "timeout", "out", *own)}


def _run(arguments: Namespace, request: Request) -> int:
    try:
        result, document = carry_out(request, progress=True)
    except RlparityError as error:
        print(f"rlparity: {error}", file=sys.stderr)
        if arguments.json:
            show(arguments, error_document(request, str(error)), "")
        return EXIT_STATUS[None]
    show(arguments, document, result.text)
    return EXIT_STATUS[result.verdict]


COMMANDS = {"diff": run_diff, "inspect": run_inspect}
