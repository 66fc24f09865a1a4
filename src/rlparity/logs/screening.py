"""Which logged runs count as seeds. Each that does not is listed with the reason."""

import dataclasses
import filecmp
from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np

from rlparity.logs.gathering import Gathered
from rlparity.logs.log import LeftOut, LoggedRun

# Two seeds may well give one curve of a few tenths, but not one of more distinct values than this.
RECURRING_VALUES = 8


def screen(found: Gathered) -> Gathered:
    by_values: dict[int, list[LoggedRun]] = defaultdict(list)
    screened = Gathered([], list(found.left_out), found.doubts)
    for run in found.runs:
        alike = by_values[_values(run)]
        if run.is_mean:
            # A table's row of means adds nothing to its seeds, but a W&B group stands for absent runs.
            reason, matters = (
                "it is already a mean over seeds; export the single runs",
                run.format == "wandb_csv",
            )
        elif len(run.curve.steps) < 2:
            reason, matters = "; ".join(["it has fewer than 2 evaluations", *run.doubts]), True
        elif original := next((other for other in alike if _is_copy(run, other)), None):
            reason, matters = f"it is given twice, as {original.name} too, and counts once", bool(run.doubts)
        else:
            if alike and run.path != alike[0].path:
                note = f"it has the values of {alike[0].name}; so simple a curve may recur, and both count"
                run = dataclasses.replace(run, notes=(*run.notes, note))
            alike.append(run)
            screened.runs.append(run)
            continue
        screened.left_out.append(LeftOut(run.name, reason, matters, run.curve))
    return screened


def on_both_sides(a: Sequence[LoggedRun], b: Sequence[LoggedRun]) -> Iterator[str]:
    theirs = defaultdict(list)
    for run in b:
        theirs[_values(run)].append(run)
    for run in a:
        if twin := next((other for other in theirs[_values(run)] if _is_copy(run, other)), None):
            yield f"{run.name} is on both sides" + (f", as {twin.name} in b" if twin.name != run.name else "")


def _values(run: LoggedRun) -> int:
    """In float32, as an event file holds what its export spells out."""
    with np.errstate(over="ignore"):
        return hash(np.array([run.curve.steps, run.curve.values], np.float32).tobytes())


def _is_copy(run: LoggedRun, other: LoggedRun) -> bool:
    """Of two runs with the same curve."""
    if len(np.unique(run.curve.values)) > RECURRING_VALUES:
        return True
    if run.name.removeprefix(str(run.path)) != other.name.removeprefix(str(other.path)):
        return False  # other seeds of one table
    several = run.name != str(run.path)
    return run.path.samefile(other.path) or (
        (run.has_more_columns or several)
        and run.path.is_file()
        and filecmp.cmp(run.path, other.path, shallow=False)
    )
