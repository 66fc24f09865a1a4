"""Time and memory of `rlparity diff`, against running both scripts plainly to the same update."""

import contextlib
import json
import math
import re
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

SCRIPTS, WIDTH, UPDATES_PER_CYCLE = ("her_torch", "her_jax"), 256, 40


def measure(words: list[str]) -> tuple[float, float]:
    """Wall seconds, and the peak MB of the process and its children. Shared pages count once."""
    start, peak = time.perf_counter(), 0
    process = psutil.Popen(words, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    while process.poll() is None:
        with contextlib.suppress(psutil.Error):
            family = [process, *process.children(recursive=True)]
            peak = max(peak, sum(one.memory_full_info().pss for one in family))
        time.sleep(0.2)
    if process.returncode:
        sys.exit(f"{shlex.join(words)} exited with status {process.returncode}")
    return time.perf_counter() - start, peak / 2**20


def compare(updates: int) -> tuple[float, float, float, float]:
    commands = [command(script, "--width", WIDTH) for script in SCRIPTS]
    with tempfile.TemporaryDirectory() as out:
        options = ["--updates", str(updates), "--out", out]
        seconds, memory = measure([sys.executable, "-m", "rlparity", "diff", *commands, *options])
        limits = json.loads(Path(out, "result.json").read_text())["compared"]["not_exercised"]
    watched = int(re.findall(r"update ([\d,]+)", limits[0])[0].replace(",", ""))
    cycles = str(math.ceil(watched / UPDATES_PER_CYCLE))
    plain = [measure([*shlex.split(text), "--cycles", cycles]) for text in commands]
    plain_seconds, plain_memory = map(sum, zip(*plain, strict=True))
    return seconds, seconds / plain_seconds, memory, memory - plain_memory


rows = [(updates, *compare(updates)) for updates in (20, 200)]
print(tabulate(rows, ["updates", "seconds", "times the plain runs", "MB", "MB above them"], floatfmt=".1f"))
print(f"10 times the updates take {rows[1][1] / rows[0][1]:.1f} times the time")
