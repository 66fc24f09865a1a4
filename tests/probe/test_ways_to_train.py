"""`diff` follows a DQN however it is written: each form agrees with the plain one, and shows its fault."""

import re

import pytest
from script_faults import SCRIPTS, ReusingRunner, command, edited

import rlparity
from rlparity.inspection.origin import code_of

OTHER_DISCOUNT = ("DISCOUNT = 0.99", "DISCOUNT = 0.9")


def between(script, first, following):
    source = (SCRIPTS / f"{script}.py").read_text()
    return source[source.index(first) : source.index(following)]


BARE_PRODUCTS = (
    (
        between("dqn_torch", "        self.first =", "    def forward"),
        """        sizes = (inputs, args.width), (args.width, args.width), (args.width, outputs)
        self.kernels = nn.ParameterList(nn.init.xavier_uniform_(torch.empty(size)) for size in sizes)
        self.biases = nn.ParameterList(torch.zeros(size[1]) for size in sizes)

""",
    ),
    (
        between("dqn_torch", "        hidden = F.relu(self.first", "\n\nenv ="),
        """        hidden = F.relu(inputs[0] @ self.kernels[0] + self.biases[0])
        hidden = F.relu(self.biases[1] + torch.matmul(hidden, self.kernels[1]))
        return torch.addmm(self.biases[2], hidden.view(-1, args.width), self.kernels[2])
""",
    ),
)
CLOSURE = (
    between("dqn_torch", "    value = online(state)", "\n\nstate, _"),
    """
    def closure():
        loss = F.mse_loss(online(state).gather(1, action.long()[:, None]).squeeze(1), target)
        optimiser.zero_grad()
        loss.backward()
        return loss

    optimiser.step(closure)
""",
)
IN_A_POOL = (
    ("import copy\n", "import copy\nfrom concurrent.futures import ThreadPoolExecutor\n"),
    ("state, _ = env.reset(", "pool = ThreadPoolExecutor(2)\nstate, _ = env.reset("),
    ("buffer.sample(BATCH_SIZE)", "pool.submit(buffer.sample, BATCH_SIZE).result()"),
)
PREFETCHED = (
    ("import copy\n", "import copy\nimport queue\nimport threading\n"),
    (
        "state, _ = env.reset(",
        """def prefetch():
    while True:
        batches.put(buffer.sample(BATCH_SIZE))


batches = queue.Queue(2)
state, _ = env.reset(""",
    ),
    ("buffer.sample(BATCH_SIZE)))\n    if", "batches.get()))\n    if"),
    (
        "    if step >= WARM_UP and",
        """    if step == WARM_UP:
        threading.Thread(target=prefetch, daemon=True).start()
    if step >= WARM_UP and""",
    ),
)
WITHOUT_A_BIAS = (
    ("nn.Linear(args.width, args.width)", "nn.Linear(args.width, args.width, bias=False)"),
    ("nn.init.zeros_(layer.bias)", "layer.bias is None or nn.init.zeros_(layer.bias)"),
)
BARE_WITHOUT_A_BIAS = (*WITHOUT_A_BIAS, ("self.second(hidden)", "hidden @ self.second.weight.T"))
OLD_GYM = (
    ("import gymnasium as gym", "import gym"),
    (
        'gym.make("CartPole-v1")',
        'gym.wrappers.StepAPICompatibility(gym.make("CartPole-v1", disable_env_checker=True), False)',
    ),
    (
        "next_state, reward, terminated, truncated, _ = env.step(action)",
        """next_state, reward, done, info = env.step(action)
    truncated = info.get("TimeLimit.truncated", False)
    terminated = done and not truncated""",
    ),
)
IN_A_WORKER = (
    (
        "state, _ = env.reset(seed=args.seed)",
        """envs = gym.vector.AsyncVectorEnv([lambda: env], autoreset_mode="SameStep")
(state,), _ = envs.reset(seed=args.seed)""",
    ),
    (
        "next_state, reward, terminated, truncated, _ = env.step(action)",
        """(latest,), (reward,), (terminated,), (truncated,), info = envs.step([action])
    next_state = info["final_obs"][0] if terminated or truncated else latest""",
    ),
    ("env.reset()[0] if terminated or truncated else next_state", "latest"),
)

