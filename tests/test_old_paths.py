"""Code that was written against release 0.1 keeps working, unchanged."""

import importlib
import importlib.util

import pytest
from support import ROOT, TOY

from rlparity.old_paths import MOVED

EXAMPLES = ROOT / "tests" / "examples-0.1"
OWN_LOOP = ("--loop", "own", "--set", "normalize=false", "--set", "random_action_prob=0")


@pytest.mark.parametrize(
    ("example", "options"),
    [
        ("pipeline.py:Trainer", ("--only", "replay", *OWN_LOOP)),
        ("pipeline.py:Buffer", ("--only", "replay")),
        ("torch_adapter.py:Learner", ("--only", "update")),
        pytest.param("jax_port.py:Learner", ("--only", "update"), marks=pytest.mark.nightly),
    ],
)
def test_a_released_example_passes(rlparity, example, options):
    assert rlparity("check", "numpy", EXAMPLES / example, "--config", TOY, *options).status == 0


@pytest.mark.parametrize(
    ("old", "name"),
    [("backends.numpy_ddpg", "NumpyLearner"), ("ddpg.contract", "Batch"), ("errors", "RlparityError")],
)
def test_an_old_path_gives_the_same_class(old, name):
    modules = (importlib.import_module(path) for path in (f"rlparity.{old}", MOVED[f"rlparity.{old}"]))
    assert len({getattr(module, name) for module in modules}) == 1


def test_every_old_path_leads_to_a_module():
    files = [ROOT / "src" / new.replace(".", "/") for new in MOVED.values()]
    assert [file for file in files if not (file.is_dir() or file.with_suffix(".py").is_file())] == []
