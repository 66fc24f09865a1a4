"""The worker program: reads a job per line, writes its record to a file, and replies in one line."""

import contextlib
import dataclasses
import json
import os
import sys
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, TextIO

from rlparity.algorithms import ALGORITHMS
from rlparity.algorithms.skeleton import AnyAlgorithm
from rlparity.backends import load_learner
from rlparity.checks import (
    curves,
    doctor,
    env,
    ladder,
    port,
    properties,
    replay,
    rollout,
    structure,
    twin,
    update,
)
from rlparity.core.errors import RlparityError, describe_exception
from rlparity.core.records import Contract, Job, JobKind, Record, Stopped
from rlparity.core.user_code import IMPORT, ignore_users_bytecode, is_installed, post_calls_in, posted
from rlparity.execution.wire import decode_job, encode_record

JOBS: dict[JobKind, Callable[[AnyAlgorithm], Record]] = {
    "playable": ladder.record_playable,
    "refusals": ladder.record_refusals,
    "task": env.record_audit,
    "golden": env.record_golden_rollout,
    "starts": port.record,
    "episodes": port.record,
    "structure": structure.record,
    "replay": replay.record,
    "update": update.record,
    "probes": update.record_samples,
    "rollout": rollout.record,
    "twin": twin.record,
    "train": curves.record,
    "doctor": doctor.record,
    **{name: own.record for name, own in properties.PROPERTIES.items()},
}


def run_job(job: Job) -> Record:
    # Loaded even for a job that does not use it, so that no rung can pass with a broken backend.
    with posted(IMPORT):
        learner_class = load_learner(job.config.algorithm, job.backend)
    try:
        return JOBS[job.kind](ALGORITHMS[job.config.algorithm](job, learner_class))
    except Stopped as stopped:
        return stopped.stop


def _files_read(job: Job) -> set[str]:
    """Finds the data files that have to travel to a cluster with a user's code."""
    read: set[str] = set()

    def note(event: str, arguments: tuple[Any, ...]) -> None:
        if event == "open" and not isinstance(arguments[0], int) and not arguments[2] & os.O_WRONLY:
            read.add(os.path.abspath(os.fsdecode(arguments[0])))  # noqa: PTH100 - links stay as they are

    sys.addaudithook(note)
    with contextlib.suppress(RlparityError):  # the real job reports it
        run_job(dataclasses.replace(job, kind="doctor"))
    return read


def _own_files(read: Iterable[str]) -> tuple[str, ...]:
    # vars(), because a lazy module would import itself on an attribute look-up.
    modules = (vars(module) for module in list(sys.modules.values()) if hasattr(module, "__dict__"))
    files = {*read, *(module.get("__file__") for module in modules)}
    return tuple(sorted(file for file in files if isinstance(file, str) and not is_installed(file)))


def _take_standard_streams() -> tuple[TextIO, TextIO]:
    """Keeps the pipes to ourselves: a learner's prints go to the log, and it reads no job."""
    requests, replies = os.fdopen(os.dup(0)), os.fdopen(os.dup(1), "w")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    return requests, replies


def main(folder: Path) -> None:
    requests, replies = _take_standard_streams()
    post_calls_in(folder)
    ignore_users_bytecode()
    for request in requests:
        reply = {}
        try:
            job = decode_job(request)
            record, read = (Contract(()), _files_read(job)) if job.kind == "trial" else (run_job(job), set())
            (folder / "record.npz").write_bytes(encode_record(record, _own_files(read)))
        except RlparityError as error:
            reply = {"error": str(error)}
        except Exception as error:
            reply = {"error": describe_exception(error)}
        print(json.dumps(reply), file=replies, flush=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
