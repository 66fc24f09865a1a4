"""Faults of the replay buffer and of the random numbers, which show in the rows of the batches."""

import itertools
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from rlparity.explain.fits import rules_out
from rlparity.formulas import audit
from rlparity.formulas.measured import Measured
from rlparity.formulas.ppo.advantages import BOOTSTRAPS, FROM_RESET, RUNS_ON
from rlparity.inspection.findings import Difference, between, fault
from rlparity.inspection.where import batch_sites, loss_sites
from rlparity.probe.sites import Site
from rlparity.probe.storage import Array
from rlparity.tracing.trace import load
from rlparity.training.passes import Pass, same_rows


def _in_the_rows(side: Measured, cause: str, explanation: str) -> Difference:
    return fault("batch", "the rows of the batches", cause, explanation, batch_sites(side))


def _traced(side: Measured, anchor: Pass) -> Array:
    batch = side.batches.batches.get(anchor.update)
    return batch.traced if batch else np.zeros(anchor.rows, bool)


def unwritten_slots(side: Measured) -> Iterator[Difference]:
    anchors, experience = side.batches.anchors.values(), side.experience
    # A NaN spreads through the networks, so only the first input that has one can show whole rows of it.
    inputs = (call for update in side.model.window for call in update.calls[:1] if not update.provoked)
    if (call := next((call for call in inputs if np.isnan(load(call.input)).any()), None)) is not None:
        share = np.isnan(load(call.input)).all(axis=1).mean()
        stored = np.hstack([experience.next_observation, experience.action])[experience.tick < call.tick]
        if 0 < share == np.isnan(load(call.input)).mean() < 1 and np.isfinite(stored).all():
            explanation = f"samples rows of NaN that no step wrote: {share:.1%} of a batch"
            sites = between(side.trace.sites[experience.site[0]], call.site)
            yield fault("batch", "the rows of the batches", "unwritten-slot", explanation, sites)
    if call or not anchors:
        return
    rows = np.concatenate([one.batch for one in anchors])
    empty = ~rows.any(axis=1) & experience.observation.any(axis=1).all()
    traced = np.concatenate([_traced(side, one) for one in anchors])
    # Behind a normaliser an empty slot still shows by its action.
    if experience.environment.choices is None and experience.action.any(axis=1).all() and traced.any():
        is_action = side.batches.labels >= experience.observation.shape[1]
        empty |= is_action.any() & ~traced & ~rows[:, is_action].any(axis=1)
    # Rounding, or statistics that begin with it, can turn a real observation into zeros.
    # That is ruled out where the other rows can be traced, unless too few of them are left to try.
    is_proven = empty.mean() > 1 / 2 or traced[~empty].mean() > 1 / 2
    # Padding that a mask keeps out of the loss does no harm.
    trained = np.concatenate([audit.rows_with_gradient(one) for one in anchors])
    if is_proven and (empty & trained).any():
        explanation = f"samples rows of zeros that no step wrote: {empty.mean():.1%} of all rows"
        yield _in_the_rows(side, "unwritten-slot", explanation)


def reset_observations(side: Measured) -> Iterator[Difference]:
    for one, gae in side.on_policy.advantage_fits if side.on_policy else ():
        if gae.formula.time_limit in (FROM_RESET, RUNS_ON) and rules_out(gae, time_limit=BOOTSTRAPS):
            yield fault(
                "loss", "the advantages", "reset-observation", gae.formula.time_limit, loss_sites(side, one)
            )
    wrong = other = 0
    for one in side.model.all_passes("target"):
        if (follows := audit.follows_the_batch(side, one)) is None or follows.all():
            continue
        # Only the loss's formula shows that the TD target makes use of these rows.
        if side.value_losses.get(side.batches.anchors[one.update].network):
            with np.errstate(invalid="ignore"):
                reset = side.batches.rows_holding(one, np.nan_to_num(side.experience.after_reset))
            assert reset is not None
            wrong, other = wrong + (reset & ~follows).sum(), other + (~reset & ~follows).sum()
    if wrong > other:
        explanation = "takes the first observation of the next episode as the next observation of a last step"
        yield _in_the_rows(side, "reset-observation", explanation)
    elif any(
        _trains_on_resets(side, one) for one in side.model.all_passes("value" if side.on_policy else "target")
    ):
        explanation = (
            "trains on a step from the last observation of an episode to the first of the next, "
            "as a vector environment gives one when it resets"
        )
        yield _in_the_rows(side, "reset-observation", explanation)


def _last_observations(side: Measured, target: Pass) -> tuple[Array, Array]:
    """Trained rows that start from an episode's last observation, and the steps that led to it."""
    batch, experience = side.batches.batches.get(target.update), side.experience
    if batch is None or batch.traced.all() or target.rows != batch.anchor.rows:
        return np.zeros(0, int), np.zeros(0, int)
    ends = np.flatnonzero(experience.terminated | experience.truncated)
    rows = np.flatnonzero(~batch.traced & audit.rows_with_gradient(batch.anchor))
    columns = side.batches.observed_columns
    last = (
        batch.slope[columns] * experience.next_observation[ends][:, side.batches.labels[columns]]
        + batch.shift[columns]
    )
    pairs = np.isclose(batch.anchor.batch[rows][:, None, columns], last, side.precision, side.precision).all(
        axis=2
    )
    return rows[pairs.nonzero()[0]], ends[pairs.nonzero()[1]]


