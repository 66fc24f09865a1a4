"""PPO's reference against the equations, without any framework."""

import dataclasses

import numpy as np
import pytest
from scipy import special, stats

from rlparity.algorithms.networks import forward
from rlparity.algorithms.ppo.contract import Batch, Rollout, Spec, weight_shapes
from rlparity.algorithms.ppo.reference import Evaluation, Objective, Reference, estimate
from rlparity.algorithms.ppo.variants import Conventions

SPEC = Spec(3, 2, "gaussian", (5, 4), 1.0, "constant", 4, 0.5, 0.5, 0.2, 0.7, 0.3, 1e9, 2, "float64", 0)
RULES = Conventions.reference(SPEC)


@pytest.fixture(params=["gaussian", "categorical"])
def case(request):
    rng, spec = np.random.default_rng(0), dataclasses.replace(SPEC, policy=request.param)
    weights = {name: rng.normal(0, 0.6, shape) for name, shape in weight_shapes(spec).items()}
    observations = rng.normal(size=(12, 3))
    actions = rng.normal(size=(12, 2)) if request.param == "gaussian" else rng.integers(2, size=12)
    log_probs = Evaluation(weights, observations, actions, RULES).outputs[1] + rng.uniform(-0.5, 0.5, 12)
    return weights, Batch(observations, actions, log_probs, *rng.normal(size=(3, 12)), np.arange(12) // 8)


def test_log_probabilities_and_entropy_are_scipys(case):
    weights, batch = case
    outputs = forward(weights, "actor", batch.observations, hidden="tanh")[-1]
    if "actor/log_std" in weights:
        policy = stats.norm(outputs, np.exp(weights["actor/log_std"]))
        expected = policy.logpdf(batch.actions).sum(axis=1), policy.entropy().sum(axis=1)
    else:
        policy = stats.bernoulli(special.softmax(outputs, axis=1)[:, 1])
        expected = policy.logpmf(batch.actions), policy.entropy()
    np.testing.assert_allclose(
        Evaluation(weights, batch.observations, batch.actions, RULES).outputs[1:], expected
    )


def test_the_gradient_matches_finite_differences(case):
    weights, batch = case

    def loss(name, nudge):
        policy, value, entropy = Objective(weights | {name: weights[name] + nudge}, batch, RULES).losses
        return np.mean(policy + SPEC.value_weight * value - SPEC.entropy_weight * entropy)

    gradient = Objective(weights, batch, RULES).gradient()
    for name, tensor in weights.items():
        nudge = 1e-6 * np.random.default_rng(2).normal(size=tensor.shape)
        change = (loss(name, nudge) - loss(name, -nudge)) / 2
        assert change == pytest.approx((gradient[name] * nudge).sum(), rel=1e-5, abs=0)


def test_gae_bootstraps_at_a_time_limit_but_not_at_a_termination():
    weights = {"critic/0/kernel": np.ones((1, 1)), "critic/0/bias": np.zeros(1)}  # the value is the input
    seen, reached = np.array([[1.0, 2, 3, 4], [2, 8, 6, 10]])[..., None, None]
    terminated, truncated = np.array([[0, 1, 0, 0], [0, 0, 1, 0]])[..., None]
    rollout = Rollout(seen, seen, np.ones((4, 1)), reached, terminated, truncated, np.zeros(1, int))
    advantages, returns = estimate(weights, rollout, RULES)
    expected = np.array([(1 + 1 - 1) + 0.25 * (1 - 2), 1 - 2, 1 + 3 - 3, 1 + 5 - 4])
    np.testing.assert_allclose(returns.ravel(), expected + seen.ravel())
    np.testing.assert_allclose(advantages.ravel(), stats.zscore(expected))


@pytest.mark.parametrize(
    ("schedule", "rates"),
    [("constant", [1, 1, 1, 1]), ("linear", [1, 0.75, 0.5, 0.25]), ("cosine", [1, 0.85355, 0.5, 0.14645])],
)
def test_the_schedule_at_every_update(schedule, rates):
    reference = Reference(dataclasses.replace(RULES, lr_schedule=schedule))
    # Under a constant gradient, Adam's step is its rate.
    steps = [reference.step({"actor/w": np.zeros(1)}, {"actor/w": -np.ones(1)})["actor/w"][0] for _ in rates]
    assert steps == pytest.approx(rates, abs=1e-5)
