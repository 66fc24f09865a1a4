"""Records that outlive a command. Each lists the files that it came from, and holds until one changes."""

import contextlib
import hashlib
import io
import json
import os
import re
import stat
import zipfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import platformdirs

from rlparity.errors import RlparityError
from rlparity.files import require_writable, write_atomically
from rlparity.records import Job, Record
from rlparity.runs.process import Reply
from rlparity.runs.used_files import is_installed
from rlparity.runs.wire import DAMAGED, read_record

CACHE_VARIABLE = "RLPARITY_CACHE_DIR"
RECORD_NAME = re.compile(r"[0-9a-f]{64}\.npz")
JOB, STAMPS = "job.json", "stamps.json"  # beside the arrays in a record's zip


@dataclass(frozen=True)
class Entry:
    path: Path
    size: int
    backend: str | None  # None for a damaged record, or one of an earlier release
    kind: str | None


def cache_folder() -> Path:
    folder = Path(os.environ.get(CACHE_VARIABLE) or platformdirs.user_cache_dir("rlparity"))
    return require_writable(folder, f"the environment variable {CACHE_VARIABLE}")


class Cache:
    def __init__(self) -> None:
        self.folder = cache_folder()
        self._stamps: dict[str, str | None] = {}

    def look_again(self) -> None:
        """A grid's records list the same thousands of files, so each is looked at once for all."""
        self._stamps = {}

    def get(self, name: str) -> Record | None:
        if (stamps := _member(self.folder / name, STAMPS)) is None:
            return None
        self._stamps |= {file: _stamp(file) for file in stamps.keys() - self._stamps}
        return read_record(self.folder / name) if stamps.items() <= self._stamps.items() else None

    def put(self, name: str, job: Job, reply: Reply) -> None:
        stamps = {file: _stamp(file) for file in reply.files}
        if any(_changed_since(file, reply.started) for file, stamp in stamps.items() if stamp):
            return  # the worker may have read it before the edit
        content = io.BytesIO(reply.content)
        with zipfile.ZipFile(content, "a", zipfile.ZIP_DEFLATED) as archive:
            archive.writestr(JOB, json.dumps({"backend": job.backend, "kind": job.kind}))
            archive.writestr(STAMPS, json.dumps(stamps))
        write_atomically(self.folder / name, content.getvalue())

    def entries(self) -> Iterator[Entry]:
        """The folder may be one that the user also keeps other things in."""
        for path in self.folder.iterdir():
            if RECORD_NAME.fullmatch(path.name):
                job = _member(path, JOB) or {}
                yield Entry(path, path.stat().st_size, job.get("backend"), job.get("kind"))

    def remove(self, entry: Entry) -> None:
        try:
            entry.path.unlink(missing_ok=True)
        except OSError as error:
            raise RlparityError(f"cannot remove {entry.path}: {error.strerror}") from error


def _member(path: Path, name: str) -> Any:
    with contextlib.suppress(*DAMAGED), zipfile.ZipFile(path) as archive:
        return json.loads(archive.read(name))
    return None


def _stamp(file: str) -> str | None:
    """None where there is no file."""
    try:
        status = os.stat(file)  # noqa: PTH116 - twice as fast
        if not stat.S_ISREG(status.st_mode):
            return None
        if is_installed(file) or not file.endswith(".py"):  # too many or too large to read each time
            return f"{status.st_size} {status.st_mtime_ns}"
        source = Path(file).read_bytes()
    except OSError:
        return None
    # Settings in environment variables are as much an edit, and the source has to name them.
    named = {word.decode() for word in re.findall(rb"""(?<=["'])\w+(?=["'])""", source)}
    variables = sorted(item for item in os.environ.items() if item[0] in named)
    return hashlib.sha256(source + json.dumps(variables).encode()).hexdigest()


def _changed_since(file: str, moment: int) -> bool:
    with contextlib.suppress(OSError):
        return Path(file).stat().st_ctime_ns >= moment
    return True
