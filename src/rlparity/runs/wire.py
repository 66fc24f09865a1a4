"""Jobs and records as bytes: versioned JSON and npz, never pickle."""

import io
import json
from dataclasses import dataclass

import numpy as np
from pydantic import TypeAdapter

from rlparity.catalogue import build_config
from rlparity.errors import RlparityError
from rlparity.records import Array, Job, Record, Run, Signal, Stop, Stream

FORMAT_VERSION = 1


@dataclass(frozen=True)
class _Header:
    format_version: int
    run: Run | None
    stop: Stop | None
    versions: dict[str, str]
    columns: dict[Signal, tuple[str, ...]]


_HEADER = TypeAdapter(_Header)


def encode_job(job: Job) -> str:
    configs = {"config": job.config.settings(), "reference": job.reference.settings()}
    return json.dumps({"format_version": FORMAT_VERSION, **vars(job), **configs})


def decode_job(text: str) -> Job:
    fields = json.loads(text)
    _require_format(fields.pop("format_version"))
    return Job(**fields | {key: build_config(fields[key]) for key in ("config", "reference")})


def encode_record(record: Record) -> bytes:
    columns = {signal: stream.columns for signal, stream in record.streams.items()}
    header = _HEADER.dump_json(_Header(FORMAT_VERSION, record.run, record.stop, record.versions, columns))
    arrays: dict[str, Array] = {"header": np.frombuffer(header, dtype=np.uint8)}
    for signal, stream in record.streams.items():
        arrays |= {f"{signal} values": stream.values, f"{signal} clock": stream.clock}
    content = io.BytesIO()
    np.savez(content, **arrays)  # type: ignore[arg-type]
    return content.getvalue()


def decode_record(content: bytes) -> Record:
    with np.load(io.BytesIO(content), allow_pickle=False) as arrays:
        header = _HEADER.validate_json(arrays["header"].tobytes())
        _require_format(header.format_version)
        streams = {
            signal: Stream(arrays[f"{signal} values"], arrays[f"{signal} clock"], columns)
            for signal, columns in header.columns.items()
        }
    return Record(header.run, streams, header.stop, header.versions)


def _require_format(version: int) -> None:
    if version != FORMAT_VERSION:
        raise RlparityError(f"a worker speaks format {version}, not {FORMAT_VERSION}; reinstall rlparity")
