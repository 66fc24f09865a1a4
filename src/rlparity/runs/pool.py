"""Runs jobs on this machine's cores, each in a warm worker of its backend."""

import os
import tempfile
import threading
from collections.abc import Hashable, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from pathlib import Path
from typing import Self

from tqdm import tqdm

from rlparity.errors import RlparityError
from rlparity.flags import DEFAULT_TIMEOUT
from rlparity.records import Job, Record
from rlparity.runs.process import Reply, WorkerProcess
from rlparity.runs.store import Store, cache_folder

# Importing a framework takes seconds, so a few workers wait while the other backend has the cores.
SPARE_WORKERS = 2


def available_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class Pool:
    """`session` is a folder that other processes of the same command share, as under pytest-xdist."""

    def __init__(
        self,
        jobs: int | None = None,
        fresh: bool = False,
        progress: bool = False,
        session: Path | None = None,
        timeout: float | None = None,
    ) -> None:
        cache = None if fresh else cache_folder()
        self._jobs = jobs or available_cores()
        self._progress, self._timeout = progress, timeout or DEFAULT_TIMEOUT
        self._scratch = tempfile.TemporaryDirectory(prefix="rlparity-")
        self._store = Store(session or Path(self._scratch.name), cache)
        self._lock = threading.Lock()
        self._idle: dict[WorkerProcess, Hashable] = {}  # with what each serves, longest idle first
        self._busy: set[WorkerProcess] = set()
        self._aborted = threading.Event()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_exception: object) -> None:
        while self._idle:
            self._idle.popitem()[0].close()
        self._scratch.cleanup()

    @property
    def reused(self) -> int:
        """How many records came from the cache."""
        return len(self._store.reused)

    def run(self, jobs: Sequence[Job], label: str | None) -> dict[Job, Record]:
        """`label` names the progress bar. The first error, or Ctrl-C, ends the jobs still running."""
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
                    threads.submit(self._store.fetch, job, self._compute, self._aborted.is_set): job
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
        with self._lock:
            self._aborted.set()
            for worker in self._busy:
                worker.kill()

    def worker_key(self, job: Job) -> Hashable:
        """A worker serves one backend, so that no side can change the other's global state."""
        # An audit chooses MuJoCo's renderer, which it can do only before any other job has imported MuJoCo.
        return self._code_of(job), job.python, job.kind == "task"

    def _code_of(self, job: Job) -> str:
        return job.backend

    def _compute(self, job: Job) -> Reply:
        worker = self._take_worker(job)
        try:
            reply = worker.run(job, self._timeout)
        except BaseException:
            self._release(worker, job, healthy=False)
            raise
        self._release(worker, job, healthy=True)
        return reply

    def _take_worker(self, job: Job) -> WorkerProcess:
        with self._lock:
            if self._aborted.is_set():
                raise RlparityError("cancelled")
            worker = next((worker for worker, key in self._idle.items() if key == self.worker_key(job)), None)
            if worker:
                del self._idle[worker]
            else:
                if len(self._idle) + len(self._busy) >= self._jobs + SPARE_WORKERS:
                    del self._idle[oldest := next(iter(self._idle))]
                    oldest.close()
                worker = WorkerProcess(job.python, Path(self._scratch.name))
            self._busy.add(worker)
            return worker

    def _release(self, worker: WorkerProcess, job: Job, healthy: bool) -> None:
        with self._lock:
            self._busy.remove(worker)
            if healthy and not self._aborted.is_set():
                self._idle[worker] = self.worker_key(job)
            else:
                worker.close()


class CataloguePool(Pool):
    """For the planted faults, which are many classes of a few modules: those of one module share a worker."""

    def _code_of(self, job: Job) -> str:
        return job.backend.rpartition(":")[0] or job.backend
