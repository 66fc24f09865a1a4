"""From parsed flags to printed results and an exit status."""

import sys
from argparse import Namespace

from rlparity.api.bless import bless
from rlparity.api.check import check
from rlparity.api.train import train
from rlparity.backends import require_backend
from rlparity.baselines.folder import BaselinesFolder
from rlparity.catalogue import resolve_config
from rlparity.checks import select_rungs
from rlparity.checks.comparison import Comparison, make_sides
from rlparity.files import json_text, require_writable
from rlparity.report import artefacts, documents, terminal
from rlparity.runs.pool import Pool

EXIT_STATUS = {"equivalent": 0, "diverged": 1, None: 2, "inconclusive": 3}
BLESSED_BY_DEFAULT = ("tensorflow", "torch", "numpy")


def run_check(arguments: Namespace) -> int:
    shared = resolve_config(arguments.config, arguments.set)
    comparison = Comparison(
        shared,
        make_sides(shared, (arguments.a, arguments.b), arguments.set_a, arguments.set_b),
        arguments.seeds,
        baselines=BaselinesFolder.open(arguments.baselines),
    )
    rungs = select_rungs(arguments.only)
    for side in comparison.sides:
        require_backend(side.backend)  # before a folder is named after it
    out = require_writable(
        arguments.out or artefacts.DEFAULT_FOLDER / artefacts.comparison_slug(comparison), "--out"
    )
    with Pool(arguments.jobs, arguments.fresh, progress=True) as pool:
        result = check(comparison, rungs, pool)
    files = artefacts.write_check(result, out)
    _show(arguments, documents.check_document(result), terminal.check_text(result, files))
    if result.error:
        print(f"rlparity: {result.error}", file=sys.stderr)
    return EXIT_STATUS[result.verdict]


def run_train(arguments: Namespace) -> int:
    shared = resolve_config(arguments.config, arguments.set)
    out = require_writable(arguments.out or artefacts.DEFAULT_FOLDER, "--out")
    with Pool(arguments.jobs, arguments.fresh, progress=True) as pool:
        result = train(arguments.a, shared.config, range(arguments.seeds), pool)
    files = artefacts.write_training(result, shared.name, out)
    document = documents.runs_document(result.backend, result.config, result.runs, result.stops)
    _show(arguments, document, terminal.train_text(result, files))
    return 1 if result.stops else 0


def run_baselines(arguments: Namespace) -> int:
    shared = resolve_config(arguments.config, arguments.set)
    rungs = select_rungs(arguments.only, available=("env", "curves"))
    backends = list(dict.fromkeys(arguments.backends or BLESSED_BY_DEFAULT))
    folder = BaselinesFolder(require_writable(arguments.dir, "--dir"))
    with Pool(arguments.jobs, fresh=True, progress=True) as pool:
        result = bless(backends, shared, arguments.seeds, rungs, folder, pool)
    _show(arguments, documents.bless_document(result), terminal.bless_text(result))
    return 1 if result.refusals else 0


def _show(arguments: Namespace, document: documents.Document, text: str) -> None:
    sys.stdout.write(json_text(document) if arguments.json else text + "\n")


COMMANDS = {"check": run_check, "train": run_train, "baselines": run_baselines}
