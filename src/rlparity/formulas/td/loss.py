"""The loss, from its gradient at a value network's output."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum

import numpy as np

from rlparity.core.records import Array
from rlparity.explain.fits import UNBOUNDED, Fit, changed, exact, least_squares, number, reached
from rlparity.formulas.sac.entropy import (
    PLAIN_LOG_PROB,
    Alpha,
    Draws,
    Entropy,
    LogProb,
    log_prob_forms,
    with_epsilons,
)

FEWEST_ROWS = 16
TRIALS, SCORED_ROWS = 200, 600
# What an n × n loss does to row i: it meets the batch's mean of these, in place of its own.
BROADCASTS = (
    (),
    ("reward", "masked next value"),
    ("reward",),
    ("reward", "mask"),
    ("mask",),
    ("next value",),
    ("reward", "next value"),
    ("masked next value",),
)


class Reward(StrEnum):
    OWN = "its own reward"
    STALE = "the reward of the goal before relabelling"
    PREVIOUS = "the previous step's reward"
    NEXT = "the next step's reward"


class NextValue(StrEnum):
    OWN = "its own target's value"
    OTHER = "another critic's value"
    SMALLEST = "the smallest of the critics' values"
    LARGEST = "the largest of the critics' values"
    MEAN = "the mean of the critics' values"
    MEAN_OVER_ACTIONS = "the mean over actions"
    SMALLEST_OVER_ACTIONS = "the smallest over actions"
    DOUBLE_Q = "the target's value of the online best action (double Q)"
    REVERSED_DOUBLE_Q = "the online value of the target's best action"


class Aggregation(StrEnum):
    ONE = "one critic"
    SMALLEST = "the smallest critic"
    LARGEST = "the largest critic"
    MEAN = "the mean of the critics"


@dataclass(frozen=True)
class Transitions:
    """The rows of several batches of one size: each array is `(batches, rows)`."""

    value: Array
    gradient: Array
    known: Array  # rows that were traced to a step of the environment
    terminated: Array
    truncated: Array
    rewards: Mapping[str, Array]  # the right one, and those that a faulty buffer may hold
    next_values: Mapping[str, Array]  # each way of combining the networks that saw the next observation
    next_actions: Draws | None = None  # of a stochastic policy


@dataclass(frozen=True)
class ValueLoss:
    """`weight` × the mean of `kind(value - clip(reward + discount × mask × next value))`."""

    next_value: str
    discount: float
    weight: float = 1.0
    kind: str = "squared"  # or "Huber" or "absolute"
    delta: float = np.inf
    divided_by_delta: bool = False  # as smooth L1 is
    reward: str = Reward.OWN
    reward_scale: float = 1.0
    reward_shift: float = 0.0
    reward_bounds: tuple[float, float] = UNBOUNDED
    bootstraps_terminated: bool = False
    bootstraps_truncated: bool = True
    bounds: tuple[float, float] = UNBOUNDED
    broadcast: tuple[str, ...] = ()
    silent_rows: tuple[int, ...] = ()
    # The next value is lowered by `entropy_weight` × `alpha` × log π.
    alpha: str = Alpha.FIXED
    entropy_weight: float = 0.0
    log_prob: LogProb = PLAIN_LOG_PROB

    def slope(self, rows: int) -> float:
        """Of the gradient against the error."""
        usual = 2 if self.kind == "squared" else 1 / self.delta if self.divided_by_delta else 1
        return self.weight * usual / rows

    def describe_broadcast(self) -> str:
        if not self.broadcast:
            return "keeps the rows apart"
        return f"broadcasts to n × n, so that each row meets every row's {' and '.join(self.broadcast)}"


def _entropy(loss: ValueLoss, data: Transitions) -> tuple[Array, Array]:
    """The term, and how far rounding may take it off."""
    if not loss.entropy_weight:
        return np.zeros(1), np.zeros(1)
    if data.next_actions is None:
        return np.full(1, np.nan), np.zeros(1)
    return Entropy(loss.alpha, loss.entropy_weight, loss.log_prob).term(data.next_actions)


def _terms(loss: ValueLoss, data: Transitions) -> tuple[Array, Array]:
    """The reward and the masked next value, as each row meets them."""

    def met(name: str, values: Array) -> Array:
        return (
            np.broadcast_to(values.mean(axis=1, keepdims=True), values.shape)
            if name in loss.broadcast
            else values
        )

    reward = (loss.reward_scale * data.rewards[loss.reward] + loss.reward_shift).clip(*loss.reward_bounds)
    cut = (data.terminated & (not loss.bootstraps_terminated)) | (
        data.truncated & (not loss.bootstraps_truncated)
    )
    next_value = data.next_values[loss.next_value] - _entropy(loss, data)[0]
    masked = met("mask", 1.0 - cut) * met("next value", next_value)
    return met("reward", reward), met("masked next value", masked)


def fit_value_loss(
    data: Transitions, precision: float, hint: ValueLoss | None = None
) -> Fit[ValueLoss] | None:
    """An absolute error shows only its sign, which can confirm the target of `hint` but not measure one."""
    rows = data.value.shape[1]
    silent = tuple(np.flatnonzero(~data.gradient.any(axis=0)).tolist()) if len(data.value) > 1 else ()
    active = data.known.copy()
    active[:, silent] = False
    if active.sum() < FEWEST_ROWS:
        return None

    def holds(loss: ValueLoss) -> bool:
        if (
            loss.next_value not in data.next_values
            or loss.reward not in data.rewards
            or loss.silent_rows != silent
        ):
            return False
        reward, next_value = _terms(loss, data)
        error = data.value - (reward + loss.discount * next_value).clip(*loss.bounds)
        tolerance = precision * (np.abs(data.value) + np.abs(reward) + np.abs(next_value) + 1e-3)
        entropy, slack = _entropy(loss, data)
        tolerance = tolerance + precision * np.abs(entropy) + slack
        seen = data.gradient / loss.slope(rows - len(silent))
        if loss.kind == "absolute":
            right = (np.abs(seen - np.sign(error)) <= precision) | (np.abs(error) <= tolerance)
        else:
            right = np.abs(seen - error.clip(-loss.delta, loss.delta)) <= tolerance
        checked = active & np.isfinite(error)
        return bool(checked.sum() > active.sum() / 2 and right[checked].all())

    largest = float(np.abs(data.gradient[active]).max())
    saturated = np.abs(data.gradient) >= largest * (1 - precision)
    is_robust = saturated[active].mean() > 0.01 and saturated[active].sum() > 4

    def candidates() -> Iterator[ValueLoss]:
        if hint:
            yield hint
            yield changed(
                hint,
                kind="absolute",
                delta=np.inf,
                divided_by_delta=False,
                weight=largest * (rows - len(silent)),
            )
        usable = active & ~(saturated & is_robust)
        variants: list[tuple[str, tuple[str, ...]]] = [(Reward.OWN, broadcast) for broadcast in BROADCASTS]
        # One that is only unknown where the right one fails, as under a penalty for ending, explains nothing.
        variants[1:1] = [
            (name, ())
            for name, reward in data.rewards.items()
            if (np.abs(reward - data.rewards[Reward.OWN]) > 0)[active].any()
        ]
        rescaled = []
        for (reward, broadcast), next_value in itertools.product(variants, data.next_values):
            start = ValueLoss(next_value, 1.0, reward=reward, broadcast=broadcast, silent_rows=silent)
            for masks in (
                one
                for own in (_masks(start) if broadcast else [start])
                for one in _entropies(own, data, usable)
            ):
                for loss in _solve(masks, data, usable, largest if is_robust else None, precision):
                    if (loss.reward_scale, loss.reward_shift, loss.reward_bounds) == (1, 0, UNBOUNDED):
                        yield loss
                    elif abs(loss.reward_scale) > 1e-6:
                        rescaled.append(loss)
        # Last, since rewards that are all alike are any other reward, clipped or scaled.
        yield from rescaled

    return exact(candidates(), holds)


def _masks(loss: ValueLoss) -> Iterator[ValueLoss]:
    for terminated, truncated in itertools.product((False, True), (True, False)):
        yield changed(loss, bootstraps_terminated=terminated, bootstraps_truncated=truncated)


def _entropies(start: ValueLoss, data: Transitions, usable: Array) -> Iterator[ValueLoss]:
    """With the form of log π whose plane lies best, as a search through all of them would take long."""
    if (draws := data.next_actions) is None:
        yield start
        return
    reward, next_value = _terms(start, data)
    rows = usable & ~data.terminated & ~data.truncated & np.isfinite(reward + next_value)
    rows &= (np.abs(next_value) < 100) & (draws.log_prob(LogProb(epsilon=None))[1] < 1e-3)

    def error(loss: ValueLoss) -> float:
        columns = [part[rows] for part in (data.value, next_value, reward, _entropy(loss, data)[0])]
        solution = least_squares(columns, data.gradient[rows])
        return float(np.abs(np.column_stack(columns) @ solution - data.gradient[rows]).mean())

    forms = [
        changed(start, alpha=alpha, entropy_weight=1.0, log_prob=form)
        for form, alpha in itertools.product(log_prob_forms(draws.policy), draws.alphas)
        if not form.averaged
    ]
    errors = np.nan_to_num([*map(error, forms)], nan=np.inf) if rows.sum() >= FEWEST_ROWS else np.zeros(1)
    best = forms[int((errors <= 1.2 * errors.min()).argmax())]
    yield from (changed(best, log_prob=one) for one in with_epsilons(best.log_prob))


def _solve(
    start: ValueLoss, data: Transitions, usable: Array, largest: float | None, precision: float
) -> Iterator[ValueLoss]:
    """The slope and the discount come from the plane that most rows lie on, and the rest from the others."""
    reward, next_value = _terms(changed(start, entropy_weight=0.0), data)
    entropy, slack = _entropy(start, data)
    usable = usable & np.isfinite(reward + next_value + entropy)
    alive = usable & ~data.terminated & ~data.truncated
    size = (
        np.abs(data.value) + np.abs(reward) + np.abs(next_value) + np.abs(entropy) + slack / precision + 1e-3
    )
    columns = [data.value, next_value, reward, np.ones(reward.shape)]
    if start.entropy_weight:
        columns.append(entropy)
    features = np.stack(columns, axis=-1)
    plane = _plane(features[alive], data.gradient[alive], precision * size[alive])
    if plane is None:
        return
    slope, discount = float(plane[0]), float(-plane[1] / plane[0])
    rows = data.value.shape[1] - len(start.silent_rows)
    loss = changed(start, discount=discount, weight=slope * rows / 2)
    if start.entropy_weight:
        weight = float(-plane[4] / plane[1])
        loss, next_value = changed(loss, entropy_weight=weight), next_value - weight * entropy
        # An average over the dimensions is a sum with a smaller weight, but α is seldom scaled.
        if (
            start.alpha != Alpha.FIXED
            and data.next_actions
            and abs(weight * data.next_actions.noise.shape[-1] - 1) < 1e-3 < abs(weight - 1)
        ):
            loss = changed(loss, entropy_weight=1.0, log_prob=changed(start.log_prob, averaged=True))
    if largest is not None:
        delta = largest / abs(slope)
        smooth = abs(slope * rows * delta - 1) < 1e-3 < abs(delta - 1)
        loss = changed(
            loss,
            kind="Huber",
            delta=delta,
            divided_by_delta=smooth,
            weight=slope * rows * (delta if smooth else 1),
        )
    target = data.value - data.gradient / slope
    implied = (target - discount * next_value)[alive & (size <= np.quantile(size[alive], 0.7))]
    typical, scale, shift = (
        float(np.median(reward[alive])),
        float(-plane[2] / slope),
        float(-plane[3] / slope),
    )
    transforms: list[dict[str, object]] = [
        {},
        {"reward_scale": scale + shift / typical if typical else scale},
        {"reward_shift": (scale - 1) * typical + shift},
        {"reward_scale": scale, "reward_shift": shift},
        {"reward_bounds": (float(implied.min()), np.inf)},
        {"reward_bounds": (-np.inf, float(implied.max()))},
        {"reward_bounds": (float(implied.min()), float(implied.max()))},
    ]
    for clips, transform in itertools.product((False, True), transforms):
        for candidate in (
            [changed(loss, **transform)] if start.broadcast else _masks(changed(loss, **transform))
        ):
            if clips:
                reward, next_value = _terms(candidate, data)
                gap = (target - reward - discount * next_value) / (precision * size)
                raised, lowered = target[usable & (gap > 1)], target[usable & (gap < -1)]
                # One or two rows would fit any bound.
                bounds = [
                    float(np.median(rows)) if rows.size > 2 else none
                    for rows, none in zip((raised, lowered), UNBOUNDED, strict=True)
                ]
                candidate = changed(candidate, bounds=tuple(bounds))
            yield candidate


def _plane(features: Array, gradient: Array, tolerance: Array) -> Array | None:
    """RANSAC, since clipped rows lie off the plane."""
    if len(features) < FEWEST_ROWS:
        return None
    rng = np.random.default_rng(0)
    chosen = rng.integers(len(features), size=(TRIALS, features.shape[1] + 1))
    planes = (np.linalg.pinv(features[chosen], rcond=1e-9) @ gradient[chosen][..., None])[..., 0]
    planes = planes[np.abs(planes[:, 1]) > 1e-3 * np.abs(planes[:, 0])]  # without a next value: the clip's
    if not len(planes):
        return None
    scored = rng.integers(len(features), size=SCORED_ROWS)
    errors = np.abs(features[scored] @ planes.T - gradient[scored, None])
    plane: Array = planes[(errors <= np.abs(planes[:, 0]) * tolerance[scored, None]).sum(axis=0).argmax()]
    for _ in range(3):
        on = np.abs(features @ plane - gradient) <= abs(plane[0]) * tolerance
        if on.sum() < FEWEST_ROWS:
            return None
        plane = least_squares(features[on].T, gradient[on], 1 / tolerance[on])
    return plane if plane[0] else None


@dataclass(frozen=True)
class PolicyLoss:
    """`-weight` × the mean of the critics' values, combined by `aggregation`."""

    weight: float
    aggregation: str


