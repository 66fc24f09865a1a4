"""SAC's entropy terms."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from rlparity.formulas.entries import NO_FIT, Worded
from rlparity.formulas.measured import Measured
from rlparity.formulas.sac.entropy import describe_entropy_weight
from rlparity.formulas.terms import Term
from rlparity.probe.storage import Array
from rlparity.training.passes import Pass, linked, uses_of

SATURATED = 0.99  # of the largest action
SHAPE_LOG_PROB = ("entropy-term", "log-std-bounds", "output-activation", "action-scale")


def terms(side: Measured) -> Iterator[Term]:
    for network in side.policy_losses if side.stochastic else ():
        passes = [one for one in side.model.all_passes("policy", network) if one.feeds]
        fit = side.actor_entropy
        yield Term(
            name="actor",
            network=network,
            passes=passes,
            uses=[use for one in passes for use in one.heads],
            fit=fit,
            recipe={"entropy": entropy_entry(fit.formula.alpha, fit.formula.weight) if fit else NO_FIT},
            gradient="its gradient at the actor's output",
            shaped_by=("forward", "batch", "target-aggregation", *SHAPE_LOG_PROB),
            steady_rows=partial(steady_rows, side),
        )
    for network in () if side.on_policy else side.model.parameters:
        loss = side.temperature
        recipe = {"target_entropy": loss.formula.target_entropy} if loss else {"error": NO_FIT}
        yield Term(name="temperature", network=network, passes=(), uses=(), fit=loss, recipe=recipe)


def entropy_entry(alpha: str, weight: float) -> Worded:
    return Worded(describe_entropy_weight(alpha, weight), alpha=alpha if weight else None, weight=weight)


def steady_rows(side: Measured, one: Pass) -> Array:
    """Where tanh saturates or σ is tiny, float32 rounds log π too much for lockstep."""
    if side.stochastic is None or one.update.provoked:
        return np.array([side.stochastic is None])
    head, role = side.stochastic.head, "target" if one.role == "value" else one.role
    for use in uses_of(other for other in side.model.passes[one.update] if other.role == role):
        if use.call.rows == one.rows and any(source.layer is head for source, _ in use.sources):
            size = np.abs(linked(use, head)[1])
            return np.asarray((size < SATURATED * size.max()).all(axis=1))
    return np.ones(1, bool)
