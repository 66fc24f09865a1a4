"""From parsed flags to printed results and an exit status."""

import math
import re
import sys
from argparse import Namespace
from contextlib import nullcontext, suppress

from rlparity.api.check import Request, carry_out
from rlparity.baselines import BaselinesFolder
from rlparity.baselines.recording import RecordedBaselines, Terms
from rlparity.checks import port
from rlparity.checks.baselines import Grid, record_baselines
from rlparity.checks.comparison import Side
from rlparity.checks.doctor import examine
from rlparity.checks.ladder import check, resumed_notes, select_rungs, train
from rlparity.cli import EXIT_STATUS, show
from rlparity.core.config import parse_assignments
from rlparity.core.errors import RlparityError
from rlparity.core.files import require_writable, write_json
from rlparity.core.output import DEFAULT_FOLDER, RESULT, claimed, discard, result_folder
from rlparity.core.presets import resolve_config
from rlparity.curves.equivalence import Margin
from rlparity.execution.cache import Cache
from rlparity.execution.pool import Pool, Running
from rlparity.report import documents, terminal
from rlparity.report.output_folder import result_name
from rlparity.report.progress import ProgressLine
from rlparity.tracing.command import parse_command

DEFAULT_BACKENDS = ("tensorflow", "torch", "numpy")


def run_check(arguments: Namespace) -> int:
    try:
        request = _check_request(arguments)
    except RlparityError:
        discard_result(arguments)
        raise
    result, files = carry_out(request)
    show(arguments, documents.check_document(result), terminal.check_text(result, files))
    if result.error:
        print(f"rlparity: {result.error}", file=sys.stderr)
    return EXIT_STATUS[result.verdict]


def _check_request(arguments: Namespace) -> Request:
    return Request(
        a=arguments.a,
        b=arguments.b,
        config=arguments.config,
        settings=parse_assignments(arguments.set),
        settings_a=parse_assignments(arguments.set_a),
        settings_b=parse_assignments(arguments.set_b),
        only=arguments.only,
        allow=arguments.allow,
        skip=arguments.skip,
        seeds=arguments.seeds,
        loop=arguments.loop,
        python_a=arguments.python_a,
        python_b=arguments.python_b,
        baselines=arguments.baselines,
        out=arguments.out,
        running=_running(arguments),
    )


def run_train(arguments: Namespace) -> int:
    shared = resolve_config(arguments.config, parse_assignments(arguments.set))
    name = f"{result_name([arguments.a], shared.name)}.runs.json"
    with claimed(arguments.out or DEFAULT_FOLDER, [name], keeps_earlier=True) as out:
        with Pool(_running(arguments)) as pool:
            result = train(
                Side("a", arguments.a, shared.config, loop=arguments.loop), range(arguments.seeds), pool
            )
        document = documents.runs_document(result.side, result.runs, result.stops)
        write_json(out / name, document)
    show(arguments, document, terminal.train_text(result, [out / name]))
    if arguments.json:
        sys.stderr.writelines(f"rlparity: {note}\n" for note in resumed_notes(result.reused))
    return 1 if result.stops else 0


def run_env(arguments: Namespace) -> int:
    with (
        result_folder(arguments.out, "env", documents.error_document)
        if arguments.out
        else nullcontext() as out
    ):
        with Pool(Running(fresh=True, timeout=arguments.timeout)) as pool:
            document, text = (_audit if arguments.b is None else _compare_with_port)(arguments, pool)
        if out:
            write_json(out / RESULT, document)
    show(arguments, document, text)
    return EXIT_STATUS[document["verdict"]]


def _audit(arguments: Namespace, pool: Pool) -> tuple[documents.Document, str]:
    if arguments.steps or arguments.python_a or arguments.python_b:
        raise RlparityError(
            "--steps, --python-a and --python-b are for two environments; give B, or drop them"
        )
    request = Request(
        a="numpy",
        b="numpy",
        settings={"env_id": arguments.a},
        allow=arguments.allow,
        skip=arguments.skip,
        baselines=arguments.baselines,
    )
    result = check(request.comparison(), ["env"], pool)
    if result.error:
        raise RlparityError(result.error)
    return documents.audit_document(result), terminal.audit_text(result)


