"""The catalogue: each known way in which a DDPG update has differed, as a change of conventions."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from rlparity.ddpg.conventions import Conventions
from rlparity.ddpg.probes import USUAL_BOUNDS
from rlparity.harness.suspects import Number, Suspect, decades, optimiser_suspects

WARM_UP = Suspect(
    "lr-schedule",
    "the learning rate starts at {pace:.9g}, and is {was.pace:g} later",
    {},
    [Number("pace", ())],
)


def suspects_for(network: str, was: Conventions, moves: Sequence[int]) -> list[Suspect]:
    """`moves` holds the first updates in which a network that waits has moved."""
    if network.startswith("target_"):
        return list(_polyak(was, moves))
    own = [*_td_target(was), *_critic_loss()] if network == "critic" else list(_actor_loss(was))
    return [*own, *_either_loss(), *optimiser_suspects()]


def _polyak(was: Conventions, moves: Sequence[int]) -> Iterator[Suspect]:
    yield Suspect("target-frozen", "the weights do not move in thousands of updates", {"pace": 0.0})
    if len(moves) == 3 and moves[0] <= (period := moves[1] - moves[0]) == moves[2] - moves[1]:
        text = "the weights move every {period} updates, from update {first_move} on, not in each"
        yield Suspect("target-period", text, {"period": period, "first_move": moves[0]})
    yield Suspect("tau", "tau is reversed: {pace:g}, not {was.pace:g}", {"pace": 1 - was.pace})
    yield Suspect("tau", "tau is {pace:.9g}, not {was.pace:g}", {}, [Number("pace", decades(-3, 0))])
    yield Suspect(
        "update-order", "the Polyak step comes before the online network's", {"follows_old_weights": True}
    )


def _td_target(was: Conventions) -> Iterator[Suspect]:
    discount = Number("discount", [0.1, 0.5, 0.8, 0.9, 0.99], "linear")
    yield Suspect("discount", "the discount is {discount:.9g}, not {was.discount:g}", {}, [discount])
    yield Suspect(
        "terminals-ignored", "targets bootstrap through terminal states", {"heeds_terminals": False}
    )

    no_low, no_high = {"clip_low": -math.inf}, {"clip_high": math.inf}
    yield Suspect("target-clip", "targets are not clipped", no_low | no_high)
    yield Suspect("target-clip", "targets have no lower bound", no_low)
    yield Suspect("target-clip", "targets have no upper bound", no_high)
    low, high = (was.clip_low, was.clip_high) if math.isfinite(was.clip_low) else USUAL_BOUNDS
    bounds = list(low + (high - low) * np.linspace(-0.4, 1.4, 10))
    for name, which in (("clip_low", "lower"), ("clip_high", "upper")):
        text = f"the targets' {which} bound is {{{name}:.9g}}, not {{was.{name}:g}}"
        yield Suspect("target-clip", text, {}, [Number(name, bounds, "linear")])

    yield Suspect("target-not-detached", "targets come from the online actor", {"next_actor": "online"})
    for actor, text in (("target", "the online critic"), ("online", "both online networks")):
        online = {"next_critic": "online", "next_actor": actor}
        yield Suspect("target-not-detached", f"targets come from {text}", online)
        yield Suspect(
            "target-not-detached",
            f"targets come from {text} and carry gradient",
            online | {"through_target": True},
        )
    moved = {"next_actor": "moved", "next_critic": "moved"}
    yield Suspect("update-order", "targets are computed after the Polyak step", moved)


def _critic_loss() -> Iterator[Suspect]:
    yield Suspect(
        "loss-broadcast",
        "each value is held to every target of the batch: (n, 1) minus (n,)",
        {"broadcast": "targets"},
    )
    yield Suspect(
        "loss-broadcast",
        "each value is held to every reward of the batch: (n,) plus (n, 1)",
        {"broadcast": "rewards"},
    )
    delta = [Number("delta", decades(-1, 1, each=2))]
    yield Suspect("critic-loss", "the loss is the absolute error (L1)", {"error": "l1"})
    yield Suspect("critic-loss", "the loss is Huber's, with delta {delta:.9g}", {"error": "huber"}, delta)
    yield Suspect(
        "critic-loss", "the loss is smooth L1, with beta {delta:.9g}", {"error": "smooth-l1"}, delta
    )
    yield Suspect("loss-reduction", "the loss is halved (as if epsilon were doubled)", {"factor": 0.5})
    yield Suspect("loss-reduction", "the loss is a sum, not a mean", {"batch_power": 1})
    yield Suspect("loss-reduction", "the loss is divided by the batch size twice", {"batch_power": -1})
    leak = {"takes_actors_gradient": True}
    yield Suspect("stale-gradients", "the gradient of the actor's loss leaks into the next update", leak)
    yield Suspect(
        "stale-gradients",
        "gradients are never zeroed, those of the actor's loss included",
        leak | {"keeps_gradient": True},
    )


def _actor_loss(was: Conventions) -> Iterator[Suspect]:
    yield Suspect("action-l2", "the action penalty is missing", {"action_l2": 0.0})
    weight = Number("action_l2", decades(-2, 1))
    yield Suspect("action-l2", "the action penalty is {action_l2:.9g}, not {was.action_l2:g}", {}, [weight])
    yield Suspect("update-order", "the loss uses the critic from before its step", {"sees_old_critic": True})
    for power, text in ((1, "a sum, not a mean"), (-1, "divided by the batch size twice")):
        yield Suspect(
            "loss-reduction", f"the loss is {text}", {"batch_power": power, "penalty_batch_power": power}
        )
        if was.action_l2:
            yield Suspect("loss-reduction", f"the value in the loss is {text}", {"batch_power": power})


def _either_loss() -> Iterator[Suspect]:
    yield Suspect("stale-gradients", "gradients are never zeroed", {"keeps_gradient": True})
    yield Suspect("output-activation", "the loss uses actions that are not squashed", {"output": "linear"})
    yield Suspect("output-activation", "the loss uses clipped actions, not tanh", {"output": "clipped"})
