"""What is compared with what, and what a rung concludes."""

import math
import shlex
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Literal

from rlparity.baselines import BaselinesFolder
from rlparity.baselines.formats import Band, Golden, Metric
from rlparity.core.allowances import Allowance
from rlparity.core.config import NO_SETTINGS, Config, Settings, as_assignments
from rlparity.core.errors import RlparityError
from rlparity.core.findings import Departure, Extent, Finding
from rlparity.core.presets import NamedConfig, override
from rlparity.core.records import Array, Job, JobKind, LoopName, Networks, NotRun, Record, Run, Stop
from rlparity.curves.band import BandFit
from rlparity.curves.equivalence import Outcome, Verdict

Records = Mapping[Job, Record]

Status = Literal["passed", "failed", "inconclusive", "skipped"]
WORST_FIRST: tuple[Status, ...] = ("failed", "inconclusive", "passed", "skipped")

RANDOM_UPDATES = (
    "both updates draw random numbers, so their steps cannot be compared here; "
    "`rlparity diff` gives two training scripts the same numbers"
)


@dataclass(frozen=True)
class Side:
    label: Literal["a", "b"]
    backend: str
    config: Config
    assignments: tuple[str, ...] = ()  # its own settings, as `--set-a` or `--set-b` would give them
    python: str | None = None  # the interpreter of another environment
    allowed: tuple[str, ...] = ()  # causes that may be excused on this side, and that the reference adopts
    loop: LoopName = "shared"

    def __str__(self) -> str:
        backend = f"{self.backend} in {self.python}" if self.python else self.backend
        return f"{self.label} ({', '.join([backend, *self.assignments])})"


@dataclass(frozen=True)
class Comparison:
    shared: NamedConfig
    sides: tuple[Side, Side]
    seeds: int | None = None  # None: add seeds until the verdict is clear
    first_seed: int = 0
    weight_sets: int = 3  # that `rollout` plays, each from a seed of its own
    allowances: tuple[Allowance, ...] = ()  # those of `--allow`
    skip: tuple[str, ...] = ()
    baselines: BaselinesFolder | None = None  # `bands` and `goldens` are read from it before any rung runs
    bands: Mapping[str, Band | None] = field(default_factory=dict)  # by backend
    goldens: Mapping[str, Golden | None] = field(default_factory=dict)  # by environment

    @property
    def loop(self) -> LoopName:
        return self.sides[0].loop

    def job(self, kind: JobKind, side: Side, seed: int, dtype: str) -> Job:
        allowed = side.allowed if kind in ("rollout", "twin") else ()
        loop = side.loop if kind == "replay" else "shared"  # the others are a Learner's, in either loop
        return Job(
            kind, side.backend, side.config, self.shared.config, seed, dtype, side.python, allowed, loop
        )

    def command(self, *rungs: str) -> str:
        """The command that repeats these rungs."""
        backends = (side.backend for side in self.sides)
        return shlex.join(["rlparity", "check", *backends, *self.flags(*rungs), "--only", ",".join(rungs)])

    def flags(self, *rungs: str) -> list[str]:
        """Each is followed by its value."""
        words = list(self.shared.arguments)
        for side in self.sides:
            words += [word for assignment in side.assignments for word in (f"--set-{side.label}", assignment)]
            words += [f"--python-{side.label}", side.python] if side.python else []
        # What is accepted for a side is allowed too, since `rlparity check` reads no accepted differences.
        given = {allowance.cause for allowance in self.allowances}
        accepted = [cause for side in self.sides for cause in side.allowed if cause not in given]
        for allowance in dict.fromkeys([*map(str, self.allowances), *accepted]):
            words += ["--allow", allowance]
        if self.skip:
            words += ["--skip", ",".join(self.skip)]
        if self.loop == "own":
            words += ["--loop", "own"]
        if self.seeds and "curves" in rungs:
            words += ["--seeds", str(self.seeds)]
        if self.baselines and not (self.baselines.is_bundled or self.baselines.fallback):
            words += ["--baselines", str(self.baselines.path)]
        return words


def make_sides(
    shared: NamedConfig,
    backends: Sequence[str],
    settings_a: Settings = NO_SETTINGS,
    settings_b: Settings = NO_SETTINGS,
    loop: LoopName = "shared",
) -> tuple[Side, Side]:
    a, b = backends
    sides = (
        Side("a", a, override(shared.config, settings_a), as_assignments(settings_a), loop=loop),
        Side("b", b, override(shared.config, settings_b), as_assignments(settings_b), loop=loop),
    )
    if any(side.config.algorithm != shared.config.algorithm for side in sides):
        raise RlparityError("both sides run one algorithm; choose it with --config or --set")
    return sides


def is_allowed(finding: Finding, sides: Sequence[Side]) -> bool:
    return all(finding.cause in side.allowed for side in sides if finding.side in (side.label, "both"))


def training_jobs(side: Side, seeds: range) -> list[Job]:
    return [
        Job("train", side.backend, side.config, side.config, seed, python=side.python, loop=side.loop)
        for seed in seeds
    ]


