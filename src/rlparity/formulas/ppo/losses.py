"""On-policy losses, from their gradients at the policy's and the value's outputs."""

import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum
from functools import cache, partial

import numpy as np
import scipy

from rlparity.core.records import Array
from rlparity.explain.fits import Fit, changed, exact, least_squares, number
from rlparity.formulas.ppo.advantages import Gae, Rollouts, search

FEWEST_ROWS, SEARCHED_BATCHES = 16, 8
NEAR_ONE = 0.04  # a log-ratio that no clip range reaches
USUAL_CLIP = 0.2
SMALLEST_ENTROPY_WEIGHT = 1e-5
ROLLOUT, MINIBATCH = "rollout", "minibatch"


class ValueClip(StrEnum):
    LARGER = "the larger of that loss and the plain one"
    CLIPPED = "only that loss"
    UNKNOWN = "clips values in a way that could not be measured"


class ClippedRows(StrEnum):
    PESSIMISTIC = "only where that makes the objective smaller"
    OPTIMISTIC = "only where that makes the objective larger"
    BOTH_SIDES = "on both sides, whatever the advantage"
    FROM_ABOVE = "only from above, whatever the advantage"


# How far a row reaches into the clip, from the sign of its advantage and its ratio less one.
REACHES: dict[str, Callable[[Array, Array], Array]] = {
    ClippedRows.PESSIMISTIC: lambda sign, change: sign * change,
    ClippedRows.OPTIMISTIC: lambda sign, change: -sign * change,
    ClippedRows.BOTH_SIDES: lambda sign, change: np.abs(change),
    ClippedRows.FROM_ABOVE: lambda sign, change: change,
}
SAMPLED = "the action as it was drawn"


@dataclass(frozen=True)
class Term:
    """A gradient that the policy's loss gave, and its parts. Each is `(rows, outputs)`."""

    gradient: Array  # at a parameter it is one row: the sum over all
    score: Array  # the gradient of log π
    score_size: Array  # of the numbers that the score was worked out from
    entropy: Array  # the gradient of the entropy


@dataclass(frozen=True)
class PolicyBatch:
    clocks: Array  # of its rows' steps
    provoked: bool
    log_ratio: Array
    log_ratio_size: Array
    dimensions: int  # of the action
    outputs: Term
    parameter: Term | None  # log σ


@dataclass(frozen=True)
class Normalisation:
    over: str | None = None  # ROLLOUT or MINIBATCH
    centres: bool = True
    ddof: int | None = 0  # None if it does not divide

    def __str__(self) -> str:
        if self.over is None:
            return "does not normalise advantages"
        steps = ["centres them"] if self.centres else []
        if self.ddof is not None:
            steps.append(f"divides them by their deviation over {'n - 1' if self.ddof else 'n'}")
        return f"normalises advantages in each {self.over}: it {' and '.join(steps)}"


NORMALISATIONS = [
    Normalisation(),
    *(
        Normalisation(over, centres, ddof)
        for centres, ddof in ((True, 0), (True, 1), (False, 0), (False, 1), (True, None))
        for over in (ROLLOUT, MINIBATCH)
    ),
]


@dataclass(frozen=True)
class Surrogate:
    """`-weight` × the mean of the clipped objective, less `entropy_weight` × the mean entropy."""

    gae: Gae
    normalisation: Normalisation
    weight: float = 1.0
    clip_range: float = np.inf
    entropy_weight: float = 0.0
    averages_log_prob: bool = False
    clipped_rows: str = ClippedRows.PESSIMISTIC
    estimates_entropy: bool = False  # as the mean of -log π over the stored actions
    stored_action: str = SAMPLED


