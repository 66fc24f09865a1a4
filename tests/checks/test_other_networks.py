"""Learners that the reference cannot stand in for are compared with each other."""

import pytest
from support import only_finding

SHORT = ["cycles=3"]


@pytest.mark.parametrize("rung", ["structure", "update", "rollout", "twin"])
@pytest.mark.nightly
def test_layer_norm_in_torch_and_tensorflow_passes(run_rung, rung):
    result = run_rung(rung, "torch_faults:LayerNorm", "tensorflow_faults:LayerNorm", shared=SHORT)
    assert result.status == "passed"
    assert "the reference" in " ".join(result.notes)


@pytest.mark.parametrize(
    ("rung", "place"),
    [("update", "probe, critic/"), ("rollout", "action 1")],
)
@pytest.mark.nightly
def test_it_fails_when_their_epsilons_differ(run_rung, rung, place):
    result = run_rung(rung, "torch_faults:LayerNorm", "tensorflow_faults:DefaultLayerNorm", shared=SHORT)
    finding = only_finding(result)
    assert (finding.side, finding.cause) == ("both", None)
    assert place in finding.first_at


@pytest.mark.parametrize("rung", ["structure", "update", "rollout", "twin"])
def test_layer_norm_on_one_side_fails_on_that_side(run_rung, rung):
    finding = only_finding(run_rung(rung, "numpy", "torch_faults:LayerNorm", shared=SHORT))
    assert finding.side == "b"
    assert "it has an extra critic/norm0/" in finding.text


def test_other_tensors_on_each_side_fail(run_rung):
    finding = only_finding(run_rung("structure", "unruly:ExtraWeights", "torch_faults:LayerNorm"))
    assert (finding.side, finding.first_at) == ("both", "actor/norm/scale: (3,) in a, absent in b")


def test_extra_tensors_must_start_alike(run_rung):
    finding = only_finding(run_rung("structure", "unruly:ExtraWeights", "unruly:ExtraWeightsStartAtZero"))
    assert (finding.side, finding.cause, finding.first_at) == ("both", "initialiser", "actor/norm/scale")


def test_an_unexplained_departure_passes_only_if_it_is_the_same(run_rung):
    assert run_rung("update", "torch_faults:RmsProp", "torch_faults:RmsProp").status == "passed"
    assert only_finding(run_rung("update", "torch_faults:RmsProp", "torch_faults:AmsGrad")).side == "both"
