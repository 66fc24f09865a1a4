"""Finished records, so that no job runs twice in one command or, where that is safe, in several."""

import contextlib
import dataclasses
import hashlib
import importlib.util
import io
import json
import os
import platform
import re
import sys
import time
import zipfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path
from typing import Any

import filelock
import platformdirs

from rlparity.core.errors import RlparityError
from rlparity.core.files import file_digests, require_writable, write_atomically
from rlparity.core.records import Audit, Job, Record, Stop
from rlparity.core.user_code import is_built_in
from rlparity.execution.wire import DAMAGED, decode_record, encode_job, files_used, read_record

CACHE_VARIABLE = "RLPARITY_CACHE_DIR"
RECORD_NAME = re.compile(r"[0-9a-f]{64}\.npz")
JOB = "job.json"  # beside the arrays in a record's zip


# Nothing in these runs in a worker, so editing them cannot change a record.
OUTSIDE_WORKERS = {"api", "bundled", "cli", "logs", "plugin", "report"}
OUTSIDE_WORKERS |= {"formulas", "inspection", "lockstep", "probe", "seeds", "tracing", "training"}
NUMERICAL_VARIABLES = (
    *("ATEN_", "DNNL_", "KERAS_", "KMP_", "MKL_", "MUJOCO_", "NPY_", "OMP_", "ONEDNN_", "OPENBLAS_"),
    *("PYTHONPATH", "TF_", "TORCH_", "XLA_"),
)
# People edit these, or run them from a clone, while their version stays the same.
EDITED_PACKAGES = ("garage", "gymnasium", "gymnasium_robotics", "keras", "stable_baselines3")
SOURCES = (".py", ".xml")
LOCK_POLL_SECONDS = 0.2


@dataclass(frozen=True)
class Entry:
    path: Path
    size: int
    backend: str | None  # None for a damaged record, or one of an earlier release
    kind: str | None


class Cache:
    def __init__(self) -> None:
        folder = Path(os.environ.get(CACHE_VARIABLE) or platformdirs.user_cache_dir("rlparity"))
        self.folder = require_writable(folder, f"the environment variable {CACHE_VARIABLE}")

    def put(self, name: str, job: Job, record: bytes) -> None:
        content, sources = io.BytesIO(record), {} if is_cacheable(job) else file_digests(files_used(record))
        with zipfile.ZipFile(content, "a") as archive:
            archive.writestr(JOB, json.dumps({"backend": job.backend, "kind": job.kind, "sources": sources}))
        write_atomically(self.folder / name, content.getvalue())

    def get(self, name: str) -> Record | None:
        """Returns None if the record is absent or damaged, or if a user's module that made it was edited."""
        sources = _description(self.folder / name).get("sources", {})
        return read_record(self.folder / name) if file_digests(sources) == sources else None

    def discard(self, prefix: str) -> None:
        for entry in list(self.entries(prefix)):
            self.remove(entry)

    def entries(self, prefix: str = "") -> Iterator[Entry]:
        """The folder may be one that the user also keeps other things in."""
        for path in self.folder.glob(f"{prefix}*"):
            if RECORD_NAME.fullmatch(path.name):
                job = _description(path)
                yield Entry(path, path.stat().st_size, job.get("backend"), job.get("kind"))

    def remove(self, entry: Entry) -> None:
        try:
            entry.path.unlink(missing_ok=True)
        except OSError as error:
            raise RlparityError(f"cannot remove {entry.path}: {error.strerror}") from error


def _description(path: Path) -> dict[str, Any]:
    with contextlib.suppress(*DAMAGED), zipfile.ZipFile(path) as archive:
        return dict(json.loads(archive.read(JOB)))
    return {}


def starter_prefix(starter: str) -> str:
    """Begins the names of the runs of users' code that were started in this way, and in this folder."""
    return hashlib.sha256(os.fsencode(f"{starter} {Path.cwd()}")).hexdigest()[:16]


def discard_grids(starter: str) -> None:
    with contextlib.suppress(RlparityError):  # a cache that cannot be written is reported where it is used
        Cache().discard(starter_prefix(starter))


def source_hashes() -> list[str]:
    package = Path(__file__).parents[1]
    sources = (
        path for path in package.rglob("*.py") if path.relative_to(package).parts[0] not in OUTSIDE_WORKERS
    )
    return [hashlib.sha256(path.read_bytes()).hexdigest() for path in sorted(sources)]


