"""False alarms of `diff`: each FetchReach script on seed 0, against itself on other seeds."""

import argparse
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "fixtures"))

from script_faults import ReusingRunner, command

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("frameworks", nargs="*", default=["torch", "keras", "jax"])
parser.add_argument("--first", type=int, default=1, help="to go on with an interrupted run")
parser.add_argument("--last", type=int, default=50)
arguments = parser.parse_args()

seeds, alarms = range(arguments.first, arguments.last + 1), 0
for framework in arguments.frameworks:
    equivalent, script = 0, f"her_{framework}"
    with ReusingRunner() as runner:
        for seed in seeds:
            result = runner.diff(command(script), command(script, "--seed", seed))
            equivalent += result.verdict == "equivalent"
            reasons = [*(found.message for found in result.findings), *result.gaps]
            print(f"{framework}, seed {seed}: {result.verdict}", *reasons, flush=True)
    print(f"{framework}: equivalent on {equivalent} of {len(seeds)} seeds")
    alarms += len(seeds) - equivalent
sys.exit(bool(alarms))
