"""From the same outputs, does the loss send the same gradient back into each layer?"""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from rlparity.core.records import Array
from rlparity.explain.fits import number
from rlparity.formulas.families import loss_terms
from rlparity.formulas.settings import Unlike, unlike, unlike_settings
from rlparity.formulas.targets import is_a_copy
from rlparity.formulas.terms import Term
from rlparity.inspection.origin import Point
from rlparity.lockstep.evidence import Evidence, Seen, common_factor, within
from rlparity.lockstep.origins import points
from rlparity.lockstep.quantities import Basis, Earlier, Quantity
from rlparity.lockstep.stages.environment import other_rewards
from rlparity.tracing.trace import load
from rlparity.training.layers import Layer
from rlparity.training.passes import Pass, Use

FAULTY_BUFFERS = ("unwritten-slot", "aliased-observation", "future-index")


def from_rewards(evidence: Evidence, earlier: Earlier) -> Iterator[Quantity]:
    return _terms(evidence, earlier, has_rewards=True)


def from_critics(evidence: Evidence, earlier: Earlier) -> Iterator[Quantity]:
    return _terms(evidence, earlier, has_rewards=False)


def _terms(evidence: Evidence, earlier: Earlier, has_rewards: bool) -> Iterator[Quantity]:
    twins = dict([*evidence.pairing.comparable_networks, *evidence.pairing.lone_parameters])
    of_b = {(term.name, term.network): term for term in loss_terms(evidence.b)}
    pairs = [
        (term, of_b[term.name, twins[term.network]])
        for term in loss_terms(evidence.a)
        if term.has_rewards == has_rewards and (term.name, twins.get(term.network)) in of_b
    ]
    pairs = [(_confirmed(a, b), _confirmed(b, a)) for a, b in pairs]
    names = [unlike_settings(a.fit, b.fit) for a, b in pairs]
    causes = {one.cause for named in names for one in named}
    for (a, b), named in zip(pairs, names, strict=True):
        if a.passes:
            is_shaped = earlier.has(*b.shaped_by) or not causes.isdisjoint(b.shaped_by)
            yield _at_outputs(
                evidence, earlier, a, b, [_unless_rivalled(one, a, b) for one in named], is_shaped
            )
        else:
            steps = [pair for pair in evidence.steps if pair.network is b.network]
            yield Quantity(
                stage="loss",
                subject="the loss of α",
                at=[
                    points.at_step(side, side.steps(term.network)[0])
                    for side, term in zip(evidence.sides, (a, b), strict=True)
                ],
                unlike=named,
                doubtful=evidence.seen_in_steps(steps, "gradient"),
            )


def _at_the_losses(evidence: Evidence, a: Term, b: Term) -> list[Point]:
    heads = [(term.passes[0].feeds or term.passes)[0].uses[-1].call for term in (a, b)]
    return [*map(points.at_gradient, evidence.sides, heads)]


def _unless_rivalled(named: Unlike, a: Term, b: Term) -> Unlike:
    """Two causes that fit give no name."""
    rival = a.rival(named.cause, named.values) or b.rival(named.cause, named.values)
    return replace(named, cause=None, explanation=f"{named.explanation}; {rival}") if rival else named


def _confirmed(term: Term, other: Term) -> Term:
    return replace(term, fit=term.confirm(other.fit.formula)) if other.fit and not term.fit else term


