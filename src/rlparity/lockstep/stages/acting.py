"""From the same observation and the same random numbers, do the scripts take the same action?"""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from rlparity.core.records import Array
from rlparity.explain.fits import affine, number
from rlparity.explain.samples import SAME_SHARE, shares_differ
from rlparity.formulas.actions.acting import Acting, Choice
from rlparity.formulas.actions.links import ActionRule
from rlparity.formulas.measured import Measured
from rlparity.formulas.settings import Unlike, each, unlike
from rlparity.inspection.findings import Gap, NotExercised
from rlparity.inspection.origin import Point
from rlparity.lockstep.evidence import Evidence, Seen, example, within
from rlparity.lockstep.origins import points
from rlparity.lockstep.quantities import Basis, Checked, Earlier, Quantity
from rlparity.lockstep.stages.forward import doubted, unlike_rules

WEIGHTS_CHECKED = 200  # actions


def actions(evidence: Evidence, earlier: Earlier) -> Iterator[Checked]:
    yield from _random_actions(evidence)
    if not all(side.acting.by_policy for side in evidence.sides):
        yield NotExercised(
            "Acting with the network was not compared: a script had taken only random actions.",
            comes_later=True,
        )
        return
    yield from _policy_actions(evidence)
    if not evidence.a.timeline.only_acts:
        yield from _weights(evidence)
        yield from _evaluation(evidence)


def _at_choices(
    evidence: Evidence, subject: str, choices: Sequence[Choice], named: Sequence[Unlike], basis: Basis
) -> Quantity:
    at = [*map(points.at_action, evidence.sides, choices)]
    return Quantity(stage="acting", subject=subject, at=at, basis=basis, unlike=named)


def _shares(evidence: Evidence, choices: Sequence[Choice], flags: Sequence[Array], among: str) -> Quantity:
    explanation = each(
        lambda random: f"takes a random action in {random.sum():,} of {among}{len(random):,} steps", *flags
    )
    shares = round(float(flags[0].mean()), 2), round(float(flags[1].mean()), 2)
    return Quantity(
        stage="acting",
        subject="the share of random actions",
        at=[*map(points.when_it_acts, evidence.sides, choices)],
        basis=Basis.DISTRIBUTIONS,
        unlike=[Unlike("exploration-noise", explanation, {"share": shares}, leeway=SAME_SHARE)],
    )


def _random_actions(evidence: Evidence) -> Iterator[Checked]:
    a, b = evidence.sides
    differing = evidence.pairing.disagreements
    if not differing:
        # Scripts that play other episodes have no step in common, but each still has its share.
        flags = [side.acting.random[side.acting.warm_up :] for side in (a, b)]
        if len(evidence.pairing.choices) < min(len(side.acting.choices) for side in (a, b)) and shares_differ(
            *flags
        ):
            yield _shares(evidence, [side.acting.choices[side.acting.warm_up] for side in (a, b)], flags, "")
        return
    warm_ups = [side.acting.warm_up for side in (a, b)]
    starts = sorted(side.timeline.updates[0].clock for side in (a, b))
    count = len(a.timeline.training)

    def in_warm_up(choice: Choice) -> bool:
        clock = a.timeline.clock(choice.tick)
        return min(warm_ups) <= clock < max(warm_ups) or (
            starts[0] != starts[1] and starts[0] - count <= clock <= starts[1]
        )

    later = [pair for pair in differing if not in_warm_up(pair[0])]
    if len(later) < len(differing) and warm_ups[0] != warm_ups[1]:
        named = unlike(
            "update-schedule", "steps", lambda n: f"acts at random for its first {n:,} steps", *warm_ups
        )
        at = [*map(points.when_it_acts, (a, b), differing[0])]
        yield Quantity(stage="schedule", subject="the warm-up", at=at, basis=Basis.TRACES, unlike=named)
    if not later:
        later = (
            differing
            if warm_ups[0] == warm_ups[1] and len(differing) > 1 and not _schedules_differ(evidence)
            else []
        )
    if not later:
        return
    only_a = np.array([a.acting.is_random(ours) for ours, _ in later])
    pairs = [pair for pair in evidence.pairing.choices if a.timeline.clock(pair[0].tick) >= max(warm_ups)]
    flags = [np.array([side.acting.is_random(pair[n]) for pair in pairs]) for n, side in enumerate((a, b))]
    # Sides that draw alike disagree only one way, where their thresholds differ. Others disagree both ways.
    same_draws = all(_first_uniform(ours) == _first_uniform(theirs) for ours, theirs in later)
    one_way = only_a.all() or not only_a.any()
    if (one_way and (same_draws or len(later) > 20)) or shares_differ(*flags):
        yield _shares(evidence, later[0], flags, "the same ")
    else:
        yield NotExercised(
            "The scripts draw in different ways whether to act at random, "
            "so only the shares of random actions were compared."
        )


