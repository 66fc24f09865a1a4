"""A check as the command line, the Python function and the pytest fixture all ask for it."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from rlparity.backends import require_backend
from rlparity.baselines.folder import BaselinesFolder
from rlparity.catalogue import resolve_config
from rlparity.checks.accepted import require_allowable
from rlparity.checks.comparison import Comparison, make_sides
from rlparity.records import LoopName
from rlparity.runs.pool import Pool


@dataclass(frozen=True, kw_only=True)
class Request:
    """The fields are the flags of `rlparity check`."""

    a: str
    b: str
    config: str | None = None
    set: Sequence[str] = ()
    set_a: Sequence[str] = ()
    set_b: Sequence[str] = ()
    only: Sequence[str] | None = None
    allow: Sequence[str] = ()
    seeds: int | None = None
    loop: LoopName = "shared"
    python_a: str | None = None
    python_b: str | None = None
    baselines: Path | None = None
    out: Path | None = None
    jobs: int | None = None
    fresh: bool = False
    resume: bool = False
    timeout: float | None = None
    scheduler: str | None = None

    def comparison(self) -> Comparison:
        shared = resolve_config(self.config, self.set)
        require_allowable(self.allow, shared.config.algorithm)
        sides = make_sides(shared, (self.a, self.b), self.set_a, self.set_b, self.loop)
        a, b = (
            dataclasses.replace(side, python=python, allowed=tuple(self.allow))
            for side, python in zip(sides, (self.python_a, self.python_b), strict=True)
        )
        for side in (a, b):
            require_backend(side.backend, side.python)
        return Comparison(shared, (a, b), self.seeds, baselines=BaselinesFolder.open(self.baselines))

    def pool(self, progress: bool) -> Pool:
        return Pool(self.jobs, self.fresh, progress, None, self.timeout, self.scheduler, self.resume)
