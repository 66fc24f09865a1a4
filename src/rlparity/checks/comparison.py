"""What is compared with what."""

import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

from rlparity.baselines.folder import BaselinesFolder
from rlparity.baselines.formats import Band, Golden
from rlparity.catalogue import NamedConfig, override
from rlparity.config import Config
from rlparity.errors import RlparityError
from rlparity.records import Job, JobKind, LoopName, Record

Records = Mapping[Job, Record]


@dataclass(frozen=True)
class Side:
    label: Literal["a", "b"]
    backend: str
    config: Config
    assignments: tuple[str, ...] = ()
    python: str | None = None  # the interpreter of another environment
    allowed: tuple[str, ...] = ()  # causes that are no failure on this side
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
    baselines: BaselinesFolder | None = None  # `bands` and `goldens` are read from it before any rung runs
    bands: Mapping[str, Band | None] = field(default_factory=dict)  # by backend
    goldens: Mapping[str, Golden | None] = field(default_factory=dict)  # by task

    @property
    def loop(self) -> LoopName:
        return self.sides[0].loop

    def shadowed_job(self, kind: JobKind, side: Side, seed: int, dtype: str) -> Job:
        allowed = side.allowed if kind in ("rollout", "twin") else ()
        loop = side.loop if kind == "replay" else "shared"  # the others are a Learner's, in either loop
        return Job(
            kind, side.backend, side.config, self.shared.config, seed, dtype, side.python, allowed, loop
        )

    def command(self, *rungs: str) -> str:
        """The command that repeats these rungs."""
        words = ["rlparity", "check", *(side.backend for side in self.sides), *self.shared.arguments]
        for side in self.sides:
            words += [word for assignment in side.assignments for word in (f"--set-{side.label}", assignment)]
            words += [f"--python-{side.label}", side.python] if side.python else []
        for cause in dict.fromkeys(cause for side in self.sides for cause in side.allowed):
            words += ["--allow", cause]
        if self.loop == "own":
            words += ["--loop", "own"]
        if self.seeds and "curves" in rungs:
            words += ["--seeds", str(self.seeds)]
        if self.baselines and not self.baselines.is_bundled:
            words += ["--baselines", str(self.baselines.path)]
        return shlex.join([*words, "--only", ",".join(rungs)])


def make_sides(
    shared: NamedConfig,
    backends: Sequence[str],
    set_a: Sequence[str] = (),
    set_b: Sequence[str] = (),
    loop: LoopName = "shared",
) -> tuple[Side, Side]:
    a, b = backends
    sides = (
        Side("a", a, override(shared.config, set_a), tuple(set_a), loop=loop),
        Side("b", b, override(shared.config, set_b), tuple(set_b), loop=loop),
    )
    if any(side.config.algorithm != shared.config.algorithm for side in sides):
        raise RlparityError("both sides run one algorithm; choose it with --config or --set")
    return sides


def training_jobs(side: Side, seeds: range) -> list[Job]:
    return [
        Job("train", side.backend, side.config, side.config, seed, python=side.python, loop=side.loop)
        for seed in seeds
    ]
