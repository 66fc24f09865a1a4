"""This machine's worker processes, as their parent sees them. They are kept warm between jobs."""

import contextlib
import json
import os
import select
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rlparity.core import user_code
from rlparity.core.errors import RlparityError, show_frames
from rlparity.core.records import Job
from rlparity.core.secrets import masked
from rlparity.execution.scratch import Scratch
from rlparity.execution.termination import start_tied
from rlparity.execution.wire import encode_job

WORKER_PROGRAM = "rlparity.checks.worker"
WORKER_VARIABLE = "RLPARITY_WORKER"
WORKER_ENVIRONMENT = {
    WORKER_VARIABLE: "1",
    # One thread each: sums then have one order, so a record does not depend on the number of cores.
    "OMP_NUM_THREADS": "1",
    "MKL_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    "VECLIB_MAXIMUM_THREADS": "1",
    "TF_NUM_INTRAOP_THREADS": "1",
    "TF_NUM_INTEROP_THREADS": "1",
    "KERAS_BACKEND": "tensorflow",
    "PYTHONHASHSEED": "0",
    "TF_CPP_MIN_LOG_LEVEL": "2",
}
_ON_A_GPU = {
    "CUBLAS_WORKSPACE_CONFIG": ":4096:8",  # with which cuBLAS repeats its results
    # Otherwise the first worker takes all the GPU's memory.
    "TF_FORCE_GPU_ALLOW_GROWTH": "true",
    "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
}
_TF32_SWITCHES = ("NVIDIA_TF32_OVERRIDE", "TORCH_ALLOW_TF32_CUBLAS_OVERRIDE")
DEVICE_ENVIRONMENTS = {
    "cpu": {"CUDA_VISIBLE_DEVICES": "-1"},
    "cuda": _ON_A_GPU | dict.fromkeys(_TF32_SWITCHES, "0") | {"JAX_DEFAULT_MATMUL_PRECISION": "highest"},
    "cuda-tf32": _ON_A_GPU | dict.fromkeys(_TF32_SWITCHES, "1"),
}
LOG_LINES_SHOWN = 5
POLL_SECONDS = 0.25
IMPORT_PATIENCE = 3  # times the limit of a call: a framework's first import compiles thousands of files

# Importing a framework takes seconds, so a few workers wait while the other backend has the cores.
SPARE_WORKERS = 2


@dataclass(frozen=True)
class Workspace:
    """Where a worker finds a user's files."""

    folder: Path
    python_path: str


