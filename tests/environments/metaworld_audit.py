"""Real Meta-World needs an environment of its own, so only the tox cell `metaworld` runs this file."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

FACTORIES = Path(__file__).parents[2] / "fixtures" / "metaworld_reach.py"


@pytest.mark.parametrize(
    ("factory", "causes"),
    [("sound", []), ("unseeded_benchmark", ["goal-set"]), ("ends_on_success", ["terminates-on-success"])],
)
def test_the_audit_names_each_mistake_and_nothing_else(tmp_path, factory, causes):
    command = [sys.executable, "-m", "rlparity", "env", f"{FACTORIES}:{factory}", "--json"]
    # The checkout's own baselines/ would ask for a golden rollout of this environment.
    finished = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
    print(finished.stdout, finished.stderr)
    assert finished.returncode == bool(causes)
    assert [finding["cause"] for finding in json.loads(finished.stdout)["rungs"]["env"]["findings"]] == causes
