"""What a worker is asked to do and what it reports. The rungs judge these records and nothing else."""

import itertools
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any, Literal, TypeVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

from rlparity.core.config import Config
from rlparity.core.findings import Departure

Array = NDArray[Any]
Shapes = dict[str, tuple[int, ...]]
JobKind = Literal[
    "task",  # the audit of an environment, by its name in `rlparity cache --json`
    "golden",
    "playable",
    "refusals",
    "structure",
    "replay",
    "update",
    "probes",
    "rollout",
    "twin",
    "train",
    "doctor",
    "trial",
    "starts",
    "episodes",
    # The properties.
    "weights",
    "actions",
    "steps",
    "relabelling",
]
LoopName = Literal["shared", "own"]


@dataclass(frozen=True)
class Job:
    kind: JobKind
    backend: str
    config: Config
    reference: Config  # what the reference follows: the shared config, without a side's own settings
    seed: int
    dtype: str = "float32"
    python: str | None = None  # the interpreter of another environment
    allowed: tuple[str, ...] = ()  # causes that the reference adopts, if the learner has them
    loop: LoopName = "shared"
    skip: tuple[str, ...] = ()  # of an audit: the checks that are left out
    has_golden: bool = False  # of an audit: the environment's golden rollout is played beside it
    # Of an environment against its port.
    steps: int = 0
    follows: str | None = None  # the file with the other side's episodes
    side: str = "a"
    same_starts: bool = True


@dataclass(frozen=True)
class Interval:
    """The batches that training sampled between two evaluations, the later one at `step`."""

    step: int
    edges: tuple[float, ...]
    counts: tuple[int, ...]
    mean: float
    median: float
    min: float
    max: float
    relabelled_share: float | None  # None where only the rewards were seen
    negative_share: float | None  # rewards below that of a reached goal; None without goals
    q_mean: float | None  # None where the reference cannot evaluate the learner's critic
    q_min: float | None
    q_max: float | None
    action_saturation: float | None  # None for discrete actions


@dataclass(frozen=True)
class Run:
    seed: int
    steps: tuple[int, ...]
    success_rate: tuple[float, ...] | None  # None where the environment has no success flag
    mean_return: tuple[float, ...]
    env_steps: int
    updates: int
    intervals: tuple[Interval, ...]
    notes: tuple[str, ...] = ()


@dataclass(frozen=True)
class Speed:
    """Of a training run, without its start and its evaluations."""

    steps_per_second: float
    updates_per_second: float


class Signal(StrEnum):
    """What a numerical job records, one row per event."""

    OBSERVATION = "observation"
    ACTION = "action"
    REWARD = "reward"
    SUCCESS = "success flag"
    BATCH = "batch"
    WEIGHTS = "update"
    POLICY_OUTPUT = "policy output"
    REFERENCE_OUTPUT = "reference output"
    RESIDUAL = "residual"
    SCORE = "score"  # a residual in rounding budgets
    DIRECT_SCORE = "direct score"  # the same, by the worst entry, for what no optimiser has a part in
    STEP_RATIO = "step ratio"  # a network's actual step over the reference's: the median entry
    STEP_SPREAD = "step spread"  # and the interquartile range


@dataclass(frozen=True)
class Stream:
    values: Array  # (events, columns)
    clock: Array  # orders the events of all of a record's streams
    columns: tuple[str, ...]  # empty where the columns are only numbered


@dataclass(frozen=True)
class Stop:
    """Why a job ended early with something to judge, as opposed to crashing."""

    reason: Literal["non-finite", "dtype-not-offered", "does-not-apply", "raised"]
    message: str


class Stopped(Exception):
    def __init__(self, stop: Stop) -> None:
        super().__init__(stop.message)
        self.stop = stop


@dataclass(frozen=True)
class Relabelling:
    strategy: str
    share: float  # of the sampled rows
    moment: Literal["stored", "sampled"] | None  # None where the batches cannot tell


@dataclass(frozen=True)
class Clause:
    """One part of the contract, and what `doctor` saw of it."""

    subject: str
    status: Literal["kept", "broken", "non-finite"]
    message: str


@dataclass(frozen=True)
class Support:
    """Whether a backend can run a config at all."""

    refusals: Mapping[str, tuple[str, ...]]  # by rung, why it cannot
    versions: dict[str, str]


@dataclass(frozen=True)
class NotRun:
    """A check that applies and could not run, which rules out a pass unless `--skip` names it."""

    check: str
    reason: str  # with the remedy

    def __str__(self) -> str:
        return f"{self.reason} (or leave this check out on purpose, with --skip {self.check})"


@dataclass(frozen=True)
class Audit:
    """Of an environment, or of the batches that a replay buffer gives."""

    departures: tuple[Departure, ...]
    notes: tuple[str, ...] = ()
    not_run: tuple[NotRun, ...] = ()


@dataclass(frozen=True)
class ReplayAudit(Audit):
    relabelling: Relabelling | None = None


@dataclass(frozen=True)
class GoldenRollout:
    observations: Array
    rewards: Array
    versions: dict[str, str]


