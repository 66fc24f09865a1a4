"""One worker process, as its parent sees it."""

import contextlib
import json
import os
import signal
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rlparity.errors import RlparityError
from rlparity.records import Job
from rlparity.runs.wire import encode_job

WORKER_ENVIRONMENT = {
    # One thread each: sums then have one order, so a record does not depend on the number of cores.
    "OMP_NUM_THREADS": "1",
    "MKL_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    "VECLIB_MAXIMUM_THREADS": "1",
    "TF_NUM_INTRAOP_THREADS": "1",
    "TF_NUM_INTEROP_THREADS": "1",
    "CUDA_VISIBLE_DEVICES": "-1",
    "KERAS_BACKEND": "tensorflow",
    "PYTHONHASHSEED": "0",
    "TF_CPP_MIN_LOG_LEVEL": "2",
}
LOG_LINES_SHOWN = 5


@dataclass(frozen=True)
class Reply:
    content: bytes
    reusable: bool  # false if the worker ran code that the cache key does not cover


class WorkerProcess:
    def __init__(self, backend: str, scratch: Path) -> None:
        self.backend = backend
        folder = Path(tempfile.mkdtemp(dir=scratch))
        self._record_path, self._log_path = folder / "record.npz", folder / "log.txt"
        with self._log_path.open("wb") as log:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", "rlparity.runs.worker", self._record_path],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                env=os.environ | WORKER_ENVIRONMENT,
                text=True,
                start_new_session=True,  # Ctrl-C reaches only the parent, which then ends its workers
            )

    def run(self, job: Job) -> Reply:
        assert self._process.stdin is not None
        assert self._process.stdout is not None
        with contextlib.suppress(BrokenPipeError):  # a dead worker is reported below, with its log
            print(encode_job(job), file=self._process.stdin, flush=True)
        line = self._process.stdout.readline()
        reply: dict[str, Any] = json.loads(line) if line else {"error": self._describe_death()}
        if "error" in reply:
            # A golden job only imports the backend and plays the task, and those errors name themselves.
            culprit = "" if job.kind == "golden" else f"{job.backend} ({job.kind}, seed {job.seed}): "
            raise RlparityError(culprit + reply["error"])
        return Reply(self._record_path.read_bytes(), reply["reusable"])

    def kill(self) -> None:
        """Ends the worker and any process that a learner started. Safe from any thread."""
        if self._process.returncode is None:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self._process.pid, signal.SIGKILL)

    def close(self) -> None:
        self.kill()
        with contextlib.suppress(BrokenPipeError), self._process:  # closes the pipes and waits
            pass

    def _describe_death(self) -> str:
        status = self._process.wait()
        ending = f"was ended by signal {-status}" if status < 0 else f"exited with status {status}"
        last_lines = self._log_path.read_text(errors="replace").splitlines()[-LOG_LINES_SHOWN:]
        return "\n  ".join(
            [f"the worker {ending}" + ("; its last output:" if last_lines else ""), *last_lines]
        )
