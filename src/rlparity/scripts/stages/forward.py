"""Between two layers: is the same input made from the same output?"""

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np

from rlparity.core.records import Array
from rlparity.explain.fits import Fit, bounds_differ, differ, interval
from rlparity.explain.links import ActionRule
from rlparity.scripts.findings import Difference, Gap, Outcome, between
from rlparity.scripts.passes import Use
from rlparity.scripts.stages.comparison import Comparison, Seen, each, example, formulas


def compare(comparison: Comparison) -> Iterator[Outcome]:
    links: dict[object, list[tuple[Use, Use, Use, Use, Array]]] = {}
    for ours, theirs in comparison.pairing.uses:
        for source, start in theirs.sources:
            own = next(
                (use for use, _ in ours.sources if use.layer is comparison.pairing.twin.get(source.layer)),
                None,
            )
            columns = np.isin(np.arange(theirs.call.shape[0]), start + np.arange(source.call.shape[1]))
            if own is not None:
                within = source.within is theirs.within
                links.setdefault((theirs.layer, source.layer, within or theirs.within.role), []).append(
                    (own, ours, source, theirs, columns)
                )
    for group in links.values():
        own, ours, source, theirs, columns = group[0]
        seen = [
            narrowed
            for _, one, _, other, _ in group
            for found in comparison.seen_at(one, other, "input")
            for narrowed in found.within(columns)
        ]
        compare_link = _hidden if source.within is theirs.within else _action
        if compare_link is _hidden:
            seen += [
                narrowed
                for found in comparison.seen_acting(theirs.layer)
                for narrowed in found.within(columns)
            ]
        where = (
            between(own.call.site, ours.call.site, own.call.made_at),
            between(source.call.site, theirs.call.site, source.call.made_at),
        )
        fields = comparison.extent(seen, [link[1].within.update for link in group])
        report = partial(
            Difference, "forward", where=where, layers=(ours.layer.name, theirs.layer.name), **fields
        )
        yield from compare_link(comparison, group[0], seen, report)


def _hidden(
    comparison: Comparison,
    link: tuple[Use, Use, Use, Use, Array],
    seen: Sequence[Seen],
    report: partial[Difference],
) -> Iterator[Outcome]:
    own, ours, source, theirs, _ = link
    fits = formulas(
        [
            comparison.a.activations.get((ours.layer, own.layer)),
            comparison.b.activations.get((theirs.layer, source.layer)),
        ]
    )
    subject = f"the input of {ours.layer.name}"
    if fits and differ(*fits, "name", "leak"):
        yield report(
            subject,
            "hidden-activation",
            each(lambda fit: f"uses {'no activation' if fit.formula.name == 'none' else fit.formula}", *fits),
        )
    elif seen:
        yield report(subject, None, example(seen))


def _action(
    comparison: Comparison,
    link: tuple[Use, Use, Use, Use, Array],
    seen: Sequence[Seen],
    report: partial[Difference],
) -> Iterator[Outcome]:
    _, ours, _, theirs, columns = link
    found = [
        side.action_links.get((use.within.role, use.layer))
        for side, use in zip(comparison.sides, (ours, theirs), strict=True)
    ]
    first, last = np.flatnonzero(columns)[[0, -1]]
    span = f"column {first}" if first == last else f"columns {first} to {last}"
    subject = f"the input of the {'target ' * (ours.within.role == 'target')}critic, {span} (the action)"
    action = "the target action" if ours.within.role == "target" else "the actor's action"
    if (fits := formulas(found)) and (named := list(rule_differences(*fits, action, "target-noise"))):
        yield from (report(subject, cause, explanation) for cause, explanation in named)
    elif seen and not any(found) and not _same_noise(ours, theirs):
        yield Gap(
            "forward",
            f"The scripts draw the noise for {action} in different ways, and it fits no known formula.",
        )
    elif seen:
        yield report(subject, None, example(seen))


def _same_noise(ours: Use, theirs: Use) -> bool:
    sizes = [
        sorted(draw.size for draw in use.within.update.draws if draw.kind == "normal")
        for use in (ours, theirs)
    ]
    return sizes[0] == sizes[1]


def rule_differences(
    a: Fit[ActionRule], b: Fit[ActionRule], action: str, noise_cause: str
) -> Iterator[tuple[str, str]]:
    ours, theirs = a.formula, b.formula
    if differ(a, b, "activation"):
        yield (
            "output-activation",
            each(
                lambda rule: (
                    "leaves the actor's output as it is"
                    if rule.activation == "none" and not rule.is_clipped
                    else f"applies {rule.activation.replace('none', 'only a clip')} to the actor's output"
                ),
                ours,
                theirs,
            ),
        )
    rescaled = differ(a, b, "scale", "shift")
    if rescaled:
        yield "action-scale", each(lambda rule: f"takes {rule.describe_scale()}", ours, theirs)

    def follows_the_scale(field: str) -> bool:
        """An action that is scaled last takes its noise and its bounds with it."""
        relative = [
            (np.array(getattr(rule, field)) - np.array(rule.shift) * (field in ("low", "high"))) / rule.scale
            for rule in (ours, theirs)
        ]
        seen = np.isfinite(relative).all(axis=0)
        return rescaled and np.allclose(relative[0][seen], relative[1][seen], rtol=1e-3)

    with np.errstate(all="ignore"):
        same_kind = (ours.draws, ours.correlation) == (theirs.draws, theirs.correlation)
        other_noise = differ(a, b, "draws", "noise", "correlation") and not (
            same_kind and follows_the_scale("noise")
        )
        other_noise_bound = bounds_differ(a, b, "noise_bound") and not follows_the_scale("noise_bound")
        other_bounds = any(
            bounds_differ(a, b, field) and not follows_the_scale(field) for field in ("low", "high")
        )
    if other_noise or other_noise_bound:
        yield noise_cause, each(lambda rule: f"adds {rule.describe_noise()}", ours, theirs)
    if other_bounds:
        yield (
            "action-clip",
            each(
                lambda rule: (
                    f"clips {action} to {rule.bounds}"
                    if rule.is_clipped
                    else f"does not clip {action}{_range(rule)}"
                ),
                ours,
                theirs,
            ),
        )


def _range(rule: ActionRule) -> str:
    if rule.activation != "tanh" or rule.draws:
        return ""
    return (
        f", which lies within {interval(np.subtract(rule.shift, rule.scale), np.add(rule.shift, rule.scale))}"
    )
