"""Does all that a script trains, and the way in which it acts, lead to more reward?

Each link has a sign: from the rewards to a head, from a critic to its actor, and from a head to the action.
A critic of costs whose actor lowers it is sound, so only the product of the signs counts.
"""

from collections.abc import Iterator, Mapping

import numpy as np
from scipy.special import softmax

from rlparity.formulas.actions.acting import Choice
from rlparity.formulas.actions.gaussian import Gaussian
from rlparity.formulas.measured import Measured
from rlparity.formulas.td.loss import NextValue
from rlparity.inspection.credit import UNREWARDED, unchecked
from rlparity.inspection.findings import Gap, Outcome, between, fault
from rlparity.inspection.where import loss_sites
from rlparity.probe.sites import Site
from rlparity.probe.storage import Array
from rlparity.tracing.trace import load
from rlparity.training.layers import NEAR, Layer, Network, kernel_sketch
from rlparity.training.passes import Pass, gradient_at_action, uses_of

SIGNIFICANT = 3.0  # standard errors
# By whether a script prefers high values or low ones. A Q network's own value is its largest.
WORST_ACTION = {1: NextValue.SMALLEST_OVER_ACTIONS, -1: NextValue.OWN}
Signs = Mapping[Layer, int]  # of the heads that learn from rewards


def descent(side: Measured, network: Network) -> int:
    """Returns -1 if the optimiser climbs the gradient that the loss sends into a network."""
    passes = [*side.model.all_passes("value", network), *side.model.all_passes("policy", network)]
    for use in uses_of(one for one in passes if not one.fed_by and not one.update.provoked):
        kernel = use.layer.kernel if use.layer.design.kind == "dense" and use.layer in network.heads else None
        if kernel and use.call.differentiated and (step := kernel.steps[0])[0] in use.within.update.steps:
            slope, move = load(use.call.input).T @ use.call.gradient(), load(step[1].new) - load(step[1].old)
            return -1 if np.vdot(slope, move) > np.linalg.norm(slope) * np.linalg.norm(move) / 4 else 1
    return 1


def aims(side: Measured, signs: Signs) -> Iterator[Outcome]:
    checked = {head.network for head in signs}
    for network in side.model.networks:
        passes = [
            one for one in side.model.all_passes("policy", network) if one.feeds and not one.update.provoked
        ]
        critics = [
            sign
            for one in passes[:1]
            for fed in one.feeds
            for use in fed.heads
            if (sign := signs.get(use.layer))
        ]
        if critics and (climb := _climb(side, passes)):
            checked.add(network)
            if climb * critics[0] < 0:
                explanation = "moves its actions to where the critic expects less reward"
                subject = f"the loss of {network.name}"
                yield fault("loss", subject, "against-reward", explanation, loss_sites(side, passes[0]))
    for network in side.model.networks:
        if network.tensors and network not in checked:
            yield unchecked(network, UNREWARDED)
    for network in side.model.parameters:
        is_alpha = side.stochastic and network.parameters[0] is side.stochastic.log_alpha
        if not (is_alpha and side.temperature and side.temperature.formula.weight > 0):
            yield unchecked(network, "it is no known loss of α")
    yield from _acting(side, signs)


def _climb(side: Measured, passes: list[Pass]) -> int:
    """Returns 1 if an actor's step goes up its critics' slope, -1 if down, and 0 if that cannot be told."""
    gradients = [use.call.gradient() for one in passes for critic in one.feeds for use in critic.heads]
    # Several entries are a distribution's atoms or quantiles, of which the later ones stand for more.
    pushes = np.concatenate([-own @ np.linspace(0.1, 1, own.shape[1] + 1)[1:] for own in gradients])
    if not pushes.any() or abs(pushes.sum()) < 0.9 * np.abs(pushes).sum():
        return 0
    # A script may take the critic's slope by itself, and turn its sign on the way into the actor.
    at_action, at_head = gradient_at_action(passes[0]), passes[0].heads[0].call.gradient()
    is_turned = at_action is not None and at_action[0].shape == at_head.shape and not side.stochastic
    if is_turned and at_action is not None:
        is_turned = (
            np.vdot(at_action[0], at_head) < -np.linalg.norm(at_action[0]) * np.linalg.norm(at_head) / 2
        )
    return int(np.sign(pushes.sum())) * (-1 if is_turned else 1) * descent(side, passes[0].network)


