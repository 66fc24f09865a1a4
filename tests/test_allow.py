"""`--allow` and accepted differences excuse what they name, and nothing else."""

import pytest
from support import TOY

from rlparity.api.check import check
from rlparity.api.request import Request
from rlparity.baselines.formats import AcceptedDifference
from rlparity.catalogue import resolve_config

QUICK = ["structure", "update", "rollout", "twin"]


@pytest.fixture
def climb(pool):
    def run(learner, *allow, accepted=()):
        request = Request(a="numpy", b=f"torch_faults:{learner}", config=TOY, set=["cycles=6"], allow=allow)
        return check(request.comparison(), QUICK, pool, accepted)

    return run


def causes(result):
    return {
        name: [found.cause for found in rung.findings] for name, rung in result.rungs.items() if rung.findings
    }


@pytest.mark.parametrize(
    ("learner", "cause"),
    [
        ("LateActions", "critic-action-layer"),
        ("Unsquashed", "output-activation"),
        ("Epsilon", "adam-epsilon"),
        ("Float32Discount", "discount"),
        ("ShiftedActions", "action-scale"),
        ("LateRateDrop", "lr-schedule"),
    ],
)
def test_an_allowed_cause_passes_every_rung_and_is_still_shown(climb, learner, cause):
    result = climb(learner, cause)
    assert (result.verdict, causes(result)) == ("equivalent", {})
    assert any(note.startswith("allowed: ") for rung in result.rungs.values() for note in rung.notes)
    assert not any(rung.stale for rung in result.rungs.values())


def test_a_second_fault_still_fails(climb):
    assert causes(climb("TauAndTerminals", "terminals-ignored")) == {"update": ["tau"], "twin": [None]}


def test_an_allowed_schedule_does_not_cover_another_late_fault(climb):
    assert causes(climb("LateMomentum", "lr-schedule")) == {"twin": [None]}


def test_a_needless_allowance_is_reported(climb):
    result = climb("Tuned", "tau")
    assert result.verdict == "equivalent"
    assert result.rungs["update"].stale == ["--allow tau was not needed: the sides do not differ in that way"]


@pytest.mark.parametrize(
    ("learner", "note"),
    [("Tau", "accepted (from the paper): b (torch_faults:Tau) departs"), ("Tuned", "did not occur")],
)
def test_an_accepted_cause_is_adopted_and_reported_once_it_has_gone(climb, learner, note):
    backend, config = f"torch_faults:{learner}", resolve_config(TOY, ["cycles=6"]).name
    entry = AcceptedDifference(
        backends=("numpy", backend),
        config=config,
        rung="update",
        side=backend,
        cause="tau",
        reason="from the paper",
    )
    result = climb(learner, accepted=[entry])
    assert result.verdict == "equivalent"
    assert note in result.rungs["update"].notes[-1]
