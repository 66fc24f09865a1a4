import json
import shutil

import numpy as np
import pytest
from support import FIXTURES

from conftest import InProcessPool
from rlparity.checks.port import compare
from rlparity.environments.port.distributions import unlike_column
from rlparity.execution.pool import Running

PENDULUM = "Pendulum-v1"
PORTS = FIXTURES / "ports.py"


@pytest.fixture(scope="module")
def compared():
    def run(a, b, steps=2000):
        return compare(
            [name if "-v" in name else f"ports:{name}" for name in (a, b)], (None, None), steps, pool
        )

    with InProcessPool(Running(jobs=1, fresh=True)) as pool:
        yield run


@pytest.mark.parametrize(
    ("a", "b"),
    [
        (PENDULUM, "SameStarts"),
        (PENDULUM, "Pendulum"),
        (PENDULUM, "Float32"),
        (PENDULUM, "InDegrees"),
        (PENDULUM, "OldApi"),
        (PENDULUM, "SealedState"),
        ("Windy", "Windy"),
        ("in_parts", "in_parts"),
        ("Canvas", "Canvas"),
        ("Hopper-v5", "hopper_with_other_starts"),
    ],
)
def test_a_sound_port_is_equivalent(compared, a, b):
    result = compared(a, b)
    assert result.verdict == "equivalent"
    assert result.followed.steps >= 1800


def test_float32_stays_with_float64_through_chaos(compared):
    result = compared(PENDULUM, "Float32", steps=10_000)
    assert (result.followed.truncations, result.verdict) == (50, "equivalent")
    assert 0 < result.followed.largest_gap < 1e-5


def test_the_old_gym_is_not_taken_for_gymnasium(compared):
    pytest.importorskip("gym")
    assert compared("CartPole-v1", "gym:CartPole-v1").verdict == "equivalent"
    # Gymnasium no longer has this id.
    assert compared("gym:Taxi-v3", "gym:Taxi-v3").verdict == "equivalent"


@pytest.mark.parametrize(
    ("a", "b", "step", "entry"),
    [
        (PENDULUM, "HalfGravity", 1, "observation[2]"),
        (PENDULUM, "SealedHalfGravity", 1, "observation[2]"),
        (PENDULUM, "Windy", 1, "observation[2]"),
        (PENDULUM, "LateReward", 150, "reward"),
        (PENDULUM, "LateTimeLimit", 200, "truncated"),
        (PENDULUM, "TimeoutAsTerminal", 200, "terminated"),
        ("in_parts", "in_parts_with_clipped_speed", 7, "observation['speed'][0]"),
        ("CartPole-v1", "cartpole_with_wider_angle", 10, "terminated"),
        ("Windy", "WindyLateReward", 150, "reward"),
    ],
)
def test_a_fault_is_found_at_its_step_and_entry(compared, a, b, step, entry):
    (finding,) = compared(a, b, steps=10_000 if a == "Windy" else 2000).findings
    assert (finding.kind, finding.seed, finding.step, finding.entry) == ("steps", 0, step, entry)


def test_each_value_keeps_its_side_when_a_follows_b(compared):
    (b_follows,) = compared("SealedState", "HalfGravity").findings
    (a_follows,) = compared(PENDULUM, "SealedHalfGravity").findings
    assert (a_follows.a, a_follows.b) == pytest.approx((b_follows.a, b_follows.b), rel=1e-5)


def test_hopper_v5_no_longer_pays_for_health_on_the_step_that_ends_it(compared):
    with pytest.warns(DeprecationWarning, match="out of date"):
        (finding,) = compared("Hopper-v4", "Hopper-v5").findings
    assert finding.entry == "reward"
    assert finding.a - finding.b == pytest.approx(1)


def test_one_level_of_one_pixel_is_found(compared):
    (finding,) = compared("Canvas", "FadingCanvas").findings
    assert (finding.a, finding.b, finding.step > 20) == (255, 254, True)


def test_a_lost_clip_shows_only_outside_the_bounds(compared):
    (finding,) = compared(PENDULUM, "Unclipped").findings
    assert "an action outside the bounds" in finding.message


