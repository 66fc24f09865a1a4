"""Each planted fault is caught, on the right side, and named as fixtures/faults.toml says."""

import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
from support import FETCH, FIXTURES, learners_causes, only_finding, sampled

# By module, so that a framework's worker stays warm.
FAULTS = sorted(tomllib.loads((FIXTURES / "faults.toml").read_text("utf-8"))["faults"])


QUICK = (
    ":LateActions",
    ":Unsquashed",
    ":IgnoresSeed",
    ":DiscountAndHuber",
    ":DelayedTargets",
    ":ScaledActions",
)


@pytest.mark.parametrize(("learner", "rung", "causes", "words"), sampled(FAULTS, QUICK))
def test_a_planted_fault_is_caught_and_named(run_rung, learner, rung, causes, words):
    result = run_rung(rung, "numpy", learner, config=FETCH, shared=["cycles=5"])
    assert result.status == "failed"
    assert [
        (found.side, found.cause) for found in sorted(result.findings, key=lambda found: found.cause or "")
    ] == [("b", cause) for cause in causes or [None]]
    assert words in " ".join(found.text for found in result.findings)


def test_every_cause_has_a_planted_fault_in_its_own_rung():
    planted = {(cause, rung) for _, rung, causes, _ in FAULTS for cause in causes}
    replay = tomllib.loads((FIXTURES / "replay-faults.toml").read_text("utf-8"))["faults"]
    planted |= {(cause, "replay") for _, _, causes, _ in replay for cause in causes}
    assert planted - {("non-finite", "twin")} == set(learners_causes("ddpg").items())


@pytest.mark.parametrize(
    ("rung", "learner"), [("structure", "FreshTargets"), ("update", "Huber"), ("twin", "LateRateDrop")]
)
def test_the_faulty_side_may_be_a(run_rung, rung, learner):
    assert only_finding(run_rung(rung, f"torch_faults:{learner}", "numpy", shared=["cycles=6"])).side == "a"


@pytest.mark.parametrize(
    ("setting", "cause", "words"),
    [
        ("discount=0.9799", "discount", "is 0.9799, not 0.98"),
        ("target_clip=[-50, 1]", "target-clip", "upper bound is 1, not 0"),
        ("critic_lr=0", "learning-rate", "do not move"),
    ],
)
@pytest.mark.nightly_except("discount")
def test_a_sides_own_setting_shows_as_its_departure(run_rung, setting, cause, words):
    finding = only_finding(run_rung("update", "numpy", "numpy", config=FETCH, set_b=[setting]))
    assert (finding.side, finding.cause) == ("b", cause)
    assert words in finding.text


def test_each_side_gets_its_own_cause(run_rung):
    result = run_rung("update", "torch_faults:Tau", "torch_faults:IgnoresTerminals")
    assert [(found.side, found.cause) for found in result.findings] == [
        ("a", "tau"),
        ("b", "terminals-ignored"),
    ]


@pytest.mark.parametrize(("rung", "learner"), [("structure", "DefaultInitialiser"), ("update", "Discount")])
def test_a_departure_that_both_sides_share_passes_with_a_note(run_rung, rung, learner):
    result = run_rung(rung, f"torch_faults:{learner}", f"torch_faults:{learner}")
    assert result.status == "passed"
    assert any(note.startswith("both sides have") for note in result.notes)


def test_two_other_initialisers_are_not_one_departure(run_rung):
    result = run_rung("structure", "torch_faults:DefaultInitialiser", "torch_faults:NormalInitialiser")
    assert (only_finding(result).side, only_finding(result).cause) == ("both", "initialiser")


def test_another_structure_does_not_stop_the_update_rung(run_rung):
    result = run_rung("update", "numpy", "torch_faults:LateActions")
    assert result.status == "passed"
    assert "with networks of its own shape" in result.notes[1]


@pytest.mark.nightly
def test_naming_holds_for_any_value_shape_and_batch_size():
    # In a process of its own, since it imports torch.
    command = [sys.executable, Path(__file__).with_name("cause_properties.py")]
    finished = subprocess.run(command, capture_output=True, text=True, check=False)
    assert finished.stdout == "all hold\n", finished.stderr