class _Objective:
    def __init__(self, data: Rollouts, batches: Sequence[PolicyBatch], precision: float) -> None:
        self._data, self._batches, self._precision = data, batches, precision
        self._advantages = cache(lambda gae: gae.advantages(data))
        self._rollout = np.repeat(data.rollout, data.value.shape[1])
        self._unclipped = _first([(batch, np.abs(batch.log_ratio) < NEAR_ONE) for batch in batches])
        if (
            sum(rows.sum() for _, rows in self._unclipped) < 2 * FEWEST_ROWS
            and not batches[0].outputs.entropy.any()
        ):
            # A normaliser that has moved on since the rollout leaves few ratios near one.
            self._unclipped = _first(
                [(batch, np.abs(batch.outputs.gradient).sum(axis=1) > 0) for batch in batches]
            )

    @property
    def is_measurable(self) -> bool:
        return bool(sum(rows.sum() for _, rows in self._unclipped) >= FEWEST_ROWS)

    def errors(self, advantages: Array, averaged: bool) -> Array:
        """What is left if each batch may scale and shift its advantages, beside one entropy term."""
        blocks, entropies, gradients = [], [], []
        for batch, rows in self._unclipped:
            term = batch.outputs
            score = (_ratio(batch, averaged)[:, None] * term.score)[rows]
            blocks.append(
                np.column_stack([(advantages[batch.clocks][rows, None] * score).ravel(), score.ravel()])
            )
            entropies.append(
                np.column_stack([term.entropy[rows].ravel(), term.score[rows].ravel()]) / len(rows)
            )
            gradients.append(term.gradient[rows].ravel())
        columns = np.column_stack([scipy.linalg.block_diag(*blocks), np.concatenate(entropies)])
        gradient = np.concatenate(gradients)
        return np.asarray((columns @ least_squares(columns.T, gradient) - gradient) / np.abs(gradient).mean())

    def _weights(self, loss: Surrogate, batch: PolicyBatch) -> tuple[Array, Array, Array]:
        """Each row's factor of its score, the size that sets its rounding, and its reach into the clip."""
        every, kind = self._advantages(loss.gae), loss.normalisation
        among = (
            every[self._rollout == self._rollout[batch.clocks[0]]]
            if kind.over == ROLLOUT
            else every[batch.clocks]
        )
        deviation = 1.0 if kind.over is None or kind.ddof is None else among.std(ddof=kind.ddof) + 1e-8
        advantage = (
            every[batch.clocks] - among.mean() * (kind.over is not None and kind.centres)
        ) / deviation
        magnitude = (np.abs(among).mean() + np.abs(self._data.value).mean()) / deviation
        ratio = _ratio(batch, loss.averages_log_prob)
        factor = -loss.weight * ratio / len(ratio) / batch.dimensions**loss.averages_log_prob
        size = np.abs(factor) * (np.abs(advantage) * (2 + batch.log_ratio_size / 10) + magnitude / 2)
        return factor * advantage, size, REACHES[loss.clipped_rows](np.sign(advantage), ratio - 1)

    def _rest(self, loss: Surrogate, batch: PolicyBatch, term: Term) -> tuple[Array, Array]:
        """The gradient that the loss does not account for, and its tolerance."""
        weights, size, reach = self._weights(loss, batch)
        entropy = loss.entropy_weight * _entropy(loss, term) / len(weights)
        predicted = (weights * (reach <= loss.clip_range))[:, None] * term.score - entropy
        tolerance = self._precision * (
            size[:, None] * term.score_size + (np.abs(entropy) + abs(loss.entropy_weight) / len(weights))
        )
        tolerance[np.abs(reach - loss.clip_range) < 1e-4] = np.inf
        if term is batch.parameter:
            predicted, tolerance = predicted.sum(axis=0, keepdims=True), tolerance.sum(axis=0, keepdims=True)
        return term.gradient - predicted, tolerance + 1e-30

    def holds(self, loss: Surrogate) -> bool:
        terms = (
            (batch, term) for batch in self._batches for term in (batch.outputs, batch.parameter) if term
        )
        return all(
            (np.abs(rest) <= tolerance).all()
            for rest, tolerance in (self._rest(loss, *pair) for pair in terms)
        )

    def completed(self, start: Surrogate, fits_weight: bool) -> Iterator[Surrogate]:
        """With the entropy's weight, and then the clip range, from the rows that show them."""
        columns, gradients = [], []
        for batch, rows in self._unclipped:
            term, weights = batch.outputs, self._weights(start, batch)[0][:, None]
            columns.append(
                [(weights * term.score)[rows].ravel(), -_entropy(start, term)[rows].ravel() / len(rows)]
            )
            gradients.append(term.gradient[rows].ravel())
        plain, gradient = np.hstack(columns), np.concatenate(gradients)
        weight, entropy = map(float, least_squares(plain, gradient))
        if not np.abs(plain.T @ [weight, entropy] - gradient).mean() < 1e-3 * np.abs(gradient).mean():
            return
        loss, batch = (
            changed(start, weight=weight if fits_weight else 1.0, entropy_weight=entropy),
            self._unclipped[0][0],
        )
        if batch.parameter and batch.parameter.entropy.any() and not loss.estimates_entropy:
            rest = self._rest(changed(loss, entropy_weight=0.0), batch, batch.parameter)[0]
            loss = changed(
                loss, entropy_weight=float(-rest.sum() / batch.parameter.entropy.mean(axis=0).sum())
            )
        # What is measured of a weight of zero is rounding, which other batches may not bear.
        if abs(loss.entropy_weight) < SMALLEST_ENTROPY_WEIGHT:
            loss = changed(loss, entropy_weight=0.0)
        for clipped_rows in REACHES:
            yield from self._with_clip(changed(loss, clipped_rows=clipped_rows))

    def _with_clip(self, loss: Surrogate) -> Iterator[Surrogate]:
        reaches, silent = [], []
        for batch in self._batches:
            weights, _, reach = self._weights(loss, batch)
            rest, tolerance = self._rest(loss, batch, batch.outputs)
            telling = (np.abs(weights[:, None] * batch.outputs.score) > 10 * tolerance).any(axis=1)
            reaches.append(reach[telling])
            silent.append((np.abs(rest) > tolerance)[telling].any(axis=1))
        for clip in _thresholds(np.concatenate(reaches), np.concatenate(silent)):
            yield changed(loss, clip_range=clip)