def _schedules_differ(evidence: Evidence) -> bool:
    return len({side.timeline.updates[0].clock for side in evidence.sides}) > 1


def _first_uniform(choice: Choice) -> float | None:
    values = [draw.values for draw in choice.draws if draw.kind == "uniform" and draw.values is not None]
    return float(values[0][0]) if values else None


def _policy_actions(evidence: Evidence) -> Iterator[Checked]:
    (a, b), pairing, found = evidence.sides, evidence.pairing, evidence.seen_actions
    choices = found[0][:2] if found else (a.acting.by_policy[-1], b.acting.by_policy[-1])
    noise = "noisy-evaluation" if a.timeline.only_acts else "exploration-noise"
    named = _unlike_actions(evidence, a.acting, b.acting, noise)
    means = [_mean_of_noise(side, one) for side, one in zip(evidence.sides, choices, strict=True)]
    if means[0] != means[1] and any(
        one.cause == "action-scale" and "scale" not in one.values for one in named
    ):
        named = _with_the_noise_shifted(named, means)
    was_compared = any(
        pairing.both_by_policy(*pair) and pairing.same_parameters_at(*pair)
        for pair in pairing.compared_choices
    )
    quantity = replace(
        _at_choices(
            evidence, "the action taken", choices, named, Basis.LOCKSTEP if was_compared else Basis.FORMULAS
        ),
        layers=[[*choice.calls][-1].name if choice.calls else "" for choice in choices],
        mismatches=[seen for *_, seen in found],
    )
    # Where the scripts drew other numbers, their actions differ without their rules differing.
    alike = [seen for choice_a, choice_b, seen in found if _draws(choice_a) == _draws(choice_b)]
    explained = [bool(side.exploration or side.acting.discrete_rule) for side in (a, b)]
    if named or (not alike and explained[0] != explained[1]):
        yield quantity
    elif alike:
        yield replace(quantity, mismatches=alike)
    else:
        doubt = "The scripts draw their exploration noise in different ways, and it fits no known formula."
        yield doubted(quantity, quantity.mismatches, None if all(explained) else doubt)
    if evidence.in_lockstep and not (was_compared or all(explained)):
        yield NotExercised(
            "Acting with the network was not compared: the scripts never did so at the same step.",
            comes_later=True,
        )


def _mean_of_noise(side: Measured, choice: Choice) -> float:
    """A uniform draw lies above zero unless the script shifts it, so its fit's shift may be the noise's."""
    rule = side.exploration and side.exploration.formula
    if isinstance(rule, ActionRule) and rule.draws == "uniform":
        return float(np.mean(rule.shift))
    return sum(draw.span for draw in choice.draws if draw.kind == "normal") / choice.action.size


def _with_the_noise_shifted(named: Sequence[Unlike], means: Sequence[float]) -> list[Unlike]:
    """The fit takes the mean of the noise for a shift of the action."""
    (noise,) = unlike(
        "exploration-noise", "mean", lambda mean: f"draws noise with a mean of {number(mean)}", *means
    )
    for other in (one for one in named if one.cause == noise.cause):
        explanation = f"{other.explanation}; {noise.explanation}"
        noise = replace(noise, explanation=explanation, values={**other.values, **noise.values})
    return [*(one for one in named if one.cause not in ("action-scale", noise.cause)), noise]


def _unlike_actions(evidence: Evidence, a: Acting, b: Acting, noise: str) -> list[Unlike]:
    if a.discrete_rule and b.discrete_rule:
        return unlike(noise, "rule", lambda rule: f"takes {rule}", a.discrete_rule, b.discrete_rule)
    return unlike_rules(evidence.a.action_rule(a), evidence.b.action_rule(b), noise)


def _draws(choice: Choice) -> Sequence[object]:
    return sorted(
        (draw.kind, draw.size, () if draw.kind == "normal" or draw.values is None else tuple(draw.values))
        for draw in choice.draws
    )


