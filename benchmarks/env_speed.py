"""Sets `rlparity env A B` against two plain programs that make the same numbers of resets and steps."""

import json
import os
import subprocess
import sys
import time

from rlparity.environments.port.leading import STARTS

PAIRS = [
    ("CartPole-v1", "CartPole-v1"),
    ("Pendulum-v1", "fixtures/ports.py:Pendulum"),
    ("Hopper-v4", "Hopper-v5"),
    ("HalfCheetah-v5", "HalfCheetah-v5"),
    ("FetchReach-v4", "FetchReach-v4"),
]
PLAIN = """
import sys
from rlparity.environments.building import make_env
env = make_env(sys.argv[1])
for seed in range(int(sys.argv[2])):
    env.reset(seed=seed)
for _ in range(10_000):
    if any(env.step(env.action_space.sample())[2:4]):
        env.reset()
"""


def timed(*commands: list[str]) -> tuple[float, float, bytes]:
    """Returns the seconds on the clock and those of the processors, and the last output."""
    began, before = time.monotonic(), os.times()
    for command in commands:
        output = subprocess.run([sys.executable, *command], capture_output=True, check=False).stdout
    return time.monotonic() - began, sum(os.times()[2:4]) - sum(before[2:4]), output


for a, b in PAIRS:
    plain_wall, plain_cpu, _ = timed(*(["-c", PLAIN, env_id, str(STARTS)] for env_id in (a, b)))
    wall, cpu, output = timed(["-m", "rlparity", "env", a, b, "--json"])
    print(
        f"{a} against {b}: {json.loads(output)['verdict']}, {wall:.1f} s ({wall / plain_wall:.1f} times), "
        f"{cpu:.1f} processor seconds ({cpu / plain_cpu:.1f} times)",
        flush=True,
    )