def _trains_on_resets(side: Measured, target: Pass) -> bool:
    """A vector environment may spend a step on resetting an episode, which is no step to learn from."""
    rows, ends = _last_observations(side, target)
    if not rows.size or side.on_policy:
        return bool(rows.size)
    batch = side.batches.batches[target.update]
    steps = batch.steps.copy()
    steps[rows] = ends
    holding = side.batches.rows_holding(
        target, np.nan_to_num(side.experience.after_reset), replace(batch, steps=steps)
    )
    return holding is not None and bool(holding[rows].any())


def aliased_observations(side: Measured) -> Iterator[Difference]:
    anchors = side.batches.anchors
    targets = [one for one in side.model.all_passes("target") if one.update in anchors and one.batch.size]
    # The first batches of a script that trains from its first step hold only a few steps.
    latest = [one for one in targets if not one.fed_by] or targets or list(anchors.values())
    one = next((one for one in latest[::-1] if not one.update.provoked), None)
    if one is None:
        return
    # A discrete action is no input, so next observations pass for those of the next steps, except at an end.
    is_late = side.batches.holds_next_observation or (
        targets and any(_last_observations(side, own)[0].size for own in targets)
    )
    if is_late and all(same_rows(own, anchors[own.update]) for own in targets):
        held = "the next observation in place of the observation, as if a later step had overwritten it"
    elif targets and _holds_one_observation_an_episode(side, one):
        held = "one observation for all steps of an episode, as if each step overwrote the last"
    elif _holds_one_observation(side, one):
        held = "one and the same observation in most rows, as if each step overwrote the last"
    else:
        return
    yield _in_the_rows(side, "aliased-observation", f"holds {held}")


def _holds_one_observation(side: Measured, one: Pass) -> bool:
    """A real one, which the environment did not often give."""
    (state, count), *_ = Counter(row.tobytes() for row in one.batch.astype(np.float32)).most_common(1)
    states = side.experience.states
    real = state in {row.tobytes() for row in states.astype(np.float32)}
    varied = len(np.unique(states, axis=0)) > len(states) / 2
    return real and varied and count > max(one.rows / 2, 4) and one.update.clock > 8


def _holds_one_observation_an_episode(side: Measured, target: Pass) -> bool:
    """This shows behind a normaliser too. Rounding leaves no such pattern, nor does a stale `state`."""
    steps = side.batches.guessed_steps.get(target.update)
    if steps is None or len(steps) != target.rows or len(np.unique(steps)) < 20:
        return False
    known = steps >= 0
    episodes = side.experience.episode[steps[known]]

    def share_by_episode(rows: Array) -> float:
        """Of the columns, those that change only between episodes."""
        spreads = [np.ptp(rows[episodes == episode], axis=0) for episode in np.unique(episodes)]
        return float((~np.any(spreads, axis=0) & (np.ptp(rows, axis=0) > 0)).mean())

    # If only the next observations are alike, the buffer may as well have picked the wrong ones.
    observations = side.batches.anchors[target.update].batch[known]
    real = side.experience.next_observation[steps[known]]
    return (
        share_by_episode(target.batch[known]) > 0.5 >= share_by_episode(real)
        and share_by_episode(observations) > 0.25
    )


def repeated_randomness(side: Measured) -> Iterator[Difference]:
    if sites := _reused_state(side):
        explanation = "draws twice from one key or seed, and so gets the same numbers"
        yield fault("batch", "the random numbers", "repeated-randomness", explanation, sites)
    # A script may well train on its whole rollout again, or on its whole buffer.
    anchors = [
        one for one in side.batches.anchors.values() if not one.rows <= one.update.clock < 2 * one.rows
    ]
    # Only a batch that was sampled should have been sampled anew.
    is_sampled = any(
        draw.kind in ("integer", "uniform") and draw.size >= one.rows / 2
        for one in anchors
        for draw in one.update.draws
    ) or any(len(np.unique(batch.steps)) < len(batch.steps) for batch in side.batches.batches.values())
    repeats = [
        other
        for one, other in itertools.pairwise(anchors if is_sampled and not side.on_policy else ())
        if np.array_equal(one.batch, other.batch) and len(np.unique(one.batch, axis=0)) > max(one.rows / 4, 1)
    ]
    if repeats and not sites:
        explanation = (
            f"trains on the very rows of the last batch again in {len(repeats)} of {len(anchors)} updates"
        )
        yield _in_the_rows(side, "repeated-randomness", explanation)


def _reused_state(side: Measured) -> Site | None:
    """Two generators may well have one seed. But no key, and no state at one line, should come twice.

    Only training counts: initialisers may share a key, and an evaluation may start from one seed each time.
    """
    # An on-policy update may sample actions on its way to their log-probabilities, and not use them.
    unused = ("normal", "uniform") if side.model.on_policy else ()
    training = {draw for update in side.timeline.updates for draw in update.draws if draw.kind not in unused}
    training |= {draw for choice in side.acting.choices for draw in choice.draws}
    seen: dict[object, Site] = {}
    for draw in side.trace.draws:
        if draw.state and draw.tick and draw in training:
            state = draw.state if draw.state.startswith("key") else (draw.state, draw.site)
            if state in seen:
                return between(seen[state], draw.site, draw.site)
            seen[state] = draw.site
    return None