def _first(rows: Sequence[tuple[PolicyBatch, Array]]) -> list[tuple[PolicyBatch, Array]]:
    return [pair for pair in rows if not pair[0].provoked and pair[1].sum() > 2][:SEARCHED_BATCHES]


def _ratio(batch: PolicyBatch, averaged: bool) -> Array:
    return np.asarray(np.exp(batch.log_ratio / batch.dimensions**averaged))


def _entropy(loss: Surrogate, term: Term) -> Array:
    return -term.score if loss.estimates_entropy else term.entropy


def _thresholds(reach: Array, silent: Array) -> list[float]:
    """Candidates for the reach beyond which rows give no gradient."""
    if not silent.any():
        return [np.inf]
    return [USUAL_CLIP, float(reach[silent].min() + reach[~silent].max(initial=0)) / 2]


def fit_surrogate(
    data: Rollouts, batches: Mapping[str, Sequence[PolicyBatch]], precision: float, hint: Gae | None = None
) -> Fit[Surrogate] | None:
    """`batches` has those for each action that the script may have stored."""
    objectives = {action: _Objective(data, own, precision) for action, own in batches.items()}
    reductions = (False, True)[: 1 + (batches[SAMPLED][0].dimensions > 1)]

    def holds(loss: Surrogate) -> bool:
        return loss.stored_action in objectives and objectives[loss.stored_action].holds(loss)

    def starts(gae: Gae, action: str) -> Iterator[Surrogate]:
        # A deviation over n - 1 is one over n with another weight, so a weight of one goes first.
        for fits_weight, estimates, averages, kind in itertools.product(
            (False, True), (False, True), reductions, NORMALISATIONS
        ):
            start = Surrogate(
                gae, kind, averages_log_prob=averages, estimates_entropy=estimates, stored_action=action
            )
            yield from objectives[action].completed(start, fits_weight)

    def candidates() -> Iterator[Surrogate]:
        measurable = [action for action, objective in objectives.items() if objective.is_measurable]
        if hint:
            yield from (loss for action in measurable for loss in starts(hint, action))
        for averaged, action in itertools.product(reductions, measurable):
            for gae in search(data, partial(objectives[action].errors, averaged=averaged)):
                yield from starts(gae, action)

    return exact(candidates(), holds)


@dataclass(frozen=True)
class ValueBatches:
    """Each array is `(batches, rows)`."""

    clocks: Array
    value: Array
    gradient: Array