TF_KERAS = (
    ("import keras\n", "import tf_keras as keras\n"),
    (between("dqn_keras", "class Adam", "def network"), ""),
    ("Adam(LEARNING_RATE)", "keras.optimizers.Adam(LEARNING_RATE, epsilon=1e-8)"),
    (
        "optimiser.apply(tape.gradient(loss, online.trainable_variables), online.trainable_variables)",
        "optimiser.minimize(loss, online.trainable_variables, tape)",
    ),
)


def bare_in_tensorflow(transposed="tf.matmul(hidden, self.kernels[2], transpose_b=True)"):
    network = f"""class network(tf.Module):
    def __init__(self, input_sizes, outputs):
        sizes = (*input_sizes, args.width), (args.width, args.width), (outputs, args.width)
        self.kernels = [tf.Variable(keras.initializers.GlorotUniform()(size)) for size in sizes]
        self.biases = [tf.Variable(tf.zeros(size)) for size in (args.width, args.width, outputs)]

    def __call__(self, state):
        hidden = tf.nn.relu(tf.constant(state) @ self.kernels[0] + self.biases[0])
        hidden = tf.nn.relu(tf.nn.bias_add(tf.matmul(hidden, self.kernels[1]), self.biases[1]))
        return {transposed} + self.biases[2]

    def get_weights(self):
        return self.variables

    def set_weights(self, weights):
        for own, other in zip(self.variables, weights):
            own.assign(other)


"""
    return (
        (between("dqn_keras", "def network", "def copy_of"), network),
        ("keras.models.clone_model(online)", "network([state_size], choices)"),
    )


def keras_on(backend):
    update = """def update(state, action, reward, next_state, done):
    target = reward + DISCOUNT * (1 - done) * target_network.predict_on_batch(next_state).max(axis=1)
    online.train_on_batch(state, np.stack([action, target], axis=1))


def loss(wanted, values):
    chosen = keras.ops.one_hot(keras.ops.cast(wanted[:, 0], "int32"), choices)
    return (keras.ops.sum(values * chosen, axis=1) - wanted[:, 1]) ** 2


online.compile(optimiser, loss)
"""
    return (
        ("import argparse\n", f'import argparse, os\n\nos.environ["KERAS_BACKEND"] = "{backend}"\n'),
        ("import tensorflow as tf\n", ""),
        *TF_KERAS[1:3],
        ("online(state[None])", "online.predict_on_batch(state[None])"),
        (between("dqn_keras", "def update(state", "state, _ ="), update),
    )


SESSION = (
    (
        "import keras\nimport numpy as np\nimport tensorflow as tf\n",
        "import numpy as np\nimport tensorflow.compat.v1 as tf\n\ntf.disable_v2_behavior()\n",
    ),
    ("keras.utils.set_random_seed(args.seed)", "np.random.seed(args.seed)"),
    (between("dqn_keras", "class Adam", "env ="), ""),
    (
        between("dqn_keras", "online = network", "state, _ ="),
        """
def network(scope, hidden):
    with tf.variable_scope(scope):
        for layer, size in enumerate([args.width, args.width, choices]):
            kernel = tf.get_variable(f"kernel{layer}", (hidden.shape[1], size))
            output = tf.matmul(hidden, kernel) + tf.Variable(tf.zeros(size))
            hidden = tf.nn.relu(output)
    return output, tf.trainable_variables(scope)


fed = [tf.placeholder(tf.float32, shape) for shape in [(None, state_size), None, None] * 2][:5]
states, actions, rewards, next_states, dones = fed
values, weights = network("online", states)
next_values, target_weights = network("target", next_states)
next_value = tf.reduce_max(next_values, axis=1)
target = tf.stop_gradient(rewards + DISCOUNT * (1 - dones) * next_value)
value = tf.reduce_sum(values * tf.one_hot(tf.cast(actions, tf.int32), choices), axis=1)
train = tf.train.AdamOptimizer(LEARNING_RATE).minimize(tf.reduce_mean((value - target) ** 2))
copy = [own.assign(other) for own, other in zip(target_weights, weights)]
session = tf.Session()
session.run(tf.global_variables_initializer())
session.run(copy)
update = session.make_callable(train, fed)


def act(state):
    return int(session.run(values, {states: state[None]}).argmax())


""",
    ),
    ("target_network.set_weights(online.get_weights())\n", "session.run(copy)\n"),
)
COND_UNDER_VMAP = (
    (
        between("dqn_jax", "def act(", "@jax.jit"),
        """@jax.jit
@jax.vmap
def choose(key, values):
    first, second = jax.random.split(key)
    explores = jax.random.uniform(first) < EPSILON
    return jax.lax.cond(explores, lambda: jax.random.randint(second, (), 0, choices), values.argmax)


def act(state):
    return int(choose(jax.random.fold_in(key, step)[None], q_values(online.params, state[None]))[0])


""",
    ),
    (" or rng.random() < EPSILON", ""),
)

