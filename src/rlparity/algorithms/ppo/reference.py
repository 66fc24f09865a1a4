"""PPO (Schulman et al., 2017) in plain NumPy: the reference that learners are held to.

It departs from the paper as most implementations do, in normalising advantages and clipping the gradient.
"""

import dataclasses
import math

import numpy as np

from rlparity.algorithms.networks import (
    Entries,
    Weights,
    all_entries,
    backward,
    forward,
    gradients_at,
    network_of,
    shaped_like,
)
from rlparity.algorithms.ppo.contract import LOG_STD, NETWORKS, Batch, Rollout
from rlparity.algorithms.ppo.variants import Conventions, Loss
from rlparity.core.records import Array
from rlparity.explain.optimiser import OptimiserState

HALF_LOG_TAU = 0.5 * math.log(math.tau)
NORM_GUARD = 1e-6  # torch adds this to the gradient's norm; code that does not stays within every budget

SPREAD_GUARD = 1e-8


class Evaluation:
    """Values, log-probabilities and entropy of rows of actions, and the way back to the weights."""

    def __init__(self, weights: Weights, observations: Array, actions: Array, loss: Loss) -> None:
        self._weights, self._hidden = weights, loss.hidden
        self._passes = {name: forward(weights, name, observations, hidden=loss.hidden) for name in NETWORKS}
        self.values, outputs = self._passes["critic"][-1][:, 0], self._passes["actor"][-1]
        # By what they are taken for, the gradients of the log-probabilities and of the entropy.
        self._gradients: dict[str, tuple[Array | float, Array | float]] = {}
        if LOG_STD in weights:
            self.log_probs, self.entropy = self._gaussian(outputs, weights[LOG_STD], actions, loss)
        else:
            self.log_probs, self.entropy = self._categorical(outputs, actions)

    @property
    def outputs(self) -> tuple[Array, Array, Array]:
        return self.values, self.log_probs, self.entropy

    def gradient(self, by_value: Array, by_log_prob: Array, by_entropy: Array) -> Weights:
        """From a loss's gradients at each row's three outputs."""
        gradients = {
            name: by_log_prob[:, None] * of_log_prob + by_entropy[:, None] * of_entropy
            for name, (of_log_prob, of_entropy) in self._gradients.items()
        }
        gradient = {LOG_STD: gradients[LOG_STD].sum(axis=0)} if LOG_STD in gradients else {}
        for name, upstream in (("critic", by_value[:, None]), ("actor", gradients["actor"])):
            gradient |= backward(self._weights, name, self._passes[name], upstream, self._hidden)[0]
        return gradient

    def _gaussian(self, means: Array, log_std: Array, actions: Array, loss: Loss) -> tuple[Array, Array]:
        log_prob_share, entropy_share = (
            1 / len(log_std) if averages else 1.0
            for averages in (loss.averages_log_probs, loss.averages_entropy)
        )
        z = (actions - means) * np.exp(-log_std)
        self._gradients["actor"] = log_prob_share * z * np.exp(-log_std), 0.0
        self._gradients[LOG_STD] = log_prob_share * (z**2 - 1), entropy_share
        log_probs = log_prob_share * (-0.5 * z**2 - log_std - HALF_LOG_TAU).sum(axis=1)
        return log_probs, np.full(len(z), entropy_share * (0.5 + HALF_LOG_TAU + log_std).sum())

    def _categorical(self, logits: Array, actions: Array) -> tuple[Array, Array]:
        logs = logits - np.logaddexp.reduce(logits, axis=1, keepdims=True)
        chances, chosen = np.exp(logs), np.arange(logs.shape[1]) == actions[:, None]
        entropy = -(chances * logs).sum(axis=1)
        self._gradients["actor"] = chosen - chances, -chances * (logs + entropy[:, None])
        return logs[chosen], entropy


class Objective:
    """The mean over the tasks of: policy loss + value_weight · value loss - entropy_weight · entropy."""

    def __init__(self, weights: Weights, batch: Batch, loss: Loss) -> None:
        self._loss = loss
        self._evaluation = now = Evaluation(weights, batch.observations, batch.actions, loss)
        policy_losses, self._by_log_prob = _surrogate(now.log_probs, batch, loss)
        value_losses, self._by_value = _value_error(now.values, batch, loss)
        members = (batch.tasks == np.arange(loss.tasks)[:, None]) | loss.pools_losses
        self._shares = members * np.maximum(members.sum(axis=1, keepdims=True), 1) ** (loss.batch_power - 1.0)
        self.losses = tuple(self._shares @ rows for rows in (policy_losses, value_losses, now.entropy))

    def gradient(self) -> Weights:
        share, loss = self._loss.total_factor * self._shares.mean(axis=0), self._loss
        return self._evaluation.gradient(
            share * loss.value_weight * self._by_value,
            share * self._by_log_prob,
            -share * loss.entropy_weight,
        )


