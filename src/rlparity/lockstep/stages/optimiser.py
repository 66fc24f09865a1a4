"""From the same gradients at the layers, do the weights take the same step?"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from rlparity.explain.fits import Fit, number
from rlparity.explain.gradients import BY_GLOBAL_NORM, Assembly
from rlparity.explain.optimiser import Optimiser
from rlparity.formulas.measured import Measured
from rlparity.formulas.optimiser import describe_clipping, describe_decay, joined, optimiser
from rlparity.formulas.ppo.losses import SAMPLED
from rlparity.formulas.settings import Unlike, each, unlike, unlike_settings
from rlparity.inspection.findings import NotExercised, listed
from rlparity.inspection.origin import Point
from rlparity.inspection.schedules import SAME_RATE, rates_by_rollout
from rlparity.lockstep.evidence import Evidence, Seen, common_factor
from rlparity.lockstep.origins import points
from rlparity.lockstep.pairing import StepPair
from rlparity.lockstep.quantities import Basis, Checked, Earlier, Quantity
from rlparity.lockstep.stages.forward import doubted
from rlparity.tracing.trace import Step, load
from rlparity.training.layers import Network

# A script may do these before its optimiser or inside it. Each has its fields, and its wording.
EITHER_PLACE = {
    "weight-decay": (("decay_kind", "decays_biases"), "decay", describe_decay),
    "gradient-clipping": (("clipping",), "threshold", describe_clipping),
}


def steps(evidence: Evidence, earlier: Earlier) -> Iterator[Checked]:
    for a, b in (*evidence.pairing.comparable_networks, *evidence.pairing.lone_parameters):
        if evidence.a.steps(a) and evidence.b.steps(b):
            training = _Training(evidence, earlier, a, b)
            yield from training.parameter_gradient()
            yield training.gradient()
            yield from training.step()
            yield training.quantity(
                "the weights of", "old", "one script changes them between the optimiser's steps: "
            )


@dataclass(frozen=True)
class _Training:
    """Of one network on each side."""

    evidence: Evidence
    earlier: Earlier
    a: Network
    b: Network

    @cached_property
    def pairs(self) -> list[StepPair]:
        return [pair for pair in self.evidence.steps if pair.network is self.b]

    @property
    def first_steps(self) -> tuple[Step, Step]:
        return self.evidence.a.steps(self.a)[0], self.evidence.b.steps(self.b)[0]

    @cached_property
    def later(self) -> list[StepPair]:
        """The first step starts from b's own weights, which a penalty on them has already seen."""
        return [pair for pair in self.pairs if pair.update is not self.pairs[0].update]

    @cached_property
    def assemblies(self) -> tuple[Fit[Assembly], Fit[Assembly]] | None:
        a, b = self.evidence.a.assemblies[self.a], self.evidence.b.assemblies[self.b]
        return (a, b) if a and b else None

    @cached_property
    def optimisers(self) -> tuple[Fit[Optimiser], Fit[Optimiser]] | None:
        """Several sets of numbers may fit a clip inside an optimiser, so the other side's are tried first."""
        a, b = self.evidence.a.optimisers[self.a], self.evidence.b.optimisers[self.b]
        if a and (not b or b.formula.clipping) and not (b and b.formula == a.formula):
            b = optimiser(self.evidence.b, self.b, [self._with_assembly(self.evidence.a, self.a, a)]) or b
        if b and (not a or (a.formula.clipping and not b.formula.clipping)):
            a = optimiser(self.evidence.a, self.a, [self._with_assembly(self.evidence.b, self.b, b)]) or a
        return (a, b) if a and b else None

    @staticmethod
    def _with_assembly(side: Measured, network: Network, fit: Fit[Optimiser]) -> Optimiser:
        assembly = side.assemblies[network]
        return joined(assembly.formula, fit.formula) if assembly else fit.formula

    @cached_property
    def effects(self) -> list[Optimiser]:
        """torch clips before the optimiser and optax inside it, which comes to the same."""
        pairs = zip(self.assemblies or (), self.optimisers or (), strict=False)
        return [joined(assembly.formula, inside.formula) for assembly, inside in pairs]

    @property
    def _clips_in_lockstep(self) -> bool:
        return bool(self.evidence.in_lockstep and self.evidence.pairing.clip_before_b)

    def _has_same_effect(self, cause: str | None) -> bool:
        is_shown = self._clips_in_lockstep and not self.evidence.seen_in_steps(self.pairs, "new")
        if cause == "gradient-clipping" and is_shown:
            return True
        if not (self.effects and cause in EITHER_PLACE):
            return False
        (a, b), (kinds, size, _) = self.effects, EITHER_PLACE[cause]
        is_alike = all(getattr(a, kind) == getattr(b, kind) for kind in kinds)
        return is_alike and bool(np.isclose(getattr(a, size), getattr(b, size), rtol=1e-3, atol=0))

    def _by_effect(self, named: Sequence[Unlike]) -> list[Unlike]:
        return [
            replace(one, explanation=each(EITHER_PLACE[one.cause][2], *self.effects))
            if self.effects and one.cause in EITHER_PLACE
            else one
            for one in named
            if not self._has_same_effect(one.cause)
        ]

    def quantity(
        self, subject: str, field: str, lead: str = "", pairs: Sequence[StepPair] | None = None
    ) -> Quantity:
        pairs = self.later if pairs is None else pairs
        seen = self.evidence.seen_in_steps(pairs, field)
        titles = [pair.title for pair in pairs if seen and pair.place == seen[0].mismatch.place]
        return Quantity(
            stage="optimiser",
            subject=f"{subject} {self.a.name}",
            at=[Point(step.made_at or step.site) for step in self.first_steps],
            mismatches=seen,
            updates=[pair.update for pair in pairs],
            lead=f"{lead}in {titles[0]}, " if titles else "",
        )

    def gradient(self) -> Quantity:
        evidence = self.evidence
        pairs = [pair for pair in self.later if pair.layer and pair.layer not in evidence.unlike_layers]
        lead = "it is not what the layers' gradients add up to on both sides: "
        quantity = self.quantity("the gradient of", "gradient", lead, pairs)
        if scopes := self._clipped_together():
            return replace(quantity, basis=Basis.TRACES, unlike=scopes)
        if not self.assemblies:
            return quantity
        # A norm that is clipped takes in the parameters' gradients, which lockstep cannot swap beforehand.
        parameters = evidence.seen_in_steps([pair for pair in evidence.steps if not pair.layer], "gradient")
        spoilt = {seen.update for seen in parameters}
        settings = unlike_settings(*self.assemblies)
        # What a script does to a gradient before its optimiser gets it is not set in the constructor.
        sites = [
            point.site if fit.formula == Assembly() else step.site
            for fit, step, point in zip(self.assemblies, self.first_steps, quantity.at, strict=True)
        ]
        quantity = replace(
            quantity,
            at=[*map(points.set_at, evidence.sides, sites)],
            unlike=self._by_effect(settings),
            mismatches=[seen for seen in quantity.mismatches if seen.update not in spoilt],
            doubtful=[
                *evidence.seen_in_steps(self.pairs, "gradient"),
                *evidence.seen_in_steps(self.pairs, "new"),
            ],
        )
        is_accounted_for = not quantity.unlike and (settings or self.earlier.has("untrained-parameter"))
        return replace(quantity, mismatches=()) if is_accounted_for else quantity

    def _clipped_together(self) -> list[Unlike]:
        """Compares which networks share one global norm."""
        if {effect.clipping for effect in self.effects} != {BY_GLOBAL_NORM}:
            return []
        a, b = (
            [other.name for other in side.model.networks if side.steps(network)[0] in side.steps(other)]
            for side, network in zip(self.evidence.sides, (self.a, self.b), strict=True)
        )
        return unlike("gradient-clipping", "networks", _describe_scope, a, b)

    def step(self) -> Iterator[Checked]:
        quantity = self.quantity("the step of", "new", pairs=self.pairs)
        named = unlike_settings(*self.optimisers) if self.optimisers else []
        later: list[Unlike] = []
        if self.evidence.a.on_policy and self.evidence.b.on_policy:
            rates = rates_by_rollout(self.evidence.a, self.a), rates_by_rollout(self.evidence.b, self.b)
            if min(map(len, rates)) > 1:
                later = _later_rates(*rates)
            else:
                yield NotExercised(
                    "The learning rates of later rollouts were not compared.", comes_later=True
                )
        is_offset = any(one.cause == "schedule-offset" for one in later)
        named = [one for one in named if not (is_offset and one.cause == "learning-rate")]
        beyond_lockstep = later + [one for one in self._by_effect(named) if one.cause == "weight-decay"]
        yield replace(
            quantity,
            basis=Basis.FORMULAS,
            unlike=beyond_lockstep,
            mismatches=quantity.mismatches if beyond_lockstep else (),
        )
        if others := [
            one
            for one in self._by_effect(named)
            if one.cause not in {found.cause for found in beyond_lockstep}
        ]:
            yield replace(quantity, unlike=others)
        elif not (named or is_offset or self.earlier.has("untrained-parameter")):
            yield self._unnamed_step(quantity)

    def _unnamed_step(self, quantity: Quantity) -> Quantity:
        before = unlike_settings(*self.assemblies) if self.assemblies else []
        if not self.optimisers and any(one.cause in EITHER_PLACE for one in before):
            doubt = (
                f"The optimiser of {self.a.name} fits no known formula, "
                "and could not be compared past the other gradient."
            )
            return doubted(quantity, quantity.mismatches, doubt)
        # If only b clips before its optimiser, lockstep hands that an unclipped gradient.
        clips_inside = [bool(fit.formula.clipping) for fit in self.optimisers or ()]
        is_unclipped = clips_inside == [True, False] and not self._clips_in_lockstep
        if is_unclipped and self._has_same_effect("gradient-clipping"):
            return doubted(quantity, quantity.mismatches, None)
        named = self._lacking_state(quantity.mismatches) or self._other_rate(quantity.mismatches)
        return replace(quantity, unlike=[named] if named else [])

    def _lacking_state(self, seen: Sequence[Seen]) -> Unlike | None:
        """Says what one optimiser has forgotten, or has not loaded, where the steps first differ."""
        first = next((pair for pair in self.pairs if seen and pair.place == seen[0].mismatch.place), None)
        if first is None or not all(step.has_moments for step in self.pairs[-1].steps):
            return None
        (a, b), when = first.steps, f"at update {first.update.number}"
        if a.has_moments != b.has_moments:
            keeper, side = (a, "b") if a.has_moments else (b, "a")
            lacks_count = keeper.count and a.count != b.count
            lacking = "the moments and the count of steps" if lacks_count else "the moments"
            explanation = f"{when}, the optimiser of {side} lacks {lacking} that the other's has"
            return Unlike("optimiser-state", explanation, {"moments": (a.has_moments, b.has_moments)})
        if a.has_moments and None not in (a.count, b.count) and a.count != b.count:
            explanation = each(lambda step: f"has counted {step.count:,} steps", a, b)
            values = {"count": (a.count, b.count)}
            return Unlike(
                "optimiser-state", f"{when}, both optimisers have moments, but {explanation}", values
            )
        return None

    def _other_rate(self, seen: Sequence[Seen]) -> Unlike | None:
        """Steps that are the other side's times a number need no formula."""
        if not seen or len(seen) <= 0.9 * len(self.pairs):
            return None
        # Updates at other steps get other rates from one and the same schedule.
        if len({side.timeline.updates[0].clock for side in self.evidence.sides}) > 1:
            return None
        if factor := self._common_factor(seen):
            return Unlike("learning-rate", f"b's steps are {number(factor)} times a's", {"rate": (1, factor)})
        # A clip would scale each of SGD's steps too, but not those of an optimiser that counts, as Adam does.
        if not all(step.count and step.has_moments for step in self.first_steps):
            return None
        updates = dict.fromkeys(one.update for one in seen if not one.provoked)
        factors = [self._common_factor([one for one in seen if one.update is own]) or 0 for own in updates]
        if not (factors and all(factors)):
            return None
        explanation = f"b's steps are {factors[0]:.3g} times a's at first, and {factors[-1]:.3g} times later"
        return Unlike("lr-schedule", explanation, {"rate": (1, float(f"{factors[0]:.3g}"))})

    def _common_factor(self, seen: Sequence[Seen]) -> float | None:
        starts = {pair.place: load(pair.entries[0].old).ravel() for pair in self.pairs}
        moves = np.hstack(
            [[new.ravel() - starts[one.mismatch.place] for new in one.values()] for one in seen]
        )
        return common_factor([list(moves)], 10 * self.evidence.tolerance)

    def parameter_gradient(self) -> Iterator[Quantity]:
        """No tap stands between a loss and a parameter, so every difference in the loss shows here again."""
        evidence, start_alike = self.evidence, self.evidence.pairing.parameters_start_alike
        pairs = [pair for pair in self.pairs if pair.layer is None and not pair.update.provoked]
        if not pairs or all(_has_a_formula(side, self.b) for side in evidence.sides):
            return
        differing = [pair for pair in pairs[not start_alike :] if self._differs_beyond_a_clip(pair)]
        quantity = self.quantity("the gradient of", "gradient", pairs=differing)
        if evidence.is_resampled or not start_alike or self.earlier.has("acting", "batch", "forward", "loss"):
            doubt = (
                f"The gradient of {pairs[0].title} fits no known formula, "
                "and could not be compared past what comes before it."
            )
            quantity = doubted(quantity, quantity.mismatches, doubt)
        at = [*map(points.at_step, evidence.sides, self.first_steps)]
        yield replace(quantity, at=at, updates=[pair.update for pair in self.later])

    def _differs_beyond_a_clip(self, pair: StepPair) -> bool:
        """One side may have clipped by now, which scales all of a step's gradients alike."""
        others = [other for other in self.pairs if other.layer and other.update is pair.update]
        seen, beside = (self.evidence.seen_in_steps(among, "gradient") for among in ([pair], others))
        if not (seen and beside):
            return bool(seen)
        expected, given = beside[0].values()
        factor = np.vdot(expected, given) / (np.vdot(expected, expected) or 1)
        a, b = (values.ravel() for values in seen[0].values())
        return not np.allclose(factor * a, b, 10 * self.evidence.tolerance, 0)


