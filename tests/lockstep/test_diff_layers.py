"""`diff` follows layers other than dense ones, and the transforms that scripts put round them."""

import pytest
from script_faults import command, edited

import rlparity

pytestmark = pytest.mark.nightly

TORCH_LAYER, TORCH_CALL = "        self.last =", "F.relu(self.second(hidden))"
JAX_CALL = "nn.relu(nn.Dense(args.width, kernel_init=initialiser)(hidden))\n        return"
KERAS_CALL = 'Dense(args.width, activation="relu")(hidden)\n    output'
LAKE = ('gym.make("CartPole-v1")', 'gym.wrappers.FrameStackObservation(gym.make("FrozenLake-v1"), 4)')


def torch_with(layer, call="F.relu(self.second(self.extra(hidden)))"):
    return "dqn_torch", (TORCH_LAYER, f"        self.extra = {layer}\n{TORCH_LAYER}"), (TORCH_CALL, call)


def keras_with(call):
    return "dqn_keras", (KERAS_CALL, KERAS_CALL.replace("(hidden)", f"({call})"))


def jax_with(call):
    return "dqn_jax", (JAX_CALL, JAX_CALL.replace("(hidden)", f"({call})"))


def with_batch_norm(*edits):
    """It reads its running statistics while acting and in the TD target."""
    return (
        *torch_with("nn.BatchNorm1d(args.width)"),
        ("copy.deepcopy(online)", "copy.deepcopy(online).eval()"),
        ("online(torch.from_numpy(state))", "online.eval()(torch.from_numpy(state[None]))"),
        ("value = online(state)", "value = online.train()(state)"),
        *edits,
    )


def torch_remembering(kind):
    return (
        "dqn_torch",
        LAKE,
        (
            "self.first = nn.Linear(inputs, args.width)",
            f"self.table, self.first = nn.Embedding(16, 8), nn.{kind}(8, args.width, batch_first=True)",
        ),
        ("(self.first, self.second, self.last)", "(self.second, self.last)"),
        (
            "F.relu(self.first(torch.cat(inputs, dim=-1)))",
            "self.first(self.table(inputs[0].long().view(-1, 4)))[0][:, -1]",
        ),
    )


KERAS_GRU = (
    "dqn_keras",
    LAKE,
    (
        'keras.layers.Dense(args.width, activation="relu")(hidden)\n    hidden',
        "keras.layers.Embedding(16, 8)(hidden)\n"
        "    hidden = keras.layers.GRU(args.width, return_sequences=True)(hidden)[:, -1]\n    hidden",
    ),
)


def flax_remembering(cell):
    return (
        "dqn_jax",
        LAKE,
        (
            "jnp.concatenate(inputs, axis=-1)",
            f"nn.RNN(nn.{cell}(16))(nn.Embed(16, 8)(inputs[0].astype(int).reshape(-1, 4)))[:, -1]",
        ),
        (
            "jax.vmap(lambda row, choice: q_values(params, row)[choice])(state, action.astype(int))",
            "q_values(params, state)[jnp.arange(BATCH_SIZE), action.astype(int)]",
        ),
    )


TORCH_DROPOUT = torch_with("nn.Sequential(nn.LayerNorm(args.width), nn.Dropout(0.2))")
KERAS_DROPOUT = keras_with(
    "keras.layers.Dropout(0.2)(keras.layers.LayerNormalization(epsilon=1e-5)(hidden), training=True)"
)
JAX_DROPOUT = jax_with("nn.Dropout(0.2, deterministic=False)(nn.LayerNorm(epsilon=1e-5)(hidden), rng=key)")
COMPILED = (
    "dqn_torch",
    ("optimiser = ", "online.compile()\noptimiser = "),
    ("def update", "@torch.compile\ndef update"),
)
BUILT_BY_A_CALL = ("dqn_torch", ("optimiser = ", "online(torch.zeros(1, state_size))\noptimiser = "))
STACKED = (
    "td3_torch",
    (
        "nn.ModuleList(Network(state_size + action_size, 1) for _ in range(2))",
        """[Network(state_size + action_size, 1) for _ in range(2)]
critics = nn.ParameterList(torch.func.stack_module_state(critics)[0].values())
template = Network(state_size + action_size, 1)


def values(stack, *inputs):
    weights = dict(zip(dict(template.named_parameters()), stack))
    return torch.vmap(lambda own: torch.func.functional_call(template, own, inputs))(weights).squeeze(2)

""",
    ),
    (
        "[critic(next_state, next_action).squeeze(1) for critic in critic_targets]",
        "values(critic_targets, next_state, next_action)",
    ),
    (
        "F.mse_loss(critic(state, action).squeeze(1), target) for critic in critics",
        "F.mse_loss(value, target) for value in values(critics, state, action)",
    ),
    ("critics[0](state, policy(actor, state))", "values(critics, state, policy(actor, state))[0]"),
)


