"""A cause is not named for what only looks like it, and what is wrong only in training is caught."""

import pytest
from support import FETCH, named, only_finding

PPO = "ppo-cartpole"


@pytest.mark.parametrize(
    ("learner", "rung", "options", "cause", "words"),
    [
        ("IdleInFloat32", "update", {}, None, "runs in float32 on batches of 64"),
        (
            "DiscountInFloat32",
            "update",
            {},
            "discount",
            "only in float32, in the critic, the discount is 0.5",
        ),
        ("DropsRemainder", "update", {"settings": ["batch_size=100"]}, None, "on batches of 100"),
        ("PpoCapsBatch", "update", {"config": PPO}, None, "on batches of 256"),
        ("PpoCutsLongRollouts", "update", {"config": PPO}, None, "what holds for the advantages"),
        ("SwapsEvaluationRows", "rollout", {"config": FETCH}, None, "policy output 101,"),
        ("SwapsTwoRows", "rollout", {"config": FETCH, "settings": ["eval_episodes=12"]}, None, "output 101,"),
        ("PpoSwapsRows", "rollout", {"config": PPO}, None, "policy output 1,"),
        ("PpoSwapsEvaluationRows", "rollout", {"config": PPO}, None, "policy output"),
    ],
)
@pytest.mark.nightly_except("Float32", "DropsRemainder", "Swaps")
def test_what_trains_is_checked(check_in_process, learner, rung, options, cause, words):
    finding = only_finding(check_in_process(learner, rung, **options).rungs[rung])
    assert (finding.side, finding.cause) == ("b", cause)
    assert words in finding.text


def test_also_between_networks_that_the_reference_lacks(check_in_process):
    finding = only_finding(check_in_process("ExtraIdleInFloat32", "update", a="ExtraWeights").rungs["update"])
    assert (finding.side, finding.extent.place.endswith("in float32")) == ("both", True)


@pytest.mark.parametrize(
    "settings",
    [
        ["batch_size=1"],
        ["batch_size=1000", "hidden_sizes=[128, 128]"],
        ["batch_size=262144", "hidden_sizes=[16]"],
    ],
)
@pytest.mark.nightly_except("settings0")
def test_a_correct_learner_passes_at_any_batch_size(check_in_process, settings):
    assert check_in_process("NumpyLearner", "update", settings=settings).verdict == "equivalent"


@pytest.mark.parametrize(
    ("learner", "causes", "words"),
    [
        ("Waits", ["target-period"], "every 40 updates, from update 40 on"),
        ("MovesFirstAndEveryThird", ["target-period"], "every 3 updates, from update 1 on"),
        ("CopiesEvery500", ["target-period", "tau"], "tau is 1,"),
        ("NeverMoves", ["target-frozen"], "in the target actor,"),
        ("MovesAtSquares", [None], "the target critic and the target actor"),
        ("TargetsStartLate", [None], "the target critic and the target actor"),
        ("ActorStartsLate", [None], "the steps of the actor"),
        ("StartsLate", [None], "the critic, the actor, the target critic and"),
        ("WarmsUp", ["lr-schedule"], "starts at 0.001, and is 0.01 later"),
    ],
)
def test_a_network_that_waits_is_not_called_frozen_or_slow(check_in_process, learner, causes, words):
    result = check_in_process(learner, "update")
    assert named(result) == causes
    assert words in " ".join(found.text for found in result.rungs["update"].findings)


@pytest.mark.parametrize(("learner", "cause"), [("Waits", "target-period"), ("WarmsUp", "lr-schedule")])
def test_the_reference_follows_such_a_schedule_once_it_is_allowed(check_in_process, learner, cause):
    assert check_in_process(learner, "update twin", allow=[cause]).verdict == "equivalent"


@pytest.mark.parametrize(
    ("learner", "cause"),
    [
        *((name, "noisy-evaluation") for name in ("Noisy", "SometimesRandom", "OrnsteinUhlenbeck")),
        *((name, None) for name in ("MovingMean", "RunningStatistics", "SmoothsActions", "Opposite")),
    ],
)
def test_only_noise_is_called_noise(check_in_process, learner, cause):
    result = check_in_process(learner, "rollout")
    assert (result.verdict, named(result)) == ("diverged", [cause])


@pytest.mark.parametrize(
    ("a", "b", "options"),
    [
        ("NoisyTargets", "OtherNoisyTargets", {}),
        ("FixedNoisyTargets", "OtherFixedNoisyTargets", {}),
        ("NoisyTargets", "NoisyTargetsAndTau", {"allow": ["tau"]}),
        ("PpoNoisyAdvantages", "OtherPpoNoisyAdvantages", {"config": "ppo-cartpoles"}),
    ],
)
@pytest.mark.nightly
def test_two_random_updates_are_left_to_diff(check_in_process, a, b, options):
    result = check_in_process(b, "update twin", a=a, **options)
    for rung in (result.rungs["update"], result.rungs["twin"]):
        assert (rung.status, rung.findings) == ("inconclusive", [])
        assert "rlparity diff" in rung.notes[0]


@pytest.mark.parametrize(
    ("a", "b", "causes"),
    [
        (None, "NoisyTargets", [None]),
        ("NoisyTargets", "NoisyTargetsAndTau", ["tau"]),
        ("DropsLastRow", "ScaledRewardsAndDropsLastRow", [None]),
    ],
)
@pytest.mark.nightly_except("DropsLastRow")
def test_what_chance_cannot_account_for_still_diverges(check_in_process, a, b, causes):
    result = check_in_process(b, "update", a=a)
    assert (result.verdict, named(result)) == ("diverged", causes)
