"""From one command to what the script does, and what is wrong with it."""

import dataclasses
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from rlparity.core.allowances import Allowance
from rlparity.core.records import Interval
from rlparity.formulas import audit
from rlparity.formulas.measured import Measured
from rlparity.inspection.episodes import RESETS, episode_habit
from rlparity.inspection.faults import ENDING_CAUSES, RULES, has_fault
from rlparity.inspection.faults.training import changed_between_steps
from rlparity.inspection.findings import (
    STAGES,
    Difference,
    Gap,
    NotExercised,
    Outcome,
    as_one,
    with_own_lines,
)
from rlparity.inspection.losses import at_the_real_limit, checked, has_formulas
from rlparity.inspection.notes import doubtful_choices, sampled_rewards
from rlparity.inspection.observing import NoLayerSeen, measure, observe, unknown_layer
from rlparity.inspection.result import Conclusion, Script, described, missed_by_the_probe
from rlparity.tracing.command import Command
from rlparity.tracing.runner import Job, Runner, ScriptFailed

# Each of these spoils what the other rules look at, so the first that is found is reported alone.
SPOILING = ("unwritten-slot", "non-finite", "aliased-observation")
LEAST_TRACED = 0.75  # of the rows. A normaliser's clip or a first small batch may hide the others


@dataclass(frozen=True)
class Inspection(Conclusion):
    rewards: Interval | None = None  # of the batches


def inspect_script(runner: Runner, command: Command, job: Job, allow: Sequence[str]) -> Inspection:
    with ThreadPoolExecutor(1) as threads:
        early = threads.submit(_with_early_endings, runner, command, job)
        try:
            side = measure(observe(runner, command, dataclasses.replace(job, patient=True), "observing"))
            outcomes = _faults(side, allow)
            return _conclude(runner, side, outcomes, early.result(), allow)
        except NoLayerSeen as failure:
            script = Script(command, failure.versions, (), {}, {})
            gap = f"Nothing could be checked: the script {failure.problem}. {failure.advice}"
            return Inspection([script], [], allow, [gap], [], [], 0, 0.0)
        finally:
            if not early.done():
                runner.cancel()


def _causes(allow: Sequence[str]) -> set[str | None]:
    return {Allowance.parse(text).cause for text in allow}


def _faults(side: Measured, allow: Sequence[str]) -> list[Outcome]:
    for cause in SPOILING:
        if cause not in _causes(allow) and (found := list(RULES[cause](side))):
            return [
                *found,
                NotExercised("Other faults were not looked for, as this one may hide or mimic them."),
            ]
    return [found for rule in dict.fromkeys(RULES.values()) for found in rule(side)]


def _with_early_endings(runner: Runner, command: Command, job: Job) -> Measured | None:
    """None if the script cannot take them. Code for a fixed horizon samples nonsense from short episodes."""
    job = dataclasses.replace(job, endings="early", watch=False, seeks_rewards=False)
    try:
        side = measure(observe(runner, command, job, "observing with early endings"))
    except ScriptFailed:
        return None
    is_spoilt = any(has_fault(side, cause) for cause in SPOILING)
    return None if is_spoilt or episode_habit(side) != RESETS else side


def _found(outcomes: Sequence[Outcome]) -> list[Difference]:
    return [one for one in outcomes if isinstance(one, Difference)]


def _further(
    runner: Runner, side: Measured, early: Measured | None, outcomes: Sequence[Outcome], has_faults: bool
) -> list[Outcome]:
    """Adds what the early endings and the experiments show. A cause counts where it was first found."""
    outcomes = list(outcomes)
    known = {one.cause for one in _found(outcomes)}
    for cause in ENDING_CAUSES:
        if early and cause not in known:
            outcomes += [dataclasses.replace(one, provoked=True) for one in _found([*RULES[cause](early)])]
    if has_faults and not has_formulas(side):
        return [*outcomes, Gap("loss", "The losses were not checked further, as a fault may mimic others.")]
    known = {one.cause for one in _found(outcomes)}
    further = checked(runner, side, None if has_faults else early)
    return [*outcomes, *(one for one in further if not (isinstance(one, Difference) and one.cause in known))]