def fit_policy_loss(
    values: Sequence[Array], gradients: Sequence[Array], precision: float
) -> Fit[PolicyLoss] | None:
    """One `(batches, rows)` array for each critic that saw the actor's action."""
    value, gradient = np.array(values), np.array(gradients)
    shares: dict[str, Array] = {
        Aggregation.ONE: np.broadcast_to(
            (np.arange(len(value)) == np.abs(gradient).sum(axis=(1, 2)).argmax())[:, None, None], value.shape
        )
    }
    if len(value) > 1:
        shares |= {
            Aggregation.SMALLEST: value == value.min(axis=0),
            Aggregation.LARGEST: value == value.max(axis=0),
            Aggregation.MEAN: np.ones(value.shape),
        }

    def holds(loss: PolicyLoss) -> bool:
        if loss.aggregation not in shares:
            return False
        share = shares[loss.aggregation] / shares[loss.aggregation].sum(axis=0)
        return bool(
            (np.abs(gradient * value.shape[2] + loss.weight * share) <= precision * abs(loss.weight)).all()
        )

    weight = float(-gradient.sum(axis=(0, 2)).mean())
    return exact((PolicyLoss(weight, aggregation) for aggregation in shares), holds)


def describe_kind(loss: ValueLoss) -> str:
    if loss.kind != "Huber":
        return f"{loss.kind} error"
    kind = "smooth L1 loss with beta" if loss.divided_by_delta else "Huber loss with delta"
    return f"{kind} {number(loss.delta)}"


def describe_reward(loss: ValueLoss) -> str:
    scaled = "the reward" if loss.reward_scale == 1 else f"{number(loss.reward_scale)} × the reward"
    shifted = f" + {number(loss.reward_shift)}" if loss.reward_shift else ""
    clipped = "" if loss.reward_bounds == UNBOUNDED else f", clipped to {reached(*loss.reward_bounds)}"
    return scaled + shifted + clipped
