"""Times each command on a small and a large input, against the time of the user's code alone.

python benchmarks/commands.py [PART OF A CASE'S NAME]...
"""

import contextlib
import os
import shlex
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import psutil
from tabulate import tabulate

from rlparity.environments.port.leading import STARTS
from rlparity.tracing.runner import VARIABLES

sys.path.insert(0, str(Path(__file__).parents[1] / "fixtures"))

from script_faults import command

RLPARITY = [sys.executable, "-m", "rlparity"]
SIMULATOR = """
import sys
from rlparity.environments.building import make_env
env = make_env(sys.argv[1])
for seed in range(int(sys.argv[2])):
    env.reset(seed=seed)
for _ in range(int(sys.argv[3])):
    if any(env.step(env.action_space.sample())[2:4]):
        env.reset()
"""
READER = "import glob, pandas; [len(pandas.read_csv(path)) for path in glob.glob('[ab]/*.csv')]"
STEPS_PER_EPISODE, EPISODES_PER_CYCLE, CYCLES_PER_EVALUATION, EPISODES_PER_EVALUATION = 50, 2, 3, 10

Words = list[str]
Case = tuple[Words, list[Words]]  # a command, and the plain programs that are its floor


class Cost(NamedTuple):
    status: int | None
    seconds: float
    processor_seconds: float
    megabytes: float


def measure(words: Words, variables: dict[str, str]) -> Cost:
    """The memory is the peak of all the command's processes, in which shared pages count once."""
    start, before, memory = time.perf_counter(), os.times(), 0
    quiet = subprocess.DEVNULL
    process = psutil.Popen(words, stdout=quiet, stderr=quiet, env=os.environ | variables)
    while True:
        with contextlib.suppress(psutil.TimeoutExpired):
            status = process.wait(1)
            break
        with contextlib.suppress(psutil.Error):
            family = [process, *process.children(recursive=True)]
            memory = max(memory, sum(one.memory_full_info().pss for one in family))
    processor = sum(os.times()[2:4]) - sum(before[2:4])
    return Cost(status, time.perf_counter() - start, processor, memory / 2**20)


def scripts(algorithm: str, arguments: str) -> list[str]:
    return [command(f"{algorithm}_{framework}", *arguments.split()) for framework in ("torch", "jax")]


def simulator(env_id: str, resets: int, steps: int) -> Words:
    return [sys.executable, "-c", SIMULATOR, env_id, str(resets), str(steps)]


def fetch_training(env_id: str, cycles: int, runs: int) -> Words:
    """The simulator's steps in that many runs of the shared loop, with their evaluations."""
    episodes = cycles * EPISODES_PER_CYCLE + cycles // CYCLES_PER_EVALUATION * EPISODES_PER_EVALUATION
    return simulator(env_id, 1, runs * episodes * STEPS_PER_EPISODE)


def diff(algorithm: str, arguments: str) -> Case:
    texts = scripts(algorithm, arguments)
    return [*RLPARITY, "diff", *texts], [shlex.split(text) for text in texts]


def under_pytest(fixture: str, *arguments: str, **options: object) -> Words:
    Path("test_port.py").write_text(f"def test_port({fixture}):\n    {fixture}(*{arguments}, **{options})\n")
    return [sys.executable, "-m", "pytest", "test_port.py"]


def diff_fixture(algorithm: str, arguments: str) -> Case:
    texts = scripts(algorithm, arguments)
    return under_pytest("rlparity_diff", *texts), [shlex.split(text) for text in texts]


def inspect_fixture(width: int) -> Case:
    """The script ends about where `inspect` would stop it, so that the plain run does the same work."""
    text = command("sac_torch", "--width", width, "--steps", 255)
    return under_pytest("rlparity_inspect", text), [shlex.split(text)]


def check_fixture(env_id: str, cycles: int, seeds: int) -> Case:
    settings = {"env_id": env_id, "cycles": cycles}
    words = under_pytest("rlparity_check", "tensorflow", "torch", settings=settings, seeds=seeds)
    return words, [fetch_training(env_id, cycles, 2 * seeds)]


def env(a: str, b: str, steps: int) -> Case:
    floor = [simulator(env_id, STARTS, steps) for env_id in (a, b)]
    return [*RLPARITY, "env", a, b, "--steps", str(steps)], floor


def check(env_id: str, cycles: int, seeds: int) -> Case:
    settings = ["--set", f"env_id={env_id}", "--set", f"cycles={cycles}", "--seeds", str(seeds)]
    words = [*RLPARITY, "check", "tensorflow", "torch", "--fresh", *settings]
    return words, [fetch_training(env_id, cycles, 2 * seeds)]


def baselines(width: int, seeds: int) -> Case:
    settings = ["--set", f"hidden_sizes=[{width}, {width}]", "--seeds", str(seeds)]
    return [*RLPARITY, "baselines", "torch", *settings], [fetch_training("FetchReach-v4", 36, seeds)]


def curves(files: int, rows: int) -> Case:
    rng, steps = np.random.default_rng(0), np.arange(1, rows + 1)
    for run in range(files):
        path = Path("ab"[run % 2], f"{run}.csv")
        path.parent.mkdir(exist_ok=True)
        returns = rng.normal(100 * steps / rows, 5).round(3)
        pd.DataFrame({"step": steps, "return": returns}).to_csv(path, index=False)
    return [*RLPARITY, "curves", "--a", "a", "--b", "b"], [[sys.executable, "-c", READER]]


CASES: dict[str, Callable[[], Case]] = {
    "diff small": partial(diff, "sac", "--width 32 --steps 1500"),
    "diff large": partial(diff, "sac", "--width 256 --steps 6000"),
    "diff pixels": partial(diff, "pixels", "--size 84 --width 512 --steps 2000"),
    "rlparity_diff small": partial(diff_fixture, "ppo", "--width 32 --rollouts 5"),
    "rlparity_diff large": partial(diff_fixture, "ppo", "--width 256 --rollouts 60"),
    "rlparity_inspect small": partial(inspect_fixture, 32),
    "rlparity_inspect large": partial(inspect_fixture, 512),
    "rlparity_check small": partial(check_fixture, "FetchSlide-v4", 6, 2),
    "rlparity_check large": partial(check_fixture, "FetchPush-v4", 24, 6),
    "env small": partial(env, "Acrobot-v1", "Acrobot-v1", 10_000),
    "env large": partial(env, "Ant-v5", "Ant-v5", 50_000),
    "check small": partial(check, "FetchSlide-v4", 6, 2),
    "check large": partial(check, "FetchPush-v4", 24, 6),
    "baselines small": partial(baselines, 48, 8),
    "baselines large": partial(baselines, 192, 8),
    "curves small": partial(curves, 32, 200),
    "curves large": partial(curves, 100, 100_000),
}


def row(name: str) -> list[object]:
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        words, programs = CASES[name]()
        cost = measure(words, {"RLPARITY_CACHE_DIR": str(Path(folder, "cache"))})
        floors = [measure(program, VARIABLES) for program in programs]
    if any(floor.status for floor in floors):
        sys.exit(f"a plain run of '{name}' failed")
    wall = cost.seconds / sum(floor.seconds for floor in floors)
    processor = cost.processor_seconds / sum(floor.processor_seconds for floor in floors)
    return [name, cost.status, cost.seconds, wall, processor, cost.megabytes]


names = [name for name in CASES if any(part in name for part in sys.argv[1:] or [""])]
headers = ["", "exit status", "seconds", "over the floor's", "processor time over the floor's", "MB"]
print(tabulate([row(name) for name in names], headers, floatfmt=["", "", ".1f", ".2f", ".2f", ".0f"]))
