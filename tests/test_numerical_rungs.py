"""Correct learners pass `rollout` and `twin`; planted faults fail them, on the right side."""

import pytest
from support import FIXTURES, only_finding

FETCH = "fetch-reach"


@pytest.mark.parametrize("backend", ["torch", "tensorflow"])
class TestCorrectLearners:
    def test_rollout_passes_over_many_weights(self, run_rung, backend):
        results = [
            run_rung("rollout", "numpy", backend, config=FETCH, first_seed=seed) for seed in range(0, 12, 3)
        ]
        assert {result.status for result in results} == {"passed"}

    @pytest.mark.parametrize(
        "shared",
        [
            (),
            ("env_id=tasks:EndsOnSuccess-v0", "target_clip=[-1.3, -0.4]", "critic_lr=0.003"),
            ("action_l2=0", "target_clip=false", "hidden_sizes=[16, 16]", "buffer_size=30"),
        ],
        ids=["plain", "terminals-and-binding-clip", "wrap-around"],
    )
    def test_twin_passes_over_several_seeds(self, run_rung, backend, shared):
        results = [
            run_rung("twin", "numpy", backend, shared=("cycles=8", *shared), first_seed=seed)
            for seed in range(3)
        ]
        assert {result.status for result in results} == {"passed"}


@pytest.mark.parametrize(
    ("fault", "cause", "detail"),
    [
        ("ShiftedActions", "action-scale", "times 1 plus 0.001"),
        ("ScaledActions", "action-scale", "times [2, 0.5, 2, 0.5] plus 0"),
        ("NoisyActions", "noisy-evaluation", "two actions for one input"),
        ("LeakyActor", None, "First at policy output 1"),
    ],
)
def test_rollout_catches_and_names_a_fault(run_rung, fault, cause, detail):
    finding = only_finding(run_rung("rollout", "numpy", f"{FIXTURES}/torch_faults.py:{fault}", config=FETCH))
    assert (finding.side, finding.cause) == ("b", cause)
    assert detail in finding.message


def test_a_shift_fails_in_float32_alone(run_rung):
    finding = only_finding(run_rung("rollout", "unruly:ShiftedFloat32", "numpy", config=FETCH))
    assert (finding.side, finding.cause) == ("a", "action-scale")


@pytest.mark.parametrize(
    ("fault", "cause", "place"),
    [
        ("tensorflow_faults:KerasAdam", None, "update 1, critic/0/kernel"),
        ("tensorflow_faults:FrozenTargetActor", None, "update 1, target_actor/0/kernel"),
        ("torch_faults:LateRateDrop", None, "update 101, actor/0/kernel"),
        ("torch_faults:NanCritic", "non-finite", "critic/0/kernel after update 27"),
    ],
)
def test_twin_locates_a_fault(run_rung, fault, cause, place):
    finding = only_finding(run_rung("twin", fault, "numpy", shared=["cycles=6"]))
    assert (finding.side, finding.cause) == ("a", cause)
    assert place in finding.message


@pytest.mark.parametrize(
    ("setting", "side", "place"),
    [
        ("discount=0.8001", "b", "update 2, critic/"),  # Adam's first step depends only on signs
        ("hidden_sizes=[8]", "b", "critic/0/kernel has shape (6, 8), not (6, 32)"),
        ("her_k=0", "both", "batch 1,"),
        ("noise_sigma=0.21", "both", "at action "),
        ("buffer_size=100", "both", "batch 81,"),
        ("cycles=7", "both", "which the other side lacks"),
        ("updates_per_cycle=21", "both", "which the other side lacks"),
        ("env_id=FetchReach-v4", "both", "observation 1, which"),
    ],
)
def test_twin_fails_where_a_setting_first_shows(run_rung, setting, side, place):
    finding = only_finding(run_rung("twin", "numpy", "numpy", shared=["cycles=6"], set_b=[setting]))
    assert finding.side == side
    assert place in finding.message


@pytest.mark.parametrize("rung", ["rollout", "twin"])
class TestWhatTheOracleCannotSettle:
    def test_sides_that_depart_alike_pass_with_a_note(self, run_rung, rung):
        result = run_rung(rung, "unruly:HalvedActions", "unruly:HalvedActions")
        assert result.status == "passed"
        assert "depart from the reference" in " ".join(result.notes)

    def test_sides_that_depart_differently_both_fail(self, run_rung, rung):
        assert (
            only_finding(run_rung(rung, "unruly:HalvedActions", "torch_faults:ShiftedActions")).side == "both"
        )

    def test_two_foreign_architectures_are_inconclusive(self, run_rung, rung):
        assert run_rung(rung, "unruly:ExtraWeights", "unruly:ExtraWeights").status == "inconclusive"

    def test_nan_on_both_sides_is_no_agreement(self, run_rung, rung):
        result = run_rung(rung, "unruly:NanActions", "unruly:NanActions")
        assert [(finding.side, finding.cause) for finding in result.findings] == [
            ("a", "non-finite"),
            ("b", "non-finite"),
        ]


def test_twin_does_not_pass_what_it_did_not_compare(run_rung):
    result = run_rung("twin", "numpy", "unruly:Float32Only")
    assert (result.status, result.notes) == ("skipped", ["b (unruly:Float32Only) does not offer float64"])
    assert run_rung("twin", "numpy", "numpy", shared=["updates_per_cycle=0"]).status == "inconclusive"
