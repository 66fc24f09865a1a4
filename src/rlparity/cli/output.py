"""How a command ends."""

import sys
from argparse import Namespace

from rlparity.files import json_text

EXIT_STATUS = {"equivalent": 0, "diverged": 1, None: 2, "inconclusive": 3}


def show(arguments: Namespace, document: object, text: str) -> None:
    sys.stdout.write(json_text(document) if arguments.json else text + "\n")