PLAIN, EARLY_EPSILON = ("dqn_torch",), ["adam-epsilon-placement"]
# Each has the script that it is held to, its own, and the difference that its optimiser makes.
FORMS = {
    "bare-closure-pool": (PLAIN, ("dqn_torch", *BARE_PRODUCTS, CLOSURE, *IN_A_POOL), []),
    "bare-without-a-bias": (("dqn_torch", *WITHOUT_A_BIAS), ("dqn_torch", *BARE_WITHOUT_A_BIAS), []),
    "prefetched": (("dqn_torch", *PREFETCHED), ("dqn_torch", *PREFETCHED), []),
    "old-gym": (PLAIN, ("dqn_torch", *OLD_GYM), []),
    "in-a-worker": (PLAIN, ("dqn_torch", *IN_A_WORKER), []),
    "session": (PLAIN, ("dqn_keras", *SESSION), EARLY_EPSILON),
    "bare-in-tensorflow": (PLAIN, ("dqn_keras", *bare_in_tensorflow()), []),
    "tf-keras": (PLAIN, ("dqn_keras", *TF_KERAS), EARLY_EPSILON),
    "keras-on-torch": (PLAIN, ("dqn_keras", *keras_on("torch")), EARLY_EPSILON),
    "keras-on-jax": (PLAIN, ("dqn_keras", *keras_on("jax")), EARLY_EPSILON),
    "cond-under-vmap": (("dqn_jax", *COND_UNDER_VMAP), ("dqn_jax", *COND_UNDER_VMAP), []),
}


def code_of_b(finding):
    return code_of(finding.origins[1], ())


@pytest.fixture(scope="module")
def runner():
    with ReusingRunner() as shared:
        yield shared


@pytest.fixture
def written(tmp_path_factory):
    def write(script, *edits):
        return command(edited(script, tmp_path_factory.mktemp("form"), *edits) if edits else script)

    return write


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.nightly_except("closure")
def test_each_form_agrees_with_the_plain_one(runner, written, form):
    a, b, known = FORMS[form]
    result = runner.diff(written(*a), written(*b), known, updates=20 if known else 60)
    assert (result.verdict, result.findings, result.gaps) == ("equivalent", [], [])
    assert (result.weights, [found.cause for found in result.allowed]) == (1, known)


@pytest.mark.parametrize("form", ["bare-closure-pool", "keras-on-jax"])
@pytest.mark.nightly_except("closure")
def test_another_discount_is_found(runner, written, form):
    a, b, known = FORMS[form]
    (finding,) = runner.diff(written(*a), written(*b, OTHER_DISCOUNT), known).findings
    assert (finding.cause, code_of_b(finding)) == ("discount", "0.9")


@pytest.mark.nightly
def test_a_difference_in_a_graph_has_its_origin_at_the_operation(runner, written):
    fault = ("tf.reduce_max(next_values, axis=1)", "tf.reduce_logsumexp(next_values, axis=1)")
    (finding,) = runner.diff(written(*PLAIN), written("dqn_keras", *SESSION, fault), EARLY_EPSILON).findings
    assert code_of_b(finding) == fault[1]


@pytest.mark.nightly
def test_a_graph_is_followed_past_its_first_updates(runner, written):
    late = (
        "action, reward, next_state, terminated)",
        "action, reward + (step > 500), next_state, terminated)",
    )
    graph = written("dqn_keras", *SESSION)
    sound = runner.diff(graph, graph, updates=100)
    assert (sound.verdict, sound.updates) == ("equivalent", 100)
    assert runner.diff(graph, written("dqn_keras", *SESSION, late), updates=100).verdict == "diverged"