def test_b_must_accept_actions_outside_the_bounds_if_a_does(compared):
    assert "only b refuses" in compared(PENDULUM, "Strict").findings[0].message
    result = compared("Strict", PENDULUM)
    assert result.verdict == "equivalent"
    assert "outside the bounds were not compared" in result.notes[0]


@pytest.mark.parametrize("b", ["NarrowStarts", "OneNumberForBothStarts"])
def test_starts_of_another_distribution_are_a_finding(compared, b):
    assert [finding.kind for finding in compared(PENDULUM, b).findings] == ["starts"]


def test_samples_that_differ_only_by_rounding_are_alike():
    rng = np.random.default_rng(0)
    a, b = rng.choice([0.1, 0.7], (2, 1000, 200))
    assert unlike_column(a, b.astype(np.float32)) is None
    b[:, 7] = rng.choice([0.1, 0.7], 1000, p=[0.3, 0.7])
    assert unlike_column(a, b) == 7


@pytest.mark.parametrize(
    ("a", "b", "reason"),
    [
        ("SealedState", "SealedOtherStarts", "could not be started alike"),
        ("Windy", "OtherWind", "depend on chance"),
        ("HiddenSpeedSameStarts", "HiddenSpeed", "a state that the first observation does not show"),
        (PENDULUM, "SlightlyHeavier", "drift apart gradually"),
    ],
)
def test_what_cannot_be_compared_is_inconclusive(compared, a, b, reason):
    result = compared(a, b)
    assert result.verdict == "inconclusive"
    assert reason in result.doubts[0]


def test_a_fault_larger_than_the_noise_is_found_without_shared_random_numbers(compared):
    assert [finding.kind for finding in compared("Windy", "WindyHalfGravity", 10_000).findings] == [
        "episodes"
    ]


@pytest.mark.parametrize(("a", "b", "side"), [(PENDULUM, "Nan", "b"), ("Nan", "Nan", "a")])
def test_a_nan_is_never_a_pass(compared, a, b, side):
    (finding,) = compared(a, b).findings
    assert finding.message == f"{side} has NaN or infinity in observation[0] at step 7 of seed 0"


def test_other_spaces_and_time_limits_are_findings(compared):
    assert {finding.entry for finding in compared(PENDULUM, "CartPole-v1").findings} == {
        "observation",
        "action",
        None,
    }
    assert compared(PENDULUM, "WiderSpace").findings[0].entry == "observation[2]"


def test_it_says_when_no_termination_was_seen(compared):
    assert "No termination was ever seen" in compared(PENDULUM, "SameStarts").notes[0]
    assert not any("termination" in note for note in compared("MountainCar-v0", "MountainCar-v0", 4000).notes)


def test_two_checkouts_with_a_module_of_one_name_stay_apart(rlparity, tmp_path):
    for folder, gravity in (("old", 10), ("new", 5)):
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "physics.py").write_text(f"GRAVITY = {gravity}")
        shutil.copy(PORTS, tmp_path / folder)
        with (tmp_path / folder / "ports.py").open("a") as file:
            file.write("import physics\nPendulum.gravity = physics.GRAVITY\n")
    finished = rlparity("env", "old/ports.py:Pendulum", "new/ports.py:Pendulum", "--json", "--out", "out")
    assert (finished.status, finished.json["findings"][0]["step"]) == (1, 1)
    assert json.loads((tmp_path / "out/result.json").read_text()) == finished.json


def test_a_crash_names_the_side_and_the_line(rlparity):
    finished = rlparity("env", PENDULUM, f"{PORTS}:Crashes", "--steps", "100")
    assert finished.status == 2
    assert "ports.py:Crashes: step raised ZeroDivisionError" in finished.err
    assert "in gust" in finished.err


@pytest.mark.parametrize("arguments", [[PENDULUM, "--skip", "golden"], ["--steps", "5"]])
def test_a_flag_of_the_other_form_is_refused(rlparity, arguments):
    finished = rlparity("env", PENDULUM, *arguments)
    assert (finished.status, arguments[-2] in finished.err) == (2, True)
