"""How long `rlparity check tensorflow torch --fresh` takes, against the same command at a git revision."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from tabulate import tabulate

from rlparity.core.files import data_root
from rlparity.environments.building import make_env

COMMAND = ("-m", "rlparity", "check", "tensorflow", "torch", "--fresh", "--json")


def step_seconds() -> float:
    """A shared core's speed drifts, and this shows how far."""
    env, began = make_env("FetchReach-v4"), time.perf_counter()
    for episode in range(40):
        env.reset(seed=episode)
        for _ in range(50):
            env.step([0.1, 0.0, 0.0, 0.0])
    return (time.perf_counter() - began) / 2000


def measure(tree: Path) -> tuple[float, float, float, str]:
    """Seconds, processor seconds, the milliseconds of Gymnasium's step before and after, and the verdict."""
    subprocess.run([sys.executable, "-m", "compileall", "-q", tree / "src"], check=True)
    step, began = step_seconds(), os.times()
    with tempfile.TemporaryDirectory() as folder:
        environment = os.environ | {"PYTHONPATH": str(tree / "src")}
        output = subprocess.run([sys.executable, *COMMAND], cwd=folder, env=environment, capture_output=True)
    ended = os.times()
    processor = ended.children_user + ended.children_system - began.children_user - began.children_system
    verdict = json.loads(output.stdout)["verdict"]
    return ended.elapsed - began.elapsed, processor, 500 * (step + step_seconds()), verdict


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("revision", nargs="?", default="HEAD")
    revision = parser.parse_args().revision
    with tempfile.TemporaryDirectory() as folder:
        archive = subprocess.check_output(["git", "archive", revision], cwd=data_root())
        subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
        then, now = measure(Path(folder)), measure(data_root())
    rows = [[revision, 1.0, *then], ["this tree", now[0] / then[0], *now]]
    print(
        tabulate(
            rows,
            ["code", "time ratio", "seconds", "processor seconds", "ms a step", "verdict"],
            floatfmt=".2f",
        )
    )


if __name__ == "__main__":
    main()
