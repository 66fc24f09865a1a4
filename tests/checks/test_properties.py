"""Each property on single configs. tests/plugin/ has Hypothesis draw and shrink them."""

import pytest
from support import TOY, only_finding, request_of

from rlparity.baselines.formats import AcceptedDifference
from rlparity.checks.ladder import check_seed
from rlparity.checks.properties import PROPERTIES, check_property, honoured, with_settings

SMALLEST = {"hidden_sizes": [1], "batch_size": 1, "her_k": 1, "buffer_size": 1, "episodes_per_cycle": 5}
CARTPOLE = "ppo-cartpole"


def pair(b, config=TOY, **options):
    return request_of(a="numpy", b=b, config=config, **options).comparison()


def entry(side, rung, cause):
    fields = {"config": "point-reach", "rung": rung, "side": side, "cause": cause, "reason": "known"}
    return AcceptedDifference(backends=("numpy", side), **fields)


@pytest.mark.parametrize("kind", PROPERTIES)
@pytest.mark.parametrize("b", ["numpy", "unruly:Float32Only"])
def test_correct_learners_have_every_property(pool, kind, b):
    assert check_property(kind, with_settings(pair(b), SMALLEST), pool).status == "passed"


def test_a_correct_buffer_pays_the_environments_rewards_as_it_wraps(pool):
    result = check_property("relabelling", with_settings(pair("examples.pipeline:Buffer"), SMALLEST), pool)
    assert result.status == "passed"


@pytest.mark.parametrize(
    ("kind", "fault", "config", "settings", "words"),
    [
        ("weights", "LoadsThreeLayers", TOY, {"hidden_sizes": [2, 2, 2]}, "other values for critic/3/kernel"),
        ("actions", "ActsOn32Rows", "fetch-reach", {"batch_size": 33}, "policy output 33"),
        ("steps", "FixedTau", TOY, {"tau": 0.5}, "update 1, target_critic"),
        ("steps", "FixedTauInFloat32", TOY, {"tau": 0.5}, "update 1, target_critic"),
        ("steps", "FixedDiscountInFloat32", TOY, {"discount": 0.5}, "critic"),
        ("steps", "PpoFixedLambda", CARTPOLE, {"gae_lambda": 0.9}, "advantages"),
    ],
)
def test_a_fault_fails_its_property_only_on_a_config_that_shows_it(
    pool, kind, fault, config, settings, words
):
    sound = with_settings(pair(f"property_faults:{fault}", config), {"batch_size": 32})
    assert check_property(kind, sound, pool).status == "passed"
    finding = only_finding(check_property(kind, with_settings(sound, settings), pool))
    assert (finding.side, finding.cause) == ("b", None)
    assert words in finding.text


@pytest.mark.parametrize(
    ("fault", "words"),
    [
        ("StaleReward", "has the reward -1, but the environment pays 0 for its new goal"),
        ("RewardBeforeAction", "for its new goal"),
        ("KeepsGoals", "none of 320 sampled rows is relabelled"),
        ("SamplesOneTooMany", "has an action that no step took"),
    ],
)
def test_a_buffers_wrong_rows_are_found(pool, fault, words):
    comparison = with_settings(pair(f"replay_faults:{fault}"), {"episodes_per_cycle": 1})
    finding = only_finding(check_property("relabelling", comparison, pool))
    assert (finding.side, words in finding.message) == ("b", True)


def test_a_nan_fails_a_property(pool):
    comparison = with_settings(pair("property_faults:NanInOneRow"), SMALLEST)
    assert only_finding(check_property("actions", comparison, pool)).cause == "non-finite"


@pytest.mark.parametrize("options", [{"config": CARTPOLE}, {"set_b": ["her_k=0"]}])
def test_rewards_that_nobody_relabels_are_skipped_and_not_passed(pool, options):
    result = check_property("relabelling", pair("numpy", **options), pool)
    assert (result.status, "relabels no" in result.notes[0]) == ("skipped", True)


def test_settings_that_a_side_refuses_or_lacks_are_not_drawn(pool):
    drawn = {"tau": 0.5, "discount": 0.5, "clip_range": 0.1}
    assert honoured("steps", pair("property_faults:DeclaresFixedTau"), drawn, pool) == {"discount": 0.5}
    assert honoured("steps", pair("numpy", CARTPOLE), {"batch_size": 7, "discount": 0.5}, pool) == {
        "discount": 0.5
    }


def test_an_accepted_difference_skips_only_the_properties_that_would_meet_it(pool):
    b = "unruly:HalvedActions"
    accepted = [entry(b, "rollout", "action-scale"), entry(b, "structure", "initialiser")]
    statuses = {kind: check_property(kind, pair(b), pool, accepted).status for kind in PROPERTIES}
    assert statuses == {
        "weights": "passed",
        "relabelling": "passed",
        "steps": "skipped",
        "actions": "skipped",
    }


@pytest.mark.parametrize(
    ("cause", "status"), [("action-scale", "passed"), (None, "skipped"), ("tau", "failed")]
)
def test_one_seed_takes_an_accepted_cause_but_cannot_match_a_size(pool, cause, status):
    b = "unruly:HalvedActions"
    result = check_seed(pair(b), "rollout", 5, pool, [entry(b, "rollout", cause)]).rungs["rollout"]
    assert (result.status, result.stale) == (status, ())


def test_each_seed_plays_its_own_episodes(pool):
    faulty = pair("unruly:HalvedActions")
    results = [check_seed(faulty, "rollout", seed, pool).rungs["rollout"] for seed in (0, 1)]
    first, second = (result.charts[0].lines["a"] for result in results)
    assert first.shape == second.shape == (24, 2)
    assert (first != second).all()
