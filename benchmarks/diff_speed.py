"""Time and memory of `rlparity diff`, against running both scripts plainly to the same update.

python benchmarks/diff_speed.py [her] [atari]
"""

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

UPDATES_PER_CYCLE = 40
# The scripts, their arguments, and the numbers of updates to compare.
CASES = {
    "her": ("her", ["--width", "256"], [20, 200]),
    "atari": ("pixels", ["--size", "84", "--width", "512"], [20]),
}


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


def compare(algorithm: str, arguments: list[str], updates: int) -> tuple[float, float, float, float]:
    commands = [command(f"{algorithm}_{framework}", *arguments) for framework in ("torch", "jax")]
    with tempfile.TemporaryDirectory() as out:
        options = ["--updates", str(updates), "--out", out]
        seconds, memory = measure([sys.executable, "-m", "rlparity", "diff", *commands, *options])
        limits = json.loads(Path(out, "result.json").read_text())["compared"]["not_exercised"]
    steps, watched = (int(count.replace(",", "")) for count in re.findall(r"\d[\d,]*", limits[0]))
    length = (
        ["--cycles", math.ceil(watched / UPDATES_PER_CYCLE)] if algorithm == "her" else ["--steps", steps]
    )
    plain = [measure([*shlex.split(text), *map(str, length)]) for text in commands]
    plain_seconds, plain_memory = map(sum, zip(*plain, strict=True))
    return seconds, seconds / plain_seconds, memory, memory - plain_memory


rows = [
    (name, updates, *compare(*CASES[name][:2], updates))
    for name in sys.argv[1:] or CASES
    for updates in CASES[name][2]
]
print(
    tabulate(rows, ["", "updates", "seconds", "times the plain runs", "MB", "MB above them"], floatfmt=".1f")
)
