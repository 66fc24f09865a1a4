"""From files and folders to one side's runs. A run that logs in several ways counts once."""

import dataclasses
import itertools
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pandas as pd

from rlparity.errors import RlparityError
from rlparity.logs.columns import NoSuchColumn, find_step
from rlparity.logs.formats import is_event_file, read_log
from rlparity.logs.log import EmptyLog, Log, LoggedRun
from rlparity.logs.numbers import read_numbers
from rlparity.logs.runs import Choice, as_curve, runs_of

LARGEST_SIDE = 4 * 2**30
# In the order of preference, with a pattern for their file names.
KINDS = {
    "rlparity's runs": r".*\.runs\.json",
    "evaluations": r".*evaluations.*\.npz",
    "progress files": r"progress\.(csv|txt)",
    "event files": r".*tfevents.*",
    "Monitor files": r".*monitor\.csv",
    "tables": r".*\.(csv|tsv)",
    "JSON Lines": r".*\.(jsonl|ndjson)|(progress|result)\.json",
    "text files": r".*\.txt",
}
PARALLEL_MONITOR = re.compile(r"[\d.]+monitor\.csv", re.IGNORECASE)  # as vectorised tasks number theirs


@dataclass
class Gathered:
    runs: list[LoggedRun] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    empty: list[str] = field(default_factory=list)  # why each of these gave no run


def gather(paths: Sequence[Path], choice: Choice) -> Gathered:
    found = Gathered()
    folders = {path: _by_kind(path) for path in paths if path.is_dir()}
    files = [path for path in paths if path not in folders]
    listed = [*files, *(file for kinds in folders.values() for file in next(iter(kinds.values())))]
    if (size := sum(file.stat().st_size for file in listed if file.exists())) > LARGEST_SIDE:
        raise RlparityError(
            f"these logs have {size / 2**30:.1f} GB, past the limit of {LARGEST_SIDE // 2**30} GB a side; "
            "give fewer runs, or export only the step and the metric"
        )
    _read_files(files, choice, found)
    for folder in (path for path in paths if path in folders):
        _read_folder(folder, folders[folder], choice, found)
    return found


def _by_kind(folder: Path) -> dict[str, list[Path]]:
    files = defaultdict(list)
    for path in sorted(folder.rglob("*")):
        hidden = any(part.startswith((".", "~$")) for part in path.relative_to(folder).parts)
        if path.is_file() and not hidden:
            files[
                next((kind for kind, name in KINDS.items() if re.fullmatch(name, path.name.lower())), "")
            ].append(path)
    if not (kinds := {kind: files[kind] for kind in KINDS if kind in files}):
        raise RlparityError(f"the folder {folder} holds no log; rlparity reads {', '.join(KINDS)}")
    return kinds


def _read_folder(folder: Path, kinds: dict[str, list[Path]], choice: Choice, found: Gathered) -> None:
    """The first kind of log that has the metric."""
    first_error = None
    for kind, files in kinds.items():
        trial = Gathered()
        try:
            _read_files(files, choice, trial)
        except NoSuchColumn as error:
            first_error = first_error or error
            continue
        if trial.runs:
            others = [f"{len(rest)} {other}" for other, rest in kinds.items() if other != kind]
            if others:
                found.notes.append(f"in {folder}, the {kind} are read, and not its {' or '.join(others)}")
            break
    else:
        if first_error:
            raise first_error
    for name, entries in vars(trial).items():
        getattr(found, name).extend(entries)


def _read_files(files: Sequence[Path], choice: Choice, found: Gathered) -> None:
    parallel, events = defaultdict[Path, list[Log]](list), defaultdict[Path, list[LoggedRun]](list)
    for path in files:
        try:
            if PARALLEL_MONITOR.fullmatch(path.name):
                if path not in [log.path for log in parallel[path.parent]]:
                    parallel[path.parent].append(read_log(path))
            elif is_event_file(path):
                events[path.parent].append(runs_of(read_log(path), choice)[0])
            else:
                found.runs += runs_of(read_log(path), choice)
        except EmptyLog as error:
            # A writer that is opened and not used leaves an event file without scalars beside the real one.
            siblings = [file for file in files if file.parent == path.parent and is_event_file(file)]
            (found.notes if path in siblings and len(siblings) > 1 else found.empty).append(str(error))
    for first, *rest in filter(None, parallel.values()):
        times = [read_numbers(log, find_step(log.path, log.columns, "t")) for log in (first, *rest)]
        tables = [log.table.loc[own.index] for log, own in zip((first, *rest), times, strict=True)]
        merged = pd.concat(tables, ignore_index=True).iloc[np.argsort(np.concatenate(times), kind="stable")]
        note = f"the {len(tables)} numbered Monitor files of its folder are one run, in the order of time"
        found.runs += runs_of(
            dataclasses.replace(first, table=merged, notes=(note,), last_row_open=False) if rest else first,
            choice,
        )
    for parts in events.values():
        found.runs += _joined(parts)


def _joined(parts: list[LoggedRun]) -> Iterator[LoggedRun]:
    """A folder's event files are one resumed run if each starts later than the one before."""
    starts = [part.curve.steps[0] if len(part.curve.steps) else np.nan for part in parts]
    if len(parts) == 1 or not all(earlier < later for earlier, later in itertools.pairwise(starts)):
        yield from parts
        return
    steps, values = (
        np.concatenate([getattr(part.curve, name) for part in parts]) for name in ("steps", "values")
    )
    curve, _, notes = as_curve(steps, values)
    notes = [*(note for part in parts for note in part.notes), *notes]
    resumed = f"the {len(parts)} event files of its folder are one resumed run"
    yield dataclasses.replace(
        parts[0], curve=curve, notes=(resumed, *notes), nan_from=parts[-1].nan_from, companions={}
    )
