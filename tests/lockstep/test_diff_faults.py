"""Each fault of script-faults.toml is found once, under its own name or none, and clean scripts have none."""

import pytest
from script_faults import (
    FAULTS,
    LATE,
    PLANTED,
    PUBLIC_BUGS,
    UNSEEN_BUGS,
    ReusingRunner,
    clean_twin,
    command,
    edited,
    is_at_the_edit,
    judge,
    planted,
)
from support import sampled

from rlparity.inspection.origin import code_of

pytestmark = pytest.mark.xdist_group("diff-faults")  # one runner, so that a clean script is recorded once


@pytest.fixture(scope="module")
def runner():
    with ReusingRunner() as shared:
        yield shared


def assert_its_origin(name, script, finding):
    if "origin" in FAULTS[name]:
        assert FAULTS[name]["origin"] in code_of(finding.origins[1], ())
    else:
        assert is_at_the_edit(name, script, finding), code_of(finding.origins[1], ())


@pytest.mark.parametrize(("name", "fault"), sampled(PLANTED.items(), quick=()))
def test_a_fault_is_found_and_nothing_else(runner, tmp_path, name, fault):
    script = planted(tmp_path, name)
    result = runner.diff(command(clean_twin(name)), command(script))
    assert result.verdict == "diverged"
    (finding,) = result.findings
    assert finding.cause == fault.get("cause")
    assert finding.side == ("b" if fault.get("wrong") else "both")
    assert fault["says"] in finding.message
    assert_its_origin(name, script, finding)


@pytest.mark.parametrize(("name", "bug"), sampled(PUBLIC_BUGS.items(), quick=()))
def test_a_public_bug_is_caught_and_not_misnamed(runner, tmp_path, name, bug):
    script = planted(tmp_path, name)
    result = runner.diff(command(clean_twin(name)), command(script))
    assert judge(name, result) == ("named" if "cause" in bug else "located")
    assert_its_origin(name, script, result.findings[0])


@pytest.mark.parametrize(("name", "bug"), sampled(UNSEEN_BUGS.items(), quick=()))
def test_an_unseen_bug_is_caught_and_not_misnamed(runner, tmp_path, name, bug):
    result = runner.diff(command(clean_twin(name)), command(planted(tmp_path, name)))
    assert judge(name, result) in ("named", "located")


@pytest.mark.parametrize(("name", "fault"), sampled(LATE.items(), quick=()))
def test_a_late_fault_is_found_where_it_starts(runner, tmp_path, name, fault):
    result = runner.diff(command(clean_twin(name)), command(planted(tmp_path, name)), updates=2000)
    (finding,) = result.findings
    assert (finding.stage, finding.cause) == (fault["stage"], fault.get("cause"))
    assert fault["update"] - 1 <= result.updates <= fault["update"] + fault.get("shows_within", 0)


def test_one_run_finds_every_fault_and_an_allowance_excuses_only_its_own(runner, tmp_path):
    names = ["tanh-hidden", "target-noise-for-all-rows", "clipped-reward", "policy-delay"]
    result = runner.diff(command("td3_torch"), command(planted(tmp_path, *names)), allow=["target-noise"])
    causes = sorted(found.cause for found in result.findings)
    assert causes == ["hidden-activation", "reward-scale", "update-schedule"]
    assert [found.cause for found in result.allowed] == ["target-noise"]
    assert (result.verdict, result.weights) == ("diverged", 1)


@pytest.mark.nightly
def test_an_allowed_layer_convention_does_not_pass_a_wrong_gradient_before_that_layer(runner, tmp_path):
    script = edited(
        "sac_torch",
        tmp_path,
        ("nn.LayerNorm(args.width)", "nn.LayerNorm(args.width, eps=1e-6)"),
        ("self.norm(self.first(", "self.norm((lambda h: h / 2 + h.detach() / 2)(self.first("),
        ("action], dim=-1))))", "action], dim=-1)))))"),
    )
    result = runner.diff(command("sac_torch"), command(script), allow=["layer-convention"])
    assert result.verdict == "inconclusive"
    assert "could not be compared past that difference" in result.gaps[0]


@pytest.mark.nightly
def test_a_fault_at_a_time_limit_is_provoked(runner, tmp_path):
    result = runner.diff(command("dqn_torch"), command(planted(tmp_path, "timeout-as-terminal")))
    assert [(found.cause, found.side, found.provoked) for found in result.findings] == [
        ("timeout-as-terminal", "b", True)
    ]


