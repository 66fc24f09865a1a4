"""Runs jobs on this machine's cores, each in a warm worker of its backend."""

import os
import tempfile
import threading
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from pathlib import Path
from typing import Self

from tqdm import tqdm

from rlparity.errors import RlparityError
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
    ) -> None:
        cache = None if fresh else cache_folder()
        self._jobs = jobs or available_cores()
        self._progress = progress
        self._scratch = tempfile.TemporaryDirectory(prefix="rlparity-")
        self._store = Store(session or Path(self._scratch.name), cache)
        self._lock = threading.Lock()
        self._idle: list[WorkerProcess] = []
        self._busy: set[WorkerProcess] = set()
        self._aborted = threading.Event()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_exception: object) -> None:
        while self._idle:
            self._idle.pop().close()
        self._scratch.cleanup()

    @property
    def reused(self) -> int:
        """How many records came from the cache."""
        return len(self._store.reused)

    def run(self, jobs: Sequence[Job], label: str | None) -> dict[Job, Record]:
        """`label` names the progress bar. The first error, or Ctrl-C, ends the jobs still running."""
        self._aborted.clear()
        by_backend = sorted(dict.fromkeys(jobs), key=lambda job: job.backend)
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
                self._abort()
                threads.shutdown(cancel_futures=True)
                raise
        return records

    def _abort(self) -> None:
        with self._lock:
            self._aborted.set()
            for worker in self._busy:
                worker.kill()

    def _compute(self, job: Job) -> Reply:
        worker = self._take_worker(job.backend)
        try:
            reply = worker.run(job)
        except BaseException:
            self._release(worker, healthy=False)
            raise
        self._release(worker, healthy=True)
        return reply

    def _take_worker(self, backend: str) -> WorkerProcess:
        with self._lock:
            if self._aborted.is_set():
                raise RlparityError("cancelled")
            worker = next((worker for worker in self._idle if worker.backend == backend), None)
            if worker:
                self._idle.remove(worker)
            else:
                if len(self._idle) + len(self._busy) >= self._jobs + SPARE_WORKERS:
                    self._idle.pop(0).close()
                worker = WorkerProcess(backend, Path(self._scratch.name))
            self._busy.add(worker)
            return worker

    def _release(self, worker: WorkerProcess, healthy: bool) -> None:
        with self._lock:
            self._busy.remove(worker)
            if healthy and not self._aborted.is_set():
                self._idle.append(worker)
            else:
                worker.close()
