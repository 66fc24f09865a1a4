"""Runs jobs side by side, on this machine's cores or on a cluster, and none of them twice."""

import contextlib
import importlib.util
import os
import threading
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, as_completed, wait
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tqdm import tqdm

from rlparity.core.errors import RlparityError
from rlparity.core.flags import DEFAULT_TIMEOUT
from rlparity.core.records import Job, Record
from rlparity.core.user_code import is_built_in
from rlparity.execution.cache import Cache, Store
from rlparity.execution.process import Submission, Workers, Workspace
from rlparity.execution.scratch import Scratch
from rlparity.execution.termination import unwinding_on_sigterm

if TYPE_CHECKING:
    from rlparity.execution.cluster import Cluster


@dataclass(frozen=True, kw_only=True)
class Running:
    """How jobs are run. The first fields are the flags of the same names."""

    jobs: int | None = None
    fresh: bool = False
    resume: bool = False
    timeout: float | None = None
    scheduler: str | None = None
    progress: bool = False
    starter: str = "command"  # or "pytest"; each resumes only its own grids
    python_path: tuple[str, ...] = ()  # folders that users' code needs, beside those of PYTHONPATH

    def __post_init__(self) -> None:
        if self.fresh and self.resume:
            raise RlparityError("--resume reads the cache, which --fresh bypasses; drop one of them")


def available_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class Slots(contextlib.ExitStack):
    """A thread for each job that may run at once, on this machine's cores or on a cluster's workers."""

    def __init__(self, running: Running, patience: float) -> None:
        super().__init__()
        self._cluster = None if running.scheduler is None else connect(running.scheduler, patience)
        self._jobs = running.jobs or (self._cluster.jobs_at_once if self._cluster else available_cores())
        self._aborted = threading.Event()
        self._threads = ThreadPoolExecutor(self._jobs)

    def _stop(self, futures: Iterable[Future[Any]], interrupt: Callable[[], None] = lambda: None) -> None:
        """Ends these jobs, whether they are running or waiting."""
        if running := [future for future in futures if not (future.cancel() or future.done())]:
            self._aborted.set()
            interrupt()
            wait(running)
            self._aborted.clear()


class Pool(Slots):
    """`session` is a folder that other processes of the same command share, as under pytest-xdist."""

    def __init__(self, running: Running, session: Path | None = None) -> None:
        path = os.pathsep.join(filter(None, [os.environ.get("PYTHONPATH"), *running.python_path]))
        self._workspace = Workspace(Path.cwd(), path) if running.python_path else None
        cache = None if running.fresh else Cache()
        self._progress, self._timeout = running.progress, running.timeout or DEFAULT_TIMEOUT
        super().__init__(running, self._timeout)
        self._workers = self._cluster or Workers(self._jobs)
        self.enter_context(unwinding_on_sigterm())
        scratch = self.enter_context(contextlib.closing(Scratch())).path
        self.callback(self._workers.close)
        self.store = Store(
            session or scratch, cache, self._cluster is not None, running.resume, running.starter
        )
        self.enter_context(self._threads)
        self._started: dict[Job, Future[Record]] = {}
        self.callback(self.abort)

    def run(self, jobs: Sequence[Job], label: str | None, later: Sequence[Job] = ()) -> dict[Job, Record]:
        """`label` names the progress bar. The first error, Ctrl-C or SIGTERM ends the jobs still running.

        Cores that `jobs` leave idle start on `later`, whose records and errors wait until they are asked for.
        """
        wanted = sorted(dict.fromkeys(jobs), key=lambda job: (job.backend, job.python or ""))
        is_shown = label and self._progress
        try:
            # Waiting jobs make way. Finished ones are in the store, unless they failed.
            self._started = {
                job: future
                for job, future in self._started.items()
                if not future.cancel() and (not future.done() or future.exception())
            }
            for job in (*wanted, *later):
                if job not in self._started:
                    self._started[job] = self._threads.submit(self._fetch, job)
            with tqdm(total=len(wanted), desc=label, unit="job", leave=False, disable=not is_shown) as bar:
                for future in as_completed(self._started[job] for job in wanted):
                    future.result()
                    bar.update()
        except BaseException:
            self.abort()
            raise
        return {job: self._started[job].result() for job in wanted}

    def abort(self) -> None:
        """Ends every job that is running or waiting."""
        started, self._started = self._started, {}
        self._stop(started.values(), self._workers.interrupt)

    def _fetch(self, job: Job) -> Record:
        return self.store.fetch(job, self._compute, self._aborted.is_set)

    def _code_of(self, job: Job) -> str:
        """A worker serves one backend, so that no side can change the other's global state."""
        return job.config.env_id if job.kind in ("starts", "episodes") else job.backend

    def _compute(self, job: Job) -> bytes:
        # An audit chooses MuJoCo's renderer, which it can do only before any other job has imported MuJoCo.
        serves = self._code_of(job), job.python, job.config.device, job.kind == "task"
        workspace = None if is_built_in(job.backend) else self._workspace
        return self._workers.run(Submission(job, serves, self._timeout, workspace), self._aborted.is_set)


def connect(address: str, patience: float) -> "Cluster":
    if importlib.util.find_spec("distributed") is None:
        raise RlparityError('--scheduler needs Dask; run: pip install "rlparity[dask]"')
    from rlparity.execution.cluster import Cluster

    return Cluster(address, patience)
