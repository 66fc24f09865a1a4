"""The known ways in which DDPG's update differs: a setting for each, its effect, and its cause."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Literal, Self

import numpy as np

from rlparity.algorithms.ddpg.contract import Spec, Update
from rlparity.algorithms.networks import (
    Entries,
    Weights,
    all_entries,
    backward,
    forward,
    gradients_at,
    pick,
    select,
    shaped_like,
)
from rlparity.core.records import Array
from rlparity.explain.optimiser import Optimiser, OptimiserState, optimiser_candidates
from rlparity.explain.search import Candidate, FittedNumber, decades
from rlparity.explain.targets import averaged

USUAL_BOUNDS = (-50.0, 0.0)  # where a learner would clip targets though the config does not

Output = Literal["tanh", "linear", "clipped"]
Source = Literal["target", "online", "moved"]  # moved: the target after this update's Polyak step

WARM_UP = Candidate(
    "lr-schedule",
    "the learning rate starts at {rate:.9g}, and is {was.rate:g} later",
    {},
    [FittedNumber("rate", ())],
)


@dataclass(frozen=True, kw_only=True)
class Loss:
    """All that decides a network's gradient."""

    discount: float
    clip_low: float
    clip_high: float
    action_l2: float
    output: Output = "tanh"
    heeds_terminals: bool = True
    next_actor: Source = "target"
    next_critic: Source = "target"
    through_target: bool = False
    broadcast: Literal["targets", "rewards"] | None = None
    error: Literal["squared", "huber", "smooth-l1", "l1"] = "squared"
    delta: float = 1.0
    factor: float = 1.0
    batch_power: int = 0  # the loss is times the batch size to this power
    penalty_batch_power: int = 0
    sees_old_critic: bool = False
    keeps_gradient: bool = False
    takes_actors_gradient: bool = False

    def without_bend(self) -> Self | None:
        """The squared loss that Huber's or smooth L1 is, as long as no error reaches `delta`."""
        factor = {"huber": 0.5, "smooth-l1": 0.5 / self.delta}.get(self.error)
        return replace(self, error="squared", factor=self.factor * factor) if factor else None


@dataclass(frozen=True, kw_only=True)
class Conventions(Loss, Optimiser):
    """One network's. The defaults, with a spec's numbers, are the reference. A target's `rate` is its tau."""

    follows_old_weights: bool = False
    period: int = 1  # a target moves in every so many updates,
    first_move: int = 1  # from this one on

    @classmethod
    def reference(cls, spec: Spec, network: str) -> Self:
        low, high = spec.target_clip or (-math.inf, math.inf)
        return cls(
            discount=spec.discount,
            clip_low=low,
            clip_high=high,
            action_l2=spec.action_l2,
            rate=spec.rate(network),
        )


def polyak_step(update: Update, entries: Entries, conventions: Conventions) -> Array:
    online = update.before if conventions.follows_old_weights else update.after
    target = pick(update.before, entries)
    towards = pick(online, {name.removeprefix("target_"): indices for name, indices in entries.items()})
    is_due = (update.count - conventions.first_move) % conventions.period == 0
    return averaged(target, towards, is_due * conventions.rate)


class Variant:
    """Predicts the whole of one network, through a learner's updates in order."""

    def __init__(self, network: str, conventions: Conventions) -> None:
        self._network, self._conventions = network, conventions
        self._gradients, self._optimiser = GradientFollower(network, conventions), OptimiserState(conventions)

    def follow(self, update: Update) -> Weights:
        tensors = select(update.before, self._network)
        entries = all_entries(tensors)
        if self._network.startswith("target_"):
            flat = polyak_step(update, entries, self._conventions)
        else:
            flat = self._optimiser.step(gradients_at(entries, tensors, self._gradients.at(update)))[0]
        return shaped_like(tensors, flat)


def squash(linear: Array, output: Output) -> tuple[Array, Array]:
    """The actions, and their derivatives."""
    if output == "tanh":
        actions = np.tanh(linear)
        return actions, 1 - actions**2
    actions = linear.clip(-1, 1) if output == "clipped" else linear
    return actions, (actions == linear).astype(float)


class GradientFollower:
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
    upstream = _error_gradient(critic[-1] - clipped, loss).mean(axis=1, keepdims=True)
    upstream *= loss.factor * size ** (loss.batch_power - 1.0)
    gradient = backward(update.before, "critic", critic, upstream)[0]
    if loss.through_target and not loss.broadcast:
        upstream = -upstream * reach[:, None] * (clipped == targets)
        gradient = _add(gradient, backward(update.before, "critic", next_critic, upstream)[0])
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


def _error_gradient(errors: Array, loss: Loss) -> Array:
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
    actions, derivatives = squash(actor[-1], loss.output)
    critic = forward(weights, "critic", observations, actions)
    at_values = np.full_like(critic[-1], -(size ** (loss.batch_power - 1.0)))
    for_critic, at_inputs = backward(weights, "critic", critic, at_values)
    of_penalty = loss.action_l2 * 2 * actions / actions.size * float(size) ** loss.penalty_batch_power
    upstream = (at_inputs[:, observations.shape[1] :] + of_penalty) * derivatives
    return backward(weights, "actor", actor, upstream)[0], for_critic


def candidates_for(network: str, was: Conventions, moves: Sequence[int]) -> list[Candidate]:
    """`moves` holds the first updates in which a network that waits has moved."""
    if network.startswith("target_"):
        return list(_polyak(was, moves))
    own = [*_td_target(was), *_critic_loss()] if network == "critic" else list(_actor_loss(was))
    return [*own, *_either_loss(), *optimiser_candidates()]