def _acting(side: Measured, signs: Signs) -> Iterator[Outcome]:
    choices = side.acting.by_policy
    called = [layer for one in choices[-1:] for layer in one.calls if layer in layer.network.heads]
    head = side.acting.head or max(called, key=lambda layer: layer.shape[1], default=None)
    choices = [one for one in choices if head in one.calls]
    preference = _preference(side, head, choices) if head and choices else 0
    if head is None or not preference:
        reason = "its actions follow no network that it trains"
        if not side.acting.by_policy:
            reason = f"it called no network for any of {len(side.experience):,} actions. Shorten its warm-up"
        yield Gap("acting", f"How the script acts was not checked: {reason}.")
        return
    where = between(choices[-1].calls[head].site, choices[-1].site)
    name, fit = head.network.name, side.value_losses.get(head.network)
    is_discrete = side.experience.environment.choices is not None
    if preference < 0 and not is_discrete:
        explanation = f"takes the opposite of the action that {name} is trained to give"
        yield fault("acting", "the action taken", "against-reward", explanation, where)
    elif preference < 0 < signs.get(head, 0):
        explanation = f"prefers the actions for which {name} expects less reward"
        yield fault("acting", "the action taken", "against-reward", explanation, where)
    elif signs.get(head, 0) < 0 < preference:
        yield _in_the_loss(side, head, "makes an action less likely, the more reward it gave")
    elif is_discrete and fit and fit.formula.next_value is WORST_ACTION[preference]:
        yield _in_the_loss(side, head, "bootstraps from the next action that it values least")
    yield from _acting_copies(side, head, choices, where)


def _in_the_loss(side: Measured, head: Layer, explanation: str) -> Outcome:
    where = loss_sites(side, side.model.all_passes("value", head.network)[0])
    return fault("loss", f"the loss of {head.network.name}", "against-reward", explanation, where)


def _acting_copies(side: Measured, head: Layer, choices: list[Choice], where: Site) -> Iterator[Outcome]:
    """A script may act with a copy, which is then to follow the network that it trains."""
    calls = [one.calls[head] for one in choices if one.calls[head].order > side.trace.steps[0].order]
    if (
        head.kernel
        and head.kernel.moved
        and len(calls) > 1
        and len({kernel_sketch(one).tobytes() for one in calls}) == 1
    ):
        if head.distance(calls[-1]) > NEAR:
            explanation = (
                f"acts with weights that are not those of {head.network.name}, and never changes them"
            )
            yield fault(
                "acting", "the weights that choose the action", "untrained-parameter", explanation, where
            )
        elif not head.is_online(calls[-1]):
            yield Gap(
                "acting",
                f"The script acts with a copy of {head.network.name} that was not seen to follow it.",
            )


def _preference(side: Measured, head: Layer, choices: list[Choice]) -> int:
    """Returns 1 if the script takes the actions with the higher outputs, -1 if the lower, and otherwise 0."""
    count, actions = side.experience.environment.choices, np.array([one.action for one in choices])
    if side.acting.discrete_rule:
        return 1
    if side.exploration:
        rule = side.exploration.formula
        slopes = np.multiply(rule.scale, rule.mean_scale if isinstance(rule, Gaussian) else 1)
        return -1 if (slopes < 0).any() and critics_get_the_actions(side) else 1
    outputs = np.array([one.output(head) for one in choices])
    provoked = np.array([one.calls[head].provoked for one in choices])
    if not count:
        if outputs.shape[1] < actions.shape[1] or provoked.sum() < 2:
            return 0
        own, taken = (
            part[provoked] - part[provoked].mean(axis=0)
            for part in (np.tanh(outputs[:, : actions.shape[1]]), actions)
        )
        if min(map(_score, (own * taken).T)) < -SIGNIFICANT and critics_get_the_actions(side):
            return -1
        return int(abs(_score((own * taken).ravel())) > SIGNIFICANT)
    if outputs.shape[1] % count:
        return 0
    atoms = outputs.reshape(len(choices), count, -1)
    scores = []
    for worth in (atoms.mean(axis=2), softmax(atoms, axis=2) @ np.arange(atoms.shape[2])):
        lead = worth[np.arange(len(worth)), actions[:, 0].astype(int)] - worth.mean(axis=1)
        scores += [_score(lead[provoked]), _score(np.sign(lead[provoked]))]
    best = max(scores, key=abs)
    return int(np.sign(best)) if abs(best) > SIGNIFICANT else 0


def critics_get_the_actions(side: Measured) -> bool:
    """Says whether critics learn from the environment's actions. Otherwise those may have either sign."""
    is_action = side.batches.labels >= side.experience.observation.shape[1]
    return bool(side.model.all_passes("policy") and is_action.any())


def _score(values: Array) -> float:
    """Returns how many standard errors their sum lies from that of values with random signs."""
    return float(values.sum() / (np.linalg.norm(values) or 1))