@pytest.mark.nightly
@pytest.mark.parametrize(
    ("noise", "causes"), [("", []), (" + np.random.normal(0, 0.1)", ["noisy-evaluation"])]
)
def test_evaluation_in_an_environment_of_its_own_is_compared(runner, tmp_path, noise, causes):
    def evaluating(folder, noise):
        evaluation = f"""
    if step % 20 == 0 and step >= WARM_UP:
        seen, _ = evaluation_env.reset(seed=7)
        for _ in range(30):
            seen = evaluation_env.step(act(seen){noise})[0]
    if step < WARM_UP:"""
        made = 'evaluation_env = gym.make("Pendulum-v1", max_episode_steps=30)\nbound ='
        folder.mkdir()
        return command(
            edited("td3_torch", folder, ("\n    if step < WARM_UP:", evaluation), ("bound =", made))
        )

    result = runner.diff(evaluating(tmp_path / "a", ""), evaluating(tmp_path / "b", noise))
    assert ([found.cause for found in result.findings], result.gaps) == (causes, [])
    assert not any("Evaluation" in sentence for sentence in result.not_exercised)


@pytest.mark.parametrize(
    ("a", "b"),
    [
        ("td3_keras", "td3_torch"),
        ("dqn_jax", "dqn_torch"),
        ("sac_jax", "sac_torch"),
        ("ppo_jax", "ppo_torch"),
    ],
)
def test_a_clean_port_is_equivalent(runner, a, b):
    result = runner.diff(command(a), command(b), updates=150)
    assert (result.verdict, result.findings, result.weights, result.updates) == ("equivalent", [], 1, 150)


# For each fault, part of the code of its origin.
SEVERAL_FAULTS = {
    "her": {
        "dense-rewards": "gym.make(",
        "one-noise-for-all-dimensions": "normal(0, NOISE)",
        "future-from-now": "self.lengths[episodes]",
        "no-action-penalty": "0.0",
        "adam-epsilon": "eps=1e-7",
        "frozen-actor-target": "policy(actor_target, next_state)",
    },
    "sac": {"sac-log-std-floor": "-20", "sac-discount": "0.98", "sac-target-entropy": "-action_size / 2"},
    "ppo": {
        "ppo-lambda": "0.97",
        "ppo-clip-range": "0.3",
        "ppo-value-clipping": "value - old_value",
        "ppo-constant-rate": "Adam(",
    },
    "keras": {
        "larger-critic": "tf.maximum(",
        "target-action-clip": "+ noise, -1, 1)",
        "clipnorm": "global_clipnorm",
    },
}


@pytest.mark.parametrize("faults", SEVERAL_FAULTS.values(), ids=SEVERAL_FAULTS)
def test_several_faults_are_told_apart_and_each_is_found_at_its_origin(runner, tmp_path, faults):
    result = runner.diff(command(clean_twin(next(iter(faults)))), command(planted(tmp_path, *faults)))
    assert sorted(found.cause for found in result.findings) == sorted(
        PLANTED[name]["cause"] for name in faults
    )
    origins = {found.cause: code_of(found.origins[1], ()) for found in result.findings}
    for name, code in faults.items():
        assert code in origins[PLANTED[name]["cause"]], origins


@pytest.mark.nightly
def test_a_late_difference_has_an_origin(runner, tmp_path):
    late = "reward * (1 + (step > 300)) + DISCOUNT"
    script = edited("td3_torch", tmp_path, ("reward + DISCOUNT", late))
    (found,) = runner.diff(command("td3_jax"), command(script), updates=100).findings
    assert (found.how_often, found.origins[1].is_traced) == ("from update 52", True)
    assert code_of(found.origins[1], ()) in late


@pytest.mark.nightly
def test_the_recipes_are_compared_where_lockstep_cannot_run(runner, tmp_path):
    edits = ("RANDOM_ACTIONS = 0.3", "RANDOM_ACTIONS = 0.0"), ("default=64", "default=48")
    result = runner.diff(command("her_torch"), command(edited("her_torch", tmp_path, *edits)))
    origins = {found.cause: code_of(found.origins[1], ()) for found in result.findings}
    assert origins == {"architecture": "48", "exploration-noise": "0.0"}
