"""Jobs and records as bytes: versioned JSON and npz, never pickle."""

import dataclasses
import functools
import io
import json
import threading
import zipfile
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any, get_args

import numpy as np
from pydantic import ConfigDict, TypeAdapter

from rlparity.core.errors import RlparityError
from rlparity.core.presets import build_config
from rlparity.core.records import Array, Job, Record

FORMAT_VERSION = 9  # of the exchange with a worker, which may be another installation
DAMAGED = (OSError, EOFError, KeyError, ValueError, zipfile.BadZipFile, zlib.error)
RECORD_TYPES = {kind.__name__: kind for kind in get_args(Record)}
ARRAY = "__array__"  # in the JSON, the name of an array that is stored beside it
# NumPy reads an array's header with Python's parser, which older releases cannot run in two threads at once.
_ONE_READER = threading.Lock()


def encode_job(job: Job) -> str:
    configs = {"config": job.config.settings(), "reference": job.reference.settings()}
    return json.dumps({"format_version": FORMAT_VERSION, **vars(job), **configs})


def decode_job(text: str) -> Job:
    fields = json.loads(text)
    _require_format(fields.pop("format_version"))
    configs = {key: build_config(fields[key]) for key in ("config", "reference")}
    return Job(**fields | configs | {name: tuple(fields[name]) for name in ("allowed", "skip")})


def encode_record(record: Record, files: Sequence[str] = ()) -> bytes:
    """`files` are the user's own that the job used, which a cluster must be sent."""
    arrays: dict[str, Any] = {}

    def set_aside(array: Array) -> dict[str, str]:
        arrays[name := str(len(arrays))] = array
        return {ARRAY: name}

    header = {"format_version": FORMAT_VERSION, "type": type(record).__name__, "files": files}
    text = json.dumps(header | {"fields": dataclasses.asdict(record)}, default=set_aside)
    content = io.BytesIO()
    np.savez(content, header=np.frombuffer(text.encode(), dtype=np.uint8), **arrays)
    return content.getvalue()


def decode_record(content: bytes) -> Record:
    header = _decode(content)
    return _validator(header["type"]).validate_python([header["fields"]])[0]


def files_used(content: bytes) -> list[str]:
    return list(_decode(content)["files"])


def _decode(content: bytes) -> Any:
    with _ONE_READER, np.load(io.BytesIO(content), allow_pickle=False) as arrays:
        header = json.loads(
            arrays["header"].tobytes(),
            object_hook=lambda part: arrays[part[ARRAY]] if ARRAY in part else part,
        )
    _require_format(header["format_version"])
    return header


@functools.cache
def _validator(name: str) -> TypeAdapter[list[Record]]:
    # Of a list, since pydantic takes no config for a bare dataclass.
    return TypeAdapter(list[RECORD_TYPES[name]], config=ConfigDict(arbitrary_types_allowed=True))  # type: ignore[valid-type]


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
