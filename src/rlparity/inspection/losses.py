"""Checks every loss that learns from rewards: by the formula that reproduces it, or else by experiment."""

import dataclasses
import math
from collections.abc import Iterator

from rlparity.formulas.families import loss_terms
from rlparity.formulas.measured import Measured
from rlparity.formulas.terms import Term
from rlparity.inspection import credit
from rlparity.inspection.aims import aims, critics_get_the_actions, descent
from rlparity.inspection.experiment import Experiment
from rlparity.inspection.faults import ENDING_CAUSES, has_fault
from rlparity.inspection.findings import Difference, Gap, Outcome, fault
from rlparity.inspection.observing import measure, observe
from rlparity.inspection.recipe import endings
from rlparity.inspection.sampling import horizon
from rlparity.inspection.where import batch_sites
from rlparity.tracing.runner import Late, Runner, ScriptFailed
from rlparity.training.passes import same_rows

ROWS_AT_THE_LIMIT = 12  # that are expected among those which are sampled
EPISODES_AT_THE_LIMIT, MOST_EPISODES = 3, 8  # of each environment


def _is_plain(side: Measured, term: Term) -> bool:
    """A formula that has the usual signs answers all that an experiment could ask."""
    if term.fit is None or descent(side, term.network) < 0:
        return False
    rewards = getattr(term.fit.formula, "gae", term.fit.formula)
    return bool(min(term.fit.formula.weight, rewards.reward_scale, rewards.discount) > 0)


def has_formulas(side: Measured) -> bool:
    terms = [term for term in loss_terms(side) if term.has_rewards]
    return bool(terms) and all(_is_plain(side, term) for term in terms)


def checked(runner: Runner, side: Measured, early: Measured | None) -> Iterator[Outcome]:
    yield from _next_observations(side)
    yield from _critics_actions(side)
    if has_formulas(side) and (early is None or has_formulas(early)):
        terms = [term for term in loss_terms(side) if term.has_rewards]
        yield from aims(side, {use.layer: 1 for term in terms for use in term.uses})
        return
    # Short episodes give many endings, of both kinds.
    credits = _credits(runner, early or side)
    outcomes = list(credit.outcomes_of(credits))
    for found in outcomes:
        if early and isinstance(found, Difference) and found.cause in ENDING_CAUSES:
            yield dataclasses.replace(found, provoked=True)
        else:
            yield found
    if not any(isinstance(found, Difference) and found.cause == "loss-broadcast" for found in outcomes):
        # The two runs have the same networks, and name them alike.
        heads = {layer.name: layer for layer in side.model.layers}
        signs = {
            heads[one.response.head.name]: one.sign * descent(one.experiment.side, one.response.head.network)
            for one in credits
            if one.sign and one.response.head.name in heads
        }
        yield from aims(side, signs)


def _next_observations(side: Measured) -> Iterator[Outcome]:
    """A formula and an experiment both take a next value as it comes, whatever it is the value of."""
    passes = [one for one in side.model.all_passes("target") if one.update in side.batches.batches]
    if side.on_policy or not passes or horizon(side):
        return
    if all(same_rows(one, side.batches.anchors[one.update]) for one in passes):
        explanation = "takes a row's next value from its own observation, and not from the next one"
        yield fault("batch", "the TD target", "future-ignored", explanation, batch_sites(side))
    else:
        yield Gap(
            "batch", "The TD target was not checked: its rows could not be traced to later observations."
        )


def _critics_actions(side: Measured) -> Iterator[Gap]:
    """A critic learns from the action that was taken, and its target from one for the next observation."""
    critics = {critic.network for one in side.model.all_passes("policy") for critic in one.feeds}
    if not (critics and side.batches.batches) or side.experience.environment.choices:
        return
    if not critics_get_the_actions(side):
        yield Gap("batch", "The critics' actions could not be traced to those that the environment got.")
    for one in side.model.all_passes("target"):
        anchor = side.batches.anchors.get(one.update)
        if one.network not in critics or anchor is None or one.update.provoked or same_rows(one, anchor):
            continue
        if not one.fed_by or any(actor.batch_columns and same_rows(actor, anchor) for actor in one.fed_by):
            doubt = "its action is not one that an actor chose for the next observation"
            yield Gap("batch", f"The TD target was not checked: {doubt}.")
            return


def _credits(runner: Runner, side: Measured) -> list[credit.Credit]:
    if not any(not one.update.provoked for one in side.model.all_passes("value")):
        return []
    try:
        return credit.credits(Experiment(runner, side))
    except ScriptFailed as failure:
        if failure.trace is None:
            raise
        return []


def at_the_real_limit(runner: Runner, side: Measured, found: Difference) -> list[Outcome]:
    """A script may count its steps up to a limit of its own, and so take a shorter one for a terminal state.

    Returns the finding of a shortened limit only if the real one shows it too.
    """
    bootstraps = _bootstraps_at_the_limit(side)
    if bootstraps is None and (whole := _with_whole_episodes(runner, side)):
        bootstraps = _bootstraps_at_the_limit(whole)
        if bootstraps is None and not has_formulas(whole):
            seen = {one.bootstraps_at_a_limit for one in _credits(runner, whole) if one.bootstraps}
            bootstraps = min(seen - {None}, key=bool, default=None)
    if bootstraps is None:
        doubt = "takes a shortened time limit for a terminal state, and was not seen at its real one"
        return [Gap("loss", f"The script {doubt}.")]
    return [] if bootstraps else [found]


def _with_whole_episodes(runner: Runner, side: Measured) -> Measured | None:
    """Returns a run in which no episode ends before its time limit, if the script can take that."""
    if not (limit := side.experience.environment.time_limit):
        return None
    training, updates = side.timeline.training, side.timeline.updates
    # A script that trains once in an episode would otherwise run for very long.
    evaluations = sum(len(env.resets) for env in side.trace.environments if env not in training)
    most_steps = side.trace.steps[0].tick + limit * (MOST_EPISODES * len(training) + evaluations)
    job = dataclasses.replace(
        side.run.job,
        endings="at the limit",
        seeks_rewards=False,
        watch=False,
        feeds={},
        steps=min(most_steps, side.run.job.steps),
    )
    steps = EPISODES_AT_THE_LIMIT * limit * len(training)
    if side.on_policy:
        each = sum(update.clock == updates[0].clock for update in updates)
        job = dataclasses.replace(job, updates=each * math.ceil(steps / updates[0].clock))
    else:
        late = Late(training=[env.index for env in training], steps=steps)
        job = dataclasses.replace(
            job, late=late, updates=math.ceil(ROWS_AT_THE_LIMIT * limit / side.batch_size)
        )
    try:
        return measure(observe(runner, side.run.command, job, "observing at the time limit"))
    except ScriptFailed as failure:
        if failure.trace is None:
            raise
        return None


def _bootstraps_at_the_limit(side: Measured) -> bool | None:
    if has_fault(side, "timeout-as-terminal"):
        return False
    seen = [endings(network.name, side, None)["bootstraps_when_truncated"] for network in side.model.networks]
    return True if any(one is True for one in seen) else None
