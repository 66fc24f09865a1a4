"""From files and folders to one side's runs. Whatever is found is either read, or listed with a reason."""

import dataclasses
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from rlparity.errors import RlparityError
from rlparity.logs import columns
from rlparity.logs.folder_runs import read_folder
from rlparity.logs.folders import Listing, as_sources, list_folder
from rlparity.logs.layout import is_of_evaluation, phases_of, same_seed, without_phase
from rlparity.logs.log import EmptyLog, LeftOut, LoggedRun
from rlparity.logs.runs import Choice
from rlparity.logs.sources import OTHER, Reading, missing_run, read_source

LARGEST_SIDE = 4 * 2**30


@dataclass
class Gathered:
    runs: list[LoggedRun] = field(default_factory=list)
    left_out: list[LeftOut] = field(default_factory=list)
    doubts: list[str] = field(default_factory=list)  # about the side as a whole


def gather(paths: Sequence[Path], choice: Choice) -> Gathered:
    """Raises a log's own error if no run is found."""
    listings = [list_folder(path) for path in paths if path.is_dir()]
    files = [path for path in paths if not path.is_dir()]
    _require_within_limit([*files, *(file for own in listings for file in next(iter(own.logs.values()), []))])
    found = Gathered()
    readings = [read_source(source, choice).raise_if_faulty() for source in as_sources(files)]
    for listing in listings:
        own, left_out = read_folder(listing, choice)
        readings += own
        found.left_out += [*left_out, *listing.left_out]
    readings = list(_of_one_metric(_of_one_phase(readings, found.left_out), choice))
    for reading in readings:
        found.runs += reading.runs
        if reading.error:
            found.left_out += reading.left_out(f"{reading.problem}, so a run is missing", True)
    if not found.runs:
        errors = [reading.error for reading in readings if reading.error]
        raise min(errors, key=lambda error: isinstance(error, EmptyLog))
    found.doubts += [doubt for listing in listings for doubt in _shared_seeds(listing, found.runs)]
    return found


def _require_within_limit(files: Sequence[Path]) -> None:
    if (size := sum(file.stat().st_size for file in files if file.is_file())) > LARGEST_SIDE:
        raise RlparityError(
            f"these logs have {size / 2**30:.1f} GB, past the limit of {LARGEST_SIDE // 2**30} GB a side; "
            "give fewer runs, or export only the step and the metric"
        )


def _of_one_phase(readings: Sequence[Reading], left_out: list[LeftOut]) -> list[Reading]:
    """Of the logs of one run's training and evaluation, that of evaluation."""
    by_run = defaultdict(list)
    for reading in readings:
        by_run[without_phase(reading.path)].append(reading)
    kept, passed_over = [], set()
    for own in by_run.values():
        best = max(own, key=lambda reading: (reading.has_curve, is_of_evaluation(reading.path)))
        for reading in own:
            if phases_of(reading.path) == phases_of(best.path):
                kept.append(reading)
                continue
            left_out += reading.left_out("it is another phase of a run, which counts once")
            if best.has_curve and is_of_evaluation(best.path):
                passed_over.add(phases_of(reading.path))
    return [
        missing_run(reading.path, "has no log of evaluation beside it, as the others do")
        if phases_of(reading.path) in passed_over
        else reading
        for reading in kept
    ]


def _measure(reading: Reading) -> tuple[str | None, bool]:
    run = reading.runs[0]
    return reading.kind, columns.is_evaluation(run.metric) or run.format == "sb3_evaluations"


def _of_training(reading: Reading) -> bool:
    run = reading.runs[0]
    return run.format == "monitor" or bool(columns.words(run.metric) & {"train", "training", "rollout"})


def _of_one_metric(readings: Sequence[Reading], choice: Choice) -> Iterator[Reading]:
    """A run that lacks the metric of the others has failed, whatever else it logged."""
    named = [reading for reading in readings if reading.runs and reading.kind]
    counts = Counter(map(_measure, named))
    if len(counts) < 2 or choice.metric is not None:
        yield from readings
        return
    usual = max(counts, key=lambda measure: (measure[0] != OTHER, counts[measure], measure[1]))
    model = next(reading.runs[0] for reading in named if _measure(reading) == usual)
    metric = columns.metric_name(model.metric)
    for reading in readings:
        if not (reading.runs and reading.kind) or _measure(reading) == usual:
            yield reading
        elif (again := read_source(reading.source, dataclasses.replace(choice, metric=metric))).runs:
            yield again if again.kind == usual[0] else missing_run(reading.path, f"has no {metric}")
        elif (
            reading.kind == usual[0] and reading.runs[0].format != model.format and not _of_training(reading)
        ):
            yield reading  # another program's name for the same measure
        else:
            yield missing_run(reading.path, f"has no {metric}")


def _shared_seeds(listing: Listing, runs: Sequence[LoggedRun]) -> Iterator[str]:
    listed = set(listing.files)
    paths = list(dict.fromkeys(run.path for run in runs if run.path in listed))
    if pair := next(same_seed(listing.root, paths), None):
        yield (
            f"{pair[0]} and {pair[1]} seem to have the same seed, and may be one run or two experiments; "
            "give --a and --b the file or folder of each run that should count"
        )
