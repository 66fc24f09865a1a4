"""The reference against the equations, without any framework."""

import numpy as np
import pytest
from support import small_spec

from rlparity.algorithms.ddpg import reference
from rlparity.algorithms.ddpg.contract import Batch, weight_shapes
from rlparity.algorithms.networks import select

SPEC = small_spec()


@pytest.fixture
def weights():
    rng = np.random.default_rng(0)
    return {name: rng.normal(0, 0.6, shape) for name, shape in weight_shapes(SPEC).items()}


@pytest.fixture
def batch():
    rng = np.random.default_rng(1)
    return Batch(*(rng.normal(size=shape) for shape in [(8, 3), (8, 2), 8, (8, 3)]), np.arange(8) % 2)


@pytest.mark.parametrize("network", ["critic", "actor"])
def test_gradients_match_finite_differences(network, weights, batch, monkeypatch):
    def loss(weights):
        if network == "critic":
            return np.mean(
                (reference.q_values(weights, batch.observations, batch.actions) - batch.rewards) ** 2
            )
        actions = reference.policy(weights, batch.observations)
        return -reference.q_values(weights, batch.observations, actions).mean() + SPEC.action_l2 * np.mean(
            actions**2
        )

    monkeypatch.setattr(reference.Adam, "step", lambda self, weights, gradients: gradients)
    steps = reference.Reference(SPEC)
    gradients = (
        steps.update_critic(weights, batch, batch.rewards)
        if network == "critic"
        else steps.update_actor(weights, batch)
    )
    assert gradients.keys() == select(weights, network).keys()
    for name, gradient in gradients.items():
        nudge = 1e-6 * np.random.default_rng(2).normal(size=gradient.shape)
        change = loss(weights | {name: weights[name] + nudge}) - loss(weights | {name: weights[name] - nudge})
        assert change / 2 == pytest.approx((gradient * nudge).sum(), rel=1e-5, abs=0)


def test_targets_stop_at_terminals_and_at_the_clip(weights, batch):
    free = reference.Reference(SPEC).td_targets(weights, batch)
    np.testing.assert_array_equal(free == batch.rewards, batch.terminals)
    clipped = reference.Reference(small_spec(target_clip=(-0.2, 0.1))).td_targets(weights, batch)
    assert (clipped.min(), clipped.max()) == (-0.2, 0.1)


def test_adam_adds_epsilon_after_bias_correction():
    step = reference.Adam(1.0).step({"w": np.zeros(1)}, {"w": np.array([1e-8])})
    assert step["w"] == pytest.approx(-0.5)
