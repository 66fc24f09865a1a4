"""Each fit recovers the numbers of a real optimiser or loss, and refuses what it has no formula for."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import example, given, settings
from hypothesis import strategies as st

from rlparity.explain.fits import differ
from rlparity.explain.gradients import BY_VALUE
from rlparity.explain.initialiser import initialised_alike
from rlparity.explain.optimiser import Optimiser, Steps, fit_optimiser
from rlparity.explain.targets import History, fit_averaging
from rlparity.formulas.actions.links import Actions, fit_actions, fit_activation
from rlparity.formulas.td.loss import Reward, Transitions, fit_value_loss

PRECISION, ROUNDING = 1e-5, float(np.finfo(np.float32).eps)


def fitted_optimiser(make, hints=(), **options):
    rng = np.random.default_rng(0)
    weights = torch.nn.Parameter(torch.tensor(rng.normal(0, 0.1, 300), dtype=torch.float32))
    optimiser = make([weights], **options)
    gradients = np.float32(rng.normal(size=(20, 300)) * 10 ** rng.uniform(-8, 0, 300))
    history = [weights.detach().numpy().astype(float)]
    for gradient in gradients:
        weights.grad = torch.tensor(gradient)
        optimiser.step()
        history.append(weights.detach().numpy().astype(float))
    norms = np.linalg.norm(gradients, axis=1, keepdims=True)
    old, new = np.array(history[:-1]), np.array(history[1:])
    return fit_optimiser(
        Steps(old, gradients.astype(float), np.ones(300, bool), norms, norms, new, ROUNDING), PRECISION, hints
    )


@settings(max_examples=10)
@example(3e-4, 0.5, 0.999, 1.5e-4)  # epsilon hides much of beta_2
@given(
    st.sampled_from([1e-4, 3e-4, 2.5e-3]),
    st.sampled_from([0.5, 0.9, 0.95]),
    st.sampled_from([0.9, 0.99, 0.999]),
    st.sampled_from([1e-8, 1e-7, 1.5e-4]),
)
def test_adams_numbers_are_recovered(rate, beta_1, beta_2, epsilon):
    found = fitted_optimiser(torch.optim.Adam, lr=rate, betas=(beta_1, beta_2), eps=epsilon).formula
    assert (found.family, found.early_epsilon) == ("Adam", False)
    assert (found.rate, found.beta_1, found.beta_2, found.epsilon) == (rate, beta_1, beta_2, epsilon)


@pytest.mark.parametrize(
    ("make", "options", "expected"),
    [
        (torch.optim.SGD, {"momentum": 0.8}, {"family": "SGD", "beta_1": 0.8}),
        (torch.optim.SGD, {"momentum": 0.9, "nesterov": True}, {"family": "Nesterov SGD"}),
        (torch.optim.RMSprop, {"alpha": 0.95}, {"family": "RMSprop", "beta_2": 0.95}),
        (torch.optim.AdamW, {"weight_decay": 0.02}, {"decay_kind": "decoupled", "decay": 0.02}),
        (torch.optim.Adam, {"weight_decay": 1e-3}, {"decay_kind": "L2", "decay": 1e-3}),
    ],
)
def test_other_optimisers_are_told_apart(make, options, expected):
    assert expected.items() <= vars(fitted_optimiser(make, lr=0.01, **options).formula).items()


class AdamWInOneSum(torch.optim.Adam):
    """As optax does it: the decay joins the step before the weight is rounded."""

    def __init__(self, weights, lr, weight_decay):
        self.weights, self.shrink = weights[0], lr * weight_decay
        self.moved = torch.zeros_like(self.weights)
        super().__init__([self.moved], lr=lr)

    @torch.no_grad()
    def step(self):
        self.moved.zero_().grad = self.weights.grad
        super().step()
        self.weights += self.moved - self.shrink * self.weights


@pytest.mark.parametrize("make", [torch.optim.AdamW, AdamWInOneSum])
def test_a_decay_as_small_as_the_rounding_of_a_weight_is_found(make):
    plain, decayed = (fitted_optimiser(make, lr=1e-3, weight_decay=decay) for decay in (0, 1e-4))
    assert (decayed.formula.decay_kind, decayed.formula.decay) == ("decoupled", 1e-4)
    assert differ(plain, decayed, "decay_kind", "decay")


@pytest.mark.parametrize("rate", [2e-4, 3e-4, 5e-4, 8e-4, 1e-3])
def test_two_roundings_of_one_small_decay_do_not_differ(rate):
    fits = [fitted_optimiser(make, lr=rate, weight_decay=1e-4) for make in (torch.optim.AdamW, AdamWInOneSum)]
    assert not differ(*fits, "decay_kind", "decay")


def test_a_clip_or_a_decay_without_any_effect_is_not_reported():
    idle = Optimiser(beta_1=0.66, clipping=BY_VALUE, threshold=2e9, decay_kind="decoupled", decay=1e-20)
    found = fitted_optimiser(torch.optim.Adam, [idle], lr=1e-3, betas=(0.66, 0.999)).formula
    assert found == Optimiser(rate=1e-3, beta_1=0.66)


def test_an_optimiser_without_a_formula_gets_none():
    assert fitted_optimiser(torch.optim.Adamax, lr=0.01) is None


def fitted_loss(target=lambda reward, bootstrap: reward + 0.99 * bootstrap, loss=F.mse_loss, cuts=(1, 0)):
    rng = np.random.default_rng(0)
    value, next_value, reward = np.float32(rng.normal(size=(3, 10, 64)))
    terminated, truncated = (rng.integers(8, size=(10, 64)) == np.arange(2)[:, None, None]).copy()
    mask = np.float32(1 - cuts[0] * terminated - cuts[1] * truncated)
    values, targets = torch.tensor(value, requires_grad=True), torch.tensor(target(reward, mask * next_value))
    sum(map(loss, values, targets)).backward()
    value, gradient, next_value, reward = np.float64([value, values.grad.numpy(), next_value, reward])
    known, choices = np.ones(value.shape, bool), ({Reward.OWN: reward}, {"the target": next_value})
    return fit_value_loss(Transitions(value, gradient, known, terminated, truncated, *choices), PRECISION)


@settings(max_examples=10)
@given(st.sampled_from([0.9, 0.98, 0.995]), st.sampled_from([1, 0.1, 5]), st.booleans(), st.booleans())
def test_the_discount_the_rewards_scale_and_the_endings_are_recovered(discount, scale, terminal, limit):
    found = fitted_loss(lambda reward, rest: scale * reward + discount * rest, cuts=(terminal, limit)).formula
    assert (found.discount, found.reward_scale, found.kind, found.weight) == (discount, scale, "squared", 1)
    assert (found.bootstraps_terminated, found.bootstraps_truncated) == (not terminal, not limit)


def test_huber_is_told_from_a_squared_loss_and_from_a_cubed_one():
    huber = fitted_loss(loss=lambda value, target: F.huber_loss(value, target, delta=0.5)).formula
    assert (huber.kind, huber.delta, huber.discount) == ("Huber", 0.5, 0.99)
    assert fitted_loss(loss=lambda value, target: (value - target).abs().pow(3).mean()) is None


def test_a_clip_differs_only_once_it_is_reached():
    def clipped(bound):
        return fitted_loss(lambda reward, rest: (reward + 0.99 * rest).clip(-bound, bound))

    assert clipped(1).formula.bounds == (-1, 1)
    assert differ(clipped(1), fitted_loss(), "bounds")
    assert not differ(clipped(100), fitted_loss(), "bounds")


@pytest.mark.parametrize("early", [False, True])
@pytest.mark.parametrize("tau", [0.001, 0.05, 1.0])
def test_tau_is_recovered(tau, early):
    online = np.float32(np.random.default_rng(0).normal(0, 0.01, (21, 200)).cumsum(axis=0))
    target = [online[0]]
    for weights in online[1:-1] if early else online[2:]:
        target.append(np.float32(tau) * weights + np.float32(1 - tau) * target[-1])
    history = History(np.float64(target), np.float64(online[1:]), np.float64(online[:-1]), ROUNDING)
    found = fit_averaging(history, np.ones(200, bool)).formula
    assert (found.tau, found.before_the_step) == (tau, early)


@pytest.mark.parametrize(
    ("activation", "name"),
    [
        (F.relu, "relu"),
        (F.leaky_relu, "leaky relu (0.01)"),
        (F.gelu, "gelu"),
        (lambda y: F.gelu(y, approximate="tanh"), "gelu (tanh form)"),
        (F.selu, "selu"),
        (F.mish, "mish"),
        (torch.sin, None),
    ],
)
def test_activations_are_named(activation, name):
    output = torch.linspace(-8, 8, 200)[:, None]
    found = fit_activation(output.double().numpy(), activation(output).double().numpy(), PRECISION)
    assert (found and str(found.formula)) == name


def test_an_actions_scale_noise_and_clip_are_recovered():
    output, draws = np.random.default_rng(0).normal(size=(2, 200, 2))
    action = (2 * np.tanh(output) + 0.3 * draws).clip(-1, 1)
    found = fit_actions(Actions(output, action, {"normal": draws}), PRECISION).formula
    assert (found.activation, found.scale, found.noise) == ("tanh", (2, 2), (0.3, 0.3))
    assert found.bounds == "[-1, 1]"


def test_initial_weights_are_alike_only_from_one_distribution():
    rng, shape = np.random.default_rng(0), (64, 64)
    assert all(initialised_alike(*rng.uniform(-0.2, 0.2, (2, *shape)), tensors=6) for _ in range(50))
    uniform = rng.uniform(-0.2, 0.2, shape)
    others = [rng.uniform(-0.25, 0.25, shape), rng.normal(0, uniform.std(), shape), np.linalg.qr(uniform).Q]
    assert not any(initialised_alike(uniform, other, tensors=6) for other in [*others, np.zeros(shape)])
