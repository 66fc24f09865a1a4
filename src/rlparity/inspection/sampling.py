"""The parts of a recipe that no formula of a loss has: horizons, priorities, normalisers and exploration."""

import itertools
from typing import Any

import numpy as np
from scipy.stats import binomtest, kendalltau

from rlparity.formulas.entries import NOT_SEEN, Worded
from rlparity.formulas.measured import Measured
from rlparity.tracing.trace import load

LONGEST_HORIZON, SIGNIFICANCE = 32, 1e-4


def batch_entries(side: Measured) -> dict[str, Any]:
    entries = {"normaliser": _normaliser(side)}
    return (
        entries if side.on_policy else entries | {"horizon": horizon(side) or NOT_SEEN, **_priorities(side)}
    )


def horizon(side: Measured) -> int | None:
    """Returns from how many steps ahead a TD target takes its observation."""
    experience = side.experience
    passes = [one for one in side.model.all_passes("target") if not (side.on_policy or one.update.provoked)]
    for ahead in range(LONGEST_HORIZON):
        for one in (one for one in passes if one.update is passes[-1].update and one.batch_columns):
            later = experience.next_observation[experience.ahead(ahead)]
            if (holding := side.batches.rows_holding(one, later)) is not None and holding.mean() > 0.7:
                return ahead + 1
    return None


def _normaliser(side: Measured) -> Worded:
    batches, columns = (
        list(side.batches.batches.values()),
        side.batches.labels.size and side.batches.observed_columns,
    )
    maps = np.array(
        [[batch.slope[columns], batch.shift[columns]] for batch in batches if batch.traced.mean() > 0.9]
    )
    maps = maps[:, :, (maps[:, 0] != 0).all(axis=0)] if maps.size else maps
    if not maps.size:
        return NOT_SEEN
    if np.allclose(maps, [[1], [0]], atol=1e-3):
        return Worded("none")
    if np.allclose(maps, maps[0], rtol=1e-3, atol=1e-4):
        return Worded("scales or shifts the observation", normalised=True)
    return Worded("scales and shifts the observation by running statistics", normalised=True)


def _priorities(side: Measured) -> dict[str, bool]:
    """A provocation gives the later rows of a batch large errors. With priorities, their steps come again."""
    batches = [batch for batch in side.batches.batches.values() if batch.anchor.update.provoked]
    counts = np.zeros(2, int)
    for batch, following in itertools.pairwise(batches):
        small, large = np.array_split(np.where(batch.traced, batch.steps, -1), 2)
        for half, steps in enumerate([np.setdiff1d(small, large), np.setdiff1d(large, small)]):
            counts[half] += np.isin(following.steps[following.traced], steps).sum()
    if not counts.any() or binomtest(counts[1], counts.sum(), alternative="greater").pvalue > SIGNIFICANCE:
        return {"priorities": False}
    return {"priorities": True, "importance_weights": _has_importance_weights(side)}


def _has_importance_weights(side: Measured) -> bool:
    """Says whether a row's gradient is the smaller, the larger its step's error was the last time."""
    last_error, rows = np.full(len(side.experience), np.nan), []
    for update, batch in side.batches.batches.items():
        head = (batch.anchor.heads or batch.anchor.uses)[-1].call
        gradient, output = (np.linalg.norm(part, axis=1) for part in (head.gradient(), load(head.output)))
        if update.provoked:
            later = batch.traced & (np.arange(head.rows) >= head.rows // 3)
            # A squared error's gradient grows with the provocation, and a Huber loss's does not.
            sizes = [own[later] / (np.median(own[later]) or 1) for own in (gradient, gradient / output)]
            rows.append([last_error[batch.steps[later]], *sizes])
        last_error[batch.steps] = output * update.provoked
    errors, *sizes = np.hstack(rows)
    return any(kendalltau(errors, own, alternative="less", nan_policy="omit").pvalue < 0.005 for own in sizes)


def random_share(side: Measured) -> float | None:
    """A script may draw a random action in any way. One draw below a threshold then says when it does."""
    acting = side.acting
    later = acting.choices[acting.warm_up :]
    if not later:
        return None
    random, choices = acting.random[acting.warm_up :], side.experience.environment.choices
    if not choices:
        return float(random.mean())
    # Where the network was asked anyway, a random action shows only if it is not the greedy one.
    was_asked = np.array([acting.outputs(choice) is not None for choice in later])
    share = min(float((random * np.where(was_asked, choices / max(choices - 1, 1), 1)).mean()), 1.0)
    if share or acting.discrete_rule:
        return share
    count, pairs = len(side.timeline.training), []
    for choice in later:
        draws = [one.values for one in choice.draws if one.kind == "uniform" and one.size == count]
        if draws and draws[0] is not None and (outputs := acting.outputs(choice)) is not None:
            pairs.append((draws[0][choice.row], outputs.argmax() != choice.action[0]))
    drawn, is_other = np.array(pairs or [(0, 0)]).T
    below = drawn <= drawn[is_other > 0].max(initial=-1)
    return (
        float(below.mean()) if below.any() and is_other[below].mean() > 0.3 and (~below).sum() > 10 else share
    )