@dataclass(frozen=True)
class Chart:
    """Numbers worth a picture: a row for each event, and perhaps several columns."""

    title: str
    unit: str
    lines: Mapping[str, Array]  # by side, or "both" for the gap between them
    limit: float | None = None  # given for errors, which are drawn on a logarithmic scale
    events: str = ""
    ticks: Sequence[str] = ()  # names for the events


@dataclass(frozen=True)
class SideRuns:
    side: Side
    runs: Sequence[Run]
    stops: Mapping[int, Stop]  # by seed, for the runs that did not finish
    band: BandFit | None = None


@dataclass(frozen=True)
class CurvesEvidence:
    metric: Metric
    sides: Sequence[SideRuns]
    outcome: Outcome | None  # None if a NaN left nothing to compare
    alarming: bool  # the curves diverged, left a band or collapsed, so the sampled batches are shown

    @property
    def runs_by_side(self) -> dict[str, Sequence[Run]]:
        return {side.side.label: side.runs for side in self.sides}


@dataclass(frozen=True)
class RungResult:
    status: Status  # a judge may say `inconclusive` beside findings, for when all of them are excused
    findings: Sequence[Finding] = ()
    notes: Sequence[str] = ()
    evidence: CurvesEvidence | None = None
    charts: Sequence[Chart] = ()
    not_run: Sequence[NotRun] = ()
    stale: Sequence[str] = ()  # those of the notes that ask for an allowance to be changed or removed


def overall_status(results: Iterable[RungResult]) -> Status:
    """The worst status; `skipped` only if nothing at all was checked."""
    return min((result.status for result in results), key=WORST_FIRST.index, default="skipped")


def overall_verdict(results: Iterable[RungResult]) -> Verdict:
    verdicts: dict[Status, Verdict] = {"passed": "equivalent", "failed": "diverged"}
    return verdicts.get(overall_status(results), "inconclusive")


def lacks_dtype(record: Record | None) -> bool:
    return isinstance(record, Stop) and record.reason == "dtype-not-offered"


def unless_dtypes_differ(result: RungResult, records: Iterable[Record], rung: str) -> RungResult:
    """A rung that was skipped for want of a dtype does apply, so nothing has been shown."""
    if result.status != "skipped" or not any(map(lacks_dtype, records)):
        return result
    note = (
        "the sides have no dtype in common. Have both offer float32 or float64, "
        f"or leave {rung} out on purpose with --only"
    )
    return RungResult("inconclusive", notes=[note, *result.notes])


def finest_jobs(comparison: Comparison, kind: JobKind, side: Side, records: Records) -> list[Job]:
    """The last is the one to judge: float64, or float32 once the learner has refused that."""
    fine, coarse = (
        comparison.job(kind, side, comparison.first_seed, dtype) for dtype in ("float64", "float32")
    )
    return [fine, coarse] if lacks_dtype(records.get(fine)) else [fine]


def judge_stops(sides: Sequence[Side], records: Sequence[Record]) -> RungResult | None:
    """The result if either job ended early."""
    stops = [(side, stop) for side, stop in zip(sides, records, strict=True) if isinstance(stop, Stop)]
    if not stops:
        return None
    findings = [
        Finding(side.label, "non-finite", f"{side}: {stop.message}")
        for side, stop in stops
        if stop.reason == "non-finite"
    ]
    if findings:
        return RungResult("failed", findings)
    return RungResult("skipped", notes=[f"{side} {stop.message}" for side, stop in stops])


def compare_shapes(
    sides: Sequence[Side], records: Sequence[Networks], hides: str | None
) -> Iterator[Finding]:
    """Networks that are not the reference's pass only if both sides have the same."""
    a, b = records
    names = [name for name in a.shapes | b.shapes if a.shapes.get(name) != b.shapes.get(name)]
    weights = sum(math.prod(record.shapes.get(name, [0])) for record in records for name in names)
    finding = partial(Finding, cause=None, extent=Extent(", ".join(names), weights), hides=hides)
    if a.mismatch and b.mismatch and names:
        ours, theirs = (record.shapes.get(names[0], "absent") for record in records)
        message = f"{sides[0]} and {sides[1]} have other networks than the reference, and than each other"
        yield finding("both", message=message, first_at=f"{names[0]}: {ours} in a, {theirs} in b")
    for side, record, other in zip(sides, (a, b), (b, a), strict=True):
        if record.mismatch and not other.mismatch:
            yield finding(
                side.label, message=f"{side} has other networks than the reference: {record.mismatch}"
            )


def blame(
    sides: Sequence[Side], departures: Sequence[Sequence[Departure]], departs: Sequence[bool]
) -> Iterator[Finding]:
    """A finding for each of a side's departures. `departs` says which sides are off in any way."""
    for index, side in enumerate(sides):
        other = "departs too" if departs[1 - index] else "agrees with it"
        message = f"{side} departs from the reference; {sides[1 - index]} {other}"
        yield from (Finding.of(side.label, message, departure) for departure in departures[index])
