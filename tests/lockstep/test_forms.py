"""Live scripts: the same mathematics in another form, and what the probe must not change or hide."""

import json
import re
import signal
import subprocess
import sys

import pytest
from script_faults import command, edited
from support import has_a_gpu

import rlparity
from rlparity.tracing.command import parse_command
from rlparity.tracing.runner import Job, Runner

LOSS = """    value = online(state).gather(1, action.long()[:, None]).squeeze(1)
    loss = F.mse_loss(value, target)
    optimiser.zero_grad()
    loss.backward()
"""
HALVES = """    optimiser.zero_grad()
    for rows, taken, goal in zip(state.chunk(2), action.chunk(2), target.chunk(2)):
        (F.mse_loss(online(rows).gather(1, taken.long()[:, None])[:, 0], goal) / {}).backward()
"""
ACT = "@torch.no_grad()\ndef act"
SHORT = ("--steps", 600)
FORMS = {
    "halves": ("dqn_torch", [(LOSS, HALVES.format(2))]),
    "joined": (
        "dqn_torch",
        [("value = online(state).gather", "value = online(torch.cat([next_state, state]))[64:].gather")],
    ),
    "scaler": (
        "dqn_torch",
        [
            (ACT, f'scaler = torch.amp.GradScaler("cpu")\n{ACT}'),
            (
                "loss.backward()\n    optimiser.step()",
                "scaler.scale(loss).backward(), scaler.step(optimiser), scaler.update()",
            ),
        ],
    ),
    "one-optimiser": (
        "sac_torch",
        [
            ("Adam(actor.parameters(),", "Adam([*actor.parameters(), log_alpha],"),
            ("- value).mean())\n    descend(alpha_optimiser, -(log", "- value).mean() - (log"),
        ],
    ),
    "sampled-shapes": ("dqn_torch", [("\nfor step in", "\nenv.action_space.sample()\nfor step in")]),
    "flax-rngs": (
        "td3_jax",
        [
            ("from flax.training", "from flax import nnx\nfrom flax.training"),
            ("jax.random.normal(key, action.shape)", "nnx.Rngs(key).normal(action.shape)"),
        ],
    ),
}
PENALTY = {
    "dqn_torch": (
        "    value = online(state).gather",
        "    rows = state.clone().requires_grad_()\n"
        "    (slope,) = torch.autograd.grad(online(rows).tanh().sum(), rows, create_graph=True)\n"
        "    parts = torch.autograd.grad(slope.square().sum(), online.parameters())\n"
        "    print('seen', [float(part.sum()) for part in parts])\n"
        "    value = online(state).gather",
    ),
    "dqn_jax": (
        "\nstate, _ = env.reset(",
        "\nslope = jax.grad(lambda rows, params: jnp.tanh(q_values(params, rows)).sum())\n"
        "parts = jax.grad(lambda params: (slope(jnp.ones((8, 4)), params) ** 2).sum())(online.params)\n"
        "print('seen', [float(part.sum()) for part in jax.tree.leaves(parts)])\n"
        "state, _ = env.reset(",
    ),
    "dqn_keras": (
        "\nstate, _ = env.reset(",
        "\nrows = tf.ones((8, 4))\n"
        "with tf.GradientTape() as outer:\n"
        "    with tf.GradientTape() as inner:\n"
        "        inner.watch(rows)\n"
        "        total = tf.reduce_sum(tf.tanh(online(rows)))\n"
        "    penalty = tf.reduce_sum(inner.gradient(total, rows) ** 2)\n"
        "parts = outer.gradient(penalty, online.trainable_variables)\n"
        "print('seen', [float(tf.reduce_sum(part)) for part in parts])\n"
        "state, _ = env.reset(",
    ),
}


