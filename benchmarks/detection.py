"""Which planted faults are caught and named, how fast, and how often correct learners are accused."""

import argparse
import os
import subprocess
import sys
import tempfile
import time
import tomllib
from collections.abc import Iterator, Sequence

from tabulate import tabulate

from rlparity.catalogue import resolve_config
from rlparity.checks import RUNGS
from rlparity.checks.comparison import Comparison, make_sides
from rlparity.checks.results import RungResult
from rlparity.files import data_root
from rlparity.records import Job, Record
from rlparity.runs.pool import CataloguePool, Pool

FIXTURES = data_root() / "fixtures"
QUICK_RUNGS = ("structure", "update", "rollout", "twin")
SHORT_TWIN = ["cycles=5"]  # 200 updates, past the start of every late fault
SIZES = ("[8]", "[64, 64]", "[32, 16, 32]", "[256, 256, 256]")
CORRECT_PAIRS = {
    "float64": ("torch", "tensorflow"),
    "float32": ("torch_faults:Float32", "tensorflow_faults:Float32"),
}
TIMED_FROM_COLD = ("torch_faults:Discount", "tensorflow_faults:KerasAdam", "tensorflow_faults:DefaultAdam")


def judge_all(pool: Pool, rung: str, comparisons: Sequence[Comparison]) -> list[RungResult]:
    records: dict[Job, Record] = {}
    while missing := [
        job for pair in comparisons for job in RUNGS[rung].plan(pair, records) if job not in records
    ]:
        records |= pool.run(missing, label=rung)
    return [RUNGS[rung].judge(pair, records) for pair in comparisons]


def compare(backends: Sequence[str], settings: Sequence[str], seed: int = 0) -> Comparison:
    shared = resolve_config(None, settings)
    return Comparison(shared, make_sides(shared, backends), first_seed=seed)


def detection(pool: Pool) -> Iterator[list[str]]:
    """Climbs the ladder to the first rung that fails, and on to the listed one if that gives no name."""
    for learner, listed, wanted, words in tomllib.loads((FIXTURES / "faults.toml").read_text("utf-8"))[
        "faults"
    ]:
        pair, first = compare(("numpy", learner), SHORT_TWIN), None
        for rung in QUICK_RUNGS[: QUICK_RUNGS.index(listed) + 1]:
            start = time.perf_counter()
            (result,) = judge_all(pool, rung, [pair])
            seconds = time.perf_counter() - start
            first = first or (rung if result.findings else None)
        found = sorted(finding.cause for finding in result.findings if finding.cause)
        right = (
            found == wanted
            and {finding.side for finding in result.findings} == {"b"}
            and any(words in finding.text for finding in result.findings)
        )
        named = f"{', '.join(found) or 'unexplained'} ({listed})"
        yield [learner, first or "MISSED", named, "yes" if right else "NO", f"{seconds:.1f}"]


def false_alarms(pool: Pool, seeds: int) -> Iterator[list[object]]:
    for dtype, backends in CORRECT_PAIRS.items():
        for rung, count in (("structure", seeds), ("update", seeds), ("twin", seeds // 10)):
            pairs = [
                compare(backends, [*SHORT_TWIN, f"hidden_sizes={SIZES[seed % len(SIZES)]}"], seed)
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


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=200, help="for the false alarms (default: 200)")
    seeds = parser.parse_args().seeds
    os.environ["PYTHONPATH"] = str(FIXTURES)
    cold = [[learner, seconds_from_cold(learner)] for learner in TIMED_FROM_COLD]
    print(tabulate(cold, ["rlparity check torch ... --only update", "seconds"], floatfmt=".0f"), flush=True)
    with CataloguePool(fresh=True) as pool:
        faults = list(detection(pool))
        headers = ["fault", "first caught by", "named (by)", "right", "seconds"]
        print(f"\n{tabulate(faults, headers, disable_numparse=True)}", flush=True)
        alarms = list(false_alarms(pool, seeds))
    print(f"\nTorch against TensorFlow, with hidden sizes {', '.join(SIZES)} in turn")
    print(tabulate(alarms, ["rung", "dtype", "seeds", "false alarms"]))
    return int(any(row[3] != "yes" for row in faults) or any(row[3] for row in alarms))


if __name__ == "__main__":
    sys.exit(main())
