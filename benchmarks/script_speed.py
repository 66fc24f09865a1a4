"""The cost of `rlparity inspect` and of the light probe, against running a script plainly.

python benchmarks/script_speed.py [inspect] [watch] [light]
"""

import json
import math
import os
import re
import resource
import shlex
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from tabulate import tabulate

from rlparity.seeds.survey import survey
from rlparity.tracing.command import parse_command
from rlparity.tracing.runner import VARIABLES, Runner

sys.path.insert(0, str(Path(__file__).parents[1] / "fixtures"))

from script_faults import command, edited

ROUNDS = 3
UPDATES_PER_CYCLE = 40
INSPECTED = ["her_torch", "td3_torch", "her_keras", "her_jax"]
TRAINED = [("her_torch", "--cycles", "20"), ("dqn_torch", "--steps", "20000")]


def run(*words: object) -> None:
    """With one thread, as rlparity runs a script."""
    variables = os.environ | VARIABLES
    subprocess.run([*map(str, words)], env=variables, check=True, capture_output=True)


def inspect_cost(script: str | Path) -> tuple[float, float]:
    """Wall seconds. The plain run goes as far as `inspect` watched."""
    with tempfile.TemporaryDirectory() as out:
        start = time.perf_counter()
        run(sys.executable, "-m", "rlparity", "inspect", command(script), "--out", out)
        middle = time.perf_counter()
        horizon = json.loads(Path(out, "result.json").read_text())["compared"]["not_exercised"][-1]
    steps, updates = (int(count.replace(",", "")) for count in re.findall(r"\d[\d,]*", horizon))
    is_her = Path(script).name.startswith("her")
    length = ["--cycles", math.ceil(updates / UPDATES_PER_CYCLE)] if is_her else ["--steps", steps]
    run(*shlex.split(command(script, *length)))
    return middle - start, time.perf_counter() - middle


def processor_seconds(task: Callable[[], object]) -> float:
    """Of the processes that a task starts."""
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    task()
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def light_costs(text: str) -> list[tuple[float, float]]:
    with Runner(600, lambda label, state: None) as runner:
        plan = survey(runner, parse_command("a", text), 100_000).plan
        tasks = (lambda: runner.run(plan.command, plan.job, ""), lambda: run(*shlex.split(text)))
        return [(processor_seconds(tasks[0]), processor_seconds(tasks[1])) for _ in range(ROUNDS)]


def row(name: str, pairs: list[tuple[float, float]]) -> list[object]:
    ratios = [own / plain for own, plain in pairs]
    return [name, *map(statistics.median, (*zip(*pairs, strict=True), ratios)), min(ratios), max(ratios)]


parts, rows = sys.argv[1:] or ["inspect", "watch", "light"], []
if "inspect" in parts:
    rows += [row(f"inspect {name}", [inspect_cost(name) for _ in range(ROUNDS)]) for name in INSPECTED]
if "watch" in parts:  # a target that does not move keeps `inspect` watching for as long as it ever does
    with tempfile.TemporaryDirectory() as folder:
        rare = edited("dqn_torch", folder, ("TARGET_EVERY = ", "TARGET_EVERY = 1000 * "))
        rows += [row("inspect dqn_torch, 2,000 updates", [inspect_cost(rare) for _ in range(ROUNDS)])]
if "light" in parts:
    rows += [row(f"light probe, {words[0]}", light_costs(command(*words))) for words in TRAINED]
print(tabulate(rows, ["", "seconds", "plain seconds", "median ratio", "least", "most"], floatfmt=".2f"))
