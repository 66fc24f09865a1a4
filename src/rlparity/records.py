"""What a worker is asked to do and what it reports. The rungs judge these records and nothing else."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from enum import StrEnum
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray
from pydantic import ConfigDict

from rlparity.config import Config

Array = NDArray[Any]
Shapes = dict[str, tuple[int, ...]]
JobKind = Literal[
    "task",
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
]
LoopName = Literal["shared", "own"]


@dataclass(frozen=True)
class Job:
    kind: JobKind
    backend: str
    config: Config
    reference: Config  # what the oracle follows: the shared config, without a side's own settings
    seed: int
    dtype: str = "float32"
    python: str | None = None  # the interpreter of another environment
    allowed: tuple[str, ...] = ()  # causes that the oracle adopts, if the learner has them
    loop: LoopName = "shared"
    has_golden: bool = False  # of an audit: the task's golden rollout is played beside it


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
    relabelled_share: float
    negative_share: float | None  # rewards below that of a reached goal; None without goals
    q_mean: float | None  # None where the oracle cannot evaluate the learner's critic
    q_min: float | None
    q_max: float | None
    action_saturation: float | None  # None for discrete actions


@dataclass(frozen=True)
class Run:
    seed: int
    steps: tuple[int, ...]
    success_rate: tuple[float, ...] | None  # None where the task has no success flag
    mean_return: tuple[float, ...]
    env_steps: int
    updates: int
    intervals: tuple[Interval, ...]
    notes: tuple[str, ...] = ()


@dataclass(frozen=True)
class Pace:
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
    ORACLE_OUTPUT = "oracle output"
    RESIDUAL = "residual"
    SCORE = "score"  # a residual in rounding budgets
    DIRECT_SCORE = "direct score"  # the same, by the worst entry, for what no optimiser has a part in
    STEP_RATIO = "step ratio"  # a network's actual step over the oracle's: the median entry
    STEP_SPREAD = "step spread"  # and the interquartile range


@dataclass(frozen=True)
class Stream:
    values: Array  # (events, columns)
    clock: Array  # orders the events of all of a record's streams
    columns: tuple[str, ...]  # empty where the columns are only numbered


@dataclass(frozen=True)
class Stop:
    """Why a job ended early with something to judge, as opposed to crashing."""

    reason: Literal["non-finite", "dtype-not-offered"]
    message: str


class Stopped(Exception):
    def __init__(self, stop: Stop) -> None:
        super().__init__(stop.message)
        self.stop = stop


@dataclass(frozen=True)
class Extent:
    """Where an unexplained difference is and how large, so that accepting it hides no other."""

    place: str
    size: float = 0.0
    tolerance: float = 0.0  # how far the size of the same difference may vary between runs

    def __add__(self, other: "Extent") -> "Extent":
        return Extent(self.place, self.size + other.size, self.tolerance + other.tolerance)


@dataclass(frozen=True)
class Departure:
    """One way in which a learner is not the reference."""

    cause: str | None
    explanation: str
    first_at: str | None = None
    remaining_score: float | None = None  # of the oracle with that cause adopted
    extent: Extent | None = None
    hides: str | None = None  # what cannot be compared while it is there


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
class Record:
    __pydantic_config__ = ConfigDict(arbitrary_types_allowed=True)

    run: Run | None = None
    pace: Pace | None = None  # the one part of a record that a repeat does not repeat
    streams: Mapping[Signal, Stream] = field(default_factory=dict)
    stop: Stop | None = None
    versions: dict[str, str] = field(default_factory=dict)
    shapes: Shapes = field(default_factory=dict)  # of the learner's weights
    misfit: str | None = None  # the first way in which those are not the reference's
    departures: tuple[Departure, ...] = ()
    adopted: tuple[str, ...] = ()  # those of the job's allowed causes that the oracle took on
    tensors: Mapping[str, Array] = field(default_factory=dict)  # for comparing two learners directly
    clauses: tuple[Clause, ...] = ()
    refusals: Mapping[str, tuple[str, ...]] = field(default_factory=dict)  # by rung, why it cannot run
    relabelling: Relabelling | None = None
    draws_random_numbers: bool = False  # in its update
    files: tuple[str, ...] = ()  # the user's own, which a cluster must be sent
    notes: tuple[str, ...] = ()


def first_of_each(departures: Iterable[Departure]) -> tuple[Departure, ...]:
    """One for each cause, and for each place of the unexplained ones. It hides what any of them does."""
    firsts: dict[str, Departure] = {}
    for found in departures:
        key = found.cause or (found.extent.place if found.extent else found.explanation)
        first = firsts.get(key, found)
        firsts[key] = replace(first, hides=first.hides or found.hides)
    return tuple(firsts.values())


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

    def record(self) -> Record:
        streams = {
            signal: Stream(np.vstack(rows), np.array(self._clocks[signal]), self._columns.get(signal, ()))
            for signal, rows in self._rows.items()
        }
        return Record(streams=streams)
