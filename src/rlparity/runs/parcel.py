"""A user's own files, packed for a machine that shares no disk with this one."""

import dataclasses
import os
import uuid
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TypedDict

from rlparity.errors import RlparityError
from rlparity.files import write_atomically
from rlparity.records import Job
from rlparity.runs.process import Place

LARGEST_PARCEL = 100 * 2**20


class Parcel(TypedDict):
    """Plain values, whose paths are absolute ones of the sender."""

    name: str
    files: dict[str, bytes]
    folder: str
    python_path: list[str]
    locations: dict[str, str]  # from `file.py:Name` as it was given, to the same with its real path


def own_sources(used: Sequence[str]) -> list[Path]:
    return [path for path in map(Path, used) if path.suffix == ".py" and path.is_file()]


def pack(job: Job, used: Sequence[str]) -> Parcel:
    """The modules, and the data that they read from beside them; never hidden files, which may hold keys."""
    sources, files = own_sources(used), filter(Path.is_file, map(Path, used))
    homes = {Path.cwd(), *(source.parent for source in sources)}
    paths = {*sources, *(path for path in files if any(_lies_openly_in(home, path) for home in homes))}
    if sum(path.stat().st_size for path in paths) > LARGEST_PARCEL:
        raise RlparityError(
            f"{job.backend} reads over {LARGEST_PARCEL // 2**20} MB, too much to send with each job; "
            f"move {max(paths, key=lambda path: path.stat().st_size)} into a package that the workers have"
        )
    given = (text.rpartition(":") for text in (job.backend, job.config.env_id, job.reference.env_id))
    python_path = os.environ.get("PYTHONPATH", "").split(os.pathsep)
    return Parcel(
        name=uuid.uuid4().hex,
        files={str(path): path.read_bytes() for path in sorted(paths)},
        folder=str(Path.cwd()),
        python_path=[str(Path(entry).absolute()) for entry in python_path if entry],
        locations={
            f"{file}:{name}": f"{Path(file).resolve()}:{name}"
            for file, _, name in given
            if file.endswith(".py")
        },
    )


def _lies_openly_in(home: Path, path: Path) -> bool:
    return path.is_relative_to(home) and not any(
        part.startswith(".") for part in path.relative_to(home).parts
    )


def unpack(parcel: Parcel, root: Path) -> Place:
    """Lays the files out below `root` as they lay below the sender's."""
    folder = Path(f"{root}{parcel['folder']}")
    folder.mkdir(parents=True, exist_ok=True)
    for file, content in parcel["files"].items():
        write_atomically(Path(f"{root}{file}"), content)
    # The worker's own path follows, as its packages may have been installed that way.
    entries = [*(f"{root}{entry}" for entry in parcel["python_path"]), os.environ.get("PYTHONPATH")]
    return Place(folder, os.pathsep.join(filter(None, entries)))


def relocate(job: Job, locations: Mapping[str, str], root: Path) -> Job:
    def moved(text: str) -> str:
        return f"{root}{locations[text]}" if text in locations else text

    config, reference = (
        config.model_copy(update={"env_id": moved(config.env_id)}) for config in (job.config, job.reference)
    )
    return dataclasses.replace(job, backend=moved(job.backend), config=config, reference=reference)
