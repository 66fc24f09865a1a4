"""Each planted fault of a buffer or a pipeline is named, and sound ones pass."""

import tomllib

import pytest
from support import FIXTURES, named, only_finding, sampled

FAULTS = tomllib.loads((FIXTURES / "replay-faults.toml").read_text("utf-8"))["faults"]


QUICK = (":KeepsGoals", ":GoalsOneLate", ":OneArray", ":StaleAndTimeout", ":OneDrawForAll")
BARE = "sb3-reach"


@pytest.mark.parametrize(("faulty", "loop", "causes", "words"), sampled(FAULTS, QUICK))
def test_a_planted_fault_is_caught_and_named(run_rung, faulty, loop, causes, words):
    result = run_rung("replay", "numpy", faulty, config=BARE, loop=loop)
    found = sorted((finding.side, finding.cause or "") for finding in result.findings)
    assert found == [("b", cause) for cause in causes or [""]]
    assert words in " ".join(finding.text for finding in result.findings)


@pytest.mark.parametrize(("seed", "her_k"), list(enumerate([0, 1, 4, 8, 20])))
@pytest.mark.parametrize(("sound", "loop"), [("Buffer", "shared"), ("Trainer", "own")])
@pytest.mark.nightly_except("2-4")
def test_sound_ones_pass(run_rung, sound, loop, seed, her_k):
    options = {"config": BARE, "shared": [f"her_k={her_k}"], "loop": loop, "first_seed": seed}
    assert run_rung("replay", "numpy", f"examples.pipeline:{sound}", **options).status == "passed"


@pytest.mark.parametrize(
    ("setting", "cause", "words"),
    [
        ("her_k=0", "no-relabelling", "asks for 80%"),
        ("her_k=3", None, "75% of the rows have a new goal"),
        ("noise_sigma=0.4", "exploration-noise", "a size of"),
        ("random_action_prob=0.2", "exploration-noise", "a size of"),
    ],
)
@pytest.mark.nightly_except("her_k=0", "noise_sigma")
def test_a_sides_own_setting_shows_as_its_departure(run_rung, setting, cause, words):
    finding = only_finding(run_rung("replay", "numpy", "numpy", set_b=[setting]))
    assert (finding.side, finding.cause) == ("b", cause)
    assert words in finding.text


def test_a_fault_that_both_sides_share_fails(run_rung):
    finding = only_finding(run_rung("replay", "replay_faults:StaleReward", "replay_faults:StaleReward"))
    assert (finding.side, finding.cause) == ("both", "stale-reward")


def test_an_allowed_fault_passes_with_a_note(rlparity):
    arguments = ("--only", "replay", "--set-b", "her_k=0", "--allow", "no-relabelling")
    finished = rlparity("check", "numpy", "numpy", *arguments)
    assert finished.status == 0
    assert "allowed: the batches of b" in finished.out


@pytest.mark.parametrize(
    ("buffer", "allowed", "left"),
    [
        ("ResetsAndTimeout", "reset-observation", "timeout-as-terminal"),
        ("UnwrittenAndKeepsGoals", "unwritten-slot", "no-relabelling"),
    ],
)
@pytest.mark.nightly_except("Resets")
def test_an_allowed_fault_does_not_hide_another_in_the_same_batches(check_in_process, buffer, allowed, left):
    options = {"config": BARE, "loop": "own" if "Resets" in buffer else "shared", "allow": [allowed]}
    assert named(check_in_process(f"replay_faults:{buffer}", "replay", **options)) == [left]


def test_a_buffer_may_ask_the_environment_whether_a_step_ends_an_episode(check_in_process):
    assert check_in_process("replay_faults:RecomputesFlags", "replay").verdict == "equivalent"
