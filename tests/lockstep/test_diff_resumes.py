"""`diff` passes a resume that restores everything, and says what another one lacks."""

import subprocess

import pytest
from script_faults import command, edited

import rlparity

LOADS = {
    part: f'    {part}.load_state_dict(stored["{part}"])\n' for part in ("online", "target", "optimiser")
}
BUFFER = '    buffer.extend(stored["buffer"])\n'
LOST_STATE = {
    "target": (LOADS["target"], "", "target-init", "b has not loaded it"),
    "copied-target": ('stored["target"]', 'stored["online"]', "target-init", "b starts it as a copy"),
    "moments": (LOADS["optimiser"], "", "optimiser-state", "b lacks the moments and the count"),
    "count": (
        LOADS["optimiser"],
        LOADS["optimiser"] + '    for own in optimiser.state.values():\n        own["step"] *= 0\n',
        "optimiser-state",
        "a has counted 400 steps; b has counted 0 steps",
    ),
    "normaliser": ('    scale = stored["scale"]\n', "", "normaliser", "scaled"),
}
LOST_IN_A_RUN = LOST_STATE | {
    "buffer": (BUFFER, "", "replay-buffer", "a draws them from 501; b draws them from 1"),
    "weights": (LOADS["online"], "", "stored-weights", "b lacks a's values"),
    "rate": ("(1 - step / 2000)", "(1 - (step - first_step) / 2000)", "lr-schedule", "1.33"),
    "exploration": ("1 - step / 400", "1 - (step - first_step) / 400", "exploration-noise", "random action"),
}
REBUILDS = """    if step == 110:
        stored = copy.deepcopy([part.state_dict() for part in (online, target, optimiser)])
        online, target = copy.deepcopy(online), copy.deepcopy(target)
        optimiser = torch.optim.Adam(online.parameters())
        for part, saved in zip({}, stored):
            part.load_state_dict(saved)
    epsilon = """


@pytest.fixture
def resume(tmp_path):
    def run(*edits, step=500, script="resumable_torch", **options):
        b = command(edited(script, tmp_path, *edits), "--resume", "checkpoint.pt")
        folders = {"cwd_a": tmp_path, "cwd_b": tmp_path, "out": tmp_path / "out"}
        return rlparity.diff(command(script), b, from_step=step, **folders, **options)

    return run


def test_a_sound_resume_equals_the_rest_of_the_unbroken_run(resume, tmp_path):
    result = resume()
    assert result.verdict == "equivalent", result.text
    assert "the remaining 300 updates and 300 steps after step 500" in result.text
    assert not (tmp_path / "checkpoint.pt").exists()


@pytest.mark.nightly_except("moments")
@pytest.mark.parametrize(("old", "new", "cause", "words"), LOST_IN_A_RUN.values(), ids=LOST_IN_A_RUN)
def test_what_a_resume_lacks_is_named(resume, old, new, cause, words):
    (finding,) = resume((old, new)).findings
    assert finding.cause == cause
    assert words in finding.message


@pytest.mark.nightly
def test_a_resume_that_trains_for_longer_is_found_at_the_end(resume):
    (finding,) = resume(
        ("range(first_step, args.steps)", "range(first_step, first_step + args.steps)")
    ).findings
    assert finding.cause == "update-schedule"


@pytest.mark.nightly
def test_updates_at_other_steps_are_not_blamed_on_the_buffer(resume):
    findings = resume(("step >= WARM_UP", "step >= first_step + 10")).findings
    assert {finding.cause for finding in findings} - {None, "lr-schedule"} == {"update-schedule"}


@pytest.mark.nightly
def test_a_checkpoint_of_an_earlier_step_is_dated(resume):
    findings = resume(step=520).findings
    assert any("that a had after step 500" in finding.message for finding in findings)


@pytest.mark.nightly
@pytest.mark.parametrize(
    ("step", "words"),
    [(50, "makes no update before step 50"), (300, "had written no file"), (800, "makes no update after")],
)
def test_a_step_without_a_checkpoint_is_refused(resume, step, words):
    with pytest.raises(rlparity.RlparityError, match=words):
        resume(step=step)