def _at_outputs(
    evidence: Evidence, earlier: Earlier, a: Term, b: Term, named: Sequence[Unlike], is_shaped: bool
) -> Quantity:
    uses = set(b.uses)
    pairs = [pair for pair in evidence.uses if pair[1] in uses]
    same_rows = [_same_rows(evidence, use) if b.has_rewards else np.ones(1, bool) for _, use in pairs]
    anywhere = evidence.seen_gradients(pairs)
    seen = [
        one
        for pair, rows in zip(pairs, same_rows, strict=True)
        for one in within(evidence.seen_gradients([pair]), (rows & a.steady_rows(pair[0].within))[:, None])
    ]
    subject = f"the loss of {a.network.name}"
    quantity = Quantity(
        stage="loss",
        subject=subject,
        at=_at_the_losses(evidence, a, b),
        layers=[term.passes[0].uses[-1].layer.name for term in (a, b)],
        unlike=named,
        mismatches=seen,
        doubtful=anywhere,
        updates=[use.within.update for use, _ in pairs],
        lead=f"{a.gradient} differs: ",
    )
    if named:
        # It may also show at a parameter such as log σ, or in the observation that a rollout ends on.
        parameters = [pair for pair in evidence.steps if pair.network is b.network and not pair.layer]
        elsewhere = [*evidence.seen_in_steps(parameters, "gradient"), *_seen_bootstraps(evidence)]
        return replace(quantity, doubtful=[*anywhere, *elsewhere])
    is_settled = all(term.fit and term.is_exact for term in (a, b))
    obstacle = "an earlier difference" if is_shaped else _other_inputs(evidence, b)
    if obstacle:
        doubt = f"{subject.capitalize()} fits no known formula, and could not be compared past {obstacle}."
        return replace(quantity, mismatches=(), doubt=None if is_settled else doubt)
    if seen:
        return replace(quantity, unlike=_other_reduction(evidence, quantity))
    critics = [len({use.layer.network for use in term.uses if use.call.differentiated}) for term in (a, b)]
    if not b.has_rewards and (
        named := unlike(None, "critics", lambda n: f"trains it on {n} critics", *critics)
    ):
        return replace(quantity, basis=Basis.TRACES, unlike=named)
    if is_settled or not anywhere:
        return quantity
    on_other_rows = np.concatenate(same_rows).mean() < 0.5
    if not (on_other_rows or a.fit or b.fit):
        return quantity
    traced = all(term.network in side.transitions for term, side in zip((a, b), evidence.sides, strict=True))
    if (
        on_other_rows
        and traced
        and (a.fit or b.fit)
        and not (evidence.a.stochastic or earlier.has(*FAULTY_BUFFERS))
    ):
        explanation = f"the two follow different formulas, and only {'a' if a.fit else 'b'}'s is a known one"
        return replace(quantity, unlike=[Unlike(None, explanation)])
    doubt = f"{subject.capitalize()} fits no known formula, and lockstep could not compare all of its rows."
    return replace(quantity, doubt=doubt if on_other_rows or evidence.a.stochastic else None)


def _same_rows(evidence: Evidence, use: Use) -> Array:
    rows = evidence.same_rows.get(use.within.update, np.ones(1, bool))
    return rows if len(rows) == use.call.rows else np.array([rows.all()])


def _other_inputs(evidence: Evidence, term: Term) -> str | None:
    """Says why a term of b was not made of a's values throughout, if it was not."""
    # Rewards are swapped at each step, but not where the script computes them for other goals.
    if term.has_rewards and evidence.a.experience.has_goals and other_rewards(evidence.b):
        return "the environments' other rewards"
    if term.has_rollout and (evidence.is_resampled or not evidence.pairing.shares_rollouts):
        return "the rollout, which lockstep could not give both sides alike"
    return None


def _other_reduction(evidence: Evidence, quantity: Quantity) -> list[Unlike]:
    """A gradient that is the other times one number needs no formula."""
    factor = common_factor([one.values() for one in quantity.mismatches], evidence.tolerance)
    if factor and {one.update for one in quantity.mismatches} == set(quantity.updates):
        return [Unlike("loss-reduction", f"b's loss is {number(factor)} times a's", {"weight": (1, factor)})]
    return []


def _seen_bootstraps(evidence: Evidence) -> list[Seen]:
    return [
        seen
        for layer, a, b in evidence.pairing.aside_calls
        if not layer.parents
        for seen in evidence.seen(f"call {b.index}", "input", None, a.provoked)
    ]


