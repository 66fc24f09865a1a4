"""The runs in a folder. One that logs in several ways counts once, and a seed without a curve is missing."""

import functools
from collections.abc import Callable, Iterable, Mapping, Sequence

from rlparity.errors import RlparityError
from rlparity.logs.folders import KINDS, MLFLOW, Listing, Source, as_sources
from rlparity.logs.layout import Layout
from rlparity.logs.log import EmptyLog, LeftOut, NoSteps
from rlparity.logs.runs import Choice
from rlparity.logs.scalars import mlflow_field
from rlparity.logs.sources import OTHER, Reading, missing_run, read_source

# Files of these kinds more often hold settings, weights or console output than a curve.
SELDOM_LOGS = ("JSON files", "arrays", "text files")


def read_folder(listing: Listing, choice: Choice) -> tuple[list[Reading], list[LeftOut]]:
    _require_one_experiment(listing)
    if not listing.logs:
        advice = f"rlparity reads {', '.join(KINDS)}, and enters a hidden folder only if it is given"
        return [missing_run(listing.root, f"holds no log; {advice}")], []
    sources = {kind: as_sources(files) for kind, files in listing.logs.items()}
    read = functools.cache(lambda source: read_source(source, choice))
    leading, is_run = _leading_kind(sources, read, choice)
    runs = [reading.raise_if_faulty() for reading in map(read, sources[leading]) if is_run(reading)]
    layout, left_out = Layout(listing, [run.path for run in runs]), list[LeftOut]()
    seeds = {seed: list[Source]() for folder in listing.folders if (seed := layout.seed_of(folder))}
    for kind, own in sources.items():
        rest = [source for source in own if source[0] not in layout.runs]
        for source in rest:
            if seed := source[0] if kind == MLFLOW else layout.seed_of(source[0]):
                seeds.setdefault(seed, []).append(source)
            elif kind == leading:
                left_out += _beside_runs(read(source), layout.is_part_of_a_run(source[0]), kind)
            elif len(rest) == len(runs) or layout.is_part_of_a_run(source[0]):
                left_out += Reading(source).left_out(
                    f"the {leading} are read, and not its {len(rest)} {kind}"
                )
            elif is_run(reading := read(source)) and reading.has_curve:
                reason = f"it may be a further run beside the {leading}; give each run's file or folder"
                left_out += reading.left_out(reason, rules_out_equivalence=True)
            else:
                left_out += reading.left_out("it holds no curve of the metric")
    for seed, own in seeds.items():
        readings = list(map(read, own))
        usable = [reading for reading in readings if reading.has_curve and is_run(reading)]
        usable += [reading for reading in readings if reading.source in sources[leading]]
        runs.append(
            usable[0].raise_if_faulty() if usable else missing_run(seed, "holds no log of the metric")
        )
        for reading in readings:
            left_out += [] if reading is runs[-1] else reading.left_out("it is one of a seed's other files")
    return runs, left_out


def _require_one_experiment(listing: Listing) -> None:
    if len(experiments := sorted({run.parent for run in listing.logs.get(MLFLOW, ())})) > 1:
        names = [f"\n  {folder} ({mlflow_field(folder, 'name')})" for folder in experiments]
        raise RlparityError(f"{listing.root} holds several MLflow experiments; give one:{''.join(names)}")


def _leading_kind(
    sources: Mapping[str, Sequence[Source]], read: Callable[[Source], Reading], choice: Choice
) -> tuple[str, Callable[[Reading], bool]]:
    """The first kind of log that has the metric, or else that comes closest, and what then makes a run."""
    demands: Iterable[Callable[[Reading], bool]] = (
        lambda reading: reading.has_curve and (choice.metric is not None or reading.kind != OTHER),
        lambda reading: reading.has_curve,
        lambda reading: bool(reading.runs),
        lambda reading: not isinstance(reading.error, EmptyLog | NoSteps),
        lambda reading: True,
    )
    for demand in demands:
        for kind, own in sources.items():
            if any(map(demand, readings := list(map(read, own)))):
                return kind, demand
            # Going on to the next kind would hide that this one needs a flag or a repair.
            for reading in () if kind in SELDOM_LOGS else readings:
                reading.raise_if_faulty()
    raise AssertionError("the last demand is always met")


def _beside_runs(reading: Reading, is_part_of_a_run: bool, kind: str) -> list[LeftOut]:
    """A log of the runs' kind that has no curve of the metric, and is not named like a seed."""
    if kind not in SELDOM_LOGS:
        reading.raise_if_faulty()
    problem = f"it has only {reading.runs[0].metric}" if reading.has_curve else reading.problem
    if is_part_of_a_run or isinstance(reading.error, NoSteps) or (kind in SELDOM_LOGS and reading.error):
        return reading.left_out(problem, rules_out_equivalence=reading.is_faulty and not is_part_of_a_run)
    return reading.left_out(f"{problem}, so a run is missing", rules_out_equivalence=True)
