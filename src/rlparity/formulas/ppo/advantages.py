"""Generalised advantage estimation, and the search for the variant that a script uses."""

import itertools
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass

import numpy as np
import scipy

from rlparity.core.records import Array
from rlparity.explain.fits import changed, number

BOOTSTRAPS, TERMINAL = "bootstraps at a time limit", "treats a time limit as terminal"
RUNS_ON, FROM_RESET = (
    "runs on into the next episode at a time limit",
    "bootstraps from the next episode's first observation at a time limit",
)
NEXT_VALUE, OWN_VALUE, ZERO = (
    "the value of the next observation",
    "the value of the last step's own observation",
    "zero",
)
STOPS, CROSSES, STOPS_EARLY = (
    "stops the sum of errors at an episode's end",
    "carries the sum of errors across an episode's end",
    "stops the sum of errors a step early",
)
STARTS = list(itertools.product((0.99, 0.97, 0.9, 0.7), (0.95, 1.0, 0.8, 0.3)))  # discounts and lambdas
REFINED = 4  # variants, in each round of the search
REWARD_BOUND = 10  # at which the usual reward normalisers clip


@dataclass(frozen=True)
class Rollouts:
    """Each array is `(steps, environments)`, over successive rollouts."""

    reward: Array
    terminated: Array
    truncated: Array
    value: Array
    next_value: Array  # of the observation that a step led to, or NaN where the script did not work it out
    rollout: Array  # the number of each step's: `(steps,)`


@dataclass(frozen=True)
class Gae:
    discount: float = 0.99
    gae_lambda: float = 0.95
    reward_scale: float = 1.0
    normalises_rewards: bool = False  # by the running deviation of the discounted return
    bootstraps_terminated: bool = False
    time_limit: str = BOOTSTRAPS
    mask_shift: int = 0  # 1 masks a step with the flags of the one before it
    carry: str = STOPS
    last_value: str = NEXT_VALUE

    def describe_masks(self) -> str:
        whose = {0: "its own", 1: "the previous step's", -1: "the next step's"}[self.mask_shift]
        return f"masks a step with {whose} flags" + ("" if self.carry == STOPS else f", and {self.carry}")

    def advantages(self, data: Rollouts) -> Array:
        """In the order in which the steps were made."""
        limited, last = data.truncated & ~data.terminated, np.diff(data.rollout, append=-1)[:, None] != 0
        reward = self.reward_scale * (
            _normalised(data, self.discount) if self.normalises_rewards else data.reward
        )
        after: Mapping[str, Array | float] = {NEXT_VALUE: data.next_value, OWN_VALUE: data.value, ZERO: 0.0}
        following = np.where(last, after[self.last_value], np.roll(data.value, -1, axis=0))
        if self.time_limit in (BOOTSTRAPS, FROM_RESET):
            bootstrap = data.next_value if self.time_limit == BOOTSTRAPS else following
            reward = reward + self.discount * np.where(limited, bootstrap, 0)
        ended = (data.terminated & (not self.bootstraps_terminated)) | (
            limited & (self.time_limit != RUNS_ON)
        )
        ended = np.pad(ended, ((1, 1), (0, 0)))[1 - self.mask_shift :][: len(ended)]
        cut = {STOPS: ended, CROSSES: ended & False, STOPS_EARLY: ended | np.roll(ended, -1, axis=0)}[
            self.carry
        ]
        errors = reward + self.discount * np.where(ended, 0, following) - data.value
        return _accumulated(errors[::-1], (self.discount * self.gae_lambda * ~(cut | last))[::-1])[
            ::-1
        ].ravel()


def _accumulated(values: Array, factors: Array) -> Array:
    """`sums[t] = values[t] + factors[t] * sums[t - 1]`, in as many passes as the length has bits."""
    sums, factors, reach = values.copy(), factors.astype(float), 1
    while reach < len(sums):
        sums[reach:] += np.where(factors[reach:] != 0, factors[reach:] * sums[:-reach], 0)
        factors[reach:] = factors[reach:] * factors[:-reach]
        reach *= 2
    return sums