def _proven(runner: Runner, side: Measured, outcomes: Sequence[Outcome]) -> tuple[list[Outcome], list[str]]:
    """Keeps a fault at a provoked ending only if the script could really meet that. Also returns notes."""
    provoked = {one.cause: one for one in _found(outcomes) if one.provoked}
    doubted, gaps, notes = [], [], []
    if "terminals-ignored" in provoked and not side.experience.terminated.any():
        doubted.append("terminals-ignored")
        notes.append(
            "The script bootstraps through terminal states. That is a fault if the environment ever "
            "terminates, which it did not in the steps that were trained on."
        )
    if "timeout-as-terminal" in provoked:
        proof = at_the_real_limit(runner, side, provoked["timeout-as-terminal"])
        if not _found(proof):
            doubted.append("timeout-as-terminal")
            gaps = proof
    kept = [one for one in outcomes if not (isinstance(one, Difference) and one.cause in doubted)]
    return [*kept, *gaps], notes


def _conclude(
    runner: Runner, side: Measured, outcomes: Sequence[Outcome], early: Measured | None, allow: Sequence[str]
) -> Inspection:
    faults = {one.cause for one in _found(outcomes)} - _causes(allow)
    gaps, unchecked, notes = list[str](), list[str](), list[str]()
    if faults.isdisjoint(SPOILING):
        outcomes, doubts = _proven(runner, side, _further(runner, side, early, outcomes, bool(faults)))
        gaps = [*_gaps(side), *(one.reason for one in outcomes if isinstance(one, Gap))]
        unchecked, notes = [*_unchecked(side, early)], [*doubtful_choices(side), *doubts]
    by_cause: dict[str | None, list[Difference]] = {}
    for one in sorted(_found(outcomes), key=lambda one: (STAGES.index(one.stage), one.provoked)):
        by_cause.setdefault(one.cause, []).append(one)
    untapped = sum(tensor.size for tensor in side.model.untapped)
    sentences = [one.sentence for one in outcomes if isinstance(one, NotExercised)]
    return Inspection(
        [described(side, early)],
        [with_own_lines(as_one(group), [side.trace.calls[-1].site]) for group in by_cause.values()],
        allow,
        list(dict.fromkeys(gaps)),
        [*unchecked, *dict.fromkeys(sentences), _horizon(side)],
        [*notes, *missed_by_the_probe([side], needed=False)],
        sum(not update.provoked and update.number <= side.run.job.updates for update in side.model.window),
        1 - untapped / sum(tensor.size for tensor in side.timeline.versions.values()),
        sampled_rewards(side),
    )


def _gaps(side: Measured) -> Iterator[str]:
    yield from missed_by_the_probe([side], needed=True)
    if unknown := unknown_layer(side):
        yield f"Some weights could not be followed: the script {unknown}."
    for network in side.model.networks:
        if changed_between_steps(side, network):
            yield f"The weights of {network.name} also change between its steps, which was not checked."
    if (share := audit.traced_share(side)) < LEAST_TRACED:
        yield f"The batches were not checked: {1 - share:.0%} of their rows could not be traced to a step."


def _unchecked(side: Measured, early: Measured | None) -> Iterator[str]:
    if early is None:
        yield (
            "Episodes that end early could not be tried, "
            "so only the endings that came by themselves were checked."
        )
    if not side.run.job.provoke:
        yield "Large values, which show clips, were not tried: the script crashes when it is given them."


def _horizon(side: Measured) -> str:
    return (
        f"Nothing after step {len(side.experience):,} and update {len(side.timeline.updates):,} was seen, "
        "such as a full buffer or the later part of a schedule."
    )
