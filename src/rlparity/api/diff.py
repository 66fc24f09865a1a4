"""A request to compare two scripts, checked before anything runs."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from rlparity.errors import RlparityError, unknown_name
from rlparity.scripts.command import Command, parse_command
from rlparity.scripts.diff import DiffResult, diff_scripts
from rlparity.scripts.findings import CAUSES
from rlparity.scripts.process import Job, Progress, Runner

DEFAULT_UPDATES, DEFAULT_STEPS, DEFAULT_TIMEOUT = 20, 100_000, 600


@dataclass(frozen=True)
class DiffRequest:
    a: str
    b: str
    updates: int | None = None
    steps: int | None = None
    allow: Sequence[str] = ()
    timeout: float | None = None
    cwd_a: Path | None = None
    cwd_b: Path | None = None
    out: Path | None = None

    def commands(self) -> tuple[Command, Command]:
        for name, whole in (("updates", True), ("steps", True), ("timeout", False)):
            value = getattr(self, name)
            if value is not None and not (isinstance(value, int if whole else (int, float)) and value > 0):
                raise RlparityError(f"{name} must be a {'whole ' * whole}number above zero, not {value!r}")
        for cause in self.allow:
            if cause == "non-finite":
                raise RlparityError("non-finite cannot be allowed: nothing can be compared past a NaN")
            if cause not in CAUSES:
                raise unknown_name("cause", cause, CAUSES, hint="give the cause that a finding of diff names")
        return parse_command("a", self.a, self.cwd_a), parse_command("b", self.b, self.cwd_b)


def diff(request: DiffRequest, progress: Progress) -> DiffResult:
    job = Job(request.updates or DEFAULT_UPDATES, request.steps or DEFAULT_STEPS)
    with Runner(request.timeout or DEFAULT_TIMEOUT, progress) as runner:
        return diff_scripts(runner, request.commands(), job, request.allow)
