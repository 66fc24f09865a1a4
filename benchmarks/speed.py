"""Training speed and peak memory of each backend on the same work, as ratios; and how they grow."""

import multiprocessing
import os
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from statistics import median
from typing import Any

import numpy as np
from tabulate import tabulate

from rlparity.environments.building import make_env

BACKENDS = ("torch", "tensorflow", "numpy", "garage-torch", "garage-tf")
CYCLES = {(64, 64): 20, (256, 256, 256): 8}
ROUNDS = 5  # a shared core's speed drifts by a third, so the runs take turns and the median counts
STEPS, UPDATES, BATCH, INPUTS, ACTIONS = 100, 40, 256, 13, 4  # of a cycle of the preset below
WORK = ("--config", "sb3-reach", "--loop", "own", "--set", "eval_every=0", "--jobs", "1", "--fresh")


@dataclass(frozen=True)
class Cost:
    cycle: float  # seconds, start-up aside
    whole: float  # seconds of processor time
    megabytes: float  # of the largest process


def train(backend: str, sizes: tuple[int, ...], cycles: int, seeds: int = 1) -> Cost:
    settings = ("--set", f"hidden_sizes={list(sizes)}", "--set", f"cycles={cycles}", "--seeds", str(seeds))
    command = [sys.executable, "-m", "rlparity", "train", backend, *WORK, *settings]
    command += ["--set", f"steps_per_cycle={STEPS}"] if backend.startswith("garage") else []
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryFile("w+") as output:
        process = subprocess.Popen(command, cwd=folder, stdout=output, stderr=output)
        _, status, usage = os.wait4(process.pid, 0)
        output.seek(0)
        text = output.read()
    if status or not (speed := re.search(r"trains at ([\d,]+) steps", text)):
        sys.exit(text)
    return Cost(
        STEPS / int(speed[1].replace(",", "")), usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024
    )


def in_turns(runs: Mapping[str, tuple[Any, ...]]) -> list[dict[str, Cost]]:
    """`runs` holds the arguments of `train`."""
    return [{name: train(*arguments) for name, arguments in runs.items()} for _ in range(ROUNDS)]


def spread(ratios: Iterable[float]) -> str:
    ordered = sorted(ratios)
    return f"{median(ordered):.2f} ({ordered[0]:.2f} to {ordered[-1]:.2f})"


def stepping() -> float:
    env, began = make_env("FetchReach-v4"), 0.0
    for episode in range(11):
        began = time.perf_counter() if episode == 1 else began
        env.reset(seed=episode)
        for action in np.random.default_rng(episode).uniform(-1, 1, (50, ACTIONS)):
            env.step(action)
    return (time.perf_counter() - began) * STEPS / 500


def products(sizes: tuple[int, ...]) -> float:
    """In NumPy. An update passes through the actor 4 times and the critic 6, backward passes included."""
    actor, critic = (INPUTS, *sizes, ACTIONS), (INPUTS + ACTIONS, *sizes, 1)
    pairs = [
        (np.ones((BATCH, widths[layer]), np.float32), np.ones(widths[layer : layer + 2], np.float32))
        for widths in [actor] * 4 + [critic] * 6
        for layer in range(len(sizes) + 1)
    ]
    began = time.perf_counter()
    for rows, kernel in pairs * UPDATES:
        rows @ kernel
    return time.perf_counter() - began


def compare(sizes: tuple[int, ...], backends: Sequence[str]) -> None:
    rounds = in_turns({backend: (backend, sizes, CYCLES[sizes]) for backend in ("sb3", *backends)})
    os.environ["OPENBLAS_NUM_THREADS"] = "1"  # which only a new process heeds
    with multiprocessing.get_context("spawn").Pool(1) as process:
        floor = median(process.apply(stepping) + process.apply(products, (sizes,)) for _ in range(ROUNDS))
    rows = [
        [
            backend,
            spread(costs["sb3"].cycle / costs[backend].cycle for costs in rounds),
            median(costs[backend].cycle for costs in rounds) / floor,
            median(costs[backend].megabytes / costs["sb3"].megabytes for costs in rounds),
        ]
        for backend in ("sb3", *backends)
    ]
    cycle = median(costs["sb3"].cycle for costs in rounds)
    rows.append(["the floor", f"{cycle / floor:.2f}", 1, None])
    headers = [str(list(sizes)), "speed / SB3's", "time / the floor", "memory / SB3's"]
    print(tabulate(rows, headers, "github", floatfmt=".2f"))
    print(f"SB3 takes {cycle * 1000:.0f} ms a cycle, and {rounds[0]['sb3'].megabytes:.0f} MB\n", flush=True)


def growth() -> None:
    work = {"start": (2, 1), "base": (20, 1), "seeds": (20, 10), "cycles": (200, 1)}
    rounds = in_turns({name: ("torch", (64, 64), *size) for name, size in work.items()})
    costs = {
        name: sorted((own[name] for own in rounds), key=lambda cost: cost.whole)[ROUNDS // 2] for name in work
    }
    start, base = costs.pop("start"), costs.pop("base")
    start_up = start.whole - 2 * base.cycle
    for what, cost in costs.items():
        print(
            f"10 times the {what}: {(cost.whole - start_up) / (base.whole - start_up):.1f} times the time "
            f"past the start, and {cost.megabytes / base.megabytes:.2f} times the memory"
        )


if __name__ == "__main__":
    if hasattr(os, "sched_setaffinity"):  # so that no backend's threads borrow a second core
        os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
    for hidden_sizes in CYCLES:
        compare(hidden_sizes, BACKENDS)
    growth()