@pytest.mark.parametrize("name", FORMS)
@pytest.mark.nightly_except("halves")
def test_another_form_of_the_same_mathematics_is_equivalent(tmp_path, name):
    script, edits = FORMS[name]
    result = rlparity.diff(
        command(script, *SHORT), command(edited(script, tmp_path, *edits), *SHORT), out=tmp_path
    )
    assert (result.verdict, "the whole run" in result.text) == ("equivalent", True), result.text


@pytest.mark.nightly
def test_flaxs_own_initialiser_is_followed_through_the_whole_run(tmp_path):
    script = edited(
        "dqn_jax", tmp_path, ("nn.initializers.glorot_uniform()", "nn.initializers.lecun_normal()")
    )
    commands = command("dqn_torch", *SHORT), command(script, *SHORT)
    result = rlparity.diff(*commands, allow="initialiser", out=tmp_path)
    assert (result.verdict, "the whole run" in result.text) == ("equivalent", True), result.text


def test_half_batches_that_are_not_averaged_are_not(tmp_path):
    script = edited("dqn_torch", tmp_path, (LOSS, HALVES.format(1)))
    assert (
        rlparity.diff(command("dqn_torch", *SHORT), command(script, *SHORT), out=tmp_path).verdict
        == "diverged"
    )


@pytest.mark.parametrize("script", PENALTY)
@pytest.mark.nightly_except("torch")
def test_a_script_under_the_taps_computes_what_it_does_with_only_its_draws_replaced(tmp_path, script):
    def computed(compiles):
        job = Job(20, 280, provoke=False, compiles=compiles)
        with Runner(600, lambda label, state: None) as runner:
            run = runner.run(parse_command("a", command(path)), job, "")
            actions = run.trace.environments[0].steps["action"][:280].ravel().tolist()
        return json.loads(re.findall("^seen (.*)", run.output, re.MULTILINE)[-1]), actions

    path = edited(script, tmp_path, PENALTY[script])
    (tapped, actions), (plain, plain_actions) = computed(False), computed(True)
    assert any(plain)
    assert actions == plain_actions
    assert tapped == pytest.approx(plain, rel=1e-3, abs=1e-4 * max(map(abs, plain)))


@pytest.mark.parametrize(
    ("name", "change"),
    [
        ("dqn_torch", "next(online.parameters()).data.zero_()"),
        ("dqn_torch", "online.first.weight = nn.Parameter(0 * online.first.weight)"),
        pytest.param(
            "dqn_keras", "online.weights[0].assign(0 * online.weights[0])", marks=pytest.mark.nightly
        ),
    ],
)
def test_weights_that_change_after_their_last_use_are_a_finding(tmp_path, name, change):
    script = edited(name, tmp_path)
    script.write_text(f"{script.read_text()}{change}\n")
    result = rlparity.diff(
        command("dqn_torch", *SHORT), command(script, *SHORT), allow="initialiser", out=tmp_path
    )
    assert ["after their last step" in found.message for found in result.findings] == [True], result.text


@pytest.mark.parametrize(
    ("change", "verdict"),
    [
        (
            "online.load_state_dict(copy.deepcopy(online.state_dict()), assign=True)\n"
            "online.last = copy.deepcopy(online.last)",
            "equivalent",
        ),
        ("online.last = nn.Linear(args.width, choices)", "inconclusive"),
        ("online.last.bias = None", "inconclusive"),
        *(
            pytest.param(change, "inconclusive", marks=pytest.mark.nightly)
            for change in (
                "del online.second",
                "online.first.weight = nn.Parameter(torch.zeros(3, 3))",
                "online.first.weight.data = online.first.weight.data.reshape(state_size, -1)",
            )
        ),
    ],
)
def test_a_network_that_is_rebuilt_at_the_end_passes_only_with_the_same_values(tmp_path, change, verdict):
    script = edited("dqn_torch", tmp_path)
    script.write_text(f"{script.read_text()}{change}\n")
    result = rlparity.diff(command("dqn_torch", *SHORT), command(script, *SHORT), out=tmp_path)
    assert (result.verdict, "cannot be compared then" in result.text) == (
        verdict,
        verdict == "inconclusive",
    ), result.text


