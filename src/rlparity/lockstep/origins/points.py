"""The points of a recorded run at which a difference can show."""

import math
from collections.abc import Iterable

from rlparity.formulas.actions.acting import Choice
from rlparity.formulas.measured import Measured
from rlparity.formulas.targets import Target
from rlparity.inspection.origin import Point
from rlparity.probe.sites import Site, shared_frames
from rlparity.tracing.trace import Call, Step
from rlparity.training.layers import Layer
from rlparity.training.passes import uses_of
from rlparity.training.updates import Update

FIRST_UPDATES = 4  # in which a delayed network takes a step too
Moments = frozenset[tuple[int, int]]


def moments_of(*updates: Update) -> Moments:
    """These last until after their steps, which is when targets are moved."""
    return frozenset(
        (step.tick, step.index + done) for update in updates for step in update.steps for done in (0, 1)
    )


def _moments_while_acting(side: Measured, tick: int, steps: Iterable[Step]) -> Moments:
    """A vector environment's actions are all chosen before its first slot steps."""
    count = sum(1 for _ in steps)
    return frozenset((tick - slot, count) for slot in range(len(side.timeline.training)))


def _moments_of_call(side: Measured, call: Call) -> Moments:
    if update := next((update for update in side.model.window if call in update.calls), None):
        return moments_of(update)
    return _moments_while_acting(
        side, call.tick, (step for step in side.trace.steps if step.order < call.order)
    )


def set_at(side: Measured, site: Site) -> Point:
    """Serves a setting that no tap sees in use, and so is looked for among all the script's numbers."""
    return Point(site, moments=moments_of(side.timeline.updates[0]) if side.timeline.updates else frozenset())


def made_at(side: Measured, layer: Layer) -> Point:
    """A target is made by copying, and Flax makes a layer where it calls it."""
    uses = uses_of([*side.model.all_passes("value"), *side.model.all_passes("policy")])
    call = next((use.call for use in uses if use.layer is layer), layer.first_call)
    return Point(call.made_at or call.site)


def handed_over_at(side: Measured, site: Site) -> Site:
    """Leaves out the innermost calls, as far as other callers of the layer share them."""
    others = [other for other in side.trace.sites if other[-1:] == site[-1:] and other != site]
    shared = max((shared_frames(other[::-1], site[::-1]) for other in others), default=0)
    return site[: max(len(site) - shared, 1)]


def at_call(side: Measured, call: Call) -> Point:
    call = call.members[-1] if call.members else call
    return Point(handed_over_at(side, call.site), (f"call {call.index}",), _moments_of_call(side, call))


def at_gradient(side: Measured, call: Call) -> Point:
    site = call.gradients[0].site if call.gradients else call.site
    return Point(site, (f"gradient {(call.members or [call])[0].index}",), _moments_of_call(side, call))


def at_batch(side: Measured) -> Point:
    return at_call(side, next(iter(side.batches.anchors.values())).uses[0].call)


def at_all_inputs(side: Measured, site: Site) -> Point:
    passes = side.model.passes[side.model.window[0]]
    return Point(
        site, tuple(f"call {one.uses[0].call.index}" for one in passes), moments_of(passes[0].update)
    )


def at_its_move(side: Measured, target: Target) -> Point:
    """No tap sees a target move, but the code that moves it is the one that uses tau."""
    call = target.first_pass.uses[0].call
    size = math.prod(next(iter(call.design.trainable.values())))
    return Point(
        handed_over_at(side, call.site),
        moments=moments_of(*side.timeline.updates[:FIRST_UPDATES]),
        move=(target.averaging.formula.tau, size) if target.averaging else None,
    )


def at_step(side: Measured, step: Step) -> Point:
    """Leads back to the loss of a parameter, between which and its step there is no tap."""
    update = next(update for update in side.timeline.updates if step in update.steps)
    return Point(step.site, (f"step {step.index}",), moments_of(update))


def at_action(side: Measured, choice: Choice) -> Point:
    steps = (step for step in side.trace.steps if step.tick <= choice.tick)
    return Point(choice.site, (f"tick {choice.tick}",), _moments_while_acting(side, choice.tick, steps))


def when_it_acts(side: Measured, choice: Choice) -> Point:
    marks = (
        *(f"draw {draw.index}" for draw in choice.draws),
        *(f"call {call.index}" for call in choice.calls.values()),
    )
    site = choice.draws[0].site[:1] if choice.draws else choice.site
    return Point(site, marks, at_action(side, choice).moments, by_conditions=True)


def when_it_updates(side: Measured) -> Point:
    updates = side.timeline.updates[:FIRST_UPDATES]
    return Point(updates[0].steps[0].site[:1], ("step",), moments_of(*updates), by_conditions=True)
