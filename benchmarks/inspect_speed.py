"""The time that `rlparity inspect` takes, against running the script plainly as far as `inspect` watched."""

import argparse
import json
import math
import os
import re
import resource
import shlex
import subprocess
import sys
import tempfile
import time
import tomllib
from pathlib import Path

import numpy as np
from tabulate import tabulate

from rlparity.tracing.runner import VARIABLES

sys.path.insert(0, str(Path(__file__).parents[1] / "fixtures"))

from script_faults import SCRIPTS, command, edited

UPDATES_PER_CYCLE = 40
N_STEP = tomllib.loads((SCRIPTS.parent / "other-losses.toml").read_text())["n-step"]["edits"]
CASES = {
    "td3": ["td3_torch"],
    "her": ["her_torch"],
    "her-keras": ["her_keras"],
    "her-jax": ["her_jax"],
    "n-step": ["dqn_torch", *N_STEP],  # which fits no formula, and so is replayed
    "rare-target": ["dqn_torch", ("TARGET_EVERY = 60", "TARGET_EVERY = 4000")],
    "sac": ["sac_torch"],
    "pixels": ["pixels_jax"],
}


def seconds(*words: object) -> tuple[float, float]:
    """Returns the wall time and the processor time of a command. It gets one thread, as under rlparity."""
    start, before = time.perf_counter(), resource.getrusage(resource.RUSAGE_CHILDREN)
    subprocess.run([*map(str, words)], env=os.environ | VARIABLES, check=True, capture_output=True)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.perf_counter() - start, after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def measure(name: str) -> list[float]:
    with tempfile.TemporaryDirectory() as folder:
        script = edited(CASES[name][0], folder, *CASES[name][1:])
        wall, processor = seconds(
            sys.executable, "-m", "rlparity", "inspect", command(script), "--out", folder
        )
        extent = json.loads(Path(folder, "result.json").read_text())["compared"]["not_exercised"][-1]
        steps, updates = (int(count.replace(",", "")) for count in re.findall(r"\d[\d,]*", extent))
        cycles = math.ceil(updates / UPDATES_PER_CYCLE)
        length = ["--cycles", cycles] if name.startswith("her") else ["--steps", steps]
        plain_wall, plain_processor = seconds(*shlex.split(command(script, *length)))
    return [updates, wall, wall / plain_wall, processor, processor / plain_processor]


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("cases", nargs="*", default=[*CASES], help=f"of {', '.join(CASES)}")
parser.add_argument("--rounds", type=int, default=1, help="of which the median is given")
arguments = parser.parse_args()

rows = [
    [name, *np.median([measure(name) for _ in range(arguments.rounds)], axis=0)] for name in arguments.cases
]
headers = ["", "updates", "wall seconds", "over the plain run's", "processor seconds", "over the plain run's"]
print(tabulate(rows, headers, floatfmt=["", ".0f", ".1f", ".2f", ".1f", ".2f"]))
