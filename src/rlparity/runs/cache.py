"""The folder of records that outlive a command."""

import contextlib
import io
import json
import os
import re
import zipfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import platformdirs

from rlparity.errors import RlparityError
from rlparity.files import require_writable, write_atomically
from rlparity.records import Job
from rlparity.runs.wire import DAMAGED

CACHE_VARIABLE = "RLPARITY_CACHE_DIR"
RECORD_NAME = re.compile(r"[0-9a-f]{64}\.npz")
JOB = "job.json"  # beside the arrays in a record's zip


@dataclass(frozen=True)
class Entry:
    path: Path
    size: int
    backend: str | None  # None for a damaged record, or one of an earlier release
    kind: str | None


class Cache:
    def __init__(self) -> None:
        folder = Path(os.environ.get(CACHE_VARIABLE) or platformdirs.user_cache_dir("rlparity"))
        self.folder = require_writable(folder, f"the environment variable {CACHE_VARIABLE}")

    def put(self, name: str, job: Job, record: bytes) -> None:
        content = io.BytesIO(record)
        with zipfile.ZipFile(content, "a") as archive:
            archive.writestr(JOB, json.dumps({"backend": job.backend, "kind": job.kind}))
        write_atomically(self.folder / name, content.getvalue())

    def entries(self, prefix: str = "") -> Iterator[Entry]:
        """The folder may be one that the user also keeps other things in."""
        for path in self.folder.glob(f"{prefix}*"):
            if RECORD_NAME.fullmatch(path.name):
                job = {}
                with contextlib.suppress(*DAMAGED), zipfile.ZipFile(path) as archive:
                    job = json.loads(archive.read(JOB))
                yield Entry(path, path.stat().st_size, job.get("backend"), job.get("kind"))

    def remove(self, entry: Entry) -> None:
        try:
            entry.path.unlink(missing_ok=True)
        except OSError as error:
            raise RlparityError(f"cannot remove {entry.path}: {error.strerror}") from error
