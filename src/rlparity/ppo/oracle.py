"""PPO (Schulman et al., 2017) in plain NumPy: the reference that learners are held to.

It departs from the paper as most implementations do, in normalising advantages and clipping the gradient.
"""

import dataclasses
import math

import numpy as np

from rlparity.harness.networks import Weights, backward, forward, network_of
from rlparity.harness.optimiser import Entries, Optimiser, Pull, all_entries, shaped_like
from rlparity.ppo.advantages import normalised
from rlparity.ppo.contract import LOG_STD, NETWORKS, Batch
from rlparity.ppo.conventions import Conventions, Loss
from rlparity.records import Array

HALF_LOG_TAU = 0.5 * math.log(math.tau)
NORM_GUARD = 1e-6  # torch adds this to the gradient's norm; code that does not stays within every budget


class Evaluation:
    """Values, log-probabilities and entropy of rows of actions, and the way back to the weights."""

    def __init__(self, weights: Weights, observations: Array, actions: Array, loss: Loss) -> None:
        self._weights, self._hidden = weights, loss.hidden
        self._passes = {name: forward(weights, name, observations, hidden=loss.hidden) for name in NETWORKS}
        self.values, outputs = self._passes["critic"][-1][:, 0], self._passes["actor"][-1]
        # By what they are taken for, the slopes of the log-probabilities and of the entropy.
        self._slopes: dict[str, tuple[Array | float, Array | float]] = {}
        if LOG_STD in weights:
            self.log_probs, self.entropy = self._gaussian(outputs, weights[LOG_STD], actions, loss)
        else:
            self.log_probs, self.entropy = self._categorical(outputs, actions)

    @property
    def outputs(self) -> tuple[Array, Array, Array]:
        return self.values, self.log_probs, self.entropy

    def gradient(self, by_value: Array, by_log_prob: Array, by_entropy: Array) -> Weights:
        """From a loss's slopes at each row's three outputs."""
        slopes = {
            name: by_log_prob[:, None] * of_log_prob + by_entropy[:, None] * of_entropy
            for name, (of_log_prob, of_entropy) in self._slopes.items()
        }
        gradient = {LOG_STD: slopes[LOG_STD].sum(axis=0)} if LOG_STD in slopes else {}
        for name, slope in (("critic", by_value[:, None]), ("actor", slopes["actor"])):
            gradient |= backward(self._weights, name, self._passes[name], slope, self._hidden)[0]
        return gradient

    def _gaussian(self, means: Array, log_std: Array, actions: Array, loss: Loss) -> tuple[Array, Array]:
        log_prob_share, entropy_share = (
            1 / len(log_std) if averages else 1.0
            for averages in (loss.averages_log_probs, loss.averages_entropy)
        )
        z = (actions - means) * np.exp(-log_std)
        self._slopes["actor"] = log_prob_share * z * np.exp(-log_std), 0.0
        self._slopes[LOG_STD] = log_prob_share * (z**2 - 1), entropy_share
        log_probs = log_prob_share * (-0.5 * z**2 - log_std - HALF_LOG_TAU).sum(axis=1)
        return log_probs, np.full(len(z), entropy_share * (0.5 + HALF_LOG_TAU + log_std).sum())

    def _categorical(self, logits: Array, actions: Array) -> tuple[Array, Array]:
        logs = logits - np.logaddexp.reduce(logits, axis=1, keepdims=True)
        chances, chosen = np.exp(logs), np.arange(logs.shape[1]) == actions[:, None]
        entropy = -(chances * logs).sum(axis=1)
        self._slopes["actor"] = chosen - chances, -chances * (logs + entropy[:, None])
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
    """-min(ratio · A, clip(ratio) · A) for each row, and its slope."""
    advantages = (
        batch.advantages if loss.batch_ddof is None else normalised(batch.advantages, loss.batch_ddof)
    )
    ratios = np.exp(log_probs - batch.log_probs)
    free, clipped = ratios * advantages, ratios.clip(1 - loss.clip_range, 1 + loss.clip_range) * advantages
    return -np.minimum(free, clipped), -free * (free <= clipped)


def _value_error(values: Array, batch: Batch, loss: Loss) -> tuple[Array, Array]:
    """(V - return)² for each row, and its slope."""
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
    return shares[rules.schedule]


class Oracle:
    """One Adam for both networks. Each step takes the weights to start from, so it can follow a learner."""

    def __init__(self, rules: Conventions) -> None:
        self._rules, self._optimiser = rules, Optimiser(rules)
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
        pull = dataclasses.replace(Pull.on(entries, weights, gradient), global_norm=by_entry)
        self._updates += 1
        return self._optimiser.step(pull, scheduled(rules, self._updates - 1))
