"""Named arrays of evaluations as a table, whether they come from NumPy's files or from lists in JSON."""

import zipfile
import zlib
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import pandas as pd

from rlparity.core.errors import RlparityError
from rlparity.core.records import Array
from rlparity.logs import columns
from rlparity.logs.log import EmptyLog, Log, NoCurve, logged, require_within_limit
from rlparity.logs.runs import Choice
from rlparity.logs.splitting import AXES, ONE_RUN

UNNAMED = "value"


def read_numpy(path: Path, choice: Choice) -> Log:
    if not path.stat().st_size:
        raise EmptyLog(f"{path} holds no numbers")
    try:
        with path.open("rb") as file:
            stored = np.load(file, allow_pickle=False)
            arrays = _unpack(path, stored) if isinstance(stored, np.lib.npyio.NpzFile) else _fields(stored)
    except (ValueError, EOFError, MemoryError, zipfile.BadZipFile, zlib.error) as error:
        problem = "holds Python objects, which are never unpickled" if "pickle" in str(error) else None
        raise RlparityError(
            f"{path} {problem or f'is damaged ({error})'}; save plain arrays of numbers with numpy.save"
        ) from error
    table, notes = array_table(path, arrays, choice)
    return Log(
        path,
        "sb3_evaluations" if {"timesteps", "results"} <= arrays.keys() else "numpy",
        table,
        tuple(notes),
        metric=UNNAMED if UNNAMED in table and len(arrays) == 1 else None,
    )


def _fields(array: Array) -> dict[str, Array | None]:
    return {name: array[name] for name in array.dtype.names} if array.dtype.names else {UNNAMED: array}


def _unpack(path: Path, archive: np.lib.npyio.NpzFile) -> dict[str, Array | None]:
    with zipfile.ZipFile(path) as members:
        require_within_limit(path, sum(member.file_size for member in members.infolist()))
    arrays: dict[str, Array | None] = {}
    for name in archive.files:
        try:
            arrays[name] = np.asarray(archive[name])
        except ValueError:
            arrays[name] = None
    return {UNNAMED: arrays["arr_0"]} if list(arrays) == ["arr_0"] else arrays


def array_table(
    path: Path, given: Mapping[str, Array | None], choice: Choice
) -> tuple[pd.DataFrame, list[str]]:
    """With notes on what was done. None stands for an array that cannot be read."""
    notes = [
        f"its {name} are left out: they are pickled, or are no plain array of numbers"
        for name, array in given.items()
        if array is None or (array.ndim and array.dtype.kind not in "biuf")
    ]
    arrays = {
        name: array if array.size else array.ravel()
        for name, array in given.items()
        if array is not None and array.ndim and array.dtype.kind in "biuf"
    }
    single = [name for name, array in given.items() if array is not None and not array.ndim]
    if not arrays:
        raise NoCurve("; ".join([f"{path} has no array of numbers", *notes]))
    if len(arrays) == 1 and choice.runs_by is None:
        ((name, array),) = arrays.items()
        arrays = _steps_and_values(name, array) or {name: np.atleast_1d(array.squeeze())}
    step = _step(path, arrays, choice.step)
    steps = arrays.pop(step) if step else None
    rows_of_runs = {}
    for name, array in arrays.items():
        if steps is not None and steps.shape[-1] not in array.shape[:2]:
            notes.append(f"its {name} are left out: they have no row for each step")
        else:
            rows_of_runs[name] = _as_rows_of_runs(path, name, array, steps, choice.runs_by, notes)
    runs = max(map(len, rows_of_runs.values()), default=1)
    for name in [name for name, rows in rows_of_runs.items() if len(rows) != runs]:
        notes.append(f"its {name} are left out: they have no row for each run")
        del rows_of_runs[name]
    # They stay as empty columns, since one may be a run, which must not go missing.
    unread = {name: np.nan for name in given if name not in (step, *rows_of_runs) and name not in single}
    if steps is not None and steps.shape[:-1] not in ((), (runs,)):
        raise RlparityError(f"{path} has {step} of shape {steps.shape}; save one step for each evaluation")
    tables = []
    for run in range(runs):
        table = pd.DataFrame({name: pd.Series(logged(rows[run])) for name, rows in rows_of_runs.items()})
        own = np.arange(len(table)) if steps is None else np.broadcast_to(steps, (runs, steps.shape[-1]))[run]
        tables.append(table.assign(**{step or columns.POSITION: own}, **({"run": run} if runs > 1 else {})))
    return pd.concat(tables, ignore_index=True).assign(**unread), notes


def _step(path: Path, arrays: Mapping[str, Array], asked: str | None) -> str | None:
    if asked not in (None, columns.POSITION) or (
        asked is None and any(columns.plain(name) in columns.STEPS for name in arrays)
    ):
        return columns.step_candidates(path, list(arrays), asked)[0]
    return None


def _steps_and_values(name: str, array: Array) -> dict[str, Array] | None:
    """Pairs whose first number is whole and rises, or TensorBoard's triples, which start with the time."""
    if array.ndim == 2 and array.size:
        timed = array.shape[1] == 3 and float(array[:, 0].min()) > 1e9
        for pair in (array.T[1:],) if timed else (array.T, array):
            if len(pair) == 2 < len(pair[0]) and (pair[0] % 1 == 0).all() and (np.diff(pair[0]) > 0).all():
                return {"step": pair[0], name: pair[1]}
    return None


def _as_rows_of_runs(
    path: Path, name: str, array: Array, steps: Array | None, runs_by: str | None, notes: list[str]
) -> Array:
    """Shaped (runs, evaluations)."""
    if array.ndim == 1:
        return array[None]
    if runs_by not in (*AXES, ONE_RUN):
        if steps is None:
            runs_by = None
        elif steps.ndim > 1 or len(array) != len(steps):
            runs_by = "rows"
        else:
            runs_by = ONE_RUN
            if name not in ("results", "successes", "ep_lengths"):  # SB3 has a column for each episode
                notes.append(
                    f"each row of its {name} is averaged; if they hold runs, give --runs-by rows or columns"
                )
    if runs_by is None:
        raise RlparityError(
            f"{path} has an array of shape {array.shape}; give --runs-by rows or --runs-by columns if those "
            f"are its runs, or --runs-by {ONE_RUN} if it is one run with a row for each evaluation"
        )
    rows = {"rows": array, "columns": array.swapaxes(0, 1), ONE_RUN: array[None]}[runs_by]
    if steps is not None and rows.shape[1] != steps.shape[-1]:
        raise RlparityError(
            f"{path} has {steps.shape[-1]} steps, which --runs-by {runs_by} does not fit to its {name} of "
            f"shape {array.shape}; choose another of rows, columns and {ONE_RUN}"
        )
    means: Array = rows.mean(axis=tuple(range(2, rows.ndim)), dtype=np.float64)
    return means