def _describe_scope(names: Sequence[str]) -> str:
    return f"clips by the norm of {listed(names)} {'together' if len(names) > 1 else 'alone'}"


def _has_a_formula(side: Measured, network: Network) -> bool:
    """Says whether a fit accounts for the gradient of a network's parameter."""
    if not network.layers:
        return side.temperature is not None
    loss = side.on_policy
    return bool(
        loss and loss.surrogate and len(network.parameters) == 1 and loss.policy_batches[SAMPLED][0].parameter
    )


def _later_rates(rates_a: Sequence[float], rates_b: Sequence[float]) -> list[Unlike]:
    """An on-policy script changes its rate between rollouts, after the updates that are recorded in full."""
    a, b = np.array(list(zip(rates_a, rates_b, strict=False))).T
    values = {
        name: (float(f"{a[n]:.4g}"), float(f"{b[n]:.4g}"))
        for n, name in enumerate(("first rate", "second rate"))
    }
    same = partial(np.allclose, rtol=SAME_RATE, atol=0)
    explanation = each(
        lambda rates: f"has rates of {', '.join(f'{rate:.4g}' for rate in rates[:3])} in its first rollouts",
        a,
        b,
    )
    if not same(a, b) and not same(a, a[0]) and (same(a[1:], b[:-1]) or same(a[:-1], b[1:])):
        return [Unlike("schedule-offset", explanation, values, leeway=5 * SAME_RATE)]
    return (
        [] if same(a / a[0], b / b[0]) else [Unlike("lr-schedule", explanation, values, leeway=5 * SAME_RATE)]
    )
