"""`inspect` checks a loss that fits no formula by experiment, and gives no pass for what it cannot check."""

import tomllib

import pytest
from script_faults import command, edited
from support import FIXTURES

import rlparity

SOUND = tomllib.loads((FIXTURES / "other-losses.toml").read_text())
USUAL = {"mask": ["(1 - done)", "done"], "sign": [".argmax())", ".argmin())"]}


def inspected(folder, script, *edits):
    return rlparity.inspect(command(edited(script, folder, *edits)), out=folder)


def causes(result):
    return [found.cause for found in result.findings]


@pytest.mark.parametrize("name", SOUND)
@pytest.mark.nightly_except("n-step", "reinforce")
def test_a_sound_loss_is_checked_in_full(tmp_path, name):
    entry = SOUND[name]
    result = inspected(tmp_path, entry["script"], *entry.get("edits", ()))
    assert (result.verdict, causes(result)) == ("equivalent", []), result.text
    assert entry.get("recipe", {}).items() <= result.recipes["a"]["batch"].items()


@pytest.mark.parametrize(("fault", "cause"), [("mask", "future-ignored"), ("sign", "against-reward")])
@pytest.mark.parametrize("name", SOUND)
@pytest.mark.nightly_except("n-step-mask", "reinforce-sign")
def test_an_inverted_mask_and_a_flipped_sign_are_faults(tmp_path, name, fault, cause):
    entry = SOUND[name]
    result = inspected(tmp_path, entry["script"], *entry.get("edits", ()), entry.get(fault, USUAL[fault]))
    assert causes(result) == [cause], result.text


SHAPED = SOUND["shaped-reward"]["edits"][0]
COSTS = [
    ("buffer.add(state, action, reward,", "buffer.add(state, action, -reward,"),
    SOUND["shaped-reward"]["sign"],
]
FAULTS = {
    "broadcast": (
        "td3_torch",
        "loss-broadcast",
        SHAPED,
        ("critic(state, action).squeeze(1)", "critic(state, action)"),
    ),
    "time-limit": (
        "td3_torch",
        "timeout-as-terminal",
        SHAPED,
        ("e, terminated)", "e, terminated or truncated)"),
    ),
    "swapped-flags": ("td3_torch", "timeout-as-terminal", SHAPED, ("e, terminated)", "e, truncated)")),
    "unmasked": (
        "a2c_torch",
        "terminals-ignored",
        ("torch.tensor(terminated | truncated)", "torch.tensor(truncated)"),
    ),
    "next-reward": (
        "td3_torch",
        "reward-shift",
        SHAPED,
        ("[array[rows] for array in self.arrays]", "[a[rows + (n == 2)] for n, a in enumerate(self.arrays)]"),
    ),
    "subtracts": ("dqn_torch", "against-reward", ("reward + DISCOUNT", "reward - DISCOUNT")),
    "worst-action": ("dqn_torch", "against-reward", (".max(dim=1)", ".min(dim=1)")),
    "mirrored": ("td3_torch", "against-reward", ("np.clip(act(state) +", "np.clip(-act(state) +")),
    "own-observation": ("dqn_torch", "future-ignored", ("network(next_state)", "network(state)")),
    "ascent": ("dqn_torch", "against-reward", ("lr=LEARNING_RATE", "lr=LEARNING_RATE, maximize=True")),
    "backwards": ("td3_torch", "target-frozen", ("old.lerp_(new, TAU)", "new.lerp_(old, TAU)")),
    "another-network-acts": (
        "dqn_torch",
        "untrained-parameter",
        ("optimiser = ", "acting = Network(state_size, choices)\noptimiser = "),
        ("int(online(", "int(acting("),
    ),
    "resetting-step": (
        "ppo_torch",
        "reset-observation",
        (', autoreset_mode="SameStep"', ""),
        ('info["final_obs"][copy]', "next_state[copy]"),
    ),
}


@pytest.mark.parametrize("name", FAULTS)
@pytest.mark.nightly_except("broadcast", "backwards")
def test_a_fault_is_found_without_a_formula(tmp_path, name):
    script, cause, *edits = FAULTS[name]
    result = inspected(tmp_path, script, *edits)
    assert causes(result) == [cause], result.text


