"""What either probe writes about a run: its events, its progress and how it ended."""

import contextlib
import os
import sys
import time
import traceback
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any, NoReturn

from . import hooks
from .sites import Site, here, is_own_code, users_frames
from .storage import PROGRESS, Writer

PROGRESS_SECONDS = 0.2


class RunLog:
    def __init__(self, job: dict[str, Any]) -> None:
        self.job, self.folder = job, Path(job["folder"])
        self.writer = Writer(self.folder)
        self.tick = 0  # the steps of all environments
        self.updates = 0
        self.devices: set[str] = set()  # on which its layers ran
        self.without_bias: set[int] = set()  # kernels that no class holds, and whose products got none
        self.ending: str | None = None  # the reason, once it is finishing
        self.script: str | None = None  # its file, which `runpy` takes out of `sys.modules` when it ends
        self.keep_files: Callable[[], Any] = dict  # returns where the script's files so far have been copied
        self.before_finishing: list[Callable[[], None]] = []
        self._counts: Counter[str] = Counter()
        self._sites: dict[Site, int] = {}
        self._progress = os.open(self.folder / PROGRESS, os.O_WRONLY | os.O_CREAT)
        self._reported = 0.0
        self._process = os.getpid()

    def site(self, site: Site) -> int:
        with self.writer.lock:
            if site not in self._sites:
                self._sites[site] = len(self._sites)
                self.write("site", frames=site)
        return self._sites[site]

    def write(self, event: str, **fields: Any) -> None:
        self.writer.write({"event": event, "tick": self.tick, **fields})

    def report_progress(self) -> None:
        if (now := time.monotonic()) > self._reported + PROGRESS_SECONDS:
            self._reported = now
            os.pwrite(
                self._progress, f"{self.tick} {self.updates} {self._counts['step']}".ljust(60).encode(), 0
            )

    def crash(self, error: BaseException, reason: str = "crashed") -> NoReturn:
        frames = traceback.extract_tb(error.__traceback__)
        site = users_frames((frame.filename, frame.lineno or 0) for frame in frames)
        shown = dict.fromkeys([*site[-3:], (frames[-1].filename, frames[-1].lineno)])
        print(*(f"at {file}:{line}\n" for file, line in shown), end="", sep="", file=sys.stderr)
        print(*traceback.format_exception_only(error), sep="", file=sys.stderr)
        self.before_finishing.clear()
        self.finish(reason, error=type(error).__name__, message=str(error), site=self.site(site))

    def refuse_program(self) -> NoReturn:
        """An exception would not do, since the script could catch it and go on as it never would alone."""
        self.before_finishing.clear()
        self.finish("starts a program", error="", message="", site=self.site(here()))

    def _sources(self) -> list[str]:
        # vars(), because a lazy module would import itself on an attribute look-up.
        modules = [vars(module) for module in list(sys.modules.values()) if hasattr(module, "__dict__")]
        files = {self.script, *(module.get("__file__") for module in modules)}
        python = [file for file in files if isinstance(file, str) and file.endswith(".py")]
        return sorted(file for file in python if is_own_code(file) and not file.startswith(str(self.folder)))

    def finish(self, reason: str, **details: Any) -> NoReturn:
        """Ends the process at once, so that no `finally` block or exit handler of the script runs."""
        if os.getpid() == self._process:
            self.ending = reason
            for task in list(self.before_finishing):
                task()
            self.write(
                "end",
                reason=reason,
                versions=_versions(),
                missing=hooks.missing,
                devices=sorted(self.devices),
                without_bias=sorted(self.without_bias),
                sources=self._sources(),
                **details,
            )
            self.writer.close()
        self.leave()

    def leave(self) -> NoReturn:
        for stream in (sys.stdout, sys.stderr):
            with contextlib.suppress(Exception):
                stream.flush()
        os._exit(0)


def _versions() -> dict[str, str]:
    """Returns the version of each package that has been imported and states one."""
    versions = {"python": sys.version.split()[0]}
    for name, module in sorted(sys.modules.items()):
        if "." not in name and not name.startswith("_") and name not in sys.stdlib_module_names:
            # vars(), because a lazy module would import itself on an attribute look-up.
            version = getattr(module, "__dict__", {}).get("__version__")
            if isinstance(version, str):
                versions[name] = str(version)
    return versions
