"""DDPG (Lillicrap et al., 2016) in plain NumPy: the reference that learners are held to.

The action penalty and the target clip come from HER (Andrychowicz et al., 2017). Each step takes
the weights to start from and returns the ones it changed, so it can follow another learner.
"""

import numpy as np

from rlparity.algorithms.ddpg.contract import Batch, Spec, Update
from rlparity.algorithms.networks import Weights, backward, forward, select
from rlparity.core.records import Array

BETA_1, BETA_2, EPSILON = 0.9, 0.999, 1e-8


def policy(weights: Weights, observations: Array, network: str = "actor") -> Array:
    actions: Array = np.tanh(forward(weights, network, observations)[-1])
    return actions


def q_values(weights: Weights, observations: Array, actions: Array, network: str = "critic") -> Array:
    return forward(weights, network, observations, actions)[-1][:, 0]


class Adam:
    """Kingma and Ba (2015), Algorithm 1: epsilon is added after bias correction."""

    def __init__(self, learning_rate: float) -> None:
        self._learning_rate = learning_rate
        self._steps = 0
        self._means: Weights = {}
        self._squares: Weights = {}

    def step(self, weights: Weights, gradients: Weights) -> Weights:
        self._steps += 1
        updated = {}
        for name, gradient in gradients.items():
            self._means[name] = BETA_1 * self._means.get(name, 0.0) + (1 - BETA_1) * gradient
            self._squares[name] = BETA_2 * self._squares.get(name, 0.0) + (1 - BETA_2) * gradient**2
            mean = self._means[name] / (1 - BETA_1**self._steps)
            square = self._squares[name] / (1 - BETA_2**self._steps)
            updated[name] = weights[name] - self._learning_rate * mean / (np.sqrt(square) + EPSILON)
        return updated


class Reference:
    def __init__(self, spec: Spec) -> None:
        self._spec = spec
        self._critic_optimizer = Adam(spec.critic_lr)
        self._actor_optimizer = Adam(spec.actor_lr)

    def follow(self, update: Update) -> Weights:
        """Each stage restarts from the learner's result, so rounding cannot build up in the reference."""
        before, batch, after = update.before, update.batch, update.after
        predicted = self.update_critic(before, batch, self.td_targets(before, batch))
        predicted |= self.update_actor(before | select(after, "critic"), batch)
        predicted |= self.update_targets(before | select(after, "critic") | select(after, "actor"))
        return {name: predicted[name] for name in before}

    def td_targets(self, weights: Weights, batch: Batch) -> Array:
        next_actions = policy(weights, batch.next_observations, "target_actor")
        next_values = q_values(weights, batch.next_observations, next_actions, "target_critic")
        targets: Array = batch.rewards + self._spec.discount * (1 - batch.terminals) * next_values
        return targets if self._spec.target_clip is None else np.clip(targets, *self._spec.target_clip)

    def update_critic(self, weights: Weights, batch: Batch, targets: Array) -> Weights:
        """Adam on mean((Q(s, a) - y)²)."""
        critic = forward(weights, "critic", batch.observations, batch.actions)
        upstream = 2 * (critic[-1] - targets[:, None]) / len(targets)
        gradients, _ = backward(weights, "critic", critic, upstream)
        return self._critic_optimizer.step(weights, gradients)

    def update_actor(self, weights: Weights, batch: Batch) -> Weights:
        """Adam on -mean(Q(s, π(s))) + action_l2 · mean(π(s)²)."""
        actor = forward(weights, "actor", batch.observations)
        actions = np.tanh(actor[-1])
        critic = forward(weights, "critic", batch.observations, actions)
        _, at_inputs = backward(weights, "critic", critic, np.full_like(critic[-1], -1 / len(actions)))
        upstream = at_inputs[:, self._spec.obs_dim :] + self._spec.action_l2 * 2 * actions / actions.size
        gradients, _ = backward(weights, "actor", actor, upstream * (1 - actions**2))
        return self._actor_optimizer.step(weights, gradients)

    def update_targets(self, weights: Weights) -> Weights:
        return {
            name: target + self._spec.tau * (weights[name.removeprefix("target_")] - target)
            for name, target in weights.items()
            if name.startswith("target_")
        }
