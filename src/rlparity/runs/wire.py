"""Jobs and records as bytes: versioned JSON and npz, never pickle."""

import io
import json
import zipfile
import zlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import TypeAdapter

from rlparity.catalogue import build_config
from rlparity.errors import RlparityError
from rlparity.records import (
    Clause,
    Departure,
    Job,
    Pace,
    Record,
    Relabelling,
    Run,
    Shapes,
    Signal,
    Stop,
    Stream,
)

FORMAT_VERSION = 5  # of the exchange with a worker, which may be another installation
LIST_FILES = "files"  # the one request that is not a job
DAMAGED = (OSError, EOFError, KeyError, ValueError, zipfile.BadZipFile, zlib.error)


@dataclass(frozen=True)
class _Header:
    format_version: int
    run: Run | None
    pace: Pace | None
    stop: Stop | None
    versions: dict[str, str]
    shapes: Shapes
    misfit: str | None
    departures: tuple[Departure, ...]
    adopted: tuple[str, ...]
    clauses: tuple[Clause, ...]
    refusals: dict[str, tuple[str, ...]]
    relabelling: Relabelling | None
    notes: tuple[str, ...]
    streams: dict[Signal, tuple[str, ...]]  # their columns; the arrays are stored beside the header
    tensors: list[str]


_HEADER = TypeAdapter(_Header)


def encode_job(job: Job) -> str:
    configs = {"config": job.config.settings(), "reference": job.reference.settings()}
    return json.dumps({"format_version": FORMAT_VERSION, **vars(job), **configs})


def decode_job(text: str) -> Job:
    fields = json.loads(text)
    _require_format(fields.pop("format_version"))
    configs = {key: build_config(fields[key]) for key in ("config", "reference")}
    return Job(**fields | configs | {"allowed": tuple(fields["allowed"])})


def encode_record(record: Record) -> bytes:
    columns = {signal: stream.columns for signal, stream in record.streams.items()}
    fields: dict[str, Any] = vars(record) | {"streams": columns, "tensors": list(record.tensors)}
    arrays = {"header": np.frombuffer(_HEADER.dump_json(_Header(FORMAT_VERSION, **fields)), dtype=np.uint8)}
    for signal, stream in record.streams.items():
        arrays |= {f"{signal} values": stream.values, f"{signal} clock": stream.clock}
    arrays |= {f"tensor {index}": tensor for index, tensor in enumerate(record.tensors.values())}
    content = io.BytesIO()
    np.savez(content, **arrays)  # type: ignore[arg-type]
    return content.getvalue()


def decode_record(content: bytes) -> Record:
    with np.load(io.BytesIO(content), allow_pickle=False) as arrays:
        fields = vars(_HEADER.validate_json(arrays["header"].tobytes())).copy()
        _require_format(fields.pop("format_version"))
        fields["streams"] = {
            signal: Stream(arrays[f"{signal} values"], arrays[f"{signal} clock"], columns)
            for signal, columns in fields["streams"].items()
        }
        fields["tensors"] = {name: arrays[f"tensor {index}"] for index, name in enumerate(fields["tensors"])}
    return Record(**fields)


def read_record(path: Path) -> Record | None:
    try:
        return decode_record(path.read_bytes())
    except DAMAGED:
        return None  # or absent: the job runs again


def _require_format(version: int) -> None:
    if version != FORMAT_VERSION:
        raise RlparityError(
            f"two releases of rlparity meet (formats {version} and {FORMAT_VERSION}); "
            "install the same in both environments"
        )
