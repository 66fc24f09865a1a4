"""Runs jobs side by side, on this machine's cores or on a cluster, and none of them twice."""

import contextlib
import importlib.util
import os
import tempfile
import threading
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from pathlib import Path
from typing import TYPE_CHECKING

from tqdm import tqdm

from rlparity.errors import RlparityError
from rlparity.flags import DEFAULT_TIMEOUT
from rlparity.records import Job, Record
from rlparity.runs.cache import Cache
from rlparity.runs.store import Store
from rlparity.runs.termination import unwinding_on_sigterm
from rlparity.runs.workers import Order, Workers

if TYPE_CHECKING:
    from rlparity.runs.cluster import Cluster


def available_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class Pool(contextlib.ExitStack):
    """`session` is a folder that other processes of the same command share, as under pytest-xdist."""

    def __init__(
        self,
        jobs: int | None = None,
        fresh: bool = False,
        progress: bool = False,
        session: Path | None = None,
        timeout: float | None = None,
        scheduler: str | None = None,
        resume: bool = False,
    ) -> None:
        if fresh and resume:
            raise RlparityError("--resume reads the cache, which --fresh bypasses; drop one of them")
        super().__init__()
        cache = None if fresh else Cache()
        self._progress, self._timeout = progress, timeout or DEFAULT_TIMEOUT
        self._cluster = None if scheduler is None else _connect(scheduler, self._timeout)
        self._jobs = jobs or (self._cluster.jobs_at_once if self._cluster else available_cores())
        self._workers = self._cluster or Workers(self._jobs)
        self.enter_context(unwinding_on_sigterm())
        scratch = self.enter_context(tempfile.TemporaryDirectory(prefix="rlparity-"))
        self.callback(self._workers.close)
        self.store = Store(session or Path(scratch), cache, scheduler is not None, resume)
        self._aborted = threading.Event()

    def run(self, jobs: Sequence[Job], label: str | None) -> dict[Job, Record]:
        """`label` names the progress bar. The first error, Ctrl-C or SIGTERM ends the jobs still running."""
        self._aborted.clear()
        by_backend = sorted(dict.fromkeys(jobs), key=lambda job: (job.backend, job.python or ""))
        with (
            tqdm(
                total=len(by_backend),
                desc=label,
                unit="job",
                leave=False,
                disable=not (label and self._progress),
            ) as bar,
            ThreadPoolExecutor(self._jobs) as threads,
        ):
            try:
                futures = {
                    threads.submit(self.store.fetch, job, self._compute, self._aborted.is_set): job
                    for job in by_backend
                }
                records = {}
                for future in as_completed(futures):
                    records[futures[future]] = future.result()
                    bar.update()
            except BaseException:
                self.abort()
                threads.shutdown(cancel_futures=True)
                raise
        return records

    def abort(self) -> None:
        self._aborted.set()
        self._workers.interrupt()

    def _code_of(self, job: Job) -> str:
        """A worker serves one backend, so that no side can change the other's global state."""
        return job.backend

    def _compute(self, job: Job) -> bytes:
        # An audit chooses MuJoCo's renderer, which it can do only before any other job has imported MuJoCo.
        serves = self._code_of(job), job.python, job.config.device, job.kind == "task"
        return self._workers.run(Order(job, serves, self._timeout), self._aborted.is_set)


class CataloguePool(Pool):
    """For the planted faults, which are many classes of a few modules: those of one module share a worker."""

    def _code_of(self, job: Job) -> str:
        return job.backend.rpartition(":")[0] or job.backend


def _connect(address: str, patience: float) -> "Cluster":
    if importlib.util.find_spec("distributed") is None:
        raise RlparityError('--scheduler needs Dask; run: pip install "rlparity[dask]"')
    from rlparity.runs.cluster import Cluster

    return Cluster(address, patience)