def bootstraps(evidence: Evidence, earlier: Earlier) -> Iterator[Quantity]:
    """Compares the observations whose values a rollout needs, beside those that it acted on."""
    terms = [[term for term in loss_terms(side) if term.name == "return"] for side in evidence.sides]
    if not all(terms) or earlier.has("acting", "batch", "loss"):
        return
    (a,), (b,) = terms
    if not all(term.fit and term.is_exact for term in (a, b)):
        yield Quantity(
            stage="loss",
            subject=f"the loss of {a.network.name}",
            at=_at_the_losses(evidence, a, b),
            mismatches=_seen_bootstraps(evidence),
            lead="it bootstraps from another observation: ",
        )


def between_layers(evidence: Evidence, earlier: Earlier) -> Iterator[Quantity]:
    """Finds a gradient that is cut or scaled inside a network, and a loss on a hidden layer."""
    other_activation = {
        source.layer
        for a, b in evidence.uses
        if within(evidence.seen_at(a, b, "input"), ~np.isin(np.arange(b.call.shape[0]), b.batch_columns))
        for source, _ in b.sources
    }
    by_layer: dict[Layer, list[tuple[Use, Use, Seen]]] = {}
    for a, b in evidence.uses:
        if b.layer not in (*b.layer.network.heads, *other_activation) and b.within.role in (
            "value",
            "policy",
        ):
            for seen in evidence.seen_gradients([(a, b)]):
                # At exactly zero, frameworks give relu different slopes.
                by_layer.setdefault(b.layer, []).extend(
                    (a, b, one) for one in within([seen], load(a.call.output) != 0)
                )
    for group in filter(None, by_layer.values()):
        uses = group[0][:2]
        yield Quantity(
            stage="loss",
            subject=f"the gradient at {uses[0].layer.name}",
            at=[*map(points.at_gradient, evidence.sides, (use.call for use in uses))],
            layers=[use.layer.name for use in uses],
            mismatches=[seen for *_, seen in group],
            updates=[
                a.within.update for a, b in evidence.uses if b.layer is uses[1].layer and b.call.gradients
            ],
        )


WEIGHTS = {
    "copy": "a target network",
    "online": "the online network",
    "other": "weights that are not the online network's",
    "before": "its weights from before its own step",
    "after": "its weights from after its own step",
}


def _weights_of(one: Pass) -> str:
    if one.role == "target":
        return "copy" if is_a_copy(one) else "online"
    if one.weights == "target":
        return "other"
    stepped = any(
        step.order < one.uses[0].call.order
        for tensor in one.network.tensors
        for step, _ in tensor.steps[: one.update.number]
        if step in one.update.steps
    )
    return "after" if stepped and one.weights == "online" else "before"


def weights_used(evidence: Evidence, earlier: Earlier) -> Iterator[Quantity]:
    """Lockstep swaps each output, so which weights gave it is checked apart."""
    firsts: dict[object, tuple[Pass, Pass]] = {}
    for a, b in evidence.pairing.passes:
        if all(one.role != "other" and any(tensor.moved for tensor in one.network.tensors) for one in (a, b)):
            firsts.setdefault((a.network, a.role), (a, b))
    for a, b in firsts.values():
        if a.role == "target":
            # In JAX, a copy that is refreshed after every step cannot be told from the online weights.
            if a.weights == b.weights == "online":
                continue
            cause, loss = "target-not-detached", "the TD target"
        else:
            cause = "" if "target" in (a.weights, b.weights) else "update-order"
            loss = "the actor's loss" if a.role == "policy" else "its own loss"
        yield Quantity(
            stage="loss",
            subject=f"the weights of {a.network.name} in {loss}",
            at=[
                Point(points.handed_over_at(side, one.uses[0].call.site))
                for side, one in zip(evidence.sides, (a, b), strict=True)
            ],
            layers=[one.uses[0].layer.name for one in (a, b)],
            basis=Basis.TRACES,
            unlike=unlike(
                cause or None, "weights", lambda kind: f"uses {WEIGHTS[kind]}", _weights_of(a), _weights_of(b)
            ),
        )