def inputs(evidence: Evidence, earlier: Earlier) -> Iterator[Checked]:
    """Comes after the batches, as one normaliser usually serves both."""
    if evidence.pairing.acts_on_sequences:
        yield NotExercised(
            "The scripts act on whole sequences, so the networks' inputs while acting were not compared."
        )
    for theirs, ours in evidence.pairing.twin.items():
        columns = np.ones(theirs.shape[0], bool)
        for _, link in theirs.parents:
            columns[link.columns] = False
        seen = within(evidence.seen_acting(theirs), columns) if columns.any() else []
        if not seen:
            continue
        calls = {f"call {pair[1].index}": pair for _, *pair in evidence.pairing.acting_calls}
        pair = calls[seen[0].mismatch.place]
        at = [*map(points.at_call, evidence.sides, pair)]
        subject = f"the input of {ours.name} while acting"
        quantity = Quantity(
            stage="acting", subject=subject, at=at, layers=[ours.name, theirs.name], mismatches=seen
        )
        # A running normaliser changes between episodes, or after every step. A loaded one stays as it is.
        episodes = dict(
            zip(evidence.b.experience.tick.tolist(), evidence.b.experience.episode.tolist(), strict=True)
        )
        groups: dict[object, list[Seen]] = {}
        for one in seen[:1000]:
            episode = (
                None if evidence.b.timeline.only_acts else episodes.get(calls[one.mismatch.place][1].tick)
            )
            groups.setdefault(episode, []).append(one)
        arrays = [
            [np.concatenate(part)[:, columns] for part in zip(*(one.values() for one in group), strict=True)]
            for group in groups.values()
            if len(group) > 5
        ]
        if len(theirs.design.input_shape) > 1:
            arrays = [pixel_pairs(*seen[0].values())]
        if arrays and all(is_rescaled(one, other, evidence.tolerance) for one, other in arrays):
            explanation = f"the observation is scaled or shifted in another way: {example(seen)}"
            yield replace(quantity, unlike=[Unlike("normaliser", explanation)])
        # A running normaliser takes its statistics from the stored observations.
        elif earlier.has("normaliser", "aliased-observation"):
            yield Gap(
                "acting",
                "The networks' inputs while acting could not be compared, as their batches already differ.",
            )
        else:
            yield quantity


def pixel_pairs(ours: Array, theirs: Array) -> list[Array]:
    """Each pair of values once and in one column, since all pixels share a scale and most are background."""
    return np.hsplit(np.unique(np.column_stack([ours[0], theirs[0]]), axis=0), 2)


def is_rescaled(ours: Array, theirs: Array, tolerance: float) -> bool:
    """Whether each of b's columns is a's, scaled, shifted and perhaps clipped."""
    free = (np.abs(ours) < np.abs(ours).max()).all(axis=1) & (np.abs(theirs) < np.abs(theirs).max()).all(
        axis=1
    )
    if free.sum() < 4:
        return any(
            affine(source, result, tolerance)[2].all() for source, result in ((ours, theirs), (theirs, ours))
        )
    slope, _, fitting = affine(ours[free], theirs[free], tolerance)
    return bool(fitting.all() and (slope[np.ptp(ours[free], axis=0) > 0] > 0).all())


WEIGHTS = {
    "online": "the online network",
    "target": "the target network",
    "other": "weights that are neither the online nor the target network's",
}


def _acting_weights(side: Measured) -> tuple[str, Choice] | None:
    started = side.trace.steps[0].order
    choices = [
        one for one in side.acting.by_policy if any(call.order > started for call in one.calls.values())
    ]
    calls = [
        (layer, call, choice)
        for choice in choices[:: len(choices) // WEIGHTS_CHECKED + 1]
        for layer, call in choice.calls.items()
    ]
    lagging = [entry for entry in calls if not entry[0].is_online(entry[1])]
    if not lagging:
        return ("online", calls[0][2]) if calls else None
    known = set().union(*(target.sketches for target in side.targets.values()))
    from_target = np.mean([call.sketch.tobytes() in known for _, call, _ in lagging]) > 0.5
    return "target" if from_target else "other", lagging[0][2]


def _weights(evidence: Evidence) -> Iterator[Checked]:
    a, b = map(_acting_weights, evidence.sides)
    if not (a and b):
        return
    if a[0] == b[0] == "other":
        yield Gap("acting", f"Both scripts act with {WEIGHTS['other']}, and those could not be compared.")
    cause = None if "other" in (a[0], b[0]) else "acts-with-target"
    yield Quantity(
        stage="acting",
        subject="the weights that choose the action",
        at=[
            Point(points.handed_over_at(side, next(iter(choice.calls.values())).site))
            for side, (_, choice) in zip(evidence.sides, (a, b), strict=True)
        ],
        basis=Basis.TRACES,
        unlike=unlike(cause, "weights", lambda kind: f"acts with {WEIGHTS[kind]}", a[0], b[0]),
    )


def _evaluation(evidence: Evidence) -> Iterator[Checked]:
    a, b = evidence.a.evaluating, evidence.b.evaluating
    if not (a and b and a.by_policy and b.by_policy):
        yield NotExercised(
            "Evaluation was not compared: at least one script had not evaluated in a separate environment.",
            comes_later=True,
        )
        return
    named = _unlike_actions(evidence, a, b, "noisy-evaluation")
    if not (
        (a.discrete_rule and b.discrete_rule) or (evidence.a.action_rule(a) and evidence.b.action_rule(b))
    ):
        yield NotExercised("Evaluation was not compared: its actions fit no known formula.", comes_later=True)
    if shares_differ(a.random, b.random):
        explanation = each(lambda acting: f"takes {acting.random.mean():.0%} of its actions at random", a, b)
        named.append(Unlike("noisy-evaluation", explanation))
    yield _at_choices(
        evidence, "the action taken in evaluation", [a.by_policy[0], b.by_policy[0]], named, Basis.FORMULAS
    )
