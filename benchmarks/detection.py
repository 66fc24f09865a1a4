"""Which planted faults are caught and named, how fast, and how often correct learners are accused."""

import argparse
import os
import subprocess
import sys
import tempfile
import time
import tomllib
from collections.abc import Iterator, Sequence
from typing import Any

from tabulate import tabulate

from rlparity.checks.comparison import Comparison, RungResult, make_sides
from rlparity.checks.ladder import RUNGS
from rlparity.core.config import parse_assignments
from rlparity.core.files import data_root
from rlparity.core.presets import resolve_config
from rlparity.core.records import Job, Record
from rlparity.execution.pool import Pool, Running

FIXTURES = data_root() / "fixtures"
QUICK_RUNGS = ("structure", "replay", "update", "rollout", "twin")
SHORT_TWIN = ["cycles=5"]  # past the start of every late fault
SIZES = ("[8]", "[64, 64]", "[32, 16, 32]", "[256, 256, 256]")
FAULT_TABLES = {"ddpg": "faults.toml", "ppo": "ppo-faults.toml"}
PRESETS = {"ddpg": ("fetch-reach",), "ppo": ("ppo-reach", "ppo-cartpole", "ppo-cartpoles")}
FLOAT32_PAIRS = {
    "ddpg": ("torch_faults:Float32", "tensorflow_faults:Float32"),
    "ppo": ("ppo_torch_faults:Float32", "ppo_tensorflow_faults:Float32"),
}
TIMED_FROM_COLD = ("torch_faults:Discount", "tensorflow_faults:KerasAdam", "tensorflow_faults:DefaultAdam")


class PerModulePool(Pool):
    """The planted faults are many classes of a few modules, so those of one module share a worker."""

    def _code_of(self, job: Job) -> str:
        return job.backend.rpartition(":")[0] or job.backend


def judge_all(pool: Pool, rung: str, comparisons: Sequence[Comparison]) -> list[RungResult]:
    records: dict[Job, Record] = {}
    while missing := [
        job for pair in comparisons for job in RUNGS[rung].plan(pair, records) if job not in records
    ]:
        records |= pool.run(missing, label=rung)
    return [RUNGS[rung].judge(pair, records) for pair in comparisons]


def compare(backends: Sequence[str], preset: str, settings: Sequence[str], seed: int = 0) -> Comparison:
    shared = resolve_config(preset, parse_assignments(settings))
    return Comparison(shared, make_sides(shared, backends), first_seed=seed)


def faults_of(algorithm: str) -> list[list[Any]]:
    """A row without a preset is planted on the algorithm's first."""
    rows = tomllib.loads((FIXTURES / FAULT_TABLES[algorithm]).read_text("utf-8"))["faults"]
    return [[*row, PRESETS[algorithm][0]][:5] for row in rows]


def detection(pool: Pool, algorithm: str) -> Iterator[list[str]]:
    """Runs the ladder to the first rung that fails, and on to the listed one if that gives no name."""
    for learner, listed, wanted, words, preset in faults_of(algorithm):
        pair, first = compare(("numpy", learner), preset, SHORT_TWIN), None
        for rung in QUICK_RUNGS[: QUICK_RUNGS.index(listed) + 1]:
            start = time.perf_counter()
            (result,) = judge_all(pool, rung, [pair])
            seconds = time.perf_counter() - start
            first = first or (rung if result.findings else None)
        found = sorted(finding.cause for finding in result.findings if finding.cause)
        right = (
            found == list(filter(None, wanted))
            and {finding.side for finding in result.findings} == {"b"}
            and any(words in finding.text for finding in result.findings)
        )
        named = f"{', '.join(found) or 'unexplained'} ({listed})"
        yield [learner, first or "MISSED", named, "yes" if right else "NO", f"{seconds:.1f}"]


def false_alarms(pool: Pool, algorithm: str, seeds: int) -> Iterator[list[object]]:
    presets = PRESETS[algorithm]
    for dtype, backends in (("float64", ("torch", "tensorflow")), ("float32", FLOAT32_PAIRS[algorithm])):
        for rung, count in (("structure", seeds), ("update", seeds), ("twin", seeds // 10)):
            pairs = [
                compare(
                    backends,
                    presets[seed % len(presets)],
                    [*SHORT_TWIN, f"hidden_sizes={SIZES[seed % len(SIZES)]}"],
                    seed,
                )
                for seed in range(count)
            ]
            alarms = sum(result.status != "passed" for result in judge_all(pool, rung, pairs))
            yield [rung, dtype, count, alarms]


def seconds_from_cold(learner: str) -> float:
    with tempfile.TemporaryDirectory() as out:
        command = ["rlparity", "check", "torch", learner, "--only", "update", "--fresh", "--out", out]
        start = time.perf_counter()
        status = subprocess.run([sys.executable, "-m", *command], capture_output=True, check=False).returncode
    return time.perf_counter() - start if status == 1 else float("nan")


def measure(algorithm: str, seeds: int) -> bool:
    with PerModulePool(Running(fresh=True)) as pool:
        faults = list(detection(pool, algorithm))
        headers = [f"fault in {algorithm}", "first caught by", "named (by)", "right", "seconds"]
        print(f"\n{tabulate(faults, headers, disable_numparse=True)}", flush=True)
        alarms = list(false_alarms(pool, algorithm, seeds))
    print(f"\nTorch against TensorFlow, with hidden sizes {', '.join(SIZES)} in turn")
    print(tabulate(alarms, ["rung", "dtype", "seeds", "false alarms"]), flush=True)
    return all(row[3] == "yes" for row in faults) and not any(row[3] for row in alarms)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=200, help="for the false alarms (default: 200)")
    parser.add_argument("--algorithm", choices=PRESETS, help="only this one")
    arguments = parser.parse_args()
    os.environ["PYTHONPATH"] = str(FIXTURES)
    cold = [[learner, seconds_from_cold(learner)] for learner in TIMED_FROM_COLD]
    print(tabulate(cold, ["rlparity check torch ... --only update", "seconds"], floatfmt=".0f"), flush=True)
    chosen = [arguments.algorithm] if arguments.algorithm else PRESETS
    return sum(not measure(algorithm, arguments.seeds) for algorithm in chosen)


if __name__ == "__main__":
    sys.exit(main())
