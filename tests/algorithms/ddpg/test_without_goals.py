"""DDPG on environments that have no goals."""

import pytest
from support import TOY, named

PENDULUM = ["env_id=Pendulum-v1", "her_k=0", "target_clip=false"]


@pytest.mark.parametrize("env_id", ["Pendulum-v1", "tasks:WithoutGoals-v0"])
def test_a_correct_learner_passes(check_in_process, env_id):
    settings = [*PENDULUM, f"env_id={env_id}"]
    result = check_in_process("NumpyLearner", "structure replay update rollout twin", settings=settings)
    assert result.verdict == "equivalent"


def test_faults_are_named(check_in_process):
    assert named(check_in_process("DiscountInFloat32", "update", settings=PENDULUM)) == ["discount"]
    buffer = check_in_process("replay_faults:FlatTimeoutIsTerminal", "replay", settings=PENDULUM)
    assert named(buffer) == ["timeout-as-terminal"]


def test_it_learns(rlparity):
    settings = ("--set", "env_id=tasks:WithoutGoals-v0", "--set", "her_k=0")
    (run,) = rlparity("train", "numpy", "--config", TOY, *settings, "--json").json["runs"]
    assert run["mean_return"][-1] > run["mean_return"][0] / 1.5
    assert (run["success_rate"], run["intervals"][-1]["negative_share"]) == (None, None)
