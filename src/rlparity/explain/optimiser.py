"""The optimiser, from the gradients that it got and the steps that it made."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import scipy.optimize

from rlparity.explain.fits import Array, Fit, changed, exact
from rlparity.explain.gradients import CLIPPINGS

USUAL_EPSILONS = (1e-8, 1e-7, 1e-5)
DECAY_ROUNDING = 0.5  # of the dtype's epsilon: torch rounds 1 - rate * decay, and then its product
SHARES = ("beta_1", "beta_2")  # between 0 and 1; the other numbers are positive


@dataclass(frozen=True)
class Steps:
    """Some entries of a network, over its first steps: each array broadcasts to `(steps, entries)`."""

    old: Array
    gradient: Array
    new: Array
    is_kernel: Array
    tensor_norm: Array
    global_norm: Array
    rounding: float  # of the weights' dtype


@dataclass(frozen=True)
class Optimiser:
    family: str  # "Adam", "AMSGrad", "RMSprop", "SGD" or "Nesterov SGD"
    rate: float = 1.0
    schedule: tuple[float, ...] = ()  # the share of `rate` at each step, if it changes
    beta_1: float = 0.9  # SGD's momentum
    beta_2: float = 0.999  # RMSprop's decay
    epsilon: float = 1e-8
    early_epsilon: bool = False  # Adam: before bias correction. RMSprop: under the root.
    decay_kind: str | None = None  # "L2" or "decoupled"
    decay: float = 0.0
    decays_biases: bool = True
    clipping: str | None = None
    threshold: float = np.inf

    @property
    def free(self) -> list[str]:
        names = {"RMSprop": ["beta_2", "epsilon"], "SGD": ["beta_1"], "Nesterov SGD": ["beta_1"]}
        extras = ["decay"] * bool(self.decay_kind) + ["threshold"] * bool(self.clipping)
        return [*names.get(self.family, ["beta_1", "beta_2", "epsilon"]), *extras]


FAMILIES = (
    Optimiser("Adam"),
    Optimiser("Adam", epsilon=1e-7, early_epsilon=True),
    Optimiser("SGD", beta_1=0.0),
    Optimiser("SGD"),
    Optimiser("RMSprop", beta_2=0.99),
    Optimiser("RMSprop", beta_2=0.9, early_epsilon=True),
    Optimiser("AMSGrad"),
    Optimiser("AMSGrad", epsilon=1e-7, early_epsilon=True),
    Optimiser("Nesterov SGD"),
)


def _directions(optimiser: Optimiser, steps: Steps) -> Array:
    """The steps at a rate of one."""
    gradient = steps.gradient
    if optimiser.clipping == CLIPPINGS[2]:
        gradient = gradient.clip(-optimiser.threshold, optimiser.threshold)
    elif optimiser.clipping:
        norm = steps.global_norm if optimiser.clipping == CLIPPINGS[0] else steps.tensor_norm
        gradient = gradient * optimiser.threshold / np.maximum(norm, optimiser.threshold)
    decay = optimiser.decay * steps.old * (steps.is_kernel | optimiser.decays_biases)
    if optimiser.decay_kind == "L2":
        gradient = gradient + decay
    beta_1, beta_2, epsilon = optimiser.beta_1, optimiser.beta_2, optimiser.epsilon
    if "SGD" in optimiser.family:
        velocity = _running_sum(gradient, beta_1)
        direction = velocity if optimiser.family == "SGD" else gradient + beta_1 * velocity
    else:
        square = (1 - beta_2) * _running_sum(gradient**2, beta_2)
        if optimiser.family == "RMSprop":
            direction = gradient / (
                np.sqrt(square + epsilon) if optimiser.early_epsilon else np.sqrt(square) + epsilon
            )
        else:
            square = np.maximum.accumulate(square) if optimiser.family == "AMSGrad" else square
            count = np.arange(1, len(gradient) + 1)[:, None]
            correction = np.sqrt(1 - beta_2**count)
            mean = (1 - beta_1) * _running_sum(gradient, beta_1) / (1 - beta_1**count)
            direction = (
                mean
                * correction
                / (np.sqrt(square) + epsilon * (1 if optimiser.early_epsilon else correction))
            )
    directions: Array = -direction - (decay if optimiser.decay_kind == "decoupled" else 0)
    return directions


def _running_sum(values: Array, decay: float) -> Array:
    sums = values.copy()
    for step in range(1, len(sums)):
        sums[step] += decay * sums[step - 1]
    return sums


class _Search:
    def __init__(self, steps: Steps, precision: float) -> None:
        self.steps, self.moved = steps, steps.new - steps.old
        self._squares = (steps.old**2).sum(axis=0) + 1e-300
        # In float32, 1 - beta_2 ** t keeps only four or five digits over the first steps.
        self.tolerance = (
            precision * (10 * np.abs(self.moved) + np.abs(self.moved).max(axis=1, keepdims=True))
            + 1.5 * steps.rounding * np.abs(steps.old)
            + 1e-30
        )

    def holds(self, optimiser: Optimiser) -> bool:
        count = len(self.moved)
        shares = np.array([*optimiser.schedule, *[np.nan] * count][:count] if optimiser.schedule else [1.0])
        errors = np.abs(optimiser.rate * shares[:, None] * _directions(optimiser, self.steps) - self.moved)
        within = ((errors <= self.tolerance) | np.isnan(shares)[:, None]).all()
        return bool(within) and not self._drifts(optimiser)

    def _drifts(self, optimiser: Optimiser) -> bool:
        """A small weight decay hides in the rounding of each entry, but not in their mean."""
        predicted = self.rates(optimiser)[0][:, None] * _directions(optimiser, self.steps)
        pulls = ((self.moved - predicted) * self.steps.old).sum(axis=0)  # one for each entry
        noise = 6 * np.linalg.norm(pulls - pulls.sum() * self._squares / self._squares.sum())
        return bool(abs(pulls.sum()) > noise + DECAY_ROUNDING * self.steps.rounding * self._squares.sum())

    def rates(self, optimiser: Optimiser) -> tuple[Array, Array]:
        """The best rate for each step, and the errors that remain."""
        direction = _directions(optimiser, self.steps)
        weights = 1 / (self.tolerance + self.tolerance.mean(axis=1, keepdims=True)) ** 2
        rates = np.nan_to_num(
            (weights * direction * self.moved).sum(axis=1) / (weights * direction**2).sum(axis=1)
        )
        return rates, np.nan_to_num(
            (rates[:, None] * direction - self.moved) * np.sqrt(weights), nan=1e6
        ).ravel()

    def cost(self, optimiser: Optimiser) -> float:
        return float(np.log1p(np.abs(self.rates(optimiser)[1])).mean())

    def rated(self, optimiser: Optimiser, scheduled: bool = False) -> Optimiser:
        rates = self.rates(optimiser)[0]
        if not scheduled:
            return changed(optimiser, rate=float(np.median(rates)), schedule=())
        peak = float(rates[np.abs(rates).argmax()])
        return changed(optimiser, rate=peak, schedule=tuple(map(float, rates / peak)))

    def refined(self, start: Optimiser, fixed: Sequence[str] = ()) -> Optimiser:
        names = [name for name in start.free if name not in fixed and getattr(start, name) > 0]

        is_share = np.isin(names, SHARES)

        def at(point: Array) -> Optimiser:
            values = np.where(is_share, point, np.exp(point))
            return changed(start, **dict(zip(names, map(float, values), strict=True)))

        def errors(point: Array) -> Array:
            return self.rates(at(point))[1]

        if not names:
            return start
        values = np.array([getattr(start, name) for name in names])
        bounds = np.where(is_share, 0, -40), np.where(is_share, 1 - 1e-7, 30)
        point = np.where(is_share, values, np.log(values)).clip(*bounds)
        solution = scipy.optimize.least_squares(errors, point, bounds=bounds, loss="soft_l1", max_nfev=30)
        return at(solution.x)

    def with_decay(self, start: Optimiser) -> Iterator[Optimiser]:
        for kind in ("decoupled", "L2"):
            for biases in (True, False):
                starts = [
                    changed(start, decay_kind=kind, decay=10.0**-power, decays_biases=biases)
                    for power in range(1, 8)
                ]
                yield self.refined(min(starts, key=self.cost))

    def with_clipping(self, start: Optimiser) -> Iterator[Optimiser]:
        steps = self.steps
        for kind, sizes in zip(
            CLIPPINGS, (steps.global_norm, steps.tensor_norm, np.abs(steps.gradient)), strict=True
        ):
            thresholds = np.geomspace(max(np.median(sizes) / 30, 1e-8), sizes.max() + 1e-8, 24)
            yield self.refined(
                min((changed(start, clipping=kind, threshold=float(t)) for t in thresholds), key=self.cost)
            )

    def guesses(self, hints: Sequence[Optimiser]) -> Iterator[Optimiser]:
        """From the cheapest and simplest on."""
        yield from FAMILIES
        yield from hints
        starts = sorted(FAMILIES, key=self.cost)
        refined = []
        for start in starts:
            refined.append(
                self.refined(
                    min((changed(start, epsilon=10.0**-power) for power in range(2, 11)), key=self.cost)
                )
            )
            yield refined[-1]
        for start in dict.fromkeys([*starts[:3], *FAMILIES[:3], min(refined, key=self.cost)]):
            decayed, clipped = [], []
            for guess in self.with_decay(start):
                decayed.append(guess)
                yield guess
            for guess in self.with_clipping(start):
                clipped.append(guess)
                yield guess
            if self.cost(min(decayed + clipped, key=self.cost)) < 0.9 * self.cost(start):
                yield from self.with_decay(min(clipped, key=self.cost))
                yield from self.with_clipping(min(decayed, key=self.cost))


def fit_optimiser(steps: Steps, precision: float, hints: Sequence[Optimiser] = ()) -> Fit[Optimiser] | None:
    """Where the steps cannot tell two sets of numbers apart, those of the first hint are preferred."""
    search = _Search(steps, precision)

    def candidates() -> Iterator[Optimiser]:
        for guess in search.guesses(hints):
            # Clipping scales SGD's step as a schedule does, so only Adam's is called one.
            scheduled = not search.holds(search.rated(guess)) and "SGD" not in guess.family
            if guess.clipping and search.holds(search.rated(guess, scheduled)):
                # If every step is clipped, only the ratio of the threshold to epsilon shows.
                for epsilon in [
                    *(hint.epsilon for hint in hints[:1]),
                    *USUAL_EPSILONS[guess.early_epsilon :],
                ]:
                    scaled = changed(
                        guess, epsilon=epsilon, threshold=guess.threshold * epsilon / guess.epsilon
                    )
                    yield from (
                        search.rated(search.refined(start, ["epsilon"]), scheduled)
                        for start in (changed(guess, epsilon=epsilon), scaled)
                    )
            yield search.rated(guess, scheduled)

    return exact(candidates(), search.holds)