CLOSURE = """\
    def closure():
        optimiser.zero_grad()
        F.mse_loss(online(state).gather(1, action.long()[:, None]).squeeze(1), target).backward()

    optimiser.step(closure)
"""
WEIGHT_NORM = """\
for network in (online, target_network):
    nn.utils.parametrizations.weight_norm(network.second)
"""
STYLES = {
    "costs": ("td3_torch", *COSTS),
    "munchausen": (
        "dqn_torch",
        (
            "        target = reward +",
            "        bonus = F.log_softmax(target_network(state), 1)[range(BATCH_SIZE), action.long()]\n"
            "        target = reward + 0.03 * bonus +",
        ),
    ),
    "shaped-sac": (
        "sac_torch",
        ("reward, next_state, t", "reward - state[0], next_state, t"),
    ),
    "counts-its-steps": (
        "dqn_torch",
        ("state, _ = env.reset(seed", "time = 0\nstate, _ = env.reset(seed"),
        (
            "    buffer.add(state, action, reward, next_state, terminated)\n",
            "    done, time = terminated or truncated, time + 1\n"
            "    buffer.add(state, action, reward, next_state, done and time < 500)\n"
            "    time *= not done\n",
        ),
    ),
    "from-the-first-step": ("td3_torch", ("WARM_UP = 250", "WARM_UP = 0")),
    "long-random-start": ("td3_torch", ("if step < WARM_UP:", "if step < 600:")),
    "closure": (
        "dqn_torch",
        ("    value = online(state).gather(1, action.long()[:, None]).squeeze(1)\n", ""),
        ("    loss = F.mse_loss(value, target)\n", ""),
        ("    optimiser.zero_grad()\n    loss.backward()\n    optimiser.step()\n", CLOSURE),
    ),
}


@pytest.mark.parametrize("name", STYLES)
@pytest.mark.nightly_except("closure", "counts")
def test_sound_code_in_another_style_passes(tmp_path, name):
    result = inspected(tmp_path, *STYLES[name])
    assert (result.verdict, causes(result)) == ("equivalent", []), result.text


@pytest.mark.parametrize(
    ("edit", "words"),
    [
        (
            ("action, reward, next_state, terminated)", "action, state[2] ** 2, next_state, terminated)"),
            "follow the rewards",
        ),
        (
            ("    optimiser.step()\n", "    optimiser.step()\n    online.last.weight.data *= 0.999\n"),
            "between its steps",
        ),
        ((".gather(1, action.long()[:, None]).squeeze(1)", ".max(dim=1).values"), "other actions"),
        (("truncated else next_state", "truncated else state"), "later observations"),
        (("buffer.add(state,", "buffer.add(state.round(1),"), "traced to a step"),
        (("step % TARGET_EVERY == 0", "step == 0"), "had not moved"),
        (("optimiser = ", f"{WEIGHT_NORM}optimiser = "), "does not understand"),
    ],
    ids=[
        "own-reward",
        "changed-weights",
        "best-action",
        "stale-state",
        "rounded",
        "lone-target",
        "computed-kernel",
    ],
)
@pytest.mark.nightly_except("own-reward")
def test_what_cannot_be_checked_is_no_pass(tmp_path, edit, words):
    result = inspected(tmp_path, "dqn_torch", edit)
    assert (result.verdict, words in " ".join(result.notes)) == ("inconclusive", True), result.text


@pytest.mark.parametrize(
    ("edit", "words"),
    [
        (("buffer.add(state, action,", "buffer.add(state, act(state),"), "that the environment got"),
        (("critic(next_state, next_action)", "critic(next_state, action)"), "for the next observation"),
        (("policy(actor_target, next_state)", "policy(actor_target, state)"), "for the next observation"),
    ],
    ids=["stores-another-action", "own-action", "actor-at-own-observation"],
)
@pytest.mark.nightly_except("own-action")
def test_a_critic_that_gets_other_actions_is_no_pass(tmp_path, edit, words):
    result = inspected(tmp_path, "td3_torch", edit)
    assert (result.verdict, words in " ".join(result.notes)) == ("inconclusive", True), result.text


RUNNING_STATISTICS = """\
seen = []


def normalised(state):
    seen.append(state)
    return (state - np.mean(seen, axis=0)) / (np.std(seen, axis=0) + 1e-8)


state = normalised(env.reset(seed=args.seed)[0])
"""


@pytest.mark.nightly
def test_a_first_observation_that_a_normaliser_turns_into_zeros_is_no_unwritten_slot(tmp_path):
    result = inspected(
        tmp_path,
        "dqn_torch",
        ("state, _ = env.reset(seed=args.seed)\n", RUNNING_STATISTICS),
        ("    buffer.add(", "    next_state = normalised(next_state)\n    buffer.add("),
        ("env.reset()[0] if", "normalised(env.reset()[0]) if"),
    )
    assert causes(result) == [], result.text


@pytest.mark.nightly
@pytest.mark.parametrize("greedy", ["act(state)", "greedy"])
def test_the_share_of_random_actions_is_epsilon_whether_or_not_the_network_is_asked_first(tmp_path, greedy):
    asks_first = "    greedy = act(state)\n" if greedy == "greedy" else ""
    result = inspected(
        tmp_path,
        "dqn_torch",
        ("    explores = step < WARM_UP or np.random.random() < EPSILON\n", asks_first),
        ("if explores else act(state)", f"if np.random.random() < 0.6 else {greedy}"),
    )
    assert result.recipes["a"]["exploration"]["random_share"] == pytest.approx(0.6, abs=0.15)