def _surrogate(log_probs: Array, batch: Batch, loss: Loss) -> tuple[Array, Array]:
    """-min(ratio · A, clip(ratio) · A) for each row, and its gradient."""
    advantages = (
        batch.advantages if loss.batch_ddof is None else normalised(batch.advantages, loss.batch_ddof)
    )
    ratios = np.exp(log_probs - batch.log_probs)
    free, clipped = ratios * advantages, ratios.clip(1 - loss.clip_range, 1 + loss.clip_range) * advantages
    return -np.minimum(free, clipped), -free * (free <= clipped)


def _value_error(values: Array, batch: Batch, loss: Loss) -> tuple[Array, Array]:
    """(V - return)² for each row, and its gradient."""
    errors, moves = values - batch.returns, np.ones(len(values), dtype=bool)
    if loss.value_clipping:
        near = values.clip(batch.values - loss.value_clip, batch.values + loss.value_clip)
        keeps = (loss.value_clipping == "pessimistic") & (np.abs(errors) >= np.abs(near - batch.returns))
        errors, moves = np.where(keeps, errors, near - batch.returns), keeps | (near == values)
    return loss.value_factor * errors**2, loss.value_factor * 2 * errors * moves


def scheduled(rules: Conventions, updates_done: int) -> float:
    """The share of the learning rate that is left."""
    progress = min(max(updates_done + rules.schedule_offset, 0) / rules.total_updates, 1)
    shares = {"constant": 1.0, "linear": 1 - progress, "cosine": (1 + math.cos(math.pi * progress)) / 2}
    return shares[rules.lr_schedule]


class Reference:
    """One Adam for both networks. Each step takes the weights to start from, so it can follow a learner."""

    def __init__(self, rules: Conventions) -> None:
        self._rules, self._optimiser = rules, OptimiserState(rules)
        self._updates = 0
        self._left_over: Weights = {}

    def step(self, weights: Weights, gradient: Weights) -> Weights:
        return shaped_like(weights, self.step_entries(all_entries(weights), weights, gradient))

    def step_entries(self, entries: Entries, weights: Weights, gradient: Weights) -> Array:
        rules = self._rules
        gradient = {name: tensor + self._left_over.get(name, 0.0) for name, tensor in gradient.items()}
        norms = {name: float(np.vdot(tensor, tensor)) for name, tensor in gradient.items()}
        if rules.clips_each_network:
            own = {part: sum(norms[name] for name in norms if network_of(name) == part) for part in NETWORKS}
            norms = {name: own[network_of(name)] for name in norms}
        else:
            norms = dict.fromkeys(norms, sum(norms.values()))
        norms = {name: np.sqrt(square) + NORM_GUARD for name, square in norms.items()}
        if rules.keeps_gradient:  # as torch leaves it: clipped in place
            self._left_over = {name: gradient[name] * min(rules.threshold / norms[name], 1) for name in norms}
        by_entry = np.repeat([norms[name] for name in entries], [len(own) for own in entries.values()])
        given = dataclasses.replace(gradients_at(entries, weights, gradient), global_norm=by_entry)
        self._updates += 1
        return self._optimiser.step(given, scheduled(rules, self._updates - 1)).ravel()


def estimate(weights: Weights, rollout: Rollout, rules: Conventions) -> tuple[Array, Array]:
    """The advantages, normalised within each task, and the returns."""
    values, next_values = _values(weights, rollout, rules)
    terminal, ended = _masks(rollout, rules)
    errors = rollout.rewards + rules.discount * (1 - terminal) * next_values - values
    advantages = errors.copy()
    for step in reversed(range(len(errors) - 1)):
        advantages[step] += rules.discount * rules.gae_lambda * (1 - ended[step]) * advantages[step + 1]
    returns = advantages + values
    if rules.rollout_ddof is not None:
        groups = 0 * rollout.tasks if rules.pools_advantages else rollout.tasks
        for own in (groups == group for group in np.unique(groups)):
            advantages[:, own] = normalised(advantages[:, own], rules.rollout_ddof)
    return advantages, returns


def normalised(advantages: Array, ddof: int) -> Array:
    scaled: Array = (advantages - advantages.mean()) / (advantages.std(ddof=ddof) + SPREAD_GUARD)
    return scaled


def _values(weights: Weights, rollout: Rollout, rules: Conventions) -> tuple[Array, Array]:
    values, next_values = (
        forward(weights, "critic", observations, hidden=rules.hidden)[-1][..., 0]
        for observations in (rollout.observations, rollout.next_observations)
    )
    if rules.bootstraps_from_reset:
        next_values[:-1] = values[1:]
    if rules.last_value != "next":
        next_values[-1] = values[-1] if rules.last_value == "same" else 0
    return values, next_values


def _masks(rollout: Rollout, rules: Conventions) -> tuple[Array, Array]:
    """Where nothing more is earned, and where an episode ends. A time limit is only the second."""
    ended = np.maximum(rollout.terminated, rollout.truncated)
    terminal = ended if rules.timeouts_are_terminal else rollout.terminated * rules.heeds_terminals
    padded = np.pad([terminal, ended], ((0, 0), (1, 1), (0, 0)), "edge" if rules.repeats_edge else "constant")
    terminal, ended = padded[:, 1 + rules.done_shift :][:, : len(ended)]
    return terminal, ended