@pytest.mark.parametrize(("stale", "verdict"), [(False, "equivalent"), (True, "diverged")])
def test_a_compiler_gets_a_run_with_it_on(tmp_path, stale, verdict):
    """The backend stands for one that bakes in the weights that it first saw."""
    backend = (
        "def backend(graph, inputs):\n"
        "    first = {id(one): one.detach().clone() for one in inputs if isinstance(one, nn.Parameter)}\n"
        f"    return lambda *given: graph(*(first.get(id(one), one) if {stale} else one for one in given))\n"
        "fast = torch.compile(online, backend=backend)\n"
    )
    script = edited("dqn_torch", tmp_path, (ACT, backend + ACT), ("int(online(torch", "int(fast(torch"))
    result = rlparity.diff(command("dqn_torch"), command(script), updates=20, out=tmp_path)
    assert (result.verdict, "torch.compile" in result.text) == (verdict, True), result.text


@pytest.mark.nightly
def test_a_script_sees_the_devices_that_it_would_alone(tmp_path, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "7")
    script = edited(
        "dqn_torch",
        tmp_path,
        ("import copy", "import copy, os\nassert os.environ['CUDA_VISIBLE_DEVICES'] == '7'"),
    )
    assert "; on cpu" in rlparity.inspect(command(script), out=tmp_path).text


@has_a_gpu
@pytest.mark.parametrize(("edit", "causes"), [("0.99", []), ("0.9", ["discount"])])
def test_convolutions_on_a_gpu_repeat_themselves(tmp_path, edit, causes):
    on_the_gpu = [
        (
            "torch.manual_seed(args.seed)",
            "torch.manual_seed(args.seed)\ntorch.set_default_device('cuda')\n"
            "torch.from_numpy = torch.as_tensor",
        ),
        ("DISCOUNT = 0.99", f"DISCOUNT = {edit}"),
    ]
    script = edited("pixels_torch", tmp_path, *on_the_gpu)
    result = rlparity.diff(command("pixels_torch"), command(script), updates=100, out=tmp_path)
    assert ([found.cause for found in result.findings], "on cuda" in result.text) == (causes, True)
    assert result.verdict != "inconclusive"


@pytest.mark.nightly
def test_a_nan_that_makes_the_script_raise_is_still_the_finding(tmp_path):
    script = edited("sac_torch", tmp_path, ("1 - action**2 + 1e-6", "0.5 - action**2"))
    (found,) = rlparity.diff(command("sac_torch"), command(script), out=tmp_path).findings
    assert (found.cause, found.side, "in update 1" in found.message) == ("non-finite", "b", True)


@pytest.mark.nightly
def test_two_causes_that_fit_give_no_name(tmp_path):
    script = edited(
        "sac_torch", tmp_path, ("log_alpha.exp().detach()", "log_alpha.exp().detach() / action_size")
    )
    findings = rlparity.diff(command("sac_torch"), command(script), out=tmp_path).findings
    assert {found.cause for found in findings} == {None}
    assert "divides α by the action's size" in findings[0].message


@pytest.mark.nightly
def test_ctrl_c_says_how_far_the_scripts_agreed(tmp_path):
    words = [sys.executable, "-m", "rlparity", "diff", command("td3_torch"), command("td3_torch")]
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
    with subprocess.Popen(words, cwd=tmp_path, stderr=subprocess.PIPE, text=True) as process:
        signal.signal(signal.SIGINT, previous)
        next(line for line in process.stderr if re.search(r"b over the whole run: step \S+ update", line))
        process.send_signal(signal.SIGINT)
        assert re.search(r"had agreed over [1-9][\d,]* updates and [1-9][\d,]* steps", process.stderr.read())
    assert process.returncode == 130
