"""The runs that `diff` makes, from two commands to a verdict."""

import contextlib
import dataclasses
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from rlparity.formulas import audit
from rlparity.formulas.families import loss_terms
from rlparity.formulas.measured import Measured
from rlparity.inspection.episodes import RESETS, episode_habit
from rlparity.inspection.faults import has_fault
from rlparity.inspection.findings import Difference, Outcome
from rlparity.inspection.losses import at_the_real_limit
from rlparity.inspection.observing import ENDING_UPDATES, measure, observe, unknown_layer
from rlparity.lockstep.actions import by_actions, with_large_observations
from rlparity.lockstep.compilers import with_compilers
from rlparity.lockstep.control import control
from rlparity.lockstep.evidence import Evidence, Obstacle, tolerance_of
from rlparity.lockstep.origins.recording import with_origins
from rlparity.lockstep.pairing import Pairing
from rlparity.lockstep.parting import doubt, extended, in_another_form, is_in_another_form, obstacle, with_gap
from rlparity.lockstep.record import feeds_of, run_in_lockstep
from rlparity.lockstep.resuming import observe_a_resume
from rlparity.lockstep.verdict import DiffResult, conclude, only_provoked, outcomes_of
from rlparity.lockstep.whole_run import Limits, follow
from rlparity.tracing.command import Command
from rlparity.tracing.runner import Job, Runner, ScriptFailed

NEED_NO_CONTROL = ("initialiser", "non-finite", "stored-weights")


def diff_scripts(
    runner: Runner,
    commands: Sequence[Command],
    job: Job,
    allow: Sequence[str],
    limits: Limits,
    from_step: int | None = None,
) -> DiffResult:
    """`job` is for the first updates, which are recorded. If those agree, the rest is followed."""
    if job.keep_weights:
        return _diff_policies(runner, observe_both(runner, commands, job), allow)
    if from_step:
        evidence, result = _compared(runner, observe_a_resume(runner, commands, job, from_step), allow)
    else:
        evidence, result = first_updates(runner, commands, job, allow)
    return followed_further(runner, evidence, result, limits)


def _diff_policies(runner: Runner, pairing: Pairing, allow: Sequence[str]) -> DiffResult:
    for side in (pairing.a, pairing.b):
        if not side.model.layers:
            return by_actions(runner, pairing, allow, f"{side.side} calls no layer that rlparity can follow")
    if reason := _other_layers(pairing):
        return by_actions(runner, pairing, allow, reason)
    return _compared(runner, pairing, allow, partial(with_large_observations, runner))[1]


def followed_further(runner: Runner, evidence: Evidence, result: DiffResult, limits: Limits) -> DiffResult:
    if is_in_another_form(evidence, result):
        run = follow(runner, evidence.pairing, Limits(updates=evidence.a.run.job.updates), lambda run: False)
        result = in_another_form(result, run)
    if result.verdict != "equivalent" or (limits.updates or math.inf) <= result.updates:
        return result
    if reason := obstacle(evidence):
        return with_gap(result, reason)
    run = follow(runner, evidence.pairing, limits, lambda run: not doubt(result, run))
    return extended(result, evidence, run, limits)


def first_updates(
    runner: Runner, commands: Sequence[Command], job: Job, allow: Sequence[str]
) -> tuple[Evidence, DiffResult]:
    with _threads(runner) as threads:
        early = threads.submit(_with_early_endings, runner, commands, job)
        return _compared(
            runner,
            observe_both(runner, commands, job),
            allow,
            lambda evidence, plain: _only_with_early_endings(runner, evidence, plain, early.result()),
        )


def _compared(
    runner: Runner,
    pairing: Pairing,
    allow: Sequence[str],
    provocation: Callable[[Evidence, Sequence[Outcome]], list[Outcome]] = lambda evidence, plain: [],
) -> tuple[Evidence, DiffResult]:
    """`provocation` returns what further runs add to the outcomes of the plain ones."""
    evidence = in_lockstep(runner, pairing)
    # A resumed b is held to the one run of a that wrote its checkpoint, so a need not repeat itself.
    sides = [side for side in evidence.sides if not side.run.job.hands_over]
    with _threads(runner) as threads:
        outcomes = outcomes_of(evidence)
        is_doubted = evidence.has_mismatches or _need_a_control(outcomes)
        controls = [threads.submit(control, runner, side) for side in sides if is_doubted]
        outcomes = with_origins(runner, evidence, outcomes)
        outcomes += provocation(evidence, outcomes)
        if not controls and _need_a_control(outcomes):
            controls = [threads.submit(control, runner, side) for side in sides]
        variations = [variation for future in controls if (variation := future.result())]
        outcomes += itertools.chain(*threads.map(partial(with_compilers, runner), sides))
    return evidence, conclude(evidence, outcomes, variations, allow)


