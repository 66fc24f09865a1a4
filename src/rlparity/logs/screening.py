"""Which logged runs count as seeds. Each that does not, or that is odd, is named."""

import filecmp
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from rlparity.logs.gathering import Gathered
from rlparity.logs.log import LoggedRun

# Two seeds may well give one curve of a few tenths, but not one of more distinct values than this.
RECURRING_VALUES = 8
EARLY = 0.9  # of the median run's last step


@dataclass(frozen=True)
class Screened:
    runs: Sequence[LoggedRun]
    notes: Sequence[str]
    doubts: Sequence[str]  # those of the notes that rule out equivalence


def screen(found: Gathered) -> Screened:
    notes, doubts = (
        list(found.notes),
        [f"{problem.partition(';')[0]}, so a run is missing" for problem in found.empty],
    )
    by_values: dict[int, list[LoggedRun]] = defaultdict(list)
    runs = []
    for run in found.runs:
        notes += [f"{run.name}: {note}" for note in run.notes]
        if run.nan_from is not None:
            doubts.append(f"{run.name} ends in NaN or infinity, from step {run.nan_from:,.10g}")
        alike = by_values[_values(run)]
        if run.is_mean:
            notes.append(
                f"{run.name} is left out: it is already a mean over seeds, so export the single runs"
            )
        elif len(run.curve.steps) < 2:
            doubts.append(f"{run.name} is left out: it has fewer than 2 evaluations")
        elif original := next((other for other in alike if _is_copy(run, other)), None):
            notes.append(f"{run.name} is given twice, as {original.name} too, and counts once")
        else:
            if alike and run.path != alike[0].path:
                notes.append(
                    f"{run.name} has the values of {alike[0].name}; so simple a curve may recur: both count"
                )
            alike.append(run)
            runs.append(run)
    usual = np.median([run.curve.steps[-1] for run in runs]) if runs else 0
    notes += [
        f"{run.name} ended early, at step {run.curve.steps[-1]:,.10g} of {usual:,.10g}"
        for run in runs
        if run.curve.steps[-1] < EARLY * usual
    ]
    return Screened(runs, [*doubts, *notes], doubts)


def on_both_sides(a: Sequence[LoggedRun], b: Sequence[LoggedRun]) -> Iterator[str]:
    theirs = defaultdict(list)
    for run in b:
        theirs[_values(run)].append(run)
    for run in a:
        if twin := next((other for other in theirs[_values(run)] if _is_copy(run, other)), None):
            yield f"{run.name} is on both sides" + (f", as {twin.name} in b" if twin.name != run.name else "")


def _values(run: LoggedRun) -> int:
    """In float32, as an event file holds what its export spells out."""
    return hash(np.array([run.curve.steps, run.curve.values], np.float32).tobytes())


def _is_copy(run: LoggedRun, other: LoggedRun) -> bool:
    """Of two runs with the same curve."""
    if len(np.unique(run.curve.values)) > RECURRING_VALUES:
        return True
    if run.name.removeprefix(str(run.path)) != other.name.removeprefix(str(other.path)):
        return False  # other seeds of one table
    several = run.name != str(run.path)
    return run.path.samefile(other.path) or (
        (run.has_more_columns or several) and filecmp.cmp(run.path, other.path, shallow=False)
    )