@pytest.mark.nightly
@pytest.mark.parametrize(("old", "new", "cause", "words"), LOST_STATE.values(), ids=LOST_STATE)
def test_two_resumes_of_one_checkpoint_are_held_to_each_other(tmp_path, old, new, cause, words):
    subprocess.run(command("resumable_torch", "--steps", 500), shell=True, check=True, cwd=tmp_path)
    scripts = "resumable_torch", edited("resumable_torch", tmp_path, (old, new))
    commands = [command(script, "--resume", tmp_path / "checkpoint.pt") for script in scripts]
    result = rlparity.diff(*commands, out=tmp_path / "out")
    # The script normalises in two expressions, to act and to train, and each origin is a finding.
    assert [finding.cause for finding in result.findings] == [cause] * (2 if cause == "normaliser" else 1)
    for finding in result.findings:
        assert finding.side != "a"
        assert words in finding.message


@pytest.mark.nightly
@pytest.mark.parametrize(
    ("restored", "causes"), [("(online, target, optimiser)", []), ("(online, target)", ["optimiser-state"])]
)
def test_networks_that_are_rebuilt_in_the_run_are_the_same_networks(tmp_path, restored, causes):
    b = edited("resumable_torch", tmp_path, ("    epsilon = ", REBUILDS.format(restored)))
    result = rlparity.diff(command("resumable_torch"), command(b), out=tmp_path)
    assert [finding.cause for finding in result.findings] == causes
    assert result.verdict == ("diverged" if causes else "equivalent")


@pytest.mark.nightly
@pytest.mark.parametrize(
    ("script", "forgetting"),
    [
        ("dqn_jax", "online = online.replace(opt_state=online.tx.init(online.params))"),
        ("dqn_keras", "optimiser = Adam(LEARNING_RATE)"),
    ],
)
def test_an_optimiser_that_starts_afresh_is_named_in_each_framework(tmp_path, script, forgetting):
    b = edited(
        script, tmp_path, ("    explores = ", f"    if step == 240:\n        {forgetting}\n    explores = ")
    )
    (finding,) = rlparity.diff(command("dqn_torch"), command(b), out=tmp_path).findings
    assert finding.cause == "optimiser-state"
    assert "at update 11, the optimiser of b lacks the moments and the count" in finding.message


@pytest.mark.nightly
@pytest.mark.parametrize(
    ("normalise", "loaded", "verdict", "causes"),
    [
        ([], ["model", "buffer"], "equivalent", []),
        ([], ["model"], "diverged", ["replay-buffer"]),
        (["--normalise"], ["model", "buffer"], "diverged", ["normaliser"]),
        # VecNormalize counts the observation of b's reset, which a had counted before it saved.
        (["--normalise"], ["model", "buffer", "normaliser"], "inconclusive", []),
    ],
)
def test_sb3s_own_save_and_load(tmp_path, normalise, loaded, verdict, causes):
    a, b = command("resumable_sb3", *normalise), command("resumable_sb3", *normalise, "--resume", *loaded)
    result = rlparity.diff(a, b, from_step=300, cwd_a=tmp_path, cwd_b=tmp_path, out=tmp_path / "out")
    assert (result.verdict, [found.cause for found in result.findings]) == (verdict, causes), result.text


@pytest.mark.nightly
@pytest.mark.parametrize("mode", ["SameStep", "NextStep"])
def test_an_on_policy_script_resumes_in_each_mode_of_a_vector_environment(tmp_path, mode):
    saves = """for rollout in range(2 if os.path.exists("agent.pt") else 0, 4):
    if os.path.exists("agent.pt") and rollout == 2:
        for part, stored in zip((agent, optimiser), torch.load("agent.pt")):
            part.load_state_dict(stored)
    elif rollout == 2:
        torch.save([agent.state_dict(), optimiser.state_dict()], "agent.pt")"""
    script = edited(
        "ppo_torch",
        tmp_path,
        ("import argparse", "import argparse, os"),
        ('"SameStep"', f'"{mode}"'),
        ("truncated & ~terminated", "[]"),
        ("for rollout in range(args.rollouts):", saves),
    )
    result = rlparity.diff(
        *[command(script)] * 2, from_step=512, cwd_a=tmp_path, cwd_b=tmp_path, out=tmp_path
    )
    assert result.verdict == "equivalent", result.text