@pytest.mark.nightly
@pytest.mark.parametrize(
    ("edits", "causes"), [((), []), ([(" * (1 - dones)", "")], ["terminals-ignored"])], ids=["sound", "fault"]
)
def test_a_graph_is_inspected(written, tmp_path, edits, causes):
    result = rlparity.inspect(written("dqn_keras", *SESSION, *edits), out=tmp_path)
    assert [found.cause for found in result.findings] == causes
    assert result.verdict == ("diverged" if causes else "equivalent")


@pytest.mark.nightly
def test_a_time_limit_of_the_old_api_that_is_taken_as_terminal_is_found(runner, written):
    fault = ("done and not truncated", "done")
    (finding,) = runner.diff(written(*PLAIN), written("dqn_torch", *OLD_GYM, fault)).findings
    assert (finding.cause, finding.side) == ("timeout-as-terminal", "b")


@pytest.mark.nightly
def test_products_that_are_not_tapped_never_pass(written, tmp_path):
    script = written("dqn_keras", *bare_in_tensorflow('tf.einsum("bi,oi->bo", hidden, self.kernels[2])'))
    result = rlparity.diff(script, script, updates=20, out=tmp_path)
    assert (result.verdict, "belong to no layer" in result.text) == ("inconclusive", True)


@pytest.mark.nightly
def test_reinforce_agrees_with_itself_on_another_seed_to_its_end(runner):
    result = runner.diff(command("reinforce_torch"), command("reinforce_torch", "--seed", 1), updates=None)
    assert (result.verdict, result.whole_run, result.updates, result.weights) == ("equivalent", True, 40, 1)


@pytest.mark.nightly
def test_a_fault_in_reinforce_is_located(runner, written):
    fault = ("weights - weights.mean()", "weights - weights.median()")
    (finding,) = runner.diff(command("reinforce_torch"), written("reinforce_torch", fault)).findings
    assert "weights.median()" in code_of_b(finding)


SMALL_PPO = """
import gymnasium as gym, numpy as np, torch
from torch import nn

env = gym.make("Pendulum-v1")
critic = nn.Sequential(nn.Linear(3, 24), nn.ReLU(), nn.Linear(24, 1))
body, mean, spread = nn.Linear(3, 32), nn.Linear(32, 1), nn.Linear(32, 1)
optimiser = torch.optim.Adam(nn.ModuleList([critic, body, mean, spread]).parameters(), 1e-4)

def policy(states):
    hidden = body(states).relu()
    deviation = nn.functional.softplus(spread(hidden))
    return torch.distributions.Normal(mean(hidden), deviation, validate_args=False)

for rollout in range(40):
    state, steps = torch.tensor(env.reset()[0]), []
    with torch.no_grad():
        for step in range(32):
            action = policy(state).sample()
            observation, reward, *_ = env.step(action.numpy().clip(-2, 2))
            steps.append((state, action, torch.tensor([float(reward)])))
            state = torch.tensor(observation)
        states, actions, rewards = map(torch.stack, zip(*steps))
        returns = rewards.flip(0).cumsum(0).flip(0) + critic(state)
        old = policy(states).log_prob(actions).exp()
    for epoch in range(10):
        ratio = policy(states).log_prob(actions).exp() / (old + 1e-5)
        advantages = returns - critic(states)
        optimiser.zero_grad()
        (advantages**2 - ratio * advantages.detach()).mean().backward()
        optimiser.step()
"""


@pytest.mark.nightly
def test_a_policy_that_large_values_overflow_agrees_with_itself_and_is_told_from_its_critic(tmp_path):
    """The critic's output is as wide as the action, and it is called only once in a rollout."""
    (script := tmp_path / "train.py").write_text(SMALL_PPO)
    result = rlparity.diff(command(script), command(script), updates=20, out=tmp_path / "out")
    assert result.verdict == "equivalent", result.text
    assert re.search(r"layers \(critic\) +3 → 24 → 1", result.text), result.text


SIAMESE = (
    (
        "hidden = F.relu(self.second(hidden))",
        "mirror = F.relu(self.first(-torch.cat(inputs, dim=-1)))\n"
        "        hidden = F.relu(self.second(torch.cat([hidden, mirror], dim=-1)))",
    ),
    ("self.second = nn.Linear(args.width,", "self.second = nn.Linear(2 * args.width,"),
)


@pytest.mark.nightly
def test_a_layer_that_a_network_calls_twice_is_paired_call_by_call(runner, written):
    script = written("dqn_torch", *SIAMESE)
    assert runner.diff(script, script).verdict == "equivalent"
