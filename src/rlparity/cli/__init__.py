"""The `rlparity` command."""

import io
import json
import signal
import sys
import traceback
from argparse import Namespace
from collections.abc import Sequence

from rlparity.cli.arguments import build_parser
from rlparity.core.errors import RlparityError
from rlparity.core.files import json_text
from rlparity.execution.termination import Terminated, unwinding_on_sigterm

BAD_INPUT_OR_CRASH = 2

EXIT_STATUS = {"equivalent": 0, "diverged": 1, None: 2, "inconclusive": 3}


@unwinding_on_sigterm()
def main(argv: Sequence[str] | None = None) -> int:
    argv = sys.argv[1:] if argv is None else argv
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a verdict must print in any locale
    try:
        arguments = build_parser().parse_args(argv)
        # After parsing, so that --help is instant.
        if arguments.command in ("read", "curves"):
            from rlparity.cli.logs import COMMANDS
        elif arguments.command in ("diff", "inspect"):
            from rlparity.cli.scripts import COMMANDS
        else:
            from rlparity.cli.commands import COMMANDS

        return COMMANDS[arguments.command](arguments)
    except RlparityError as error:
        message, status = str(error), BAD_INPUT_OR_CRASH
    except Exception as error:
        # Python's own status for this would be 1, which a script reads as "diverged".
        traceback.print_exc()
        message, status = f"a bug in rlparity: {error!r}", BAD_INPUT_OR_CRASH
    except KeyboardInterrupt as interrupt:
        ending = signal.SIGTERM if isinstance(interrupt, Terminated) else signal.SIGINT
        message, status = "interrupted; all workers have been stopped", 128 + ending
    print(f"rlparity: {message}", file=sys.stderr)
    if "--json" in argv:
        print(json.dumps({"verdict": None, "error": message}))
    return status


def show(arguments: Namespace, document: object, text: str) -> None:
    sys.stdout.write(json_text(document) if arguments.json else text + "\n")
