"""`diff --keep-weights` tells a sound conversion of a checkpoint from a broken one, and names the layer."""

import subprocess
import sys

import pytest
from script_faults import command, edited

import rlparity

ACTS = """
import gymnasium as gym, numpy as np, torch
from torch import nn
torch.manual_seed(0)
{}
env = gym.make("Pendulum-v1")
state, _ = env.reset(seed=0)
for _ in range(80):
    with torch.no_grad():
        state = env.step(act(torch.tensor(state[None]))[0].numpy())[0]
"""
FLATTENS = """
conv, dense = nn.Conv2d(3, 4, 3), nn.Linear(36, 1)
pattern = torch.randn(1, 3, 5, 5)
{}
act = lambda state: dense(conv((pattern * state[..., None, None]).sin()).relu(){}.flatten(1))
"""
REORDERED = "dense.weight.data = dense.weight.data.view(1, 4, 3, 3).movedim(1, -1).flatten(1)"
REMEMBERS = """
cell, dense, hidden = nn.GRUCell(3, 16), nn.Linear(16, 1), [torch.zeros(1, 16)]
{}
def act(state):
    hidden[0] = cell(state, hidden[0])
    return dense(hidden[0])
"""
OTHER_GATES = (
    "for one in cell.parameters(): one.data = one.data.unflatten(0, (3, 16))[[1, 0, 2]].flatten(0, 1)"
)
PLAIN = "policy = nn.Sequential(nn.Linear(3, 32), nn.ELU(), nn.Linear(32, 1))\n"
EXPORTS = {
    "TorchScript": ("torch.jit.script(policy).save('{path}')", "act = torch.jit.load('{path}')"),
    "torch.export": (
        "torch.export.save(torch.export.export(policy, (torch.ones(1, 3),)), '{path}')",
        "act = torch.export.load('{path}').module()",
    ),
}


@pytest.fixture
def compare(tmp_path):
    subprocess.run(command("random_policy", tmp_path / "policy.npz"), shell=True, check=True)

    def run(*edits, port="policy_jax"):
        scripts = "policy_torch", edited(port, tmp_path, *edits)
        commands = [command(script, tmp_path / "policy.npz") for script in scripts]
        return rlparity.diff(*commands, keep_weights=True, out=tmp_path)

    return run


@pytest.fixture
def compare_sources(tmp_path):
    def run(*sources):
        for side, source in zip("ab", sources, strict=True):
            (tmp_path / f"{side}.py").write_text(ACTS.format(source))
        return rlparity.diff(
            command(tmp_path / "a.py"), command(tmp_path / "b.py"), keep_weights=True, out=tmp_path
        )

    return run


def test_a_sound_conversion_is_equivalent(compare):
    result = compare()
    assert result.verdict == "equivalent", result.text
    assert "200 steps in lockstep" in result.text


@pytest.mark.nightly_except("untransposed")
@pytest.mark.parametrize(
    ("old", "new", "cause", "words"),
    [
        pytest.param(
            '.weight"].T',
            '.weight"] if name == "5" else stored[f"{name}.weight"].T',
            "stored-weights",
            "layer 4 of the actor: b's kernel is a's, transposed",
            id="untransposed",
        ),
        pytest.param(
            '"3", "5"', '"5", "3"', "stored-weights", "the kernel that a has in layer 4", id="swapped"
        ),
        pytest.param(
            'variables["batch_stats"]["BatchNorm_0"] =',
            "_ =",
            "stored-weights",
            "running variance is all 1",
            id="statistics",
        ),
        pytest.param(
            '(state - stored["mean"]) / stored["std"]',
            "state",
            "normaliser",
            "layer 1 of the actor",
            id="normaliser",
        ),
        pytest.param(
            "average=True)", "average=True, epsilon=1e-3)", "layer-convention", "0.001 in b", id="epsilon"
        ),
        pytest.param(
            "nn.relu(nn.BatchNorm", "nn.elu(nn.BatchNorm", "hidden-activation", "elu", id="activation"
        ),
        pytest.param("2 * nn.tanh", "nn.tanh", "action-scale", "1 × output", id="scale"),
    ],
)
def test_a_broken_conversion_is_named(compare, old, new, cause, words):
    (finding,) = compare((old, new)).findings
    assert finding.cause == cause
    assert words in finding.message


