"""An allowance excuses one finding, and the worst finding comes first."""

import dataclasses

import numpy as np
import pytest
from tiny_traces import Settings, TinyRunner

from rlparity.explain.schemes import schemes_of
from rlparity.report.scripts import document

A, B = Settings(), Settings(seed=1)


def diff(folder, allow=(), **change):
    return TinyRunner(folder, A, dataclasses.replace(B, **change)).diff(allow)


def accept_lines(result):
    return [found["accept"] for found in document(result, None)["findings"]]


@pytest.mark.parametrize(
    ("change", "worse", "verdict"),
    [
        ({"rate": 0.02}, {"rate": 1.0}, "equivalent"),
        ({"discount": 0.8}, {"discount": 0.7}, "equivalent"),
        ({"tau": 0.2}, {"tau": 0.9}, "equivalent"),
        ({"leak": 0.1}, {"leak": 0.3}, "equivalent"),
        ({"gain": 30.0}, {"gain": 300.0}, "equivalent"),
        ({"train_every": 2}, {"train_every": 3}, "equivalent"),
        ({"power": 3}, {"power": 3, "tau": 0.2}, "inconclusive"),
    ],
)
def test_an_accept_line_holds_on_another_seed_and_for_nothing_worse(tmp_path, change, worse, verdict):
    allow = accept_lines(diff(tmp_path, **change))
    again = diff(tmp_path, allow, **change, seed=2)
    assert (again.verdict, len(again.allowed), again.unused_allowances) == (verdict, 1, [])
    assert diff(tmp_path, allow, **worse).verdict == "diverged"


@pytest.mark.parametrize("second", [{"power": 3}, {"tau": 0.2}, {"bootstraps_at_the_end": True}])
def test_a_second_fault_is_caught_beside_an_allowed_one(tmp_path, second):
    assert diff(tmp_path, ["discount"], discount=0.8, **second).verdict == "diverged"


def test_a_bare_allowance_that_would_cover_two_findings_excuses_none(tmp_path):
    one = diff(tmp_path, rate=0.02)
    other = dataclasses.replace(
        one.findings[0], subject="the step of the actor", values={"rate": (0.01, 1.0)}
    )
    both = dataclasses.replace(one, differences=[*one.differences, other], allow=["learning-rate"])
    assert (len(both.findings), "would cover 2 findings" in both.unused_allowances[0]) == (2, True)
    assert dataclasses.replace(both, allow=accept_lines(both)).verdict == "equivalent"


@pytest.mark.parametrize("change", [{"pull": 0.6}, {"reward_scale": -1.0}])
def test_an_environment_that_gives_other_results_cannot_pass(tmp_path, change):
    result = diff(tmp_path, ["environment"], **change)
    assert (result.verdict, "the reward" in result.masked[0]) == ("inconclusive", True)


def test_findings_are_sorted_by_who_is_wrong_and_then_by_size(tmp_path):
    findings = diff(tmp_path, rate=0.0101, leak=0.5, tau=0.2, bootstraps_at_the_end=True).findings
    assert [found.cause for found in findings] == [
        "terminals-ignored",
        "tau",
        "hidden-activation",
        "learning-rate",
    ]
    assert findings[-1].size == pytest.approx(0.01, rel=0.05)


@pytest.mark.parametrize(
    ("deviation", "scheme"),
    [
        ((2 / 300) ** 0.5, "Glorot"),
        ((2 / 100) ** 0.5, "He"),
        (0.1, "LeCun"),
        (300**-0.5, "a framework's default"),
    ],
)
def test_only_a_standard_scale_has_a_scheme(deviation, scheme):
    kernel = np.random.default_rng(0).normal(0, deviation, (100, 200))
    assert scheme in schemes_of(kernel, "dense", "kernel", kernel.shape)
    assert schemes_of(10 * kernel, "dense", "kernel", kernel.shape) == []
