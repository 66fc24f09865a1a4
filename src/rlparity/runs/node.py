"""In a Dask worker: hands each job to a worker process, just as a command does on its own machine."""

import functools
import hashlib
import tempfile
import threading
from pathlib import Path
from typing import Any

import distributed

from rlparity.errors import RlparityError
from rlparity.runs.parcel import Parcel, own_sources, relocate, unpack
from rlparity.runs.process import Place
from rlparity.runs.store import source_hashes
from rlparity.runs.wire import decode_job, decode_record
from rlparity.runs.workers import Order, Workers
from rlparity.versions import installed_versions

_lock = threading.Lock()
_workers = functools.cache(Workers)
# Both by the name of a parcel.
_unpacked: dict[str, tuple[tempfile.TemporaryDirectory[str], Place]] = {}
_ended: set[str] = set()


def installation() -> dict[str, str]:
    """What has to be the same on every machine."""
    digest = hashlib.sha256("".join(source_hashes()).encode()).hexdigest()[:12]
    return installed_versions() | {"rlparity's source": digest}


def require_installation(worker: str, found: dict[str, str], wanted: dict[str, str]) -> None:
    if differences := [
        f"{package} {found.get(package, 'missing')} against {wanted.get(package, 'none')} here"
        for package in wanted | found
        if found.get(package) != wanted.get(package)
    ]:
        raise RlparityError(
            f"the Dask worker {worker} has other packages: {', '.join(differences)}; "
            "install the same versions on it, or take it out of the cluster"
        )


def run(job_text: str, serves: str, timeout: float, parcel: Parcel, wanted: dict[str, str]) -> bytes | str:
    """The record, or else the message of an error."""
    dask_worker = distributed.get_worker()
    try:
        # For each job, since a worker may have joined after the command began.
        require_installation(str(dask_worker.name), installation(), wanted)
        root, place = _unpack_once(parcel)
    except RlparityError as error:
        return str(error)
    job = relocate(decode_job(job_text), parcel["locations"], root)
    try:
        order = Order(job, serves, timeout, place)
        content = _workers(dask_worker.state.nthreads).run(order, lambda: parcel["name"] in _ended)
        # A package that is installed in editable mode is found before the copy in the parcel.
        for source in own_sources(decode_record(content).files if parcel["files"] else ()):
            if source.read_bytes() not in parcel["files"].values():
                raise RlparityError(f"{job.backend} imports {source}, which is not as it is here; update it")
    except RlparityError as error:
        return f"{str(error).replace(str(root), '')}\n  on the Dask worker {dask_worker.name}"
    return content


def _unpack_once(parcel: Parcel) -> tuple[Path, Place]:
    with _lock:
        if parcel["name"] in _ended:
            raise RlparityError("cancelled")
        if parcel["name"] not in _unpacked:
            scratch = tempfile.TemporaryDirectory(prefix="rlparity-")
            _unpacked[parcel["name"]] = scratch, unpack(parcel, Path(scratch.name).resolve())
        scratch, place = _unpacked[parcel["name"]]
        return Path(scratch.name).resolve(), place


def end(parcels: list[str], dask_worker: Any) -> None:
    """Stops the processes that serve these parcels, and removes their files."""
    with _lock:
        _ended.update(parcels)
        for scratch, place in (_unpacked.pop(name) for name in parcels if name in _unpacked):
            _workers(dask_worker.state.nthreads).interrupt(place)
            _workers(dask_worker.state.nthreads).dismiss(place)
            scratch.cleanup()
