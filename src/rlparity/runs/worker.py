"""The worker program: reads a job per line, writes its record to a file, and replies in one line."""

import contextlib
import dataclasses
import json
import os
import queue
import sys
import threading
from pathlib import Path
from typing import TextIO

from rlparity.backends import load_learner
from rlparity.calls import IMPORT, post_calls_in, posted
from rlparity.catalogue import ALGORITHMS
from rlparity.envs.audit import record_task
from rlparity.envs.golden import record_golden_rollout
from rlparity.errors import RlparityError, describe_exception
from rlparity.records import Job, Record, Stopped
from rlparity.runs.used_files import files_used, watch_files
from rlparity.runs.wire import LIST_FILES, decode_job, encode_record
from rlparity.versions import installed_versions


def run_job(job: Job) -> Record:
    # Loaded even for a job that does not use it, so that no rung can pass with a broken backend.
    with posted(IMPORT):
        learner_class = load_learner(job.config.algorithm, job.backend)
    try:
        if job.kind == "task":
            record = record_task(job)
        elif job.kind == "golden":
            record = record_golden_rollout(job)
        elif job.kind == "trial":
            record = Record()
            with contextlib.suppress(RlparityError):  # it is only run for the files that it uses
                ALGORITHMS[job.config.algorithm].jobs["doctor"](job, learner_class)
        else:
            record = ALGORITHMS[job.config.algorithm].jobs[job.kind](job, learner_class)
    except Stopped as stopped:
        record = Record(stop=stopped.stop)
    return dataclasses.replace(record, versions=installed_versions())


def _take_standard_streams() -> tuple[TextIO, TextIO]:
    """Keeps the pipes to ourselves: a learner's prints go to the log, and it reads no job."""
    requests, replies = os.fdopen(os.dup(0)), os.fdopen(os.dup(1), "w")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    return requests, replies


def _forward_until_closed(requests: TextIO, pending: queue.SimpleQueue[str]) -> None:
    for line in requests:
        pending.put(line)
    os._exit(0)  # the parent is gone, however it ended: leave, even in the middle of a job


def main(record_path: Path) -> None:
    requests, replies = _take_standard_streams()
    post_calls_in(record_path.parent)
    watch_files()
    # Last on the path: users' modules are found, and one named random.py shadows nothing.
    sys.path.append(str(Path.cwd()))
    pending: queue.SimpleQueue[str] = queue.SimpleQueue()
    threading.Thread(target=_forward_until_closed, args=(requests, pending), daemon=True).start()
    while True:
        reply: dict[str, object] = {}
        try:
            if (request := pending.get().strip()) == LIST_FILES:
                reply = {"files": files_used()}
            else:
                record_path.write_bytes(encode_record(run_job(decode_job(request))))
        except RlparityError as error:
            reply = {"error": str(error)}
        except Exception as error:
            reply = {"error": describe_exception(error)}
        print(json.dumps(reply), file=replies, flush=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
