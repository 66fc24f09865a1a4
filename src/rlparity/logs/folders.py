"""Finds the files in folders, and sorts those that may be logs by their kind."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from rlparity.logs.log import LeftOut
from rlparity.logs.scalars import is_event_file, is_mlflow_run, mlflow_field, mlflow_parent

MLFLOW = "MLflow runs"
# In the order of preference, with a pattern for their file names.
KINDS = {
    MLFLOW: r"(?!)",  # these are folders
    "rlparity's runs": r".*\.runs\.json",
    "evaluations": r".*evaluations.*\.npz",
    "progress files": r"progress\.(csv|txt)",
    "event files": r".*tfevents.*",
    "Monitor files": r".*monitor\.csv",
    "tables": r".*\.(csv|tsv)",
    "JSON Lines": r".*\.(jsonl|ndjson)|(progress|result)\.json",
    "JSON files": r".*\.json",
    "arrays": r".*\.np[yz]",
    "text files": r".*\.txt",
}
PACKED = re.compile(r"\.(gz|bz2|xz)$", re.IGNORECASE)
NUMBERED_MONITOR = re.compile(r"[\d.]+monitor\.csv", re.IGNORECASE)  # as vectorised environments write

Source = tuple[Path, ...]  # files that are read together


@dataclass
class Listing:
    root: Path
    logs: dict[str, list[Path]] = field(default_factory=lambda: defaultdict(list))  # by kind
    files: list[Path] = field(default_factory=list)  # logs or not
    folders: list[Path] = field(default_factory=list)
    left_out: list[LeftOut] = field(default_factory=list)


def numbers_apart(name: str) -> list[str | int]:
    """Sorts seed2 before seed10."""
    return [int(part) if index % 2 else part for index, part in enumerate(re.split("([0-9]+)", name))]


def as_sources(paths: Iterable[Path]) -> list[Source]:
    """The event files of a folder are read together, and so are its numbered Monitor files."""
    sources: dict[object, dict[Path, None]] = defaultdict(dict)
    for position, path in enumerate(paths):
        numbered = bool(NUMBERED_MONITOR.fullmatch(PACKED.sub("", path.name)))
        sources[(path.parent, numbered) if numbered or is_event_file(path) else position][path] = None
    return [tuple(files) for files in sources.values()]


def list_folder(root: Path) -> Listing:
    listing = Listing(root)
    _visit(root, listing, {})
    parents = set(map(mlflow_parent, listing.logs[MLFLOW]))
    for run in listing.logs[MLFLOW][:]:
        if run.name in parents or mlflow_field(run, "lifecycle_stage") == "deleted":
            reason = "it only groups other runs" if run.name in parents else "it is deleted in MLflow"
            listing.logs[MLFLOW].remove(run)
            listing.left_out.append(LeftOut(str(run), reason))
    listing.logs = {kind: listing.logs[kind] for kind in KINDS if listing.logs[kind]}
    return listing


def _visit(folder: Path, listing: Listing, seen: dict[Path, Path]) -> None:
    """Follows links, but enters no folder twice."""
    if (first := seen.setdefault(folder.resolve(), folder)) != folder:
        listing.left_out.append(LeftOut(str(folder), f"it is {first} again"))
        return
    try:
        if is_mlflow_run(folder):
            listing.logs[MLFLOW].append(folder)
            return
        entries = sorted(folder.iterdir(), key=lambda path: (path.is_symlink(), numbers_apart(path.name)))
    except OSError as error:
        listing.left_out.append(LeftOut(str(folder), f"it cannot be read: {error.strerror}", True))
        return
    if folder != listing.root and not (folder / "meta.yaml").exists():  # MLflow's experiments are no seeds
        listing.folders.append(folder)
    for path in entries:
        if path.name.startswith((".", "~$", "__MACOSX")):
            listing.left_out.append(LeftOut(str(path), "it is hidden"))
        elif os.path.isdir(path):  # noqa: PTH112 (Path.is_dir raises where it may not look)
            if path.is_symlink() and listing.root.resolve().is_relative_to(path.resolve()):
                listing.left_out.append(LeftOut(str(path), "it links back to a folder above it"))
            else:
                _visit(path, listing, seen)
        elif not os.path.isfile(path):  # noqa: PTH113
            # A link to a run that is gone matters, and one to a deleted checkpoint does not.
            may_be_run = path.is_symlink() and (bool(_kind(path)) or not re.search(r"\.[a-z]+$", path.name))
            listing.left_out.append(LeftOut(str(path), "it leads to no file or folder", may_be_run))
        else:
            listing.files.append(path)
            if kind := _kind(path):
                listing.logs[kind].append(path)
            else:
                listing.left_out.append(LeftOut(str(path), "it is not named like a log"))


def _kind(path: Path) -> str | None:
    name = PACKED.sub("", path.name).lower()
    return next((kind for kind, pattern in KINDS.items() if re.fullmatch(pattern, name)), None)
