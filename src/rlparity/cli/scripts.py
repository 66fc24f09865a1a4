"""`rlparity diff` and `rlparity inspect`."""

import sys
from argparse import Namespace
from typing import Any

from rlparity.api.scripts import carry_out
from rlparity.cli import EXIT_STATUS, show
from rlparity.core.allowances import split_allowances
from rlparity.core.errors import RlparityError
from rlparity.core.output import DEFAULT_FOLDER, discard
from rlparity.lockstep.request import Request
from rlparity.report.scripts import error_document


def run(arguments: Namespace) -> int:
    request = _request(arguments)
    try:
        result, document = carry_out(request, progress=True)
    except RlparityError as error:
        print(f"rlparity: {error}", file=sys.stderr)
        if arguments.json:
            show(arguments, error_document(request, str(error)), "")
        return EXIT_STATUS[None]
    show(arguments, document, result.text)
    return EXIT_STATUS[result.verdict]


def discard_result(arguments: Namespace) -> None:
    discard(arguments.out or DEFAULT_FOLDER / _request(arguments).folder_name)


def _request(arguments: Namespace) -> Request:
    if arguments.command == "inspect":
        return Request([arguments.a], [arguments.cwd], **_options(arguments))
    commands, folders = [arguments.a, arguments.b], [arguments.cwd_a, arguments.cwd_b]
    own = ("keep_weights", "from_step", "seeds", "jobs", "scheduler", "resume", "baselines")
    return Request(commands, folders, **_options(arguments, *own))


def _options(arguments: Namespace, *own: str) -> dict[str, Any]:
    options = {
        name: getattr(arguments, name) for name in ("updates", "steps", "timeout", "out", "unguarded", *own)
    }
    return options | {"allow": split_allowances(arguments.allow)}


COMMANDS = {"diff": run, "inspect": run}