def _compare_with_port(arguments: Namespace, pool: Pool) -> tuple[documents.Document, str]:
    if arguments.allow or arguments.skip or arguments.baselines:
        raise RlparityError("--allow, --skip and --baselines are for the audit of one environment; drop them")
    pythons = arguments.python_a, arguments.python_b
    steps = math.ceil(arguments.steps or port.DEFAULT_STEPS)
    result = port.compare((arguments.a, arguments.b), pythons, steps, pool)
    return documents.port_document(result), terminal.port_text(result)


def discard_result(arguments: Namespace) -> None:
    if arguments.command in ("check", "env") and arguments.out:
        discard(arguments.out)
    elif arguments.command == "check":
        settings = {}
        with suppress(RlparityError):
            settings = parse_assignments(filter(None, arguments.set))
        discard(
            DEFAULT_FOLDER
            / Request(a=arguments.a, b=arguments.b, config=arguments.config, settings=settings).folder_name
        )


def run_doctor(arguments: Namespace) -> int:
    shared = resolve_config(arguments.config, parse_assignments(arguments.set))
    with Pool(Running(jobs=arguments.jobs, fresh=True, timeout=arguments.timeout)) as pool:
        clauses = examine(arguments.a, shared.config, arguments.python_a, pool)
    show(
        arguments, documents.doctor_document(arguments.a, clauses), terminal.doctor_text(arguments.a, clauses)
    )
    return max({"kept": 0, "non-finite": 1, "broken": 2}[clause.status] for clause in clauses)


def run_baselines(arguments: Namespace) -> int:
    # A backend has no space in it, unless it is a class in a file.
    commands = [word for word in arguments.backends if " " in word and not re.search(r"\.py:\w+$", word)]
    result = _record_scripts(arguments, commands) if commands else _record_backends(arguments)
    show(arguments, documents.baselines_document(result), terminal.baselines_text(result))
    return 1 if result.refusals else 0


def _record_scripts(arguments: Namespace, commands: list[str]) -> RecordedBaselines:
    from rlparity.seeds.baselines import record_bands

    for_backends = arguments.config or arguments.set or arguments.only or arguments.loop != "shared"
    if for_backends or len(commands) < len(arguments.backends):
        raise RlparityError(
            "record commands apart from backends, and without --config, --set, --only or --loop"
        )
    folder = BaselinesFolder(require_writable(arguments.dir, "--dir"))
    parsed = [
        parse_command(f"script {n}", text, arguments.cwd, arguments.unguarded).found()
        for n, text in enumerate(dict.fromkeys(commands), 1)
    ]
    running = Running(jobs=arguments.jobs, timeout=arguments.timeout)
    return record_bands(parsed, _terms(arguments), folder, running, ProgressLine())


def _record_backends(arguments: Namespace) -> RecordedBaselines:
    shared = resolve_config(arguments.config, parse_assignments(arguments.set))
    only = arguments.only and select_rungs(arguments.only, available=("env", "curves"))
    backends = list(dict.fromkeys(arguments.backends or DEFAULT_BACKENDS))
    folder = BaselinesFolder(require_writable(arguments.dir, "--dir"))
    with Pool(Running(jobs=arguments.jobs, fresh=True, progress=True, timeout=arguments.timeout)) as pool:
        return record_baselines(Grid(backends, shared, _terms(arguments), arguments.loop), only, folder, pool)


def _terms(arguments: Namespace) -> Terms:
    margin = None if arguments.margin is None else Margin.parse(arguments.margin)
    return Terms(seeds=arguments.seeds, margin=margin, accept_worse=arguments.accept_worse)


def run_cache(arguments: Namespace) -> int:
    cache = Cache()
    entries = list(cache.entries())
    for entry in entries if arguments.clear else ():
        cache.remove(entry)
    document = documents.cache_document(cache.folder, entries, arguments.clear)
    show(arguments, document, terminal.cache_text(document))
    return 0


def _running(arguments: Namespace) -> Running:
    return Running(
        jobs=arguments.jobs,
        fresh=arguments.fresh,
        resume=arguments.resume,
        timeout=arguments.timeout,
        scheduler=arguments.scheduler,
        progress=True,
    )


COMMANDS = {
    "check": run_check,
    "train": run_train,
    "doctor": run_doctor,
    "env": run_env,
    "baselines": run_baselines,
    "cache": run_cache,
}
