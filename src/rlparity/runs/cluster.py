"""Runs jobs on a Dask cluster."""

import contextlib
import dataclasses
import threading
import time
import uuid
from collections.abc import Callable
from concurrent.futures import CancelledError
from typing import Any

import distributed

from rlparity.backends import is_built_in
from rlparity.errors import RlparityError
from rlparity.runs import node
from rlparity.runs.parcel import Parcel, pack
from rlparity.runs.process import POLL_SECONDS
from rlparity.runs.wire import decode_record, encode_job
from rlparity.runs.workers import Order, Workers

CONNECTING_SECONDS = 10
LEAST_JOBS_AT_ONCE = 128  # more than there are threads, so that workers which join later find work
LOST = (OSError, CancelledError, distributed.KilledWorker)


class Cluster:
    def __init__(self, address: str, patience: float) -> None:
        """`patience` is how long the cluster may be without a worker."""
        self._address, self._patience = address, patience
        try:
            if not address:  # for which Dask would start a cluster of its own
                raise ValueError("the address is empty")
            self._client = distributed.Client(
                address, timeout=min(patience, CONNECTING_SECONDS), set_as_default=False
            )
        except (OSError, ValueError) as error:
            raise RlparityError(
                f"no Dask scheduler answers at {address!r} ({error}); "
                "give the address that `dask scheduler` prints, such as tcp://127.0.0.1:8786"
            ) from error
        self._installation = node.installation()
        try:
            self._require_like_workers()
        except BaseException:
            self._client.close()
            raise
        self.jobs_at_once: int = max(LEAST_JOBS_AT_ONCE, sum(self._client.nthreads().values()))
        self._here, self._lock = Workers(at_once=1), threading.Lock()
        self._parcels: dict[tuple[str, ...], Parcel] = {}

    def run(self, order: Order, cancelled: Callable[[], bool]) -> bytes:
        job = order.job
        if job.python:
            raise RlparityError(
                "a cluster runs jobs in its own Python; drop --scheduler, or --python-a and -b"
            )
        parcel = self._parcel(order, cancelled)
        arguments = encode_job(job), repr(order.serves), order.timeout, parcel, self._installation
        try:
            future = self._client.submit(node.run, *arguments, key=f"rlparity-{job.kind}-{uuid.uuid4().hex}")
            answer = self._await(future, cancelled)
        except LOST as error:
            raise RlparityError(
                f"the cluster at {self._address} lost a job of {job.backend} ({job.kind}, seed {job.seed}): "
                f"{error}; run the command again once the cluster is up"
            ) from error
        except ImportError as error:
            raise RlparityError(
                f"a Dask worker cannot import rlparity ({error}); install it there"
            ) from error
        if isinstance(answer, str):
            raise RlparityError(answer)
        return answer

    def interrupt(self) -> None:
        self._here.interrupt()
        with self._lock:
            names = [parcel["name"] for parcel in self._parcels.values()]
            self._parcels.clear()
        if self._client.status == "running":
            with contextlib.suppress(*LOST):
                self._client.run(node.end, names, on_error="ignore")

    def close(self) -> None:
        self.interrupt()
        self._here.close()
        self._client.close()

    def _require_like_workers(self) -> None:
        workers = self._client.scheduler_info(n_workers=-1)["workers"]
        for address, found in self._client.run(
            node.installation, workers=list(workers), on_error="return"
        ).items():
            name = str(workers[address]["name"])
            if isinstance(found, Exception):
                raise RlparityError(f"the Dask worker {name} cannot run rlparity ({found}); install it there")
            node.require_installation(name, found, self._installation)

    def _parcel(self, order: Order, cancelled: Callable[[], bool]) -> Parcel:
        """A short trial on this machine shows which of the user's files a job needs."""
        job = order.job
        key = job.backend, job.config.env_id, job.reference.env_id
        with self._lock:
            if key not in self._parcels:
                files: tuple[str, ...] = ()
                if not is_built_in(job.backend) or ":" in job.config.env_id:
                    trial = Order(dataclasses.replace(job, kind="trial"), key, order.timeout)
                    files = decode_record(self._here.run(trial, cancelled)).files
                self._parcels[key] = pack(job, files)
            return self._parcels[key]

    def _await(self, future: Any, cancelled: Callable[[], bool]) -> bytes | str:
        done, staffed = threading.Event(), time.monotonic()
        future.add_done_callback(lambda _future: done.set())
        while not done.wait(POLL_SECONDS):
            if cancelled():
                future.cancel()
                raise RlparityError("cancelled")
            if time.monotonic() - staffed > self._patience / 2 and self._client.nthreads():
                staffed = time.monotonic()
            if time.monotonic() - staffed > self._patience:
                raise RlparityError(
                    f"the cluster at {self._address} has no worker; start one, or raise --timeout"
                )
        answer: bytes | str = future.result()
        return answer
