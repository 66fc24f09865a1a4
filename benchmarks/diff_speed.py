"""Time, memory and disk of a whole-run `rlparity diff`, against running both scripts plainly in turn.

python benchmarks/diff_speed.py [CASE]...
"""

import contextlib
import os
import shlex
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil
from tabulate import tabulate

sys.path.insert(0, str(Path(__file__).parents[1] / "fixtures"))

from script_faults import command

# The scripts in torch and in JAX, and their arguments. Each long case has ten times the updates of the last.
CASES = {
    "64": ("her", "--width 64 --cycles 15"),
    "64-long": ("her", "--width 64 --cycles 150"),
    "256": ("her", "--width 256 --cycles 15"),
    "256-long": ("her", "--width 256 --cycles 150"),
    "atari": ("pixels", "--size 84 --width 512 --steps 2000"),
}


def measure(words: list[str]) -> tuple[float, float, float]:
    """Returns wall seconds, and the peak MB in memory and in the scratch folder. Shared pages count once."""
    with tempfile.TemporaryDirectory() as scratch:
        variables = os.environ | {"TMPDIR": scratch, "OMP_NUM_THREADS": "1"}
        start, memory, disk = time.perf_counter(), 0, 0
        process = psutil.Popen(words, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, env=variables)
        while True:
            with contextlib.suppress(psutil.TimeoutExpired):
                status = process.wait(1)
                break
            with contextlib.suppress(psutil.Error, OSError):
                family = [process, *process.children(recursive=True)]
                memory = max(memory, sum(one.memory_full_info().pss for one in family))
                disk = max(disk, sum(file.stat().st_size for file in Path(scratch).rglob("*.*")))
        if status:
            sys.exit(f"{shlex.join(words)} exited with status {status}")
        return time.perf_counter() - start, memory / 2**20, disk / 2**20


def compare(algorithm: str, arguments: str) -> tuple[float, ...]:
    commands = [command(f"{algorithm}_{framework}", *arguments.split()) for framework in ("torch", "jax")]
    with tempfile.TemporaryDirectory() as out:
        seconds, memory, disk = measure([sys.executable, "-m", "rlparity", "diff", *commands, "--out", out])
    return seconds, seconds / sum(measure(shlex.split(text))[0] for text in commands), memory, disk


rows = [(name, *compare(*CASES[name])) for name in sys.argv[1:] or CASES]
print(tabulate(rows, ["", "seconds", "times the plain runs", "MB in memory", "MB on disk"], floatfmt=".1f"))
