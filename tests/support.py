import re
import shutil
from pathlib import Path

import numpy as np
import pytest

from rlparity.algorithms.ddpg.contract import Spec
from rlparity.api.check import Request
from rlparity.core.causes import rungs_by_cause
from rlparity.core.config import parse_assignments
from rlparity.core.records import Curve

ROOT = Path(__file__).parents[1]
FIXTURES = ROOT / "fixtures"
TOY = str(FIXTURES / "configs" / "point-reach.toml")
FETCH = "fetch-reach"
SHORT_FETCH = ("--set", "cycles=2", "--set", "eval_every=1", "--set", "eval_episodes=1")
STEPS = np.arange(1, 13) * 300
has_a_gpu = pytest.mark.skipif(not shutil.which("nvidia-smi"), reason="it needs a GPU")


def small_spec(**changes):
    rates = {"actor_lr": 1e-3, "critic_lr": 2e-3, "discount": 0.9, "tau": 0.1, "action_l2": 0.7}
    sizes = {"obs_dim": 3, "action_dim": 2, "hidden_sizes": (5, 4)}
    return Spec(**{**sizes, **rates, "target_clip": None, "dtype": "float64", "seed": 0} | changes)


def learning_curves(rng, count, halfway=1300, top=1.0):
    """Success over 10 episodes, of runs that take off at about `halfway` steps."""
    chances = top / (1 + np.exp((rng.normal(halfway, 150, (count, 1)) - STEPS) / 120))
    return [Curve(STEPS, row) for row in rng.binomial(10, chances) / 10]


def only_finding(result):
    assert result.status == "failed"
    (finding,) = result.findings
    return finding


def named(result):
    """The causes of a check's findings, which are in the order of the rungs."""
    return [found.cause for rung in result.rungs.values() for found in rung.findings]


def sampled(rows, quick):
    """A table's rows as parameters. Those whose first entry does not end in one of `quick` run nightly."""
    assert all(any(row[0].endswith(name) for row in rows) for name in quick)
    return [
        pytest.param(*row, id=row[0], marks=() if row[0].endswith(quick) else pytest.mark.nightly)
        for row in rows
    ]


def request_of(set=(), set_a=(), set_b=(), **options):
    """With settings as the command line takes them."""
    settings, settings_a, settings_b = map(parse_assignments, (set, set_a, set_b))
    return Request(settings=settings, settings_a=settings_a, settings_b=settings_b, **options)


def learners_causes(algorithm):
    """Those of the environment and of the curves have tests of their own."""
    return {cause: rung for cause, rung in rungs_by_cause(algorithm).items() if rung not in ("env", "curves")}


# What the example scripts do at the first line at which a stage no longer agrees.
CODE_OF_STAGES = {
    "environment": r"envs?\.step\(",
    "networks": r"hidden|critic\(|update\(",
    "acting": r"envs?\.step\(|act\(",
    "batch": r"update\w*\(|critic\w*[(.]|online\(|target\w*\(|policy\(|random\.|act\(|grad\(",
    "forward": r"hidden|critic\(",
    "loss": r"backward\(|grad\(|gradient\(|descend\(",
    "optimiser": r"optimiser\.|apply_gradients\(|descend\(|backward\(|update\w*\(",
    "targets": r"target|update\w*\(",
    "schedule": r"update\w*\(|envs?\.step\(",
}


def assert_at_the_code_of_its_stage(stage, script, place):
    file, line = place
    assert file == str(script)
    assert re.search(CODE_OF_STAGES[stage], script.read_text().splitlines()[int(line) - 1])