def _normalised(data: Rollouts, discount: float) -> Array:
    """The running moments start from a mean of 0 and a variance of 1, with a weight of 1e-4."""
    returns = _accumulated(data.reward, discount * ~np.roll(data.terminated | data.truncated, 1, axis=0))
    count = 1e-4 + returns.shape[1] * np.arange(1, len(returns) + 1)
    mean, square = returns.sum(axis=1).cumsum() / count, (1e-4 + (returns**2).sum(axis=1).cumsum()) / count
    return np.asarray(
        (data.reward / np.sqrt(square - mean**2 + 1e-8)[:, None]).clip(-REWARD_BOUND, REWARD_BOUND)
    )


def variants(start: Gae) -> Iterator[Gae]:
    """From the usual one on, so that it is preferred where the data cannot tell."""
    masks = [(0, STOPS), (1, STOPS), (-1, STOPS), (0, CROSSES), (0, STOPS_EARLY)]
    for (shift, carry), last, terminated, limit in itertools.product(
        masks, (NEXT_VALUE, OWN_VALUE, ZERO), (False, True), (BOOTSTRAPS, TERMINAL, RUNS_ON, FROM_RESET)
    ):
        yield changed(
            start,
            mask_shift=shift,
            carry=carry,
            last_value=last,
            bootstraps_terminated=terminated,
            time_limit=limit,
        )


def search(data: Rollouts, errors: Callable[[Array], Array]) -> Iterator[Gae]:
    """Candidates, from the likeliest on. `errors` must be zero for the right advantages."""

    def residuals(gae: Gae) -> Array:
        return np.asarray(np.nan_to_num(errors(gae.advantages(data)), nan=1e3))

    def cost(gae: Gae) -> float:
        return float(np.abs(residuals(gae)).mean())

    def refined(start: Gae, names: tuple[str, ...]) -> Gae:
        def at(point: Array) -> Gae:
            return changed(start, **dict(zip(names, map(float, point), strict=True)))

        def errors_at(point: Array) -> Array:
            return residuals(at(point))

        point, bounds = [getattr(start, name) for name in names], (0, [1.01, 1.01, np.inf][: len(names)])
        return at(scipy.optimize.least_squares(errors_at, point, bounds=bounds, max_nfev=30).x)

    def close_to(best: Gae) -> Iterator[Gae]:
        """The numbers are rounded together, since their errors offset each other."""
        for digits in (2, 3, 4, 9):
            numbers = {
                name: float(f"{value:.{digits}g}")
                for name, value in vars(best).items()
                if isinstance(value, float)
            }
            rounded = changed(best, **numbers)
            if (least := cost(rounded)) < 1e-3:
                yield from (one for one in variants(rounded) if cost(one) <= 2 * least + 1e-6)

    rates = ("discount", "gae_lambda")
    tried: set[bytes] = set()
    for start, names in (
        (Gae(), rates),
        (Gae(normalises_rewards=True), rates),
        (Gae(), (*rates, "reward_scale")),
    ):
        best = min((changed(start, discount=one, gae_lambda=other) for one, other in STARTS), key=cost)
        for count in (1, REFINED, REFINED):
            best = min((refined(one, names) for one in sorted(variants(best), key=cost)[:count]), key=cost)
            for gae in close_to(best):
                # Variants that these steps cannot tell apart are tried once.
                if (key := gae.advantages(data).astype(np.float32).tobytes()) not in tried:
                    tried.add(key)
                    yield gae


def describe_rewards(gae: Gae) -> str:
    scaled = f"{number(gae.reward_scale)} × the reward".removeprefix("1 × ")
    return f"{scaled}, divided by the running deviation of the return" if gae.normalises_rewards else scaled
