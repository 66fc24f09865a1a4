"""From a table to its runs: the chosen columns, one curve for each seed, and what was odd about each."""

import contextlib
import dataclasses
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd

from rlparity.errors import RlparityError
from rlparity.logs import columns
from rlparity.logs.delimited import NUMBER
from rlparity.logs.log import EmptyLog, Log, LoggedRun
from rlparity.logs.numbers import read_numbers
from rlparity.records import Array
from rlparity.stats.align import Curve

MONITOR_STEP = "cumsum(l)"
SHUFFLED = 0.2  # of the rows step back, at least, in a table that is sorted by something else


@dataclass(frozen=True)
class Choice:
    """What the user has asked for."""

    metric: str | None = None
    step: str | None = None
    step_scale: float | None = None


def runs_of(log: Log, choice: Choice) -> list[LoggedRun]:
    if log.format == "monitor":
        lengths = read_numbers(log, columns.find_step(log.path, log.columns, "l"), counts=True)
        log = dataclasses.replace(log, table=log.table.assign(**{MONITOR_STEP: lengths.cumsum()}))
    names = [name for index, name in enumerate(log.columns) if _holds_numbers(log.table.iloc[:, index])]
    default = MONITOR_STEP if log.format == "monitor" else None
    step, seed = (
        columns.find_step(log.path, names, choice.step or default),
        columns.find_seed(log.columns),
    )
    others = [name for name in names if name not in (step, seed)]
    # An export holds one metric, and names it only in the file's name.
    metrics = columns.find_metrics(
        log.path, others, "Value" if log.format == "tensorboard_csv" else choice.metric
    )
    steps = read_numbers(log, step, counts=True) * (choice.step_scale or 1)
    runs = []
    for metric in metrics:
        points = _points(log, steps, metric)
        companions = {} if len(metrics) > 1 else dict(_companions(log, steps, others))
        for label, rows in _by_seed(log, seed, points):
            name = ", ".join(
                filter(None, [str(log.path), metric if len(metrics) > 1 else "", label and f"{seed} {label}"])
            )
            curve, nan_from, notes = as_curve(rows["step"].to_numpy(), rows["value"].to_numpy())
            own = {kind: found.loc[_of_seed(log, seed, label, found)] for kind, found in companions.items()}
            runs.append(
                LoggedRun(
                    name,
                    log.path,
                    log.format,
                    step,
                    metric,
                    curve,
                    (*log.notes, *notes),
                    nan_from,
                    is_mean=columns.plain(label) in columns.SUMMARIES or _spans_runs(log, metric),
                    has_more_columns=len(others) > 1,
                    companions={kind: as_curve(*found.to_numpy().T)[0] for kind, found in own.items()},
                )
            )
    if not runs:
        raise EmptyLog(f"{log.path} has no row with both {step} and {metrics[0]}")
    return runs


def _holds_numbers(cells: "pd.Series[str]") -> bool:
    filled = cells.dropna()
    sample = filled.iloc[:: 1 + len(filled) // 20]
    return any(
        NUMBER.fullmatch(text := str(cell).strip()) or text.lower() in ("true", "false") for cell in sample
    )


def _points(log: Log, steps: "pd.Series[float]", metric: str) -> pd.DataFrame:
    values = read_numbers(log, metric)
    points = pd.DataFrame({"step": steps.reindex(values.index), "value": values})
    points = points.loc[points["step"].abs() < np.inf]
    # A step that is cut short is smaller than the one before it.
    if log.last_row_open and len(points) > 2 and points.index[-1] == log.table.index[-1]:
        third, second, last = points["step"].iloc[-3:]
        if last < second > third and log.columns[-1] == steps.name:
            return points.iloc[:-1]
    return points


def _companions(log: Log, steps: "pd.Series[float]", names: list[str]) -> Iterator[tuple[str, pd.DataFrame]]:
    found = {kind: columns.of_kind(kind, names) for kind in ("success", "return")}
    if all(len(only) == 1 for only in found.values()):
        with contextlib.suppress(RlparityError):  # a column that nobody asked for must not stop the others
            yield from {kind: _points(log, steps, only[0]) for kind, only in found.items()}.items()


def _seeds(log: Log, seed: str, points: pd.DataFrame) -> "pd.Series[str]":
    # A spreadsheet may name a seed in the first of its rows only.
    return log.table[seed].ffill().loc[points.index].astype(str).str.strip()


def _of_seed(log: Log, seed: str | None, label: str, points: pd.DataFrame) -> Array:
    return (_seeds(log, seed, points) == label).to_numpy() if seed else np.ones(len(points), bool)


def _by_seed(log: Log, seed: str | None, points: pd.DataFrame) -> Iterator[tuple[str, pd.DataFrame]]:
    if seed:
        yield from (
            (str(label), rows) for label, rows in points.groupby(_seeds(log, seed, points), sort=False)
        )
    elif len(points):
        yield "", points


def _spans_runs(log: Log, metric: str) -> bool:
    """W&B gives each line a minimum and a maximum, which differ if the line stands for a group."""
    ends = [
        name for name in log.columns if name.lower() in (f"{metric}__min".lower(), f"{metric}__max".lower())
    ]
    return len(ends) == 2 and not read_numbers(log, ends[0]).equals(read_numbers(log, ends[1]))


def as_curve(steps: Array, values: Array) -> tuple[Curve, float | None, list[str]]:
    """With rising steps and finite values. Also where it ends in NaN, and what was done to it."""
    notes, back = [], np.diff(steps) < 0
    if back.sum() > SHUFFLED * len(back) and (back.sum() > 1 or back.all()):
        order = np.argsort(steps, kind="stable")
        steps, values = steps[order], values[order]
    elif back.any():
        # As in TensorBoard: what is logged later replaces what it overlaps.
        later = np.minimum.accumulate(np.where(np.append(back, False), np.roll(steps, -1), np.inf)[::-1])[
            ::-1
        ]
        first, kept = back.argmax(), steps < later
        notes.append(
            f"its step count restarts, first from {steps[first]:,.10g} to {steps[first + 1]:,.10g}; "
            f"later rows replace {(~kept).sum():,} earlier ones (several runs need a seed column)"
        )
        steps, values = steps[kept], values[kept]
    finite = np.isfinite(values)
    end = len(finite) - finite[::-1].argmax() if finite.any() else 0
    nan_from = float(steps[end]) if end < len(finite) else None
    if gaps := (~finite[:end]).sum():
        notes.append(
            f"{gaps:,} of its values are NaN or infinite and are left out, "
            f"the first at step {steps[finite.argmin()]:,.10g}"
        )
    distinct, index, counts = np.unique(steps[finite], return_inverse=True, return_counts=True)
    means = np.bincount(index, values[finite], len(distinct)) / counts
    if not np.allclose(means[index], values[finite]):
        notes.append(f"{(counts > 1).sum():,} of its steps have several values, of which the mean is taken")
    return Curve(distinct, means), nan_from, notes
