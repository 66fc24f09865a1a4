"""`inspect` names each fault that needs no second script, and stays quiet on sound code."""

import json
import re
import subprocess
import sys

import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from script_faults import FAULTS, FOR_INSPECT, SOUND, WRONG_ALONE, command, edited, planted
from support import assert_at_the_code_of_its_stage, sampled

import rlparity
from rlparity.inspection.faults import RULES

STEPS_AND_UPDATES = """
import gymnasium as gym, torch
env, weights = gym.make("CartPole-v1"), torch.zeros(4, 2, requires_grad=True)
optimiser = torch.optim.SGD([weights])
state, _ = env.reset()
for _ in range(50):
    (torch.tensor(state) @ weights).sum().backward()
    optimiser.step()
    state, _, done, *_ = env.step(0)
    state = env.reset()[0] if done else state
"""


WORDS = {
    "non-finite": "a NaN or an infinity",
    "unwritten-slot": "that no step wrote",
    "aliased-observation": "overwr",
    "reset-observation": "next episode|first of the next",
    "repeated-randomness": "draws twice|last batch again",
    "normaliser": "in the batches that it trains on",
    "stale-reward": "before relabelling",
    "reward-shift": "step's reward",
    "terminals-ignored": "bootstraps through terminal states",
    "timeout-as-terminal": "treats a time limit as terminal",
    "gae-done-shift": "masks a step with",
    "loss-broadcast": "to n × n",
    "partial-batch": "gets no gradient from",
    "stale-gradients": "adds each gradient|keeps the gradient",
    "untrained-parameter": "never changes|no gradient reaches|from the old ones again",
    "target-init": "starts it with other weights",
    "target-frozen": "never moves|has not moved",
    "target-statistics": "the statistics of its batch norms",
}


def test_each_cause_is_planted_in_two_frameworks():
    for cause in RULES:
        scripts = [fault["script"] for fault in WRONG_ALONE.values() if fault["cause"] == cause]
        assert len({script.split("_")[1] for script in scripts}) > 1, cause


@pytest.mark.parametrize(
    ("name", "fault"), sampled(WRONG_ALONE.items(), quick=("reset-observation-in-torch",))
)
def test_a_fault_is_named_with_nothing_beside_it(tmp_path, name, fault):
    script = planted(tmp_path, name)
    result = rlparity.inspect(command(script), out=tmp_path)
    (finding,) = result.findings
    assert (result.verdict, finding.cause, finding.side) == ("diverged", fault["cause"], "a")
    assert re.search(FOR_INSPECT.get(name, {}).get("says", WORDS[fault["cause"]]), finding.message)
    assert_at_the_code_of_its_stage(finding.stage, script, finding.where["a"][1].rsplit(":", 1))


@pytest.mark.parametrize(("name", "entry"), sampled(SOUND.items(), quick=("never-terminates",)))
def test_sound_code_gets_no_finding_and_a_doubtful_choice_a_note(tmp_path, name, entry):
    result = rlparity.inspect(command(planted(tmp_path, name)), out=tmp_path)
    assert (result.verdict, result.findings) == (entry.get("verdict", "equivalent"), ())
    assert entry.get("says", "") in " ".join(result.notes)


def test_the_command_names_several_faults_and_allows_only_what_it_is_told(rlparity, tmp_path):
    script = planted(tmp_path, "timeout-as-terminal", "half-a-batch", "target-from-scratch-in-torch")
    finished = rlparity("inspect", command(script), "--allow", "target-init")
    result = json.loads((tmp_path / "rlparity-out/inspect-dqn_torch/result.json").read_text())
    assert finished.status == 1
    assert [(found["cause"], found["provoked"], [*found["where"]]) for found in result["findings"]] == [
        ("partial-batch", False, ["a"]),
        ("timeout-as-terminal", True, ["a"]),
    ]
    assert result["notes"][0].startswith("allowed target-init")
    assert result["a"]["recipe"]["losses"]["Q network"]["bootstraps_when_truncated"] is False
    assert (result["reward_histogram"]["min"], result["reward_histogram"]["max"]) == (1, 1)
    recipe = finished.out.partition("rewards in the batches")[0].splitlines()
    assert (len(recipe) < 25, max(map(len, recipe[2:])) <= 120) == (True, True)
    assert finished.out.endswith("verdict: 2 faults found\n")


def test_a_script_in_which_nothing_can_be_checked_is_inconclusive(rlparity, tmp_path):
    (tmp_path / "raw.py").write_text(STEPS_AND_UPDATES)
    finished = rlparity("inspect", command(tmp_path / "raw.py"), "--json")
    assert (finished.status, finished.json["compared"]["weights"]) == (3, 0)
    assert "Nothing could be checked" in finished.json["notes"][0]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["python missing.py"], "give its folder with --cwd\n"),
        ([command("dqn_torch"), "--allow", "discount"], "give the cause that a finding of inspect names"),
        ([command("dqn_torch"), "--updates", "0"], "above zero"),
    ],
)
def test_bad_input_is_refused(rlparity, arguments, message):
    finished = rlparity("inspect", *arguments, "--json")
    assert (finished.status, finished.json["verdict"]) == (2, None)
    assert message in finished.err