@pytest.mark.nightly
@pytest.mark.parametrize(("conversion", "causes"), [(REORDERED, []), ("", ["layer-convention"])])
def test_a_kernel_must_follow_the_order_of_a_flattened_image(compare_sources, conversion, causes):
    result = compare_sources(FLATTENS.format("", ""), FLATTENS.format(conversion, ".movedim(1, -1)"))
    assert [found.cause for found in result.findings] == causes, result.text
    assert result.verdict == ("diverged" if causes else "equivalent")


@pytest.mark.nightly
def test_gates_in_another_order_are_named(compare_sources):
    (finding,) = compare_sources(REMEMBERS.format(""), REMEMBERS.format(OTHER_GATES)).findings
    assert finding.cause == "layer-convention"
    assert "the gates are in another order" in finding.message


@pytest.mark.nightly
@pytest.mark.parametrize(("slope", "verdict"), [(0.25, "equivalent"), (0.3, "diverged")])
def test_a_layer_that_no_tap_understands_is_judged_by_the_actions(compare_sources, slope, verdict):
    source = "act = nn.Sequential(nn.Linear(3, 16), nn.PReLU(init={}), nn.Linear(16, 1))"
    result = compare_sources(source.format(0.25), source.format(slope))
    assert result.verdict == verdict
    assert "does not understand, PReLU" in result.text


def test_a_sound_export_is_equivalent_by_its_actions(compare):
    result = compare(port="policy_numpy")
    assert result.verdict == "equivalent", result.text
    assert "Compared the actions over 200 steps, and not the weights." in result.text


@pytest.mark.nightly_except("normaliser")
@pytest.mark.parametrize(
    ("old", "new", "cause", "provoked"),
    [
        pytest.param('(state - stored["mean"]) / stored["std"]', "state", None, False, id="normaliser"),
        pytest.param("2 * np.tanh", "np.tanh", "action-scale", False, id="scale"),
        pytest.param('"7"))', '"7") + np.random.normal(0, 0.1))', "noisy-evaluation", False, id="sampled"),
        pytest.param('dense(state, "0")', 'dense(state.clip(-10, 10), "0")', None, True, id="clip"),
        pytest.param('"7"))', '"7")) * np.nan', "non-finite", False, id="nan"),
    ],
)
def test_a_broken_export_is_found_by_its_actions(compare, old, new, cause, provoked):
    (finding,) = compare((old, new), port="policy_numpy").findings
    assert (finding.cause, finding.provoked) == (cause, provoked)


@pytest.mark.nightly
def test_a_lost_clip_that_no_episode_reaches_is_found(compare_sources):
    source = f"{PLAIN}act = lambda state: policy(state)"
    (finding,) = compare_sources(f"{source}.clamp(-10, 10)", source).findings
    assert (finding.cause, finding.provoked) == ("action-clip", True)


@pytest.mark.nightly
@pytest.mark.parametrize("export", EXPORTS.values(), ids=EXPORTS)
@pytest.mark.parametrize(
    ("fault", "verdict"), [("", "equivalent"), ("policy[2].bias.data += 0.01\n", "diverged")]
)
def test_torchs_own_exports_are_compared(compare_sources, tmp_path, export, fault, verdict):
    saving, loading = (line.format(path=tmp_path / "policy.pt2") for line in export)
    subprocess.run([sys.executable, "-c", ACTS.format(f"{PLAIN}{fault}{saving}\nact = policy")], check=True)
    assert compare_sources(f"{PLAIN}act = policy", loading).verdict == verdict


@pytest.mark.nightly
def test_scripts_that_ignore_their_observations_show_nothing(compare_sources):
    with pytest.raises(rlparity.RlparityError, match="takes the same actions whatever it observes"):
        compare_sources(*["act = lambda state: torch.rand(1, 1)"] * 2)