@contextlib.contextmanager
def _threads(runner: Runner) -> Iterator[ThreadPoolExecutor]:
    with ThreadPoolExecutor(2) as threads:
        try:
            yield threads
        except BaseException:
            runner.cancel()
            raise


def _need_a_control(outcomes: Sequence[Outcome]) -> bool:
    return any(isinstance(one, Difference) and one.cause not in NEED_NO_CONTROL for one in outcomes)


def observe_both(runner: Runner, commands: Sequence[Command], job: Job) -> Pairing:
    suffix = " with early endings" if job.endings else ""
    a = measure(observe(runner, commands[0], job, f"recording a{suffix}"))
    fed = dataclasses.replace(job, feeds=feeds_of(a.timeline.training), gentle=a.run.job.gentle)
    b = observe(runner, commands[1], fed, f"observing b{suffix}")
    if b.job.provoke and b.job.gentle and not fed.gentle:  # in lockstep it would get a's large values
        return observe_both(runner, commands, dataclasses.replace(job, gentle=True))
    pairing = Pairing(a, measure(b))
    # Environments in worker processes get only their first seeds, and so a's must do without the others.
    if a.experience.environment.reseeds and not pairing.b.experience.environment.reseeds:
        return observe_both(runner, commands, dataclasses.replace(job, reseeds=False))
    return pairing


def in_lockstep(runner: Runner, pairing: Pairing) -> Evidence:
    if any(has_fault(side, "non-finite") for side in (pairing.a, pairing.b)):
        return Evidence(pairing)
    if reason := _other_layers(pairing):
        return Evidence(pairing, obstacle=Obstacle(reason))
    if not pairing.b.experience.environment.fed:
        return Evidence(pairing, obstacle=Obstacle("b cannot play a's episodes"))
    if pairing.a.batch_size != pairing.b.batch_size:
        return Evidence(
            pairing, obstacle=Obstacle("their networks get different numbers of rows", only_rows=True)
        )
    label = "b in lockstep with early endings" if pairing.a.run.job.endings else "b in lockstep"
    try:
        run = run_in_lockstep(runner, pairing, tolerance_of(pairing), label)
    except ScriptFailed as failure:
        if failure.trace is None:
            raise
        ending = failure.trace.ending
        reason = f"b crashed when given a's values, with {ending.error}: {ending.message}"
    else:
        if not run.trace.unseen:
            return Evidence(pairing, run)
        reason = "b made other calls when given a's values than it made with its own"
    return Evidence(pairing, obstacle=Obstacle(reason, arose_in_lockstep=True))


def _other_layers(pairing: Pairing) -> str | None:
    a, b = pairing.a, pairing.b
    for side in (a, b):
        if unknown := unknown_layer(side):
            return f"{side.side} {unknown}"
    if not (pairing.same_networks and pairing.same_parameters):
        return "their layers cannot be paired"
    return None


def _with_early_endings(runner: Runner, commands: Sequence[Command], job: Job) -> Evidence | None:
    """Ends episodes early, by termination and truncation. Returns None if a script cannot bear it."""
    try:
        pairing = observe_both(
            runner, commands, dataclasses.replace(job, updates=ENDING_UPDATES, endings="early", watch=False)
        )
        if any(episode_habit(side) != RESETS for side in (pairing.a, pairing.b)):
            return None
        is_explained = _is_fully_explained(pairing.a) and _is_fully_explained(pairing.b)
        return Evidence(pairing) if is_explained else in_lockstep(runner, pairing)
    except ScriptFailed:
        return None


def _only_with_early_endings(
    runner: Runner, evidence: Evidence, plain: Sequence[Outcome], early: Evidence | None
) -> list[Outcome]:
    added: list[Outcome] = []
    for one in only_provoked(plain, outcomes_of(early) if early else None):
        if isinstance(one, Difference) and one.cause == "timeout-as-terminal" and one.side != "both":
            added += at_the_real_limit(runner, evidence.a if one.side == "a" else evidence.b, one)
        else:
            added.append(one)
    if early is None or not any(isinstance(one, Difference) for one in added):
        return added
    is_unnamed = any(isinstance(one, Difference) and one.cause is None for one in added)
    if is_unnamed and any(control(runner, side) for side in early.sides):
        return only_provoked(plain, None)
    is_pending = not (
        early.in_lockstep or early.obstacle
    )  # the formulas have stood in, but an origin needs it
    return with_origins(runner, in_lockstep(runner, early.pairing) if is_pending else early, added)


def _is_fully_explained(side: Measured) -> bool:
    """Then the formulas say all that lockstep could."""
    follows = [
        audit.follows_the_batch(side, one) for one in side.model.all_passes("target") if not side.on_policy
    ]
    terms = [term for term in loss_terms(side) if term.has_rewards]
    return all(term.fit and term.is_exact for term in terms) and all(
        rows is not None and rows.all() for rows in follows
    )
