"""Between two layers: is the same input made from the same output?"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from rlparity.core.records import Array
from rlparity.formulas.actions.fitting import Rule, activation
from rlparity.formulas.actions.gaussian import Gaussian
from rlparity.formulas.settings import Unlike, unlike_settings
from rlparity.lockstep.evidence import Evidence, Seen, within
from rlparity.lockstep.origins import points
from rlparity.lockstep.quantities import Earlier, Quantity
from rlparity.tracing.trace import Call
from rlparity.training.layers import Layer
from rlparity.training.passes import Use


class _Link(NamedTuple):
    """A pair of calls, with the pair whose outputs fill some columns of their inputs."""

    a: Use
    b: Use
    source_a: Use
    source_b: Use
    columns: Array


def links(evidence: Evidence, earlier: Earlier) -> Iterator[Quantity]:
    groups: dict[object, list[_Link]] = {}
    for a, b in evidence.pairing.uses:
        for source, link in b.sources:
            twins = [use for use, _ in a.sources if use.layer is evidence.pairing.twin.get(source.layer)]
            if twins:
                key = b.layer, source.layer, source.within is b.within or b.within.role
                groups.setdefault(key, []).append(_Link(a, b, twins[0], source, link.mask(b.call.shape[0])))
    for group in groups.values():
        first = group[0]
        seen = [
            one for link in group for one in within(evidence.seen_at(link.a, link.b, "input"), first.columns)
        ]
        quantity = replace(
            _input(
                evidence,
                (first.a.layer, first.b.layer),
                (first.source_a.layer, first.source_b.layer),
                (first.a.call, first.b.call),
            ),
            mismatches=seen,
            updates=[link.a.within.update for link in group],
        )
        is_hidden = first.source_b.within is first.b.within
        yield _hidden(evidence, group, quantity) if is_hidden else _action(evidence, first, quantity)


def links_while_acting(evidence: Evidence, earlier: Earlier) -> Iterator[Quantity]:
    """Serves scripts that make no update."""
    twin = evidence.pairing.twin
    for b, a in twin.items():
        for parent, link in b.parents:
            fits = evidence.a.activations.get((a, twin[parent])), evidence.b.activations.get((b, parent))
            yield replace(
                _input(
                    evidence,
                    (a, b),
                    (twin[parent], parent),
                    (a.first_call, b.first_call),
                ),
                mismatches=within(evidence.seen_acting(b), link.mask(b.shape[0])),
                unlike=unlike_settings(*fits),
            )


def _input(
    evidence: Evidence, layers: Sequence[Layer], sources: Sequence[Layer], calls: Sequence[Call]
) -> Quantity:
    return Quantity(
        stage="forward",
        subject=f"the input of {layers[0].name}",
        at=[
            replace(points.at_call(side, call), site=points.made_at(side, source).site)
            for side, source, call in zip(evidence.sides, sources, calls, strict=True)
        ],
        layers=[layer.name for layer in layers],
    )


def _hidden(evidence: Evidence, group: Sequence[_Link], quantity: Quantity) -> Quantity:
    (a, b), first = evidence.sides, group[0]
    seen = [*quantity.mismatches, *within(evidence.seen_acting(first.b.layer), first.columns)]
    named = unlike_settings(
        a.activations.get((first.a.layer, first.source_a.layer)),
        b.activations.get((first.b.layer, first.source_b.layer)),
    )
    # A difference may be in one pass alone, as when dropout stays on in the TD target.
    for link in group if seen and not named else ():
        if seen[0].mismatch.place == f"call {link.b.call.index}":
            fits = activation(a, [link.a], link.source_a.layer), activation(b, [link.b], link.source_b.layer)
            named = [
                replace(one, explanation=f"in {link.a.within.name}, {one.explanation}")
                for one in unlike_settings(*fits)
            ]
    return replace(quantity, mismatches=seen, unlike=named)


def _action(evidence: Evidence, link: _Link, quantity: Quantity) -> Quantity:
    uses = link.a, link.b
    rules = [
        side.action_links.get((use.within.role, use.layer))
        for side, use in zip(evidence.sides, uses, strict=True)
    ]
    first, last = np.flatnonzero(link.columns)[[0, -1]]
    span = f"column {first}" if first == last else f"columns {first} to {last}"
    critic = "the target critic" if link.a.within.role == "target" else "the critic"
    quantity = replace(
        quantity,
        subject=f"the input of {critic}",
        detail=f"{span} (the action)",
        unlike=unlike_rules(rules[0], rules[1], noise="target-noise"),
    )
    if quantity.unlike:
        return quantity
    # log σ may be b's own, where lockstep has not yet had a step in which to swap it.
    if all(rule and isinstance(rule.formula, Gaussian) for rule in rules):
        return doubted(quantity, quantity.mismatches, None)
    noises = [sorted(draw.size for draw in use.within.update.draws if draw.kind == "normal") for use in uses]
    if noises[0] != noises[1] and not any(rules):
        doubt = (
            "The scripts draw the noise of a critic's input in different ways, and it fits no known formula."
        )
        return doubted(quantity, quantity.mismatches, doubt)
    return quantity


def doubted(quantity: Quantity, seen: Sequence[Seen], doubt: str | None) -> Quantity:
    return replace(quantity, mismatches=(), doubtful=seen, doubt=doubt)


def unlike_rules(a: Rule | None, b: Rule | None, noise: str) -> list[Unlike]:
    """Other noise has another cause in each place where an action is made."""
    return [
        replace(one, cause=noise) if one.cause == "exploration-noise" else one
        for one in unlike_settings(a, b)
    ]
