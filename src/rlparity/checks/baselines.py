"""Records the baselines of backends that learn, follow the reference and are no worse than before."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial

from rlparity.baselines import GOLDEN_SEED, BaselinesFolder
from rlparity.baselines.formats import AcceptedDifference, Band, Golden
from rlparity.baselines.recording import (
    FIRST_SEED,
    Change,
    RecordedBaselines,
    Refused,
    Terms,
    band_change,
    band_fields,
    require_no_worse,
    usable,
    write_changes,
)
from rlparity.checks.accepted import can_be_excused, entry_for, read_accepted
from rlparity.checks.comparison import Comparison, Side, make_sides
from rlparity.checks.curves import as_curves, choose_metric, curves_in
from rlparity.checks.env import GOLDEN_TOLERANCE, as_behaviour, golden_job, step_gaps
from rlparity.checks.ladder import ask_for_refusals, check, require_runnable, train
from rlparity.core.errors import RlparityError
from rlparity.core.identity import backend_identity
from rlparity.core.presets import NamedConfig
from rlparity.core.records import GoldenRollout, Job, LoopName, Stop, Structure, as_kind
from rlparity.core.versions import describe_versions, installed_versions
from rlparity.execution.pool import Pool

QUICK_RUNGS = ("structure", "replay", "update", "rollout", "twin")
REFERENCE = "numpy"  # the backend that is the reference itself


@dataclass(frozen=True)
class Grid:
    """What the bands are trained on."""

    backends: Sequence[str]
    shared: NamedConfig
    terms: Terms
    loop: LoopName = "shared"

    def side(self, backend: str) -> Side:
        return Side("a", backend, self.shared.config, loop=self.loop)

    def comparison(self, *backends: str) -> Comparison:
        sides = make_sides(self.shared, backends, loop=self.loop)
        return Comparison(self.shared, sides, self.terms.seeds, FIRST_SEED)


def record_baselines(
    grid: Grid, only: Sequence[str] | None, folder: BaselinesFolder, pool: Pool
) -> RecordedBaselines:
    """Without `only`, it records both the golden rollout and the bands."""
    changes: list[Change] = []
    notes: list[str] = []
    try:
        if only is None or "env" in only:
            changes.append(_golden_change(grid.shared, folder, pool, may_differ=only is not None))
        if only is None or "curves" in only:
            if grid.terms.seeds < 2 or grid.shared.config.evaluations < 2:
                raise RlparityError(
                    "a band needs at least 2 seeds and 2 evaluations; see --seeds and eval_every"
                )
            require_runnable(pool, ["curves"], *map(grid.side, grid.backends))
            # What can refuse quickly comes first, so that it does not wait for the grid.
            old = [usable(partial(folder.band, backend, grid.shared, grid.loop)) for backend in grid.backends]
            accepted = read_accepted(folder)
            pairs = [grid.comparison(*pair) for pair in itertools.combinations(grid.backends, 2)]
            for pair in pairs:
                notes += _require_agreement(pair, QUICK_RUNGS, accepted, pool)
            for backend in () if REFERENCE in grid.backends else grid.backends:
                notes += _hold_to_reference(grid, backend, accepted, pool)
            changes += [
                _band_change(grid, *own, folder, pool) for own in zip(grid.backends, old, strict=True)
            ]
            for pair in pairs:
                notes += _require_agreement(pair, ["curves"], accepted, pool)
    except Refused as refused:
        return RecordedBaselines(refusals=refused.args)
    return write_changes(changes, notes)


def _hold_to_reference(
    grid: Grid, backend: str, accepted: Sequence[AcceptedDifference], pool: Pool
) -> Iterator[str]:
    comparison = grid.comparison(REFERENCE, backend)
    answers = ask_for_refusals(pool, comparison.sides)
    rungs = [rung for rung in QUICK_RUNGS if not any(answer.refusals.get(rung) for answer in answers)]
    if "structure" in rungs and len(grid.backends) > 1:
        job = Job("structure", backend, grid.shared.config, grid.shared.config, FIRST_SEED)
        record = pool.run([job], label=None)[job]
        if isinstance(record, Structure) and record.mismatch:
            rungs = []  # the reference cannot run its networks, and the other backends have stood in for it
    if left_out := [rung for rung in QUICK_RUNGS if rung not in rungs]:
        yield f"{backend} could not be held to the reference in {', '.join(left_out)}"
    # An entry that blames a backend says how it departs from the reference, whichever pair it is listed for.
    own = [
        entry.model_copy(update={"backends": (REFERENCE, backend)})
        for entry in accepted
        if entry.side == backend or sorted(entry.backends) == sorted((REFERENCE, backend))
    ]
    yield from _require_agreement(comparison, rungs, own, pool)


def _require_agreement(
    comparison: Comparison, rungs: Sequence[str], accepted: Sequence[AcceptedDifference], pool: Pool
) -> Iterator[str]:
    """Yields what remains open between the two backends."""
    result = check(comparison, rungs, pool, accepted)
    if result.error:
        raise RlparityError(result.error)
    refusals = []
    for name in rungs:
        rung = result.rungs[name]
        for finding in rung.findings:
            entry = entry_for(finding, name, comparison, "WHY")
            remedy = f". If that is intended, add this to accepted-differences.json: {entry}"
            refusals.append(f"{name}: {finding.text}{remedy if can_be_excused(finding) else ''}")
        yield from rung.stale
        if rung.status in ("inconclusive", "skipped"):
            pair = " against ".join(side.backend for side in comparison.sides)
            yield f"{pair}, {name} {rung.status}: {rung.notes[0]}"
    if refusals:
        raise Refused(*refusals)


def _band_change(grid: Grid, backend: str, old: Band | None, folder: BaselinesFolder, pool: Pool) -> Change:
    trained = train(grid.side(backend), range(FIRST_SEED, FIRST_SEED + grid.terms.seeds), pool)
    if trained.stops:
        raise Refused(*(f"{backend}, seed {seed}: {stop.message}" for seed, stop in trained.stops.items()))
    metric = choose_metric(trained.runs)
    band = Band(
        format_version=Band.newest_format,
        backend=str(backend_identity(backend, folder.root)),
        loop=grid.loop,
        config=grid.shared.config.settings(),
        versions=installed_versions(),
        **band_fields(backend, as_curves(trained.runs, metric), metric, grid.terms, old),
    )
    if old and not grid.terms.accept_worse:
        require_no_worse(backend, old, curves_in(old.metric, trained.runs))
    return band_change(backend, folder.band_path(backend, grid.shared, grid.loop), band, old)


def _golden_change(shared: NamedConfig, folder: BaselinesFolder, pool: Pool, may_differ: bool) -> Change:
    """Adds what the simulator does now to the known behaviours, and drops none."""
    env_id, job = shared.config.env_id, golden_job(REFERENCE, shared.config)
    record = pool.run([job], label=None)[job]
    if isinstance(record, Stop):
        raise Refused(f"{env_id}: {record.message}")
    seen = as_behaviour(as_kind(GoldenRollout, record))
    old = usable(lambda: folder.golden(env_id))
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
        if old and not may_differ:
            raise Refused(
                f"what {env_id} does now {news}. "
                f"If that is intended, first run: {folder.golden_command(env_id)}"
            )
        behaviours.append(seen)
    golden = Golden(
        format_version=Golden.newest_format,
        config={"env_id": env_id},
        seeds=[GOLDEN_SEED],
        behaviours=behaviours,
    )
    return Change(
        path=folder.golden_path(env_id),
        old=f"known behaviours: {len(old.behaviours)}" if old else None,
        new=f"{describe_versions(seen.versions[0])} {news}",
        content=golden,
    )
