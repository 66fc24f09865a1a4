"""The gradients of the critic and the actor under any `Loss`."""

import numpy as np

from rlparity.ddpg.contract import Update
from rlparity.ddpg.conventions import Loss, Output, Source
from rlparity.harness.networks import Weights, backward, forward, select
from rlparity.records import Array


def squash(linear: Array, output: Output) -> tuple[Array, Array]:
    """The actions, and their slopes."""
    if output == "tanh":
        actions = np.tanh(linear)
        return actions, 1 - actions**2
    actions = linear.clip(-1, 1) if output == "clipped" else linear
    return actions, (actions == linear).astype(float)


class Gradients:
    """Follows one network through a learner's updates, in order."""

    def __init__(self, network: str, loss: Loss) -> None:
        self._network, self._loss = network, loss
        self._left_over: Weights = {}

    def at(self, update: Update) -> Weights:
        loss = self._loss
        fresh = _critic(update, loss) if self._network == "critic" else _actor(update, loss)[0]
        gradient = _add(fresh, self._left_over)
        self._left_over = gradient if loss.keeps_gradient else {}
        if loss.takes_actors_gradient:
            self._left_over = _add(_actor(update, loss)[1], self._left_over)
        return gradient


def _add(gradient: Weights, other: Weights) -> Weights:
    return {name: tensor + other[name] for name, tensor in gradient.items()} if other else gradient


def _critic(update: Update, loss: Loss) -> Weights:
    batch, size = update.batch, len(update.batch.rewards)
    critic, next_critic = _critic_passes(update, loss)
    reach = loss.discount * (1 - batch.terminals if loss.heeds_terminals else np.ones(size))
    # A row for each Q(s, a), with a column for each target that it is held to.
    if loss.broadcast == "rewards":
        targets = batch.rewards + reach * next_critic[-1]
    else:
        targets = batch.rewards + reach * next_critic[-1][:, 0]
        targets = targets[None, :] if loss.broadcast else targets[:, None]
    clipped = targets.clip(loss.clip_low, loss.clip_high)
    slope = _error_slope(critic[-1] - clipped, loss).mean(axis=1, keepdims=True)
    slope *= loss.factor * size ** (loss.batch_power - 1.0)
    gradient = backward(update.before, "critic", critic, slope)[0]
    if loss.through_target and not loss.broadcast:
        slope = -slope * reach[:, None] * (clipped == targets)
        gradient = _add(gradient, backward(update.before, "critic", next_critic, slope)[0])
    return gradient


def _critic_passes(update: Update, loss: Loss) -> tuple[list[Array], list[Array]]:
    def network(name: str, source: Source) -> tuple[Weights, str]:
        weights = update.after if source == "moved" else update.before
        return weights, name if source == "online" else f"target_{name}"

    key, batch = (loss.next_actor, loss.next_critic, loss.output), update.batch
    if key not in update.passes:
        linear = forward(*network("actor", loss.next_actor), batch.next_observations)[-1]
        next_actions, _ = squash(linear, loss.output)
        update.passes[key] = (
            forward(update.before, "critic", batch.observations, batch.actions),
            forward(*network("critic", loss.next_critic), batch.next_observations, next_actions),
        )
    return update.passes[key]


def _error_slope(errors: Array, loss: Loss) -> Array:
    if loss.error == "squared":
        return 2 * errors
    if loss.error == "l1":
        return np.asarray(np.sign(errors))
    huber: Array = errors.clip(-loss.delta, loss.delta)
    return huber / loss.delta if loss.error == "smooth-l1" else huber


def _actor(update: Update, loss: Loss) -> tuple[Weights, Weights]:
    """The gradients of the actor's loss for the actor, and for the critic."""
    observations, size = update.batch.observations, len(update.batch.rewards)
    weights = update.before if loss.sees_old_critic else update.before | select(update.after, "critic")
    actor = forward(weights, "actor", observations)
    actions, action_slopes = squash(actor[-1], loss.output)
    critic = forward(weights, "critic", observations, actions)
    value_slope = np.full_like(critic[-1], -(size ** (loss.batch_power - 1.0)))
    for_critic, input_slope = backward(weights, "critic", critic, value_slope)
    penalty_slope = loss.action_l2 * 2 * actions / actions.size * float(size) ** loss.penalty_batch_power
    slope = (input_slope[:, observations.shape[1] :] + penalty_slope) * action_slopes
    return backward(weights, "actor", actor, slope)[0], for_critic
