"""Finished records, so that no job runs twice in one command or, where that is safe, in several."""

import hashlib
import json
import os
import platform
import sys
from collections.abc import Callable
from importlib import metadata
from pathlib import Path

import filelock

from rlparity.backends import is_built_in
from rlparity.files import write_atomically
from rlparity.records import Job, JobKind, Record
from rlparity.runs.cache import Cache
from rlparity.runs.process import Reply
from rlparity.runs.wire import decode_record, encode_job, read_record

# Nothing in these runs in a worker, so editing them cannot change a record.
JUDGING_SIDE = {
    *("api", "baselines", "bundled", "checks", "cli", "logs", "report", "stats"),
    *("plugin.py", "public.py", "suite.py", "users_check.py"),
}
NUMERICAL_VARIABLES = (
    *("ATEN_", "DNNL_", "KERAS_", "KMP_", "MKL_", "MUJOCO_", "NPY_", "OMP_", "ONEDNN_", "OPENBLAS_"),
    *("PYTHONPATH", "TF_", "TORCH_", "XLA_"),
)
LOCK_POLL_SECONDS = 0.2


def source_hashes() -> list[str]:
    package = Path(__file__).parents[1]
    sources = (
        path for path in package.rglob("*.py") if path.relative_to(package).parts[0] not in JUDGING_SIDE
    )
    return [hashlib.sha256(path.read_bytes()).hexdigest() for path in sorted(sources)]


def _surroundings() -> str:
    """Everything besides the job and our source that a record can depend on."""
    cpu_info = Path("/proc/cpuinfo")
    cpu_lines = cpu_info.read_text().splitlines() if cpu_info.exists() else []
    return json.dumps(
        [
            sys.version,
            sorted({f"{installed.name} {installed.version}" for installed in metadata.distributions()}),
            platform.machine(),
            sorted({line for line in cpu_lines if line.startswith(("model name", "flags", "CPU part"))}),
            sorted(item for item in os.environ.items() if item[0].startswith(NUMERICAL_VARIABLES)),
        ]
    )


class Store:
    """`session` is shared by the processes of one command; `cache`, if given, outlives it."""

    def __init__(self, session: Path, cache: Cache | None, remote: bool) -> None:
        self._session, self._cache = session, cache
        self._sources = source_hashes()
        # A cluster's processors may round otherwise, so its records are kept apart.
        self._surroundings = "".join([*self._sources, _surroundings(), "remote" * remote])
        self.reused: dict[str, JobKind] = {}

    def fetch(self, job: Job, compute: Callable[[Job, bool], Reply], give_up: Callable[[], bool]) -> Record:
        """`compute` is also told whether to list the files that the job used."""
        key = self._surroundings + encode_job(job) + _whereabouts(job.backend)
        name = hashlib.sha256(os.fsencode(key)).hexdigest() + ".npz"
        cache = self._cache if _cacheable(job) else None
        lock = filelock.FileLock(self._session / f"{name}.lock")
        with lock.acquire(poll_interval=LOCK_POLL_SECONDS, cancel_check=give_up):
            if record := read_record(self._session / name):
                return record
            if cache and (record := cache.get(name)):
                self.reused[name] = job.kind
                return record
            reply = compute(job, cache is not None)
            record = decode_record(reply.content)
            write_atomically(self._session / name, reply.content)
            # After an edit in mid-command, the worker may have run other source than the key stands for.
            if cache and _settled(job, record) and self._sources == source_hashes():
                cache.put(name, job, reply)
            return record


def _cacheable(job: Job) -> bool:
    return not (
        job.kind == "golden"  # it asks how the task behaves now
        or (job.kind == "task" and not job.has_golden)  # so does an audit, unless that answers for it
        or ":" in job.config.env_id  # MuJoCo reads a user's model files unseen
        or job.python  # the key does not cover another environment's packages
        or job.config.device != "cpu"  # nor a GPU and its driver
    )


def _settled(job: Job, record: Record) -> bool:
    """An audit's findings may be chance, and what it skipped may since have been installed."""
    doubts = record.departures or any(": skipped" in note for note in record.notes)
    return record.stop is None and not (job.kind == "task" and doubts)


def _whereabouts(backend: str) -> str:
    """One name means other code in another folder, or behind another link."""
    return "" if is_built_in(backend) else f"{Path.cwd()} {Path(backend.rpartition(':')[0]).resolve()}"
