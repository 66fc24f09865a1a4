"""This machine's worker processes, kept warm between jobs."""

import tempfile
import threading
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from pathlib import Path

from rlparity.errors import RlparityError
from rlparity.records import Job
from rlparity.runs.process import Place, WorkerProcess

# Importing a framework takes seconds, so a few workers wait while the other backend has the cores.
SPARE_WORKERS = 2


@dataclass(frozen=True)
class Order:
    job: Job
    serves: Hashable  # jobs may share a worker if this and the place are equal
    timeout: float
    place: Place | None = None  # None: where the command itself runs


class Workers:
    def __init__(self, at_once: int) -> None:
        self._most = at_once + SPARE_WORKERS
        self._scratch = tempfile.TemporaryDirectory(prefix="rlparity-")
        self._lock = threading.Lock()
        self._idle: dict[WorkerProcess, Order] = {}  # with its last order, longest idle first
        self._busy: dict[WorkerProcess, Order] = {}

    def run(self, order: Order, cancelled: Callable[[], bool]) -> bytes:
        worker = self._take(order, cancelled)
        healthy = False
        try:
            record = worker.run(order.job, order.timeout)
            healthy = True
            return record
        finally:
            with self._lock:
                del self._busy[worker]
                if healthy and not cancelled():
                    self._idle[worker] = order
                else:
                    worker.close()

    def interrupt(self, place: Place | None = None) -> None:
        with self._lock:
            for worker, order in self._busy.items():
                if order.place == place:
                    worker.kill()

    def dismiss(self, place: Place | None = None) -> None:
        with self._lock:
            for worker in [worker for worker, order in self._idle.items() if order.place == place]:
                del self._idle[worker]
                worker.close()

    def close(self) -> None:
        self.dismiss()
        self._scratch.cleanup()

    def _take(self, order: Order, cancelled: Callable[[], bool]) -> WorkerProcess:
        with self._lock:
            if cancelled():
                raise RlparityError("cancelled")
            for worker, last in self._idle.items():
                if (last.serves, last.place) == (order.serves, order.place):
                    del self._idle[worker]
                    break
            else:
                if self._idle and len(self._idle) + len(self._busy) >= self._most:
                    del self._idle[oldest := next(iter(self._idle))]
                    oldest.close()
                worker = WorkerProcess(
                    order.job.python, order.job.config.device, Path(self._scratch.name), order.place
                )
            self._busy[worker] = order
            return worker
