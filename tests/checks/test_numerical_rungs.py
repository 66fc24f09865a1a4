"""Correct learners pass the numerical rungs, and `twin` locates what it cannot name."""

import pytest
from support import FETCH, only_finding


@pytest.mark.parametrize("backend", ["torch", "tensorflow"])
class TestCorrectLearners:
    @pytest.mark.parametrize("rung", ["structure", "update"])
    @pytest.mark.nightly  # `make check` draws sizes for both backends
    def test_networks_and_updates_pass_at_several_sizes(self, run_rung, backend, rung):
        results = [
            run_rung(rung, "numpy", backend, shared=[f"hidden_sizes={sizes}"], first_seed=seed)
            for seed, sizes in enumerate(([], [128, 8, 64]))
        ]
        assert {result.status for result in results} == {"passed"}

    @pytest.mark.nightly_except("torch")
    def test_float32_alone_passes(self, run_rung, backend):
        for rung in ("update", "twin"):
            result = run_rung(rung, "numpy", f"{backend}_faults:Float32", shared=["cycles=12"])
            assert result.status == "passed"
            assert "in float32" in " ".join(result.notes)

    @pytest.mark.nightly  # `make check` has 16 seeds of these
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
    @pytest.mark.nightly_except("plain-torch")
    def test_twin_passes_over_several_seeds(self, run_rung, backend, shared):
        results = [
            run_rung("twin", "numpy", backend, shared=("cycles=8", *shared), first_seed=seed)
            for seed in range(3)
        ]
        assert {result.status for result in results} == {"passed"}


def test_a_shift_fails_in_float32_alone(run_rung):
    finding = only_finding(run_rung("rollout", "unruly:ShiftedFloat32", "numpy", config=FETCH))
    assert (finding.side, finding.cause) == ("a", "action-scale")


@pytest.mark.parametrize(
    ("fault", "place"),
    [
        ("tensorflow_faults:KerasAdam", "update 1, critic/0/kernel"),
        ("tensorflow_faults:FrozenTargetActor", "update 1, target_actor/0/kernel"),
    ],
)
@pytest.mark.nightly
def test_twin_locates_a_fault(run_rung, fault, place):
    finding = only_finding(run_rung("twin", fault, "numpy", shared=["cycles=6"]))
    assert (finding.side, finding.cause) == ("a", None)
    assert place in finding.first_at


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
    assert place in finding.text


@pytest.mark.parametrize("rung", ["rollout", "twin"])
class TestWhatTheReferenceCannotSettle:
    def test_sides_that_depart_alike_pass_with_a_note(self, run_rung, rung):
        result = run_rung(rung, "unruly:HalvedActions", "unruly:HalvedActions")
        assert result.status == "passed"
        assert "depart from the reference" in " ".join(result.notes)

    def test_sides_that_depart_differently_both_fail(self, run_rung, rung):
        assert (
            only_finding(run_rung(rung, "unruly:HalvedActions", "torch_faults:ShiftedActions")).side == "both"
        )

    def test_nan_on_both_sides_is_no_agreement(self, run_rung, rung):
        result = run_rung(rung, "unruly:NanActions", "unruly:NanActions")
        assert [(finding.side, finding.cause) for finding in result.findings] == [
            ("a", "non-finite"),
            ("b", "non-finite"),
        ]


def test_twin_does_not_pass_what_it_did_not_compare(run_rung):
    result = run_rung("twin", "numpy", "unruly:Float32Only", set_b=["her_k=0"])
    assert only_finding(result).first_at.startswith("batch 1,")
    assert run_rung("twin", "numpy", "unruly:Float32Only", set_b=["buffer_size=100"]).status == "inconclusive"
    assert run_rung("twin", "numpy", "numpy", shared=["updates_per_cycle=0"]).status == "inconclusive"
