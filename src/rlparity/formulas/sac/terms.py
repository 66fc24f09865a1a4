"""SAC's entropy terms."""

from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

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
            rival=partial(rival, side),
        )
    for network in () if side.on_policy else side.model.parameters:
        loss = side.temperature
        recipe = {"target_entropy": loss.formula.target_entropy} if loss else {"error": NO_FIT}
        yield Term(name="temperature", network=network, passes=(), uses=(), fit=loss, recipe=recipe)


def entropy_entry(alpha: str, weight: float) -> Worded:
    return Worded(describe_entropy_weight(alpha, weight), alpha=alpha if weight else None, weight=weight)


def rival(side: Measured, cause: str | None, values: Mapping[str, Any]) -> str | None:
    """A mean over the action's dimensions is a sum with a smaller α. Only the loss of α tells them apart."""
    size = side.experience.action.shape[1]
    weights = values.get("entropy_weight") or values.get("weight") or (1, 1)
    if cause == "log-prob-reduction" and side.log_prob and side.log_prob.averaged != side.averages_log_prob:
        return "or that side divides α by the action's size"
    if (
        cause == "entropy-term"
        and "alpha" not in values  # no mean turns a learnt α into a fixed one
        and size > 1
        and side.stochastic
        and np.isclose(max(weights), size * min(weights))
    ):
        return "or one side averages log-probabilities over the action's dimensions"
    return None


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