@dataclass(frozen=True)
class Space:
    """A space of observations or actions, or one part of a Dict or Tuple. Its bounds are flat."""

    kind: str
    shape: tuple[int, ...]
    dtype: str
    low: Array
    high: Array

    @property
    def is_whole(self) -> bool:
        return np.dtype(self.dtype).kind != "f"


@dataclass(frozen=True)
class Starts:
    spaces: dict[str, Space]
    time_limit: int | None
    names: tuple[str, ...]  # of a row's entries
    rows: Array  # one for each seed
    versions: dict[str, str]


@dataclass(frozen=True)
class Episodes:
    """An environment's episodes, one after the other, with a row for each reset and each step."""

    rows: Array
    actions: Array
    states: Array
    edges: Array  # the row at which each episode begins, and the number of rows
    within_bounds: int  # the episodes after so many have actions outside the bounds
    refusal: str | None  # of such actions

    @property
    def slices(self) -> list[slice]:
        return list(itertools.starmap(slice, itertools.pairwise(self.edges)))


@dataclass(frozen=True)
class PortDifference:
    """Between two environments. Step 0 is the reset."""

    kind: Literal["spaces", "time-limit", "starts", "steps", "episodes", "non-finite"]
    message: str
    entry: str | None = None
    seed: int | None = None
    step: int | None = None
    a: float | None = None
    b: float | None = None


@dataclass(frozen=True)
class Followed:
    """How far one environment repeated another's episodes. Steps and endings count where they agreed."""

    episodes: int
    steps: int
    terminations: int
    truncations: int
    largest_gap: float
    not_started: int
    drifted_after: tuple[int, ...]
    differing: int
    refusal: str | None  # of actions outside the bounds, by the side that led
    difference: PortDifference | None
    by_chance: PortDifference | None = None  # one that chance may explain


@dataclass(frozen=True)
class Networks:
    shapes: Shapes  # of the learner's weights
    mismatch: str | None  # the first way in which those are not the reference's


@dataclass(frozen=True)
class Structure(Networks):
    departures: tuple[Departure, ...]
    initial_weights: Mapping[str, Array]  # each tensor's values, pooled over several seeds


@dataclass(frozen=True)
class UpdateScores(Networks):
    departures: tuple[Departure, ...]
    scores: Mapping[str, float]  # by update, in rounding budgets; empty for networks that the reference lacks
    draws_random_numbers: bool
    notes: tuple[str, ...] = ()


@dataclass(frozen=True)
class ProbeSamples:
    """For comparing two learners' updates directly."""

    by_place: Mapping[str, Array]  # each is (values and budgets, seeds, entries)


@dataclass(frozen=True)
class Trajectory(Networks):
    """A learner playing or training beside the reference."""

    streams: Mapping[Signal, Stream]
    adopted: tuple[str, ...] = ()  # those of the job's allowed causes that the reference took on
    # Only of an `act` that does not repeat itself: many calls for a few inputs, and the reference's action.
    action_samples: tuple[Array, Array] | None = None
    versions: dict[str, str] = field(default_factory=dict)
    followed: tuple[Departure, ...] = ()  # the adopted ones that were fitted, with their values


@dataclass(frozen=True)
class Training:
    run: Run
    speed: Speed | None = None  # the one part of any record that a repeat does not repeat


@dataclass(frozen=True)
class Contract:
    clauses: tuple[Clause, ...]


Record = (
    Stop
    | Support
    | Audit
    | ReplayAudit
    | GoldenRollout
    | Starts
    | Episodes
    | Followed
    | Structure
    | UpdateScores
    | ProbeSamples
    | Trajectory
    | Training
    | Contract
)
R = TypeVar("R")


def as_kind(kind: type[R], record: Record) -> R:
    """A job's kind decides its record's, once a `Stop` has been ruled out."""
    assert isinstance(record, kind), record
    return record


def require_finite(values: ArrayLike, what: str) -> None:
    if not np.isfinite(values).all():
        raise Stopped(Stop("non-finite", f"NaN or infinity in {what}"))


class Tracer:
    """Collects a job's streams."""

    def __init__(self) -> None:
        self._rows: dict[Signal, list[Array]] = defaultdict(list)
        self._clocks: dict[Signal, list[int]] = defaultdict(list)
        self._columns: dict[Signal, tuple[str, ...]] = {}
        self._now = 0

    def add(self, signal: Signal, values: ArrayLike) -> None:
        self.add_rows(signal, np.reshape(values, (1, -1)))

    def add_rows(self, signal: Signal, rows: Array) -> None:
        self._rows[signal].append(rows.astype(np.float64))
        self._clocks[signal] += [self._now] * len(rows)
        self._now += 1

    def add_named(self, signal: Signal, values: Mapping[str, float]) -> None:
        self._columns[signal] = tuple(values)
        self.add(signal, list(values.values()))

    def streams(self) -> dict[Signal, Stream]:
        return {
            signal: Stream(np.vstack(rows), np.array(self._clocks[signal]), self._columns.get(signal, ()))
            for signal, rows in self._rows.items()
        }


@dataclass(frozen=True)
class Curve:
    steps: Sequence[float] | Array
    values: Sequence[float] | Array