def _last_edit(package: str) -> float:
    spec = importlib.util.find_spec(package)
    folders = (spec and spec.submodule_search_locations) or ()
    files = (path for folder in folders for path in Path(folder).rglob("*.*") if path.suffix in SOURCES)
    return max((path.stat().st_mtime for path in files), default=0)


def _surroundings() -> str:
    """Everything besides the job and our source that a built-in backend's record can depend on."""
    cpu_info = Path("/proc/cpuinfo")
    cpu_lines = cpu_info.read_text().splitlines() if cpu_info.exists() else []
    return json.dumps(
        [
            sys.version,
            sorted({f"{installed.name} {installed.version}" for installed in metadata.distributions()}),
            list(map(_last_edit, EDITED_PACKAGES)),
            platform.machine(),
            sorted({line for line in cpu_lines if line.startswith(("model name", "flags", "CPU part"))}),
            sorted(item for item in os.environ.items() if item[0].startswith(NUMERICAL_VARIABLES)),
        ]
    )


class Store:
    """`session` is shared by the processes of one command; `cache`, if given, outlives it."""

    def __init__(
        self, session: Path, cache: Cache | None, remote: bool, resume: bool = False, starter: str = ""
    ) -> None:
        self._session, self._cache, self._resume, self._starter = session, cache, resume, starter
        self._began = time.time()
        self._sources = source_hashes()
        # A cluster's processors may round otherwise, so its records are kept apart.
        place = "remote" if remote else ""
        self._surroundings = "".join([*self._sources, _surroundings() if cache else "", place])
        self.reused: set[Job] = set()

    def start_grid(self, job: Job) -> None:
        """Drops an earlier grid's runs, or resuming this one would mix in those of older code."""
        started = self._session / self._prefix(job)
        if self._cache and not (self._resume or is_cacheable(job) or started.exists()):
            started.touch()
            self._cache.discard(started.name)

    def fetch(self, job: Job, compute: Callable[[Job], bytes], give_up: Callable[[], bool]) -> Record:
        name = f"{self._prefix(job)}{job.seed:016x}.npz"
        cache = self._cache if is_cacheable(job) or job.kind == "train" else None
        lock = filelock.FileLock(self._session / f"{name}.lock")
        with lock.acquire(poll_interval=LOCK_POLL_SECONDS, cancel_check=give_up):
            if record := read_record(self._session / name):
                return record
            if cache and (self._resume or is_cacheable(job)) and (record := cache.get(name)):
                self.reused.add(job)
                return record
            record = decode_record(content := compute(job))
            write_atomically(self._session / name, content)
            if cache and _settled(job, record) and not self._was_edited(job, content):
                cache.put(name, job, content)
            return record

    def _was_edited(self, job: Job, content: bytes) -> bool:
        """After an edit in mid-command, the worker may have run other source than there is now."""
        files = [] if is_cacheable(job) else filter(Path.exists, map(Path, files_used(content)))
        return self._sources != source_hashes() or any(file.stat().st_ctime > self._began for file in files)

    def _prefix(self, job: Job) -> str:
        """Of the names of a job's records for all seeds. One name means other code in another folder."""
        key = self._surroundings + encode_job(dataclasses.replace(job, seed=0))
        start = "" if is_cacheable(job) else starter_prefix(self._starter)
        return (start + hashlib.sha256(os.fsencode(key)).hexdigest())[:48]


def is_cacheable(job: Job) -> bool:
    """Whether the key covers all that the record depends on. No key can do so for a user's code."""
    return is_built_in(job.backend) and not (
        ":" in job.config.env_id  # a user's environment
        or job.kind == "golden"  # it asks how the environment behaves now
        or (job.kind == "task" and not job.has_golden)  # so does an audit, unless that answers for it
        or job.python  # the key does not cover another Python's packages
        or job.config.device != "cpu"  # nor a GPU and its driver
    )


def _settled(job: Job, record: Record) -> bool:
    """An audit's findings may be chance, and what it skipped may since have been installed."""
    if job.kind == "task" and isinstance(record, Audit):
        return not (record.departures or record.not_run)
    return not isinstance(record, Stop)
