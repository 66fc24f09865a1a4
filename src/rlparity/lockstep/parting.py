"""Says what a whole run showed: how far it went, and where and how the scripts parted."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import replace

from rlparity.explain.fits import number
from rlparity.inspection.findings import Difference, Stage, listed
from rlparity.inspection.origin import Point
from rlparity.lockstep.evidence import Evidence
from rlparity.lockstep.findings import findings_of
from rlparity.lockstep.origins.points import handed_over_at
from rlparity.lockstep.origins.recording import with_late_origins
from rlparity.lockstep.pairing import StepPair
from rlparity.lockstep.quantities import wrong_side
from rlparity.lockstep.stages.environment import NO_TERMINATION, describe_part
from rlparity.lockstep.verdict import DiffResult
from rlparity.lockstep.whole_run import Limits, WholeRun
from rlparity.probe.sites import Site
from rlparity.tracing.trace import Parting

# Partings that need no values: the stage, the subject, the cause and the explanation.
EVENTS: dict[str, tuple[Stage, str, str, str]] = {
    "a trains on": ("schedule", "the end of training", "update-schedule", "b has ended, and a trains on"),
    "b trains on": ("schedule", "the end of training", "update-schedule", "a has ended, and b trains on"),
    "only a updates": (
        "schedule",
        "the times of the updates",
        "update-schedule",
        "an optimiser takes a step in a, and none does in b",
    ),
    "only b updates": (
        "schedule",
        "the times of the updates",
        "update-schedule",
        "an optimiser takes a step in b, and none does in a",
    ),
    "only a resets": ("environment", "the length of episodes", "episode-length", "a resets, and b plays on"),
    "only b resets": ("environment", "the length of episodes", "episode-length", "b resets, and a plays on"),
}
STARTS = ("initialiser", "initialiser-scale")  # which b leaves behind as it takes a's weights
COUNTED_IN_STEPS = ("environment", "seeds", "action", "only a resets", "only b resets")


def extended(result: DiffResult, evidence: Evidence, run: WholeRun, limits: Limits) -> DiffResult:
    """Adds a whole run to the result of the first updates."""
    followed, parting = run.b.followed, run.b.parting
    assert followed is not None
    if reason := doubt(result, run):
        return with_gap(result, reason)
    updates = followed.updates
    if parting and parting.kind != "last weights":
        updates = min(updates, parting.update - 1)
    result = replace(result, updates=updates, steps=followed.steps, ties=run.ties)
    if followed.terminations:
        result = replace(result, not_exercised=[one for one in result.not_exercised if one != NO_TERMINATION])
    if parting:
        points = _points(evidence, run, parting)
        found = [
            replace(one, points=(points,), how_often=_since(parting), hides="the rest of the run")
            for one in run.names or [_finding(evidence, run, parting)]
        ]
        stacks = [side.trace.calls[-1].site for side in evidence.sides]
        return replace(
            result,
            differences=[*result.differences, *findings_of(with_late_origins(evidence, run, found), stacks)],
            not_exercised=[*result.not_exercised, *_left_out(run)],
        )
    not_exercised = [one for one in result.not_exercised if one not in result.for_the_whole_run]
    ended = run.a.ending.reason == run.b.ending.reason == "ended"
    result = replace(
        result,
        whole_run=ended,
        gaps=[*result.gaps, *_late_compilers(run, evidence)],
        not_exercised=[*not_exercised, *_left_out(run)],
    )
    if ended or limits != Limits():
        return result
    flag = f"--updates {updates}" if run.a.ending.reason == "update limit" else f"--steps {followed.steps}"
    return replace(
        result,
        unreached=f"The scripts had not ended at the default limit. To accept that extent, give {flag}.",
    )


def is_in_another_form(evidence: Evidence, result: DiffResult) -> bool:
    """Says whether all that differs could be how the scripts split, join or scale what leads to a step."""
    rows_differ = bool(evidence.obstacle and evidence.obstacle.only_rows)
    causes = {found.cause for found in result.findings}
    has_a_sign = rows_differ or "loss-reduction" in causes
    return has_a_sign and causes <= {"batch-size", "loss-reduction", None} and len(result.gaps) <= rows_differ


def in_another_form(result: DiffResult, run: WholeRun) -> DiffResult:
    """Scripts do the same if their optimisers get the same gradients, however they came by them."""
    followed = run.b.followed
    if run.b.parting or not followed or followed.other_gradients or not followed.updates:
        return result
    sentence = (
        "The scripts split, join or scale their batches or losses in different ways, to the same gradients. "
        "So large values, which show clips, were not tried."
    )
    return replace(
        result,
        differences=[found for found in result.differences if found.provoked or found in result.allowed],
        gaps=[],
        not_exercised=[*result.not_exercised, sentence],
        updates=followed.updates,
        steps=followed.steps,
        weights=1.0,
        provoked_updates=0,
    )


def with_gap(result: DiffResult, reason: str) -> DiffResult:
    gap = f"The scripts could not be followed past their first updates: {reason}. "
    return replace(
        result, gaps=[*result.gaps, f"{gap}To accept that extent, give --updates {result.updates}."]
    )


def obstacle(evidence: Evidence) -> str | None:
    """Says why two scripts that agree in their first updates would not stay on one course."""
    if evidence.is_resampled or evidence.seen_actions or evidence.pairing.disagreements:
        return "they turn random numbers into rows or actions in different ways"
    return None


def doubt(result: DiffResult, run: WholeRun) -> str | None:
    """Says why a parting may be no difference of its own."""
    if (parting := run.b.parting) is None:
        return None
    if parting.kind == "unpaired":
        return (
            f"after step {parting.step:,} both start to train other weights, which cannot be paired so late"
        )
    if parting.kind == "unread":
        return (
            "one changes its weights after its last update, and they cannot be compared then: "
            "they are removed, reshaped or built anew, or the other's are JAX's or a Session's"
        )
    where = f"they part at {_when(parting)}"
    if masks := [found.cause for found in result.allowed if found.cause and found.cause not in STARTS]:
        return f"{where}, which may be due to the allowed {listed(masks)}"
    for side, trace in (("a", run.a), ("b", run.b)):
        for draw in (draw for draw in trace.unserved if draw.site):
            place = f"{draw.site[-1][0]}:{draw.site[-1][1]}"
            return f"{where}, and {side} draws from {draw.function} at {place}, which the two cannot share"
    was_recorded = parting.update <= result.updates and parting.step <= result.steps
    if was_recorded and parting.kind not in ("non-finite", "last weights"):
        return (
            f"{where}, where their recorded runs agreed. That happens if a script starts from other "
            "weights in each run, or if the two use their random numbers in different ways"
        )
    return None


def _late_compilers(run: WholeRun, evidence: Evidence) -> Iterator[str]:
    """One that a script asks for after its last step, as to export its policy, cannot change the run."""
    for side, trace in zip(evidence.sides, (run.a, run.b), strict=True):
        for name, asked in trace.turned_off.items():
            if name not in side.trace.turned_off and asked.tick < trace.ending.tick:
                yield (
                    f"{side.side} asks for {name} late in its run, and could not be compared with that on. "
                    "Ask for it before the first update, or stop earlier with --updates."
                )


def _left_out(run: WholeRun) -> Iterator[str]:
    if run.b.followed and (steps := run.b.followed.unpaired_steps):
        yield f"{steps:,} steps, such as those of an evaluation, were made by only one script."


def _when(parting: Parting) -> str:
    if parting.kind == "last weights":
        return "the end of the run"
    return f"step {parting.step + 1:,}" if parting.kind in COUNTED_IN_STEPS else f"update {parting.update:,}"


def _since(parting: Parting) -> str:
    return f"{'at' if parting.kind == 'last weights' else 'from'} {_when(parting)}"


def _step_pair(evidence: Evidence, parting: Parting) -> StepPair | None:
    return next((pair for pair in evidence.pairing.steps if pair.entries[1].tensor == parting.tensor), None)


def _points(evidence: Evidence, run: WholeRun, parting: Parting) -> list[Point]:
    if parting.kind == "step" and (pair := _step_pair(evidence, parting)):
        return [Point(step.made_at or step.site) for step in pair.steps]
    if parting.kind == "environment":
        return [Point(side.experience.environment.made_at) for side in evidence.sides]
    sites = [() if parting.site_of_a is None else run.a.sites[parting.site_of_a], parting.site]
    if parting.call_site_of_a is not None and parting.call_site is not None:
        calls = run.a.sites[parting.call_site_of_a], run.b.sites[parting.call_site]
        sites = [*map(handed_over_at, evidence.sides, calls)]
    if parting.kind not in ("gradient", "action", "non-finite") or parting.differs == "weights":
        return [*map(Point, sites)]
    is_acting = parting.kind == "action"
    marks = ("call",) if parting.differs else ("tick",) if is_acting else ("gradient", "step")
    ticks = range(
        parting.step + 1 - (len(evidence.a.timeline.training) if is_acting else 1), parting.step + 1
    )
    moments = frozenset(itertools.product(ticks, (parting.update - 1, parting.update)))
    return [Point(site, marks, moments) for site in sites]


def _finding(evidence: Evidence, run: WholeRun, parting: Parting) -> Difference:
    call_site = () if parting.call_site is None else run.b.sites[parting.call_site]
    stage, subject, cause, explanation = _described(
        evidence, parting, _step_pair(evidence, parting), call_site
    )
    a, b = parting.values if parting.values and parting.kind in ("gradient", "action", "step") else (0, 0)
    return Difference(
        stage=stage,
        subject=subject,
        cause=cause,
        explanation=explanation,
        size=abs(a - b) / max(abs(a), abs(b)) if a != b and math.isfinite(a - b) else None,
        side=wrong_side(*map(bool, parting.values)) if cause == "non-finite" and parting.values else "both",
    )


def _described(
    evidence: Evidence, parting: Parting, pair: StepPair | None, call_site: Site
) -> tuple[Stage, str, str | None, str]:
    if parting.kind in EVENTS:
        return EVENTS[parting.kind]
    a, b = parting.values or (0.0, 0.0)
    values = f"a has {number(a)} and b has {number(b)}"
    network, tensor = (pair.network.name, pair.title) if pair else ("a network", "one of its tensors")
    if parting.kind == "environment":
        part = describe_part(evidence.a.experience.environment, parting.column or 0)
        return "environment", "the environment", "environment", f"after the same actions, in {part} {values}"
    if parting.kind == "seeds":
        return (
            "environment",
            "the environment",
            "environment",
            f"only {'a' if a else 'b'} repeats an episode's seed",
        )
    if parting.kind == "non-finite":
        sides = listed(side for side, is_broken in zip("ab", (a, b), strict=True) if is_broken)
        return (
            "optimiser",
            "the values",
            "non-finite",
            f"in {sides}, the step of {network} gives a NaN or an infinity",
        )
    if parting.kind in ("between steps", "last weights"):
        when = "between steps" if parting.kind == "between steps" else "after their last step"
        explanation = f"one script changes them {when}: in {tensor}, {values}"
        return "optimiser", f"the weights of {network}", None, explanation
    if parting.kind == "step" and parting.factor is not None and parting.factor >= 0:
        return (
            "optimiser",
            f"the step of {network}",
            "lr-schedule",
            f"b's steps are {parting.factor:.3g} times a's",
        )
    if parting.kind == "step":
        return "optimiser", f"the step of {network}", None, f"from the same gradient, in {tensor} {values}"
    action = "the action taken in evaluation" if parting.evaluating else "the action taken"
    shown = f"in {action}, {values}" if parting.kind == "action" else f"in the gradient of {tensor}, {values}"
    if not parting.differs:
        return (
            ("acting", action, None, values)
            if parting.kind == "action"
            else ("loss", f"the loss of {network}", None, shown)
        )
    uses = [use for _, use in evidence.pairing.uses if use.call.site == call_site]
    layer = uses[0].layer.name if uses else "a layer"
    if parting.kind == "action":
        return "acting", f"the {parting.differs} of {layer} while acting", None, shown
    if parting.differs == "weights":
        in_a_target = bool(uses) and uses[0].within.role == "target"
        return (
            ("targets", f"the target of {uses[0].layer.network.name}", None, shown)
            if in_a_target
            else ("loss", f"the weights of {layer}", None, shown)
        )
    return "forward" if uses and uses[0].sources else "batch", f"the input of {layer}", None, shown
