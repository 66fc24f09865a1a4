"""`diff` takes scripts that are a few lines round a library."""

import json

import pytest
from script_faults import command

import rlparity

pytestmark = pytest.mark.nightly

SMALL = {"policy_kwargs": {"net_arch": [64, 64]}, "batch_size": 64}
FETCH = "gymnasium_robotics:FetchReach-v4"


def sb3(*arguments, **options):
    return command("with_sb3", *arguments, "--options", json.dumps(SMALL | options))


@pytest.mark.parametrize(
    ("arguments", "options"),
    [
        (["SAC", FETCH, "--normalise"], {}),
        (["PPO", "Pendulum-v1", "--copies", 4, "--normalise"], {"n_steps": 256, "n_epochs": 2}),
    ],
)
def test_sb3_agrees_with_itself_on_another_seed(tmp_path, arguments, options):
    commands = sb3(*arguments, **options), sb3(*arguments, "--seed", 1, **options)
    result = rlparity.diff(*commands, updates=200, out=tmp_path)
    assert result.verdict == "equivalent", result.text


def test_a_finding_has_the_lines_of_the_library_and_of_the_script(tmp_path):
    arguments, options = ["PPO", "CartPole-v1", "--copies", 2, "--normalise"], {"n_steps": 256, "n_epochs": 4}
    result = rlparity.diff(
        sb3(*arguments, **options), sb3(*arguments, **options, gae_lambda=0.9), out=tmp_path
    )
    (finding,) = result.findings
    assert finding.cause == "gae-lambda"
    # The origin of a number is where it was set: a has the library's default, and b the script's option.
    assert "stable_baselines3/ppo/ppo.py" in finding.origin["a"]["at"]
    assert finding.origin["a"]["code"] == "0.95"
    assert "with_sb3.py" in finding.origin["b"]["at"]
    assert any("with_sb3.py" in line for line in finding.where["a"])


def test_garage_is_followed(tmp_path):
    result = rlparity.diff(
        command("with_garage", "SAC"), command("with_garage", "SAC", "--discount", 0.9), out=tmp_path
    )
    assert [found.cause for found in result.findings] == ["discount"], result.text