@pytest.mark.nightly
def test_the_fixture_passes_sound_code_and_fails_with_the_fault(tmp_path):
    commands = [command("dqn_torch"), command(planted(tmp_path, "half-a-batch"))]
    (tmp_path / "test_agent.py").write_text(
        "".join(
            f"def test_{n}(rlparity_inspect): rlparity_inspect({text!r})\n" for n, text in enumerate(commands)
        )
    )
    finished = subprocess.run([sys.executable, "-m", "pytest"], cwd=tmp_path, capture_output=True, text=True)
    assert "1 failed, 1 passed" in finished.stdout
    assert FAULTS["half-a-batch"]["cause"] in finished.stdout


@pytest.mark.nightly
@pytest.mark.parametrize(
    ("script", "epsilon", "threshold"),
    [("ppo_torch", 1e-5, "0.5"), ("ppo_jax", "not seen", "50000 × epsilon")],
)
def test_a_clip_that_hides_epsilon_is_not_given_as_measured(tmp_path, script, epsilon, threshold):
    optimiser = rlparity.inspect(command(script), out=tmp_path).recipes["a"]["optimisers"]["actor"]
    assert (optimiser["epsilon"], optimiser["clipping"]) == (epsilon, f"by the global norm at {threshold}")


def decimals(low, high, exponents):
    return st.builds(
        lambda digits, exponent: float(f"{digits}e{exponent}"), st.integers(low, high), exponents
    )


SETTINGS = st.fixed_dictionaries(
    {
        "discount": decimals(800, 999, st.just(-3)),
        "tau": decimals(10, 99, st.integers(-4, -2)),
        "rates": st.tuples(*[decimals(10, 99, st.integers(-6, -4))] * 2),
        "betas": st.tuples(decimals(50, 95, st.just(-2)), decimals(900, 999, st.just(-3))),
        "epsilon": decimals(1, 9, st.integers(-8, -4)),
        "train_every": st.integers(1, 4),
        "delay": st.integers(1, 4),
        "noises": st.tuples(*[decimals(5, 50, st.just(-2))] * 2),
    }
)


@pytest.mark.parametrize("examples", [2, pytest.param(20, marks=pytest.mark.nightly)])
def test_the_measured_recipe_is_the_configured_one(tmp_path, examples):
    @settings(max_examples=examples, phases=[Phase.generate])  # each example starts two Pythons
    @given(SETTINGS)
    def holds(drawn):
        adam = f"betas={drawn['betas']}, eps={drawn['epsilon']}"
        script = edited(
            "td3_torch",
            tmp_path,
            ("DISCOUNT = 0.99", f"DISCOUNT = {drawn['discount']}"),
            ("TAU = 0.005", f"TAU = {drawn['tau']}"),
            ("actor.parameters(), lr=LEARNING_RATE", f"actor.parameters(), lr={drawn['rates'][0]}, {adam}"),
            (
                "critics.parameters(), lr=LEARNING_RATE",
                f"critics.parameters(), lr={drawn['rates'][1]}, {adam}",
            ),
            (
                "if step >= WARM_UP:",
                f"if step >= WARM_UP and (step - WARM_UP) % {drawn['train_every']} == 0:",
            ),
            ("step % POLICY_DELAY", f"(step - WARM_UP) % {drawn['train_every'] * drawn['delay']}"),
            ("\nNOISE = 0.2", f"\nNOISE = {drawn['noises'][0]}"),
            ("= 0.4, 1.0", f"= {drawn['noises'][1]}, 1.0"),
        )
        result = rlparity.inspect(command(script), out=tmp_path)
        recipe = result.recipes["a"]
        assert result.findings == ()
        for network, rate in zip(("actor", "critic 1"), drawn["rates"], strict=True):
            optimiser = {"learning_rate": rate, "betas": [*drawn["betas"]], "epsilon": drawn["epsilon"]}
            assert recipe["optimisers"][network] == {"kind": "Adam", **optimiser}
            assert recipe["targets"][network]["tau"] == drawn["tau"]
            period = "after every update" if drawn["delay"] == 1 else f"every {drawn['delay']} updates"
            assert recipe["targets"][network]["moves"].startswith(period)
        every = "after each step" if drawn["train_every"] == 1 else f"every {drawn['train_every']} steps"
        assert recipe["schedule"]["updates"].startswith(f"first after 251 steps, once {every}")
        assert recipe["losses"]["critic 1"]["discount"] == drawn["discount"]
        assert f"noise of size {drawn['noises'][0]} " in recipe["exploration"]["action"]
        assert f"noise of size {drawn['noises'][1]} " in recipe["losses"]["critic 1"]["target_action"]

    holds()
