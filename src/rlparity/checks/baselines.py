"""Records new baselines, but only of backends that learn and agree."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from rlparity.baselines import GOLDEN_SEED, BaselinesFolder, UnusableBaseline
from rlparity.baselines.formats import FORMAT_VERSION, Band, BandCurves, Golden, Metric
from rlparity.checks.comparison import Comparison, Side, make_sides
from rlparity.checks.curves import as_curves, choose_metric
from rlparity.checks.env import GOLDEN_TOLERANCE, as_behaviour, golden_job, step_gaps
from rlparity.checks.ladder import check, require_runnable, train
from rlparity.core.errors import RlparityError
from rlparity.core.files import write_atomically, write_json
from rlparity.core.presets import NamedConfig
from rlparity.core.records import GoldenRollout, LoopName, Run, Stop, as_kind
from rlparity.core.versions import describe_versions, installed_versions
from rlparity.execution.pool import Pool
from rlparity.stats.align import align
from rlparity.stats.shape import MARGIN, curve_scale, describe, most_learn

FIRST_SEED = 100_000  # far from the seeds that are checked: a run must not be held to itself
QUICK_RUNGS = ("structure", "replay", "update", "rollout", "twin")
STORED_DECIMALS = 6
_UNUSABLE = "damaged, or for other settings"

T = TypeVar("T")


@dataclass(frozen=True)
class Grid:
    """What the bands are trained on."""

    backends: Sequence[str]
    shared: NamedConfig
    seeds: int
    loop: LoopName = "shared"

    def side(self, backend: str) -> Side:
        return Side("a", backend, self.shared.config, loop=self.loop)


@dataclass(frozen=True)
class Change:
    path: Path
    old: str
    new: str
    content: BandCurves | Golden


@dataclass(frozen=True)
class RecordedBaselines:
    changes: Sequence[Change] = ()
    refusals: Sequence[str] = ()  # with any of these, nothing is written
    notes: Sequence[str] = ()


class Refused(Exception):
    """Its arguments are the reasons."""


def record_baselines(
    grid: Grid, rungs: Sequence[str], folder: BaselinesFolder, pool: Pool
) -> RecordedBaselines:
    backends, shared = grid.backends, grid.shared
    changes: list[Change] = []
    notes: list[str] = []
    try:
        if "env" in rungs:
            changes.append(_golden_change(shared, folder, pool))
        if "curves" in rungs:
            if grid.seeds < 2 or shared.config.evaluations < 2:
                raise RlparityError(
                    "a band needs at least 2 seeds and 2 evaluations; see --seeds and eval_every"
                )
            require_runnable(pool, ["curves"], *map(grid.side, backends))
            for backend in backends:  # a file from a newer release is refused before any training
                _usable(partial(folder.band, backend, shared, grid.loop))
            # The quick rungs first, so that a refusal does not wait for the grid.
            notes += _require_agreement(grid, QUICK_RUNGS, folder, pool)
            for backend in backends:
                band, path = (
                    _train_band(grid.side(backend), grid.seeds, pool),
                    folder.band_path(backend, shared, grid.loop),
                )
                changes.append(change_to(band, path, partial(folder.band, backend, shared, grid.loop)))
            notes += _require_agreement(grid, ("curves",), folder, pool)
    except Refused as refused:
        return RecordedBaselines(refusals=refused.args)
    return RecordedBaselines(changes, notes=[*notes, *write_changes(changes)])


def change_to(band: BandCurves, path: Path, read_old: Callable[[], BandCurves | None]) -> Change:
    return Change(path, _describe_band(_usable(read_old), path), _describe_band(band, path), band)


def write_changes(changes: Sequence[Change]) -> list[str]:
    """Returns notes."""
    notes = []
    for change in changes:
        if change.old == _UNUSABLE:
            kept = change.path.with_suffix(".unusable")
            write_atomically(kept, change.path.read_bytes())
            notes.append(f"kept the unusable file as {kept}")
        write_json(change.path, change.content.model_dump(mode="json"))
    return notes


def _usable(read: Callable[[], T | None]) -> T | None:
    try:
        return read()
    except UnusableBaseline:
        return None


def _describe_absent(path: Path) -> str:
    return _UNUSABLE if path.exists() else "none"


def _require_agreement(
    grid: Grid, rungs: Sequence[str], folder: BaselinesFolder, pool: Pool
) -> Iterator[str]:
    """Yields what remains open between the backends."""
    for pair in itertools.combinations(grid.backends, 2):
        comparison = Comparison(
            grid.shared, make_sides(grid.shared, pair, loop=grid.loop), grid.seeds, FIRST_SEED
        )
        result = check(comparison, rungs, pool, folder.accepted_differences())
        if result.error:
            raise RlparityError(result.error)
        if findings := [
            f"{name}: {finding.text}" for name in rungs for finding in result.rungs[name].findings
        ]:
            raise Refused(*findings)
        for name in rungs:
            yield from (rung := result.rungs[name]).stale
            if rung.status != "passed":
                yield f"{' against '.join(pair)}, {name} {rung.status}: {rung.notes[0]}"


def _train_band(side: Side, seeds: int, pool: Pool) -> Band:
    backend = side.backend
    trained = train(side, range(FIRST_SEED, FIRST_SEED + seeds), pool)
    if trained.stops:
        raise Refused(*(f"{backend}, seed {seed}: {stop.message}" for seed, stop in trained.stops.items()))
    return Band(
        format_version=FORMAT_VERSION,
        backend=backend,
        loop=side.loop,
        config=side.config.settings(),
        versions=installed_versions(),
        **band_values(backend, trained.runs, choose_metric(trained.runs)),
    )


def band_values(name: str, runs: Sequence[Run], metric: Metric) -> dict[str, Any]:
    """The fields of a band that its runs give, if they learn."""
    aligned = align(as_curves(runs, metric))
    scale = curve_scale(aligned.groups) if len(aligned.steps) > 1 else None
    shapes = [describe(aligned.steps, run, MARGIN * scale) for run in aligned.groups[0]] if scale else []
    if not most_learn(shapes):
        learned = sum(shape.learns for shape in shapes)
        raise Refused(
            f"{name} does not learn: the {metric} of {learned} of {len(runs)} seeds rises by over the margin"
        )
    return {
        "seeds": [run.seed for run in runs],
        "metric": metric,
        "steps": aligned.steps.tolist(),
        "values": aligned.groups[0].round(STORED_DECIMALS).tolist(),
    }


def _describe_band(band: BandCurves | None, path: Path) -> str:
    if band is None:
        return _describe_absent(path)
    means = " ".join(f"{mean:.2f}" for mean in np.mean(band.values, axis=0))
    return f"{band.metric} of {len(band.seeds)} seeds: {means}"


def _golden_change(shared: NamedConfig, folder: BaselinesFolder, pool: Pool) -> Change:
    """Adds what the simulator does now to the known behaviours, and drops none."""
    env_id, job = shared.config.env_id, golden_job("numpy", shared.config)
    record = pool.run([job], label=None)[job]
    if isinstance(record, Stop):
        raise Refused(f"{env_id}: {record.message}")
    seen = as_behaviour(as_kind(GoldenRollout, record))
    old, path = _usable(lambda: folder.golden(env_id)), folder.golden_path(env_id)
    behaviours = list(old.behaviours) if old else []
    for index, known in enumerate(behaviours):
        if step_gaps(seen, known).max() <= GOLDEN_TOLERANCE:
            versions = known.versions + [
                versions for versions in seen.versions if versions not in known.versions
            ]
            behaviours[index] = known.model_copy(update={"versions": versions})
            news = f"repeats behaviour {index + 1}"
            break
    else:
        gap = min((step_gaps(seen, known).max() for known in behaviours), default=None)
        news = "is a new behaviour" + (f", up to {gap:.2g} from the nearest" if gap else "")
        behaviours.append(seen)
    golden = Golden(
        format_version=FORMAT_VERSION, config={"env_id": env_id}, seeds=[GOLDEN_SEED], behaviours=behaviours
    )
    before = f"known behaviours: {len(old.behaviours)}" if old else _describe_absent(path)
    return Change(path, before, f"{describe_versions(seen.versions[0])} {news}", golden)
