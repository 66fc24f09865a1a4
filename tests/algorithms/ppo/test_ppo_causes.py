"""Each fault planted in PPO is caught, on the right side, and named as fixtures/ppo-faults.toml says."""

import tomllib

import pytest
from support import FIXTURES, learners_causes, sampled

# By module, so that a framework's worker stays warm.
FAULTS = sorted(tomllib.loads((FIXTURES / "ppo-faults.toml").read_text("utf-8"))["faults"])


QUICK = (":Squeezes", ":OversizedStorage", ":OneDoneFlag", ":Relu", ":LateDones", ":StepsScheduleFirst")


@pytest.mark.parametrize(("learner", "rung", "causes", "words", "preset"), sampled(FAULTS, QUICK))
def test_a_planted_fault_is_caught_and_named(run_rung, learner, rung, causes, words, preset):
    result = run_rung(rung, "numpy", learner, config=preset, shared=["cycles=5"])
    assert result.status == "failed"
    named = sorted((found.side, found.cause or "") for found in result.findings)
    assert named == [("b", cause) for cause in causes or [""]]
    assert words in " ".join(found.text for found in result.findings)


def test_every_cause_has_a_planted_fault_in_its_own_rung():
    planted = {(cause, rung) for _, rung, causes, _, _ in FAULTS for cause in causes}
    assert planted >= set(learners_causes("ppo").items())