class WorkerProcess:
    def __init__(self, python: str | None, device: str, scratch: Path, workspace: Workspace | None) -> None:
        self._folder = Path(tempfile.mkdtemp(dir=scratch))
        (self._folder / user_code.BOARD).write_bytes(b" " * user_code.BOARD_SIZE)
        with (self._folder / "log.txt").open("wb") as log:
            try:
                self._process, self._lifeline = start_tied(
                    [python or sys.executable, "-P", "-m", WORKER_PROGRAM, self._folder],
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                    stderr=log,
                    cwd=workspace.folder if workspace else None,
                    env=os.environ
                    | WORKER_ENVIRONMENT
                    | DEVICE_ENVIRONMENTS[device]
                    | ({"PYTHONPATH": workspace.python_path} if workspace else {}),
                    text=True,
                )
            except OSError as error:
                raise RlparityError(f"cannot start {python or sys.executable}: {error.strerror}") from error
        self._has_replied = False

    def run(self, job: Job, timeout: float) -> bytes:
        """`timeout` limits each call into the learner, not the job."""
        reply = self._ask(job, timeout)
        if "error" not in reply:
            return (self._folder / "record.npz").read_bytes()
        reply["error"] = masked(reply["error"])  # it may quote a user's exception or output
        name = job.config.env_id if job.kind in ("task", "starts", "episodes") else job.backend
        name += f" in {job.python}" if job.python else ""
        # These only import the backend and play the environment, and those errors name themselves.
        if job.kind in ("golden", "task", "trial") and not (job.python or "lost" in reply):
            raise RlparityError(reply["error"])
        if job.kind not in ("golden", "task", "trial", "starts", "episodes"):
            name += f" ({job.kind}, seed {job.seed})"
        raise RlparityError(f"{name}: {reply['error']}")

    def kill(self) -> None:
        """Ends the worker and any process that a learner started. Safe from any thread."""
        if self._process.returncode is None:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self._process.pid, signal.SIGKILL)

    def close(self) -> None:
        self.kill()
        with contextlib.suppress(BrokenPipeError), self._lifeline, self._process:
            pass  # leaving closes the pipes and waits

    def _ask(self, job: Job, timeout: float) -> dict[str, Any]:
        assert self._process.stdin is not None
        assert self._process.stdout is not None
        with contextlib.suppress(BrokenPipeError):  # a dead worker is reported below, with its log
            print(encode_job(job), file=self._process.stdin, flush=True)
        watched, since = ("", ""), time.monotonic()
        while not select.select([self._process.stdout], [], [], POLL_SECONDS)[0]:
            if (call := user_code.call_in_progress(self._folder)) != watched:
                watched, since = call, time.monotonic()
            limit = timeout * (IMPORT_PATIENCE if call[1] == user_code.IMPORT else 1)
            if call[1] and time.monotonic() - since > limit:
                return {"lost": True, "error": self._describe_hang(call[1], limit)}
        try:
            reply: dict[str, Any] = json.loads(self._process.stdout.readline())
        except ValueError:
            return {"lost": True, "error": self._describe_death(job)}
        self._has_replied = True
        return reply

    def _describe_hang(self, call: str, limit: float) -> str:
        self._process.send_signal(user_code.SHOW_STACK)
        time.sleep(POLL_SECONDS)
        frames = show_frames(user_code.read_stack(self._folder))
        return f"{call} did not return within {limit:g} s; if it only needs longer, raise --timeout{frames}"

    def _describe_death(self, job: Job) -> str:
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(timeout=5)
        self.kill()
        status, (_, call) = self._process.wait(), user_code.call_in_progress(self._folder)
        ending = f"was ended by signal {-status}" if status < 0 else f"exited with status {status}"
        ending += f" during {call}" if call else ""
        if job.python and not (call or self._has_replied):
            ending += (
                f" at its start; {job.python} should be Python 3.11 or later with this rlparity installed"
            )
        last_lines = (self._folder / "log.txt").read_text(errors="replace").splitlines()[-LOG_LINES_SHOWN:]
        return "\n  ".join(
            [f"the worker {ending}" + ("; its last output:" if last_lines else ""), *last_lines]
        )


@dataclass(frozen=True)
class Submission:
    job: Job
    serves: Hashable  # jobs may share a worker if this and the workspace are equal
    timeout: float
    workspace: Workspace | None = None  # None: where the command itself runs


class Workers:
    def __init__(self, at_once: int) -> None:
        self._most = at_once + SPARE_WORKERS
        self._scratch = Scratch()
        self._lock = threading.Lock()
        self._idle: dict[WorkerProcess, Submission] = {}  # with its last submission, longest idle first
        self._busy: dict[WorkerProcess, Submission] = {}

    def run(self, submission: Submission, cancelled: Callable[[], bool]) -> bytes:
        worker = self._take(submission, cancelled)
        healthy = False
        try:
            record = worker.run(submission.job, submission.timeout)
            healthy = True
            return record
        finally:
            with self._lock:
                del self._busy[worker]
                if healthy and not cancelled():
                    self._idle[worker] = submission
                else:
                    worker.close()

    def interrupt(self, workspace: Workspace | None = None) -> None:
        with self._lock:
            for worker, submission in self._busy.items():
                if workspace in (None, submission.workspace):
                    worker.kill()

    def dismiss(self, workspace: Workspace | None = None) -> None:
        with self._lock:
            for worker in [
                worker
                for worker, submission in self._idle.items()
                if workspace in (None, submission.workspace)
            ]:
                del self._idle[worker]
                worker.close()

    def close(self) -> None:
        self.dismiss()
        self._scratch.close()

    def _take(self, submission: Submission, cancelled: Callable[[], bool]) -> WorkerProcess:
        with self._lock:
            if cancelled():
                raise RlparityError("cancelled")
            for worker, last in self._idle.items():
                if (last.serves, last.workspace) == (submission.serves, submission.workspace):
                    del self._idle[worker]
                    break
            else:
                if self._idle and len(self._idle) + len(self._busy) >= self._most:
                    del self._idle[oldest := next(iter(self._idle))]
                    oldest.close()
                worker = WorkerProcess(
                    submission.job.python,
                    submission.job.config.device,
                    self._scratch.path,
                    submission.workspace,
                )
            self._busy[worker] = submission
            return worker
