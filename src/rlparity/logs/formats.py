"""Reads one file of any known format into a table."""

import dataclasses
import json
import re
import sys
import types
import zipfile
from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from rlparity.errors import RlparityError
from rlparity.logs.columns import plain
from rlparity.logs.delimited import read_delimited
from rlparity.logs.log import EmptyLog, Log

LARGEST_FILE = 256 * 2**20  # as a table of text, a file takes over ten times its size
RUNS_FORMAT_VERSION = 1
# The first whose columns a table has.
SIGNATURES = {
    "monitor": {"r", "l", "t"},
    "tensorboard_csv": {"walltime", "step", "value"},
    "garage_progress": {"totalenvsteps"},
    "sb3_progress": {"timetotaltimesteps"},
    "rllib_progress": {"trainingiteration"},
    "spinningup_progress": {"totalenvinteracts"},
    "baselines_progress": {"epoch", "testsuccessrate", "trainepisode"},
}


def is_event_file(path: Path) -> bool:
    return "tfevents" in path.name.lower()


def read_log(path: Path) -> Log:
    try:
        if (size := path.stat().st_size) > LARGEST_FILE:
            raise RlparityError(
                f"{path} has {size / 2**20:,.0f} MB, past the limit of {LARGEST_FILE // 2**20} MB a file; "
                "export only the step and the metric, or fewer rows"
            )
        if is_event_file(path):
            log = _read_events(path)
        elif path.suffix.lower() == ".npz":
            log = _read_evaluations(path)
        else:
            log = _read_text(path)
    except OSError as error:
        raise RlparityError(f"cannot read {path}: {error.strerror}") from error
    if log.table.empty:
        raise EmptyLog(f"{path} holds no numbers; it should have a row for each evaluation")
    return log


def _read_text(path: Path) -> Log:
    text = path.read_text(encoding="utf-8-sig", errors="replace")
    if "\0" in text.rstrip("\0"):
        raise RlparityError(f"{path} is not UTF-8 text; save it as CSV in UTF-8")
    if re.match(r"\s*((#|//)[^{\n]*\n\s*)*(\[\s*)?\{", text):
        return _read_json(path, text)
    log = read_delimited(path, text.rstrip("\0"))
    columns = set(map(plain, log.columns))
    known = (name for name, signature in SIGNATURES.items() if signature <= columns)
    exported = any(column.upper().endswith("__MIN") for column in log.columns)
    return dataclasses.replace(log, format="wandb_csv" if exported else next(known, "csv"))


def _read_json(path: Path, text: str) -> Log:
    notes: tuple[str, ...] = ()
    try:
        document = json.loads(text, parse_constant=str)
    except ValueError:
        lines = {
            number: line for number, line in enumerate(text.split("\n"), 1) if line.strip()[:1] not in "#/"
        }
        rows = {}
        for number, line in lines.items():
            try:
                rows[number] = json.loads(line, parse_constant=str)
            except ValueError as error:
                if number != max(lines):
                    raise RlparityError(f"line {number} of {path} is not JSON ({error}); mend it") from error
                notes = ("its half-written last line is left out",)
    else:
        if isinstance(document, dict) and "runs" in document:
            return _read_own_runs(path, document)
        rows = dict(enumerate(document if isinstance(document, list) else [document], 1))
    flat = [dict(_flattened(row)) if isinstance(row, dict) else {} for row in rows.values()]
    return Log(path, "jsonl", pd.DataFrame(flat, index=list(rows), dtype=object), notes)


def _flattened(row: dict[str, Any], prefix: str = "") -> list[tuple[str, Any]]:
    cells = []
    for key, value in row.items():
        if isinstance(value, dict):
            cells += _flattened(value, f"{prefix}{key}/")
        elif not isinstance(value, list):
            cells.append((prefix + key, value))
    return cells


def _read_own_runs(path: Path, document: dict[str, Any]) -> Log:
    if document.get("format_version") != RUNS_FORMAT_VERSION:
        raise RlparityError(f"{path} is no runs file of this rlparity; if a newer one wrote it, upgrade")
    try:
        columns = ("seed", "steps", "success_rate", "mean_return")
        tables = [pd.DataFrame({column: run[column] for column in columns}) for run in document["runs"]]
        # A seed that met a NaN stored no curve, and must not go missing.
        stopped = {"steps": [0], "success_rate": "nan", "mean_return": "nan"}
        tables += [pd.DataFrame({"seed": stop["seed"], **stopped}) for stop in document.get("stopped", ())]
    except (KeyError, TypeError, ValueError) as error:
        raise RlparityError(f"{path} is a damaged runs file ({error!r}); train again") from error
    return Log(path, "rlparity_runs", pd.concat(tables, ignore_index=True) if tables else pd.DataFrame())


def _logged(values: Any) -> Any:
    """A NaN that was logged, as opposed to a cell that was not."""
    numbers = np.asarray(values, np.float64)
    return np.where(np.isnan(numbers), "nan", numbers.astype(object)) if np.isnan(numbers).any() else numbers


def _read_evaluations(path: Path) -> Log:
    try:
        with np.load(path, allow_pickle=False) as arrays:
            table = {"timesteps": arrays["timesteps"]}
            notes = []
            for name in (name for name in arrays.files if name != "timesteps"):
                try:
                    table[name] = _logged(arrays[name].reshape(len(table["timesteps"]), -1).mean(axis=1))
                except ValueError:
                    notes.append(f"its {name} are left out: they are pickled, or have no row for each step")
    except (KeyError, ValueError, TypeError, EOFError, zipfile.BadZipFile) as error:
        raise RlparityError(f"{path} is not an evaluations.npz of SB3, or is damaged: {error}") from error
    return Log(path, "sb3_evaluations", pd.DataFrame(table), tuple(notes))


def _read_events(path: Path) -> Log:
    # TensorBoard's own switch: with this module present, it does not import TensorFlow, which takes seconds.
    sys.modules.setdefault("tensorboard.compat.notf", types.ModuleType("notf"))
    from tensorboard.backend.event_processing.event_file_loader import LegacyEventFileLoader
    from tensorboard.util.tensor_util import make_ndarray

    path.open("rb").close()  # its loader has errors of its own for a file that cannot be opened
    steps, values = defaultdict(list), defaultdict(list)
    for event in LegacyEventFileLoader(str(path)).Load():
        for value in event.summary.value:
            if value.HasField("simple_value"):
                number = value.simple_value
            elif (
                value.HasField("tensor") and not value.tensor.tensor_shape.dim and not value.tensor.string_val
            ):
                number = float(make_ndarray(value.tensor))
            else:
                continue
            steps[value.tag].append(event.step)
            values[value.tag].append(number)
    tables = [pd.DataFrame({"step": steps[tag], tag: _logged(values[tag])}) for tag in steps if tag != "step"]
    return Log(path, "tensorboard_events", pd.concat(tables, ignore_index=True) if tables else pd.DataFrame())