@dataclass(frozen=True)
class ReturnLoss:
    """`weight` × the mean of `(value - scale * (advantage + old value) - shift)²`."""

    gae: Gae
    weight: float
    clipping: str | None = None  # of a loss on values that are held near the old ones
    clip_range: float = np.inf
    broadcast: bool = False
    scale: float = 1.0
    shift: float = 0.0

    @property
    def is_rescaled(self) -> bool:
        return (self.scale, self.shift) != (1, 0)


def fit_return_loss(data: Rollouts, batches: ValueBatches, precision: float) -> Fit[ReturnLoss] | None:
    old, value, rows = data.value.ravel()[batches.clocks], batches.value, batches.value.shape[1]
    gradient, active = batches.gradient * rows / 2, batches.gradient != 0

    def targets(advantages: Array, broadcast: bool) -> Array:
        own: Array = advantages[batches.clocks] + old
        return np.broadcast_to(own.mean(axis=1, keepdims=True), own.shape) if broadcast else own

    def is_clipped(loss: ReturnLoss, target: Array) -> Array:
        held = old + (value - old).clip(-loss.clip_range, loss.clip_range)
        outside: Array = np.abs(value - old) > loss.clip_range
        return (
            outside & (np.abs(held - target) > np.abs(value - target))
            if loss.clipping == ValueClip.LARGER
            else outside
        )

    def holds(loss: ReturnLoss) -> bool:
        target = loss.scale * targets(loss.gae.advantages(data), loss.broadcast) + loss.shift
        silent = ~active if loss.clipping == ValueClip.UNKNOWN else is_clipped(loss, target)
        tolerance = precision * (np.abs(value) + np.abs(target) + np.abs(target).mean() + abs(loss.shift))
        right = np.abs(np.where(silent, 0, value - target) - gradient / loss.weight) <= tolerance
        return bool((right | (np.abs(np.abs(value - old) - loss.clip_range) < tolerance)).all())

    def solve(advantages: Array, broadcast: bool, rescaled: bool) -> tuple[Array, Array]:
        target, weights = targets(advantages, broadcast)[active], 1 / (np.abs(value[active]) + 1)
        columns = [value[active] - target, *([-target, -np.ones(len(target))] if rescaled else [])]
        solution = least_squares(columns, gradient[active], weights)
        errors = (np.column_stack(columns) @ solution - gradient[active]) * weights
        return solution, errors / np.abs(gradient[active] * weights).mean()

    def errors(broadcast: bool, rescaled: bool, advantages: Array) -> Array:
        return solve(advantages, broadcast, rescaled)[1]

    def candidates() -> Iterator[ReturnLoss]:
        kinds = ((False, False), (True, False), (False, True))
        searched = ((kind, gae) for kind in kinds for gae in search(data, partial(errors, *kind)))
        for (broadcast, rescaled), gae in searched:
            weight, *more = map(float, solve(gae.advantages(data), broadcast, rescaled)[0])
            loss = ReturnLoss(gae, weight, broadcast=broadcast)
            yield (
                loss := changed(loss, scale=1 + more[0] / weight, shift=more[1] / weight) if more else loss
            )
            reach = np.abs(value - old)
            if not active.all():
                for clip in (USUAL_CLIP, float(reach[~active].min()) * 0.99):
                    yield from (
                        changed(loss, clipping=kind, clip_range=clip)
                        for kind in (ValueClip.CLIPPED, ValueClip.LARGER)
                    )
                if rescaled:
                    yield changed(loss, clipping=ValueClip.UNKNOWN)

    return exact(candidates(), holds) if active.sum() >= FEWEST_ROWS else None


def describe_ratio_clip(loss: Surrogate) -> str:
    if not np.isfinite(loss.clip_range):
        return "does not clip the ratio"
    clips = f"clips the ratio at about {number(loss.clip_range)}"
    return clips if loss.clipped_rows == ClippedRows.PESSIMISTIC else f"{clips}, {loss.clipped_rows}"


def describe_value_clip(loss: ReturnLoss) -> str:
    if loss.clipping in (None, ValueClip.UNKNOWN):
        return loss.clipping or "does not clip values"
    return f"holds values within about {number(loss.clip_range)} of the old ones, and takes {loss.clipping}"
