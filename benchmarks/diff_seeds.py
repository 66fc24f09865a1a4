"""False alarms of `diff`: the example scripts across frameworks, over whole runs on several seeds."""

import argparse
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "fixtures"))

from script_faults import ReusingRunner, command

# The other framework, and arguments that give at least 2,000 updates.
PAIRS = {
    "her": ("keras", "--cycles", 50),
    "td3": ("jax", "--steps", 2250),
    "dqn": ("keras", "--steps", 8200),
    "sac": ("jax", "--steps", 2200),
    "ppo": ("jax", "--rollouts", 63),
}

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("algorithms", nargs="*", default=list(PAIRS))
parser.add_argument("--first", type=int, default=1, help="to go on with an interrupted run")
parser.add_argument("--last", type=int, default=5)
arguments = parser.parse_args()

alarms = 0
for algorithm in arguments.algorithms:
    framework, *length = PAIRS[algorithm]
    for seed in range(arguments.first, arguments.last + 1):
        sides = [command(f"{algorithm}_{name}", *length, "--seed", seed) for name in (framework, "torch")]
        with ReusingRunner() as runner:
            result = runner.diff(*(sides if seed % 2 else sides[::-1]), updates=None)  # each leads in turn
        alarms += not (result.verdict == "equivalent" and result.whole_run)
        reasons = [*(found.message for found in result.findings), *result.gaps]
        extent = f"{result.updates} updates, {result.ties} ties"
        print(f"{algorithm}, seed {seed}: {result.verdict} over {extent}", *reasons, flush=True)
sys.exit(bool(alarms))
