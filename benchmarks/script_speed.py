"""The cost of the light probe, against running a script plainly."""

import os
import resource
import shlex
import statistics
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

from tabulate import tabulate

from rlparity.seeds.survey import survey
from rlparity.tracing.command import parse_command
from rlparity.tracing.runner import VARIABLES, Runner

sys.path.insert(0, str(Path(__file__).parents[1] / "fixtures"))

from script_faults import command

ROUNDS = 3
TRAINED = [("her_torch", "--cycles", "20"), ("dqn_torch", "--steps", "20000")]


def run(*words: object) -> None:
    """With one thread, as rlparity runs a script."""
    variables = os.environ | VARIABLES
    subprocess.run([*map(str, words)], env=variables, check=True, capture_output=True)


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


rows = [row(f"light probe, {words[0]}", light_costs(command(*words))) for words in TRAINED]
print(tabulate(rows, ["", "seconds", "plain seconds", "median ratio", "least", "most"], floatfmt=".2f"))
