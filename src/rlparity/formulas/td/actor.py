"""Gathers the gradients of an actor's loss, and hands them to the fits."""

from collections.abc import Mapping

import numpy as np

from rlparity.explain.fits import Fit, changed
from rlparity.formulas.actions.fitting import Rule
from rlparity.formulas.actions.links import ActionRule, Penalty, fit_penalty
from rlparity.formulas.observed import Observed
from rlparity.formulas.td.loss import PolicyLoss, fit_policy_loss
from rlparity.tracing.trace import load
from rlparity.training.layers import Layer, Network
from rlparity.training.passes import Role, gradient_at_action, uses_of


def policy_losses(side: Observed) -> dict[Network, Fit[PolicyLoss] | None]:
    """Fits what each actor makes of the values of the critics that it feeds."""
    fits = {}
    for network in side.model.networks:
        passes = [one for one in side.model.all_passes("policy", network) if one.feeds]
        if not passes:
            continue
        critics = [[other.uses[-1].call for other in one.feeds] for one in passes]
        alike = {(call.rows, call.shape[1], len(calls)) for calls in critics for call in calls} == {
            (passes[0].rows, 1, len(critics[0]))
        }
        by_critic = list(zip(*critics, strict=False))
        values = (
            [np.array([load(call.output)[:, 0] for call in calls]) for calls in by_critic] if alike else []
        )
        gradients = (
            [np.array([call.gradient()[:, 0] for call in calls]) for calls in by_critic] if alike else []
        )
        fits[network] = fit_policy_loss(values, gradients, side.precision) if alike else None
    return fits


def penalty(
    side: Observed,
    network: Network,
    links: Mapping[tuple[Role, Layer], Rule | None],
    loss: Fit[PolicyLoss] | None,
) -> Fit[Penalty] | None:
    passes = [one for one in side.model.all_passes("policy", network) if one.feeds and len(one.heads) == 1]
    fed = [use.layer for one in passes[:1] for use in uses_of(one.feeds)]
    rule = next(filter(None, (links.get(("policy", layer)) for layer in fed)), None)
    if rule is None or not isinstance(rule.formula, ActionRule) or rule.formula.draws:
        return None
    parts = []
    for one in passes:
        if (upstream := gradient_at_action(one)) is None:
            return None
        parts.append((load(one.heads[0].call.output).astype(float), one.heads[0].call.gradient(), *upstream))
    output, gradient, passed, size = map(np.concatenate, zip(*parts, strict=True))
    if output.shape != passed.shape:
        return None
    fit = fit_penalty(rule.formula, output, gradient, passed, size, parts[0][0].size, side.precision)
    scale, weight = float(np.mean(rule.formula.scale)), loss.formula.weight if loss else 1.0
    return fit and Fit(changed(fit.formula, action_scale=scale, loss_weight=weight), fit.holds)
