"""The worker program: reads a job per line, writes its record to a file, and replies in one line."""

import contextlib
import dataclasses
import json
import os
import sys
from pathlib import Path
from typing import Any, TextIO

from rlparity.backends import load_learner
from rlparity.calls import IMPORT, post_calls_in, posted
from rlparity.catalogue import ALGORITHMS
from rlparity.envs.audit import record_task
from rlparity.envs.golden import record_golden_rollout
from rlparity.errors import RlparityError, describe_exception
from rlparity.importing import ignore_users_bytecode, is_installed
from rlparity.records import Job, Record, Stopped
from rlparity.runs.wire import decode_job, encode_record
from rlparity.versions import installed_versions


def run_job(job: Job) -> Record:
    # Loaded even for a job that does not use it, so that no rung can pass with a broken backend.
    with posted(IMPORT):
        learner_class = load_learner(job.config.algorithm, job.backend)
    try:
        if job.kind == "task":
            return record_task(job)
        if job.kind == "golden":
            return record_golden_rollout(job)
        return ALGORITHMS[job.config.algorithm].jobs[job.kind](job, learner_class)
    except Stopped as stopped:
        return Record(stop=stopped.stop)


def _try_out(job: Job) -> Record:
    """Finds the data files that have to travel to a cluster with a user's code."""
    read: set[str] = set()

    def note(event: str, arguments: tuple[Any, ...]) -> None:
        if event == "open" and not isinstance(arguments[0], int) and not arguments[2] & os.O_WRONLY:
            read.add(os.path.abspath(os.fsdecode(arguments[0])))  # noqa: PTH100 - links stay as they are

    sys.addaudithook(note)
    with contextlib.suppress(RlparityError):  # the real job reports it
        run_job(dataclasses.replace(job, kind="doctor"))
    return Record(files=tuple(read))


def _own_files(record: Record) -> tuple[str, ...]:
    # vars(), because a lazy module would import itself on an attribute look-up.
    modules = (vars(module) for module in list(sys.modules.values()) if hasattr(module, "__dict__"))
    files = {*record.files, *(module.get("__file__") for module in modules)}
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
    # Last on the path: users' modules are found, and one named random.py shadows nothing.
    sys.path.append(str(Path.cwd()))
    for request in requests:
        reply = {}
        try:
            job = decode_job(request)
            record = _try_out(job) if job.kind == "trial" else run_job(job)
            record = dataclasses.replace(record, versions=installed_versions(), files=_own_files(record))
            (folder / "record.npz").write_bytes(encode_record(record))
        except RlparityError as error:
            reply = {"error": str(error)}
        except Exception as error:
            reply = {"error": describe_exception(error)}
        print(json.dumps(reply), file=replies, flush=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
