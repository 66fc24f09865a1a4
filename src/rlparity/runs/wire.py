"""Jobs and records as bytes: versioned JSON and npz, never pickle."""

import dataclasses
import io
import json
import zipfile
import zlib
from pathlib import Path

import numpy as np
from pydantic import TypeAdapter

from rlparity.catalogue import build_config
from rlparity.errors import RlparityError
from rlparity.records import Job, Record, Signal, Stream

FORMAT_VERSION = 6  # of the exchange with a worker, which may be another installation
DAMAGED = (OSError, EOFError, KeyError, ValueError, zipfile.BadZipFile, zlib.error)
_PLAIN_FIELDS = TypeAdapter(Record)  # the arrays are stored beside these


def encode_job(job: Job) -> str:
    configs = {"config": job.config.settings(), "reference": job.reference.settings()}
    return json.dumps({"format_version": FORMAT_VERSION, **vars(job), **configs})


def decode_job(text: str) -> Job:
    fields = json.loads(text)
    _require_format(fields.pop("format_version"))
    configs = {key: build_config(fields[key]) for key in ("config", "reference")}
    return Job(**fields | configs | {"allowed": tuple(fields["allowed"])})


def encode_record(record: Record) -> bytes:
    header = {
        "format_version": FORMAT_VERSION,
        "fields": dataclasses.asdict(dataclasses.replace(record, streams={}, tensors={})),
        "streams": {signal: stream.columns for signal, stream in record.streams.items()},
        "tensors": list(record.tensors),
    }
    arrays = {"header": np.frombuffer(json.dumps(header).encode(), dtype=np.uint8)}
    for signal, stream in record.streams.items():
        arrays |= {f"{signal} values": stream.values, f"{signal} clock": stream.clock}
    arrays |= {f"tensor {index}": tensor for index, tensor in enumerate(record.tensors.values())}
    content = io.BytesIO()
    np.savez(content, **arrays)  # type: ignore[arg-type]
    return content.getvalue()


def decode_record(content: bytes) -> Record:
    with np.load(io.BytesIO(content), allow_pickle=False) as arrays:
        header = json.loads(arrays["header"].tobytes())
        _require_format(header["format_version"])
        streams = {
            Signal(signal): Stream(arrays[f"{signal} values"], arrays[f"{signal} clock"], tuple(columns))
            for signal, columns in header["streams"].items()
        }
        tensors = {name: arrays[f"tensor {index}"] for index, name in enumerate(header["tensors"])}
    record = _PLAIN_FIELDS.validate_python(header["fields"])
    return dataclasses.replace(record, streams=streams, tensors=tensors)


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