def _polyak(was: Conventions, moves: Sequence[int]) -> Iterator[Candidate]:
    yield Candidate("target-frozen", "the weights do not move in thousands of updates", {"rate": 0.0})
    if len(moves) == 3 and moves[0] <= (period := moves[1] - moves[0]) == moves[2] - moves[1]:
        text = "the weights move every {period} updates, from update {first_move} on, not in each"
        yield Candidate("target-period", text, {"period": period, "first_move": moves[0]})
    yield Candidate("tau", "tau is reversed: {rate:g}, not {was.rate:g}", {"rate": 1 - was.rate})
    yield Candidate("tau", "tau is {rate:.9g}, not {was.rate:g}", {}, [FittedNumber("rate", decades(-3, 0))])
    yield Candidate(
        "update-order", "the Polyak step comes before the online network's", {"follows_old_weights": True}
    )


def _td_target(was: Conventions) -> Iterator[Candidate]:
    discount = FittedNumber("discount", [0.1, 0.5, 0.8, 0.9, 0.99], "linear")
    yield Candidate("discount", "the discount is {discount:.9g}, not {was.discount:g}", {}, [discount])
    yield Candidate(
        "terminals-ignored", "targets bootstrap through terminal states", {"heeds_terminals": False}
    )

    no_low, no_high = {"clip_low": -math.inf}, {"clip_high": math.inf}
    yield Candidate("target-clip", "targets are not clipped", no_low | no_high)
    yield Candidate("target-clip", "targets have no lower bound", no_low)
    yield Candidate("target-clip", "targets have no upper bound", no_high)
    low, high = (was.clip_low, was.clip_high) if math.isfinite(was.clip_low) else USUAL_BOUNDS
    bounds = list(low + (high - low) * np.linspace(-0.4, 1.4, 10))
    for name, which in (("clip_low", "lower"), ("clip_high", "upper")):
        text = f"the targets' {which} bound is {{{name}:.9g}}, not {{was.{name}:g}}"
        yield Candidate("target-clip", text, {}, [FittedNumber(name, bounds, "linear")])

    yield Candidate("target-not-detached", "targets come from the online actor", {"next_actor": "online"})
    for actor, text in (("target", "the online critic"), ("online", "both online networks")):
        online = {"next_critic": "online", "next_actor": actor}
        yield Candidate("target-not-detached", f"targets come from {text}", online)
        yield Candidate(
            "target-not-detached",
            f"targets come from {text} and carry gradient",
            online | {"through_target": True},
        )
    moved = {"next_actor": "moved", "next_critic": "moved"}
    yield Candidate("update-order", "targets are computed after the Polyak step", moved)


def _critic_loss() -> Iterator[Candidate]:
    yield Candidate(
        "loss-broadcast",
        "each value is held to every target of the batch: (n, 1) minus (n,)",
        {"broadcast": "targets"},
    )
    yield Candidate(
        "loss-broadcast",
        "each value is held to every reward of the batch: (n,) plus (n, 1)",
        {"broadcast": "rewards"},
    )
    delta = [FittedNumber("delta", decades(-1, 1, each=2))]
    yield Candidate("critic-loss", "the loss is the absolute error (L1)", {"error": "l1"})
    yield Candidate("critic-loss", "the loss is Huber's, with delta {delta:.9g}", {"error": "huber"}, delta)
    yield Candidate(
        "critic-loss", "the loss is smooth L1, with beta {delta:.9g}", {"error": "smooth-l1"}, delta
    )
    yield Candidate("loss-reduction", "the loss is halved (as if epsilon were doubled)", {"factor": 0.5})
    yield Candidate("loss-reduction", "the loss is a sum, not a mean", {"batch_power": 1})
    yield Candidate("loss-reduction", "the loss is divided by the batch size twice", {"batch_power": -1})
    leak = {"takes_actors_gradient": True}
    yield Candidate("stale-gradients", "the gradient of the actor's loss leaks into the next update", leak)
    yield Candidate(
        "stale-gradients",
        "gradients are never zeroed, those of the actor's loss included",
        leak | {"keeps_gradient": True},
    )


def _actor_loss(was: Conventions) -> Iterator[Candidate]:
    yield Candidate("action-l2", "the action penalty is missing", {"action_l2": 0.0})
    weight = FittedNumber("action_l2", decades(-2, 1))
    yield Candidate("action-l2", "the action penalty is {action_l2:.9g}, not {was.action_l2:g}", {}, [weight])
    yield Candidate(
        "update-order", "the loss uses the critic from before its step", {"sees_old_critic": True}
    )
    for power, text in ((1, "a sum, not a mean"), (-1, "divided by the batch size twice")):
        yield Candidate(
            "loss-reduction", f"the loss is {text}", {"batch_power": power, "penalty_batch_power": power}
        )
        if was.action_l2:
            yield Candidate("loss-reduction", f"the value in the loss is {text}", {"batch_power": power})


def _either_loss() -> Iterator[Candidate]:
    yield Candidate("stale-gradients", "gradients are never zeroed", {"keeps_gradient": True})
    yield Candidate("output-activation", "the loss uses actions that are not squashed", {"output": "linear"})
    yield Candidate("output-activation", "the loss uses clipped actions, not tanh", {"output": "clipped"})
