"""`rlparity diff`."""

import sys
from argparse import Namespace

from rlparity.api.diff import carry_out
from rlparity.cli import EXIT_STATUS, show
from rlparity.core.errors import RlparityError
from rlparity.report.diff import error_document
from rlparity.scripts.command import DiffRequest


def run_diff(arguments: Namespace) -> int:
    request = DiffRequest(
        arguments.a,
        arguments.b,
        updates=arguments.updates,
        steps=arguments.steps,
        allow=arguments.allow,
        timeout=arguments.timeout,
        cwd_a=arguments.cwd_a,
        cwd_b=arguments.cwd_b,
        out=arguments.out,
        keep_weights=arguments.keep_weights,
    )
    try:
        result, document = carry_out(request, progress=True)
    except RlparityError as error:
        print(f"rlparity: {error}", file=sys.stderr)
        if arguments.json:
            show(arguments, error_document(request, str(error)), "")
        return EXIT_STATUS[None]
    show(arguments, document, result.text)
    return EXIT_STATUS[result.verdict]


COMMANDS = {"diff": run_diff}
