"""Each fault of script-faults.toml is found once, under its own name or none, and clean scripts have none."""

import pytest
from script_faults import (
    LATE,
    PLANTED,
    PUBLIC_BUGS,
    ReusingRunner,
    clean_twin,
    command,
    edited,
    judge,
    planted,
)
from support import assert_at_the_code_of_its_stage, sampled

pytestmark = pytest.mark.xdist_group("diff-faults")  # one runner, so that a clean script is recorded once


@pytest.fixture(scope="module")
def runner():
    with ReusingRunner() as shared:
        yield shared


@pytest.mark.parametrize(("name", "fault"), sampled(PLANTED.items(), quick=()))
def test_a_fault_is_found_and_nothing_else(runner, tmp_path, name, fault):
    script = planted(tmp_path, name)
    result = runner.diff(command(clean_twin(name)), command(script))
    assert result.verdict == "diverged"
    (finding,) = result.findings
    assert finding.cause == fault.get("cause")
    assert finding.side == ("b" if fault.get("wrong") else "both")
    assert fault["says"] in finding.message
    assert_at_the_code_of_its_stage(finding.stage, script, finding.where[1][1])


@pytest.mark.parametrize(("name", "bug"), sampled(PUBLIC_BUGS.items(), quick=()))
def test_a_public_bug_is_caught_and_not_misnamed(runner, tmp_path, name, bug):
    result = runner.diff(command(clean_twin(name)), command(planted(tmp_path, name)))
    assert judge(name, result) == ("named" if "cause" in bug else "located")


@pytest.mark.parametrize(("name", "fault"), sampled(LATE.items(), quick=()))
def test_a_late_fault_is_found_where_it_starts(runner, tmp_path, name, fault):
    result = runner.diff(command(clean_twin(name)), command(planted(tmp_path, name)), updates=2000)
    (finding,) = result.findings
    assert (finding.stage, finding.cause) == (fault["stage"], fault.get("cause"))
    assert fault["update"] - 1 <= result.updates <= fault["update"] + fault.get("shows_within", 0)


def test_one_run_finds_every_fault_and_an_allowance_excuses_only_its_own(runner, tmp_path):
    names = ["tanh-hidden", "target-noise-for-all-rows", "clipped-reward", "policy-delay"]
    result = runner.diff(command("td3_torch"), command(planted(tmp_path, *names)), allow=["target-noise"])
    causes = [found.cause for found in result.findings]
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


# For each fault, the code on the first line of the faulty script at which the two no longer agree.
SEVERAL_FAULTS = {
    "her": {
        "dense-rewards": "env.step(action)",
        "one-noise-for-all-dimensions": "env.step(action)",
        "future-from-now": "critic(state, action)",
        "no-action-penalty": "actor_loss.backward()",
        "adam-epsilon": "critic_optimiser.step()",
        "frozen-actor-target": "policy(actor_target, next_state)",
    },
    "sac": {
        "sac-log-std-floor": "critic(next_state, next_action)",
        "sac-discount": "descend(critic_optimiser",
        "sac-target-entropy": "descend(alpha_optimiser",
    },
    "ppo": {
        "ppo-lambda": ".backward()",
        "ppo-clip-range": ".backward()",
        "ppo-value-clipping": ".backward()",
        "ppo-constant-rate": "optimiser.step()",
    },
}


@pytest.mark.parametrize("faults", SEVERAL_FAULTS.values(), ids=SEVERAL_FAULTS)
def test_several_faults_are_told_apart_and_each_is_found_at_its_line(runner, tmp_path, faults):
    script = planted(tmp_path, *faults)
    result = runner.diff(command(clean_twin(next(iter(faults)))), command(script))
    assert [found.cause for found in result.findings] == [PLANTED[name]["cause"] for name in faults]
    for found, code in zip(result.findings, faults.values(), strict=True):
        file, line = found.where[1][1]
        assert file == str(script)
        assert code in script.read_text().splitlines()[line - 1]
