"""Gathers what one script did between its layers, and hands that to the fits."""

from collections.abc import Sequence

import numpy as np

from rlparity.explain.fits import Fit
from rlparity.formulas.actions.acting import noise_candidates
from rlparity.formulas.actions.gaussian import Gaussian
from rlparity.formulas.actions.links import ActionRule, Actions, Activation, fit_actions, fit_activation
from rlparity.formulas.observed import Observed
from rlparity.formulas.sac.policy import StochasticPolicy
from rlparity.training.layers import Layer
from rlparity.training.passes import COMPARED_ROLES, Pass, Role, Use, linked, uses_of

FITTED_ROWS, FITTED_COLUMNS = 4, 2048  # every so many rows of a link, and at most so many columns

Rule = Fit[ActionRule] | Fit[Gaussian]  # from a network's outputs to an action


def _ends(passes: Sequence[Pass]) -> list[Pass]:
    """Returns the first ones, and the last ones, which were provoked."""
    return [*passes[:2], *passes[2:][-2:]]


def gaussian_policy(side: Observed) -> StochasticPolicy | None:
    """Returns the policy of continuous actions, taken as a Gaussian."""
    uses = uses_of(side.model.all_passes("policy"))
    feeding = (source.layer for use in uses for source, _ in use.sources if source.within is not use.within)
    head = next(feeding, side.acting.head)
    is_continuous = side.experience.environment.choices is None
    return StochasticPolicy(side.model, side.acting, head, side.precision) if head and is_continuous else None


def activations(side: Observed) -> dict[tuple[Layer, Layer], Fit[Activation] | None]:
    """Fits the function between each layer and its parent."""
    fits: dict[tuple[Layer, Layer], Fit[Activation] | None] = {}
    for layer in side.model.layers:
        passes = [
            one for role in COMPARED_ROLES for one in _ends(side.model.all_passes(role, layer.network))
        ] or side.model.all_passes("other", layer.network)[:32]
        uses = [use for use in uses_of(passes) if use.layer is layer]
        for parent, link in layer.parents:
            fits[layer, parent] = None if link.pooled else activation(side, uses, parent)
    return fits


def activation(side: Observed, uses: Sequence[Use], parent: Layer) -> Fit[Activation] | None:
    pairs = [linked(use, parent) for use in uses if any(source.layer is parent for source, _ in use.sources)]
    if not pairs or pairs[0][0].shape != pairs[0][1].shape:
        return None
    output, used = (
        np.concatenate([pair[part][::FITTED_ROWS, :FITTED_COLUMNS] for pair in pairs]) for part in (0, 1)
    )
    rates = sorted({draw.span for draw in side.trace.draws if draw.kind == "dropout"})
    return fit_activation(output, used, side.precision, rates)


def action_links(side: Observed, policy: StochasticPolicy | None) -> dict[tuple[Role, Layer], Rule | None]:
    """Fits the way from one network's output into a layer of another."""
    grouped: dict[tuple[Role, Layer], list[tuple[Use, Use]]] = {}
    for use in uses_of([*side.model.all_passes("target"), *side.model.all_passes("policy")]):
        for source, _ in use.sources:
            if source.within is not use.within:
                grouped.setdefault((use.within.role, use.layer), []).append((use, source))
    fits: dict[tuple[Role, Layer], Rule | None] = {}
    for key, links in grouped.items():
        pairs = [linked(use, source.layer) for use, source in links]
        noises = [
            noise_candidates(use.within.update.draws, pair[0].shape)
            for (use, _), pair in zip(links, pairs, strict=True)
        ]
        draws = {
            name: np.concatenate([noise[name] for noise in noises])
            for name in noises[0]
            if all(name in noise for noise in noises)
        }
        output, action = map(np.concatenate, zip(*pairs, strict=True))
        drawn = policy and policy.into_critics(key[0])
        fits[key] = drawn or fit_actions(Actions(output, action, draws), side.precision)
    return fits
