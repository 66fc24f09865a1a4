"""A `diff` or an `inspect`, as the command line, Python and the pytest fixtures all ask for it."""

import dataclasses
import math
import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from rlparity.core.allowances import Allowance
from rlparity.core.causes import DIFF_CAUSES
from rlparity.core.errors import RlparityError, unknown_name
from rlparity.core.flags import LARGEST_COUNT
from rlparity.inspection.faults import CAUSES
from rlparity.lockstep.whole_run import Limits
from rlparity.tracing.command import Command, masked_command, parse_command

# Far above real use. A slip beyond them would fill the disk or never end, and is better refused at once.
LIMITS = {"updates": 1_000_000, "steps": 100_000_000, "seeds": LARGEST_COUNT, "jobs": LARGEST_COUNT}


@dataclass(frozen=True)
class Request:
    texts: Sequence[str]  # two commands to compare, or one to inspect
    folders: Sequence[Path | None]
    updates: int | None = None
    steps: int | None = None
    allow: Sequence[str] = ()
    timeout: float | None = None
    out: Path | None = None
    keep_weights: bool = False
    from_step: int | None = None
    seeds: int | None = None
    jobs: int | None = None
    scheduler: str | None = None
    resume: bool = False
    baselines: Path | None = None
    unguarded: bool = False

    @property
    def name(self) -> str:
        return "diff" if len(self.texts) > 1 else "inspect"

    @property
    def limits(self) -> Limits:
        return Limits(self.updates, self.steps)

    @property
    def folder_name(self) -> str:
        """Runs of the same sides share it, whatever their arguments are."""
        try:
            sides = [dataclasses.replace(command.identity(), arguments=()) for command in self._parsed()]
        except RlparityError:
            sides = []  # `commands` says why
        return "-".join([self.name, *(side.file_name for side in sides)])

    @property
    def _folder_options(self) -> list[str]:
        return ["--cwd-a", "--cwd-b"] if len(self.texts) > 1 else ["--cwd"]

    def commands(self) -> list[Command]:
        for name in ("updates", "steps", "from_step", "seeds", "jobs", "timeout"):
            value = getattr(self, name)
            kind, wanted = (int | float, "a number") if name == "timeout" else (int, "a whole number")
            if value is not None and not (isinstance(value, kind) and value > 0):
                raise RlparityError(f"{name} must be {wanted} above zero, not {value!r}")
            if value is not None and value > LIMITS.get(name, math.inf):
                raise RlparityError(f"{name} must be at most {LIMITS[name]:,}, not {value:,}")
        if self.keep_weights and self.updates is not None:
            raise RlparityError("--keep-weights compares no update; give --steps in place of --updates")
        if self.keep_weights and (self.seeds or self.baselines):
            raise RlparityError("--keep-weights compares no training; drop it, or --seeds and --baselines")
        if self.from_step and (self.keep_weights or self.seeds or self.baselines):
            raise RlparityError(
                "--from-step follows one run; drop it, or --keep-weights, --seeds and --baselines"
            )
        if not self.seeds and (self.resume or self.scheduler is not None):
            raise RlparityError(
                "--resume and --scheduler are for a seed grid; add --seeds, such as --seeds 16"
            )
        causes = DIFF_CAUSES if self.name == "diff" else [cause for cause in CAUSES if cause in DIFF_CAUSES]
        for cause in (Allowance.parse(text).cause for text in self.allow):
            if cause == "non-finite":
                raise RlparityError("non-finite cannot be allowed: nothing can be compared past a NaN")
            if cause is not None and cause not in causes:
                raise unknown_name(
                    "cause", cause, causes, hint=f"give the cause that a finding of {self.name} names"
                )
        return list(map(Command.found, self._parsed(), self._folder_options))

    def _parsed(self) -> list[Command]:
        return [
            parse_command(*own, self.unguarded) for own in zip("ab", self.texts, self.folders, strict=False)
        ]

    def command_line(self) -> str:
        """The command that repeats this request."""
        options = {
            f"--{name}": getattr(self, name) for name in ("updates", "steps", "timeout", "seeds", "baselines")
        }
        options["--from-step"] = self.from_step
        options |= dict(zip(self._folder_options, self.folders, strict=True))
        words = [
            word for option, value in options.items() if value is not None for word in (option, str(value))
        ]
        switches = {"--keep-weights": self.keep_weights, "--unguarded": self.unguarded}
        words += [switch for switch, is_on in switches.items() if is_on]
        words += [word for cause in self.allow for word in ("--allow", cause)]
        return shlex.join(["rlparity", self.name, *map(masked_command, self.texts), *words])