@pytest.fixture
def compare(tmp_path):
    def run(a, b, **options):
        for side in "ab":
            (tmp_path / side).mkdir()
        scripts = [
            edited(script, tmp_path / side, *edits)
            for side, (script, *edits) in zip("ab", (a, b), strict=True)
        ]
        return rlparity.diff(*map(command, scripts), out=tmp_path, **{"updates": 60} | options)

    return run


@pytest.mark.parametrize(
    ("a", "b"),
    [
        pytest.param(("pixels_torch",), ("pixels_jax",), id="convolutions"),
        pytest.param(("td3_torch",), STACKED, id="stacked-by-torch"),
        pytest.param(("dqn_torch",), COMPILED, id="compiled"),
        pytest.param(("dqn_torch",), BUILT_BY_A_CALL, id="built-by-a-call"),
        pytest.param(TORCH_DROPOUT, KERAS_DROPOUT, id="dropout-in-keras"),
        pytest.param(TORCH_DROPOUT, JAX_DROPOUT, id="dropout-in-flax"),
        pytest.param(with_batch_norm(), with_batch_norm(("default=0", "default=1")), id="batch-norm"),
        pytest.param(
            torch_remembering("LSTM"), (*torch_remembering("LSTM"), ("default=0", "default=1")), id="lstm"
        ),
        pytest.param(flax_remembering("OptimizedLSTMCell"), flax_remembering("LSTMCell"), id="lstm-in-flax"),
    ],
)
def test_scripts_that_agree_are_equivalent(compare, a, b):
    result = compare(a, b)
    assert result.verdict == "equivalent", result.text


def test_a_gru_and_an_embedding_agree_across_frameworks_but_for_their_initialisers(compare):
    result = compare(torch_remembering("GRU"), KERAS_GRU, allow="initialiser")
    assert result.verdict == "equivalent", result.text


@pytest.mark.parametrize(
    ("edit", "cause", "words"),
    [
        (
            ("BatchNorm1d(args.width)", "BatchNorm1d(args.width, momentum=0.01)"),
            "layer-convention",
            "0.01 in b",
        ),
        (("copy.deepcopy(online).eval()", "copy.deepcopy(online)"), "layer-convention", "in the TD target"),
        (
            ("online.state_dict())", "dict(online.named_parameters()), strict=False)"),
            "target-statistics",
            "b never",
        ),
    ],
)
def test_a_fault_of_a_batch_norm_is_named(compare, edit, cause, words):
    (finding,) = compare(with_batch_norm(), with_batch_norm(edit)).findings
    assert finding.cause == cause
    assert words in finding.message


def test_a_difference_inside_a_layer_is_located(compare):
    script, *edits = flax_remembering("GRUCell")
    (finding,) = compare(
        (script, *edits), (script, *edits, ("GRUCell(16)", "GRUCell(16, activation_fn=nn.relu)"))
    ).findings
    assert finding.cause is None
    assert "(GRU)" in finding.message


@pytest.mark.parametrize(
    ("script", "name"),
    [
        (torch_with("nn.PReLU()"), "PReLU"),
        (keras_with("keras.layers.GroupNormalization(4)(hidden)"), "GroupNormalization"),
        (jax_with("nn.RMSNorm()(hidden)"), "RMSNorm"),
    ],
)
def test_a_layer_that_no_tap_understands_is_named(compare, script, name):
    result = compare(script, script)
    assert (result.verdict, result.findings) == ("inconclusive", ())
    assert f"does not understand, {name}" in result.text
