"""Finished records, so that no job runs twice in one command or, where that is safe, in several."""

import hashlib
import json
import os
import platform
import sys
import zipfile
from collections.abc import Callable
from importlib import metadata
from pathlib import Path

import filelock
import platformdirs

from rlparity.backends import is_built_in
from rlparity.files import require_writable, write_atomically
from rlparity.records import Job, Record
from rlparity.runs.process import Reply
from rlparity.runs.wire import decode_record, encode_job

CACHE_VARIABLE = "RLPARITY_CACHE_DIR"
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


def cache_folder() -> Path:
    folder = Path(os.environ.get(CACHE_VARIABLE) or platformdirs.user_cache_dir("rlparity"))
    return require_writable(folder, f"the environment variable {CACHE_VARIABLE}")


def _source_hashes() -> list[str]:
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

    def __init__(self, session: Path, cache: Path | None) -> None:
        self._session, self._cache = session, cache
        self._sources = _source_hashes()
        self._surroundings = "".join([*self._sources, _surroundings()])
        self.reused: set[str] = set()

    def fetch(self, job: Job, compute: Callable[[Job], Reply], give_up: Callable[[], bool]) -> Record:
        name = hashlib.sha256((self._surroundings + encode_job(job)).encode()).hexdigest() + ".npz"
        # The golden rollout and the audit ask how the task behaves now, so no stored answer will do.
        # Nor does the key cover a user's code, or the packages of another environment.
        cacheable = job.kind not in ("golden", "task") and is_built_in(job.backend) and job.python is None
        cached = self._cache / name if self._cache and cacheable else None
        lock = filelock.FileLock(self._session / f"{name}.lock")
        with lock.acquire(poll_interval=LOCK_POLL_SECONDS, cancel_check=give_up):
            if record := _read(self._session / name):
                return record
            if cached and (record := _read(cached)):
                self.reused.add(name)
                return record
            reply = compute(job)
            record = decode_record(reply.content)
            write_atomically(self._session / name, reply.content)
            # After an edit in mid-command, the worker may have run other source than the key stands for.
            if cached and reply.reusable and record.stop is None and self._sources == _source_hashes():
                write_atomically(cached, reply.content)
            return record


def _read(path: Path) -> Record | None:
    try:
        return decode_record(path.read_bytes())
    except (OSError, EOFError, KeyError, ValueError, zipfile.BadZipFile):
        return None  # absent or damaged: the job runs again
