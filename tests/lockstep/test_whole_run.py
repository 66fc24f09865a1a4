"""`diff` follows a run to its end. These tests stream the tiny DQN from one thread to another."""

import dataclasses

import pytest
from tiny_traces import Settings, TinyRunner

from rlparity.lockstep.whole_run import Limits, follow
from rlparity.report.scripts import document

A, B = Settings(steps=300), Settings(steps=300, seed=1)


def from_step(start, **change):
    return lambda step: dataclasses.replace(B, **change) if step >= start else B


def test_two_seeds_are_equivalent_over_the_whole_run(tmp_path):
    result = TinyRunner(tmp_path, A, B).whole_diff()
    compared = document(result, None)["compared"]
    assert (result.verdict, compared["whole_run"], compared["updates"], compared["steps"]) == (
        "equivalent",
        True,
        260,
        300,
    )
    assert compared["not_exercised"] == []


@pytest.mark.parametrize(
    ("change", "stage", "cause", "when"),
    [
        ({"discount": 0.89}, "loss", "discount", "from update 161"),
        ({"power": 3}, "loss", None, "from update 161"),
        ({"rate": 0.011}, "optimiser", "lr-schedule", "from update 161"),
        ({"tau": 0.2}, "targets", "tau", "from update 162"),
        ({"capacity": 100}, "batch", None, "from update 161"),
        ({"leak": 0.1}, "forward", "hidden-activation", "from update 161"),
        ({"train_every": 3}, "schedule", "update-schedule", "from update 161"),
        ({"pull": 0.51}, "environment", "environment", "from step 201"),
    ],
)
def test_a_late_difference_is_found_where_it_starts(tmp_path, change, stage, cause, when):
    result = TinyRunner(tmp_path, A, from_step(200, **change)).whole_diff()
    (found,) = result.findings
    assert (found.stage, found.cause, found.how_often) == (stage, cause, when)
    assert (result.whole_run, result.updates <= 161) == (False, True)


@pytest.mark.parametrize(("steps", "words"), [(250, "b has ended"), (350, "a has ended")])
def test_a_script_that_trains_on_is_a_finding(tmp_path, steps, words):
    (found,) = TinyRunner(tmp_path, A, dataclasses.replace(B, steps=steps)).whole_diff().findings
    assert (found.cause, words in found.message) == ("update-schedule", True)


@pytest.mark.parametrize(
    ("limits", "extent"), [(Limits(updates=100), (100, 141)), (Limits(steps=150), (110, 150))]
)
def test_a_limit_that_the_user_gave_is_the_extent(tmp_path, limits, extent):
    result = TinyRunner(tmp_path, A, from_step(200, discount=0.5)).whole_diff(limits)
    assert (result.verdict, result.whole_run, (result.updates, result.steps)) == ("equivalent", False, extent)


def test_a_default_limit_is_no_pass(tmp_path, monkeypatch):
    monkeypatch.setattr("rlparity.lockstep.whole_run.MOST_UPDATES", 100)
    result = TinyRunner(tmp_path, A, B).whole_diff()
    assert (result.verdict, "give --updates 100" in result.unreached) == ("inconclusive", True)


def test_what_an_allowed_difference_masks_is_no_pass(tmp_path):
    runner = TinyRunner(tmp_path, A, dataclasses.replace(B, discount=0.8))
    result = runner.whole_diff(allow=["discount"])
    assert (result.verdict, result.findings) == ("inconclusive", [])
    assert "give --updates 8" in result.gaps[0]
    assert runner.whole_diff(Limits(updates=8), ["discount"]).verdict == "equivalent"


def test_weights_that_start_to_train_late_are_a_finding_only_if_one_side_lacks_them(tmp_path):
    late = from_step(200, trains_more=True)
    result = TinyRunner(tmp_path, late, late).whole_diff()
    assert (result.verdict, result.findings) == ("inconclusive", [])
    assert "both start to train other weights" in result.gaps[0]
    for sides in ((A, late), (late, A)):
        (found,) = TinyRunner(tmp_path, *sides).whole_diff().findings
        assert found.cause == "update-schedule"


@pytest.mark.parametrize(
    ("of_a", "of_b", "verdict"),
    [
        ({}, {"last_scale": 0.0}, "diverged"),
        ({"last_scale": 1.01}, {}, "diverged"),
        ({"last_scale": 0.5}, {"last_scale": 0.5}, "equivalent"),
        ({"can_be_read": False}, {"last_scale": 0.5}, "inconclusive"),
        ({"can_be_read": False}, {}, "equivalent"),
    ],
)
def test_the_weights_are_compared_as_the_scripts_leave_them(tmp_path, of_a, of_b, verdict):
    a, b = dataclasses.replace(A, **of_a), dataclasses.replace(B, **of_b)
    result = TinyRunner(tmp_path, a, b).whole_diff()
    assert result.verdict == verdict
    assert [(found.stage, found.how_often, result.updates) for found in result.findings] in (
        [],
        [("optimiser", "at the end of the run", 260)],
    )


@pytest.mark.parametrize(("step", "verdict"), [(200, "inconclusive"), (300, "equivalent")])
def test_a_late_compiler_is_no_pass_unless_no_step_follows_it(tmp_path, step, verdict):
    assert TinyRunner(tmp_path, A, from_step(step, compiles=True)).whole_diff().verdict == verdict


def test_a_late_nan_is_named_with_its_side(tmp_path):
    (found,) = TinyRunner(tmp_path, A, from_step(200, discount=float("nan"))).whole_diff().findings
    assert (found.cause, found.side, found.how_often) == ("non-finite", "b", "from update 161")


def test_a_branch_that_rounding_tips_is_shown_to_be_a_tie(tmp_path):
    """Both sides drop a row whose value is beyond a threshold, and one value lies just on it."""
    runner = TinyRunner(tmp_path, A, B)
    pairing = runner.evidence().pairing
    value = runner.value_of_a_row(update=100)
    sides = [dataclasses.replace(side, cut_at=value, cuts_when_equal=side is A) for side in (A, B)]
    run = follow(TinyRunner(tmp_path, *sides), pairing, Limits())
    assert (run.ties, run.b.parting, run.b.followed.updates) == (1, None, 260)


def test_nothing_on_disk_grows_with_the_run(tmp_path):
    def written(steps):
        (folder := tmp_path / str(steps)).mkdir()
        runner = TinyRunner(folder, *(dataclasses.replace(side, steps=steps) for side in (A, B)))
        pairing = runner.evidence().pairing
        before = set(folder.rglob("*.*"))
        follow(runner, pairing, Limits())
        # Each call stack is written once. Here a takes its stacks from b's thread, so their number is chance.
        lines = [
            line for file in set(folder.rglob("*.*")) - before for line in file.read_bytes().splitlines()
        ]
        return sum(len(line) for line in lines if not line.startswith(b'{"event": "site"'))

    assert written(900) < 1.1 * written(300)
