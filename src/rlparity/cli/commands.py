"""From parsed flags to printed results and an exit status."""

import json
import sys
from argparse import Namespace

from rlparity.api.bless import Grid, bless
from rlparity.api.check import check, resumed_notes
from rlparity.api.doctor import examine
from rlparity.api.request import Request
from rlparity.api.train import train
from rlparity.baselines.folder import BaselinesFolder
from rlparity.catalogue import resolve_config
from rlparity.checks import select_rungs
from rlparity.checks.comparison import Side
from rlparity.cli.output import EXIT_STATUS, show
from rlparity.errors import RlparityError
from rlparity.files import require_writable, write_json
from rlparity.public import carry_out
from rlparity.report import artefacts, documents, terminal
from rlparity.runs.cache import Cache
from rlparity.runs.pool import Pool

BLESSED_BY_DEFAULT = ("tensorflow", "torch", "numpy")


def _request(arguments: Namespace) -> Request:
    """A command that takes one backend has it on both sides."""
    flags = {"b": arguments.a} | vars(arguments)
    return Request(**{key: flags[key] for key in flags.keys() & Request.__annotations__})


def run_check(arguments: Namespace) -> int:
    result, files = carry_out(_request(arguments), progress=True)
    show(arguments, documents.check_document(result), terminal.check_text(result, files))
    if result.error:
        print(f"rlparity: {result.error}", file=sys.stderr)
    return EXIT_STATUS[result.verdict]


def run_train(arguments: Namespace) -> int:
    shared = resolve_config(arguments.config, arguments.set)
    out = require_writable(arguments.out or artefacts.DEFAULT_FOLDER, "--out")
    with _request(arguments).pool(progress=True) as pool:
        result = train(
            Side("a", arguments.a, shared.config, loop=arguments.loop), range(arguments.seeds), pool
        )
    files = artefacts.write_training(result, shared.name, out)
    document = documents.runs_document(result.side, result.runs, result.stops)
    show(arguments, document, terminal.train_text(result, files))
    if arguments.json:
        sys.stderr.writelines(f"rlparity: {note}\n" for note in resumed_notes(result.reused))
    return 1 if result.stops else 0


def run_env(arguments: Namespace) -> int:
    task = [f"env_id={json.dumps(arguments.task, ensure_ascii=False)}"]
    request = Request(a="numpy", b="numpy", set=task, allow=arguments.allow, baselines=arguments.baselines)
    out = arguments.out and require_writable(arguments.out, "--out")
    with Pool(fresh=True, timeout=arguments.timeout) as pool:
        result = check(request.comparison(), ["env"], pool)
    if result.error:
        raise RlparityError(result.error)
    document = documents.audit_document(result)
    if out:
        write_json(out / "result.json", document)
    show(arguments, document, terminal.audit_text(result))
    return EXIT_STATUS[result.verdict]


def run_doctor(arguments: Namespace) -> int:
    shared = resolve_config(arguments.config, arguments.set)
    with Pool(arguments.jobs, fresh=True, timeout=arguments.timeout) as pool:
        clauses = examine(arguments.a, shared.config, arguments.python_a, pool)
    show(
        arguments, documents.doctor_document(arguments.a, clauses), terminal.doctor_text(arguments.a, clauses)
    )
    return max({"kept": 0, "non-finite": 1, "broken": 2}[clause.status] for clause in clauses)


def run_baselines(arguments: Namespace) -> int:
    shared = resolve_config(arguments.config, arguments.set)
    rungs = select_rungs(arguments.only, available=("env", "curves"))
    backends = list(dict.fromkeys(arguments.backends or BLESSED_BY_DEFAULT))
    folder = BaselinesFolder(require_writable(arguments.dir, "--dir"))
    with Pool(arguments.jobs, fresh=True, progress=True, timeout=arguments.timeout) as pool:
        result = bless(Grid(backends, shared, arguments.seeds, arguments.loop), rungs, folder, pool)
    show(arguments, documents.bless_document(result), terminal.bless_text(result))
    return 1 if result.refusals else 0


def run_cache(arguments: Namespace) -> int:
    cache = Cache()
    entries = list(cache.entries())
    for entry in entries if arguments.clear else ():
        cache.remove(entry)
    document = documents.cache_document(cache.folder, entries, arguments.clear)
    show(arguments, document, terminal.cache_text(document))
    return 0


COMMANDS = {
    "check": run_check,
    "train": run_train,
    "doctor": run_doctor,
    "env": run_env,
    "baselines": run_baselines,
    "cache": run_cache,
}
