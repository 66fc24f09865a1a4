"""Runs a script with the probe in place: `python launcher.py JOB.json script.py ARGS`, or `-m module`."""

import importlib
import importlib.util
import json
import runpy
import sys
from pathlib import Path
from typing import Any

# Not `rlparity`: the script may import a copy of its own.
PACKAGE = "_rlparity_probe"
FOLDER = Path(__file__).resolve().parent


def main() -> None:
    _, job_file, *arguments = sys.argv
    if sys.version_info < (3, 10):  # noqa: UP036
        sys.exit(
            f"rlparity needs the script's Python to be 3.10 or later, and this is {sys.version.split()[0]}. "
            "Code for TensorFlow 1 runs there under `tensorflow.compat.v1`."
        )
    job = json.loads(Path(job_file).read_text())
    as_module = arguments[0] == "-m"
    if Path(sys.path[0]).resolve() == FOLDER:  # unless -I or -P keeps the script's folder off the path
        sys.path[0] = str(Path.cwd() if as_module else Path(arguments[0]).resolve().parent)
    sys.argv = arguments[as_module:]

    spec = importlib.util.spec_from_file_location(PACKAGE, FOLDER / "__init__.py")
    assert spec is not None
    sys.modules[PACKAGE] = importlib.util.module_from_spec(spec)
    guard, scratch = _module("sandbox.guard"), job["folder"]
    # First, as the kernel's guard covers only later threads.
    is_guarded = job["unguarded"] or guard.forbid_other_writes(scratch)
    overlay = _module("sandbox.files").install(scratch, job["files"])
    _module("sandbox.savers").silence_trackers(scratch)
    if not (job["unguarded"] or job["may_upload"]):
        guard.forbid_uploads()
    recorder = _module("install").install(job)
    recorder.keep_files = overlay.keep
    if not is_guarded:
        guard.forbid_programs(recorder.refuse_program)
    try:
        if as_module:
            recorder.script = _file_of(sys.argv[0])
            runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)
        else:
            recorder.script = str(Path(sys.argv[0]).absolute())
            runpy.run_path(recorder.script, run_name="__main__")
    except SystemExit as stop:
        if stop.code:
            recorder.crash(stop)
    except _module("hooks").Unsupported as error:
        recorder.crash(error, "unsupported")
    except BaseException as error:
        recorder.crash(error, "sandboxed" if guard.is_to_blame(error, overlay.written) else "crashed")
    recorder.finish("ended")


def _file_of(module: str) -> "str | None":  # quoted, so that an older Python gets as far as its message
    spec = importlib.util.find_spec(module)
    if spec and spec.submodule_search_locations is not None:
        spec = importlib.util.find_spec(f"{module}.__main__")
    return spec.origin if spec else None


def _module(name: str) -> Any:
    return importlib.import_module(f"{PACKAGE}.{name}")


if __name__ == "__main__":
    main()
