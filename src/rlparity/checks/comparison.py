"""What is compared with what."""

import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

from rlparity.baselines.folder import BaselinesFolder
from rlparity.baselines.formats import Band, Golden
from rlparity.catalogue import NamedConfig, override
from rlparity.config import Config
from rlparity.records import Job, JobKind, Record

Records = Mapping[Job, Record]


@dataclass(frozen=True)
class Side:
    label: Literal["a", "b"]
    backend: str
    config: Config
    assignments: tuple[str, ...] = ()

    def __str__(self) -> str:
        return f"{self.label} ({', '.join([self.backend, *self.assignments])})"


@dataclass(frozen=True)
class Comparison:
    shared: NamedConfig
    sides: tuple[Side, Side]
    seeds: int | None = None  # None: add seeds until the verdict is clear
    first_seed: int = 0
    baselines: BaselinesFolder | None = None  # `bands` and `goldens` are read from it before any rung runs
    bands: Mapping[str, Band | None] = field(default_factory=dict)  # by backend
    goldens: Mapping[str, Golden | None] = field(default_factory=dict)  # by task

    def shadowed_job(self, kind: JobKind, side: Side, seed: int, dtype: str) -> Job:
        return Job(kind, side.backend, side.config, self.shared.config, seed, dtype)

    def command(self, rung: str) -> str:
        """The command that repeats one rung."""
        words = ["rlparity", "check", *(side.backend for side in self.sides), *self.shared.arguments]
        for side in self.sides:
            words += [word for assignment in side.assignments for word in (f"--set-{side.label}", assignment)]
        if self.seeds and rung == "curves":
            words += ["--seeds", str(self.seeds)]
        if self.baselines and not self.baselines.is_bundled:
            words += ["--baselines", str(self.baselines.path)]
        return shlex.join([*words, "--only", rung])


def make_sides(
    shared: NamedConfig, backends: Sequence[str], set_a: Sequence[str] = (), set_b: Sequence[str] = ()
) -> tuple[Side, Side]:
    a, b = backends
    return (
        Side("a", a, override(shared.config, set_a), tuple(set_a)),
        Side("b", b, override(shared.config, set_b), tuple(set_b)),
    )


def training_jobs(backend: str, config: Config, seeds: range) -> list[Job]:
    return [Job("train", backend, config, config, seed) for seed in seeds]
