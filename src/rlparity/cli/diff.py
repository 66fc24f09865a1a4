"""`rlparity diff`."""

import dataclasses
import sys
from argparse import Namespace

from rlparity.api.diff import DiffRequest
from rlparity.cli.output import EXIT_STATUS, show
from rlparity.errors import RlparityError
from rlparity.public_diff import carry_out
from rlparity.report.diff import error_document


def run_diff(arguments: Namespace) -> int:
    request = DiffRequest(
        **{field.name: getattr(arguments, field.name) for field in dataclasses.fields(DiffRequest)}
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
