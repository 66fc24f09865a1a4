"""The `rlparity` command."""

import contextlib
import importlib
import io
import json
import signal
import sys
import traceback
from argparse import Namespace
from collections.abc import Sequence
from types import ModuleType

from rlparity.cli.arguments import build_parser
from rlparity.core.errors import RlparityError
from rlparity.core.files import json_text
from rlparity.core.secrets import masked, secrets_in_words
from rlparity.execution.termination import Terminated, unwinding_on_sigterm

BAD_INPUT_OR_CRASH = 2

EXIT_STATUS = {"equivalent": 0, "diverged": 1, None: 2, "inconclusive": 3}


@unwinding_on_sigterm()
def main(argv: Sequence[str] | None = None) -> int:
    argv = sys.argv[1:] if argv is None else argv
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a verdict must print in any locale
    try:
        arguments = _parse(argv)
        status: int = _commands(arguments).COMMANDS[arguments.command](arguments)
        return status
    except RlparityError as error:
        message, status = str(error), BAD_INPUT_OR_CRASH
    except Exception as error:
        # Python's own status for this would be 1, which a script reads as "diverged".
        traceback.print_exc()
        message, status = f"a bug in rlparity: {error!r}", BAD_INPUT_OR_CRASH
    except KeyboardInterrupt as interrupt:
        ending = interrupt.args[0] if isinstance(interrupt, Terminated) else signal.SIGINT
        message = ". ".join(
            ["interrupted; all workers have been stopped", *getattr(interrupt, "__notes__", ())]
        )
        status = 128 + ending
    with contextlib.suppress(OSError):  # after SIGHUP the terminal is gone
        print(f"rlparity: {message}", file=sys.stderr)
    if "--json" in argv:
        print(json.dumps({"verdict": None, "error": message}))
    return status


def _parse(argv: Sequence[str]) -> Namespace:
    try:
        return build_parser().parse_args(argv)
    except RlparityError as error:
        with contextlib.suppress(RlparityError):
            arguments = build_parser(lenient=True).parse_known_args(argv)[0]
            _commands(arguments).discard_result(arguments)
        # It quotes what it does not know, which may be a script's own flags.
        raise RlparityError(masked(str(error), secrets_in_words(argv))) from None


def _commands(arguments: Namespace) -> ModuleType:
    """Imports only after parsing, so that --help is instant."""
    modules = {"read": "logs", "curves": "logs", "diff": "scripts", "inspect": "scripts"}
    return importlib.import_module(f"rlparity.cli.{modules.get(arguments.command, 'commands')}")


def show(arguments: Namespace, document: object, text: str) -> None:
    sys.stdout.write(json_text(document) if arguments.json else text + "\n")
