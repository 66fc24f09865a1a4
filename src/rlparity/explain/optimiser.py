"""Optimisers: the steps that each makes, and which one made the steps that were seen."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import scipy

from rlparity.core.records import Array
from rlparity.explain.fits import Fit, changed, exact
from rlparity.explain.gradients import BY_GLOBAL_NORM, BY_VALUE, CLIPPINGS
from rlparity.explain.search import Candidate, FittedNumber, decades

USUAL_EPSILONS = (1e-8, 1e-7, 1e-5)
DECAY_ROUNDING = 0.5  # of the dtype's epsilon: torch rounds 1 - rate * decay, and then its product
SHARES = ("beta_1", "beta_2")  # between 0 and 1; the other numbers are positive


@dataclass(frozen=True)
class Gradients:
    """What an optimiser is given for some of a network's entries. Each broadcasts to `(steps, entries)`."""

    old: Array
    gradient: Array
    is_kernel: Array
    tensor_norm: Array
    global_norm: Array

    @staticmethod
    def joined(steps: Sequence["Gradients"]) -> "Gradients":
        return Gradients(*map(np.vstack, zip(*(vars(step).values() for step in steps), strict=True)))


@dataclass(frozen=True)
class Steps(Gradients):
    """With the weights that it made of them, over its first steps."""

    new: Array
    rounding: float  # of the weights' dtype


@dataclass(frozen=True)
class Optimiser:
    family: str = "Adam"  # "Adam", "AMSGrad", "RMSprop", "SGD" or "Nesterov SGD"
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
        extras = [name for name, kind in (("decay", self.decay_kind), ("threshold", self.clipping)) if kind]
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


class OptimiserState:
    """An optimiser's memory, from before its first step on."""

    def __init__(self, optimiser: Optimiser) -> None:
        self._optimiser, self._steps = optimiser, 0
        self._sum = self._squares = self._largest_square = np.zeros(1)

    def step(self, given: Gradients, scheduled: float = 1.0) -> Array:
        """The weights after each of the next steps. `scheduled` is the share of the rate that applies."""
        return np.asarray(given.old + scheduled * self._optimiser.rate * self.directions(given))

    def directions(self, given: Gradients) -> Array:
        """The next steps, at a rate of one."""
        optimiser, gradient = self._optimiser, given.gradient
        if optimiser.clipping == BY_VALUE:
            gradient = gradient.clip(-optimiser.threshold, optimiser.threshold)
        elif optimiser.clipping:
            norm = given.global_norm if optimiser.clipping == BY_GLOBAL_NORM else given.tensor_norm
            gradient = gradient * optimiser.threshold / np.maximum(norm, optimiser.threshold)
        if not optimiser.decay_kind:
            return -self._smoothed(gradient)
        decay = optimiser.decay * given.old * (given.is_kernel | optimiser.decays_biases)
        return (
            -self._smoothed(gradient + decay)
            if optimiser.decay_kind == "L2"
            else -self._smoothed(gradient) - decay
        )

    def _smoothed(self, gradient: Array) -> Array:
        optimiser, count = self._optimiser, self._steps + np.arange(1, len(gradient) + 1)[:, None]
        beta_1, beta_2, epsilon = optimiser.beta_1, optimiser.beta_2, optimiser.epsilon
        sums = _running_sum(gradient, beta_1, self._sum)
        self._steps, self._sum = self._steps + len(gradient), sums[-1]
        if "SGD" in optimiser.family:
            return sums if optimiser.family == "SGD" else gradient + beta_1 * sums
        squares = _running_sum(gradient**2, beta_2, self._squares)
        self._squares, square = squares[-1], (1 - beta_2) * squares
        if optimiser.family == "RMSprop":
            size = np.sqrt(square + epsilon) if optimiser.early_epsilon else np.sqrt(square) + epsilon
            return np.asarray(gradient / size)
        if optimiser.family == "AMSGrad":
            square = np.maximum.accumulate(np.maximum(square, self._largest_square))
            self._largest_square = square[-1]
        correction = np.sqrt(1 - beta_2**count)
        mean = (1 - beta_1) * sums / (1 - beta_1**count)
        size = np.sqrt(square) + epsilon * (1 if optimiser.early_epsilon else correction)
        return np.asarray(mean * correction / size)


def _running_sum(values: Array, decay: float, earlier: Array) -> Array:
    sums = values.astype(float)
    for step in range(len(sums)):
        sums[step] += decay * (sums[step - 1] if step else earlier)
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
        errors = np.abs(
            optimiser.rate * shares[:, None] * OptimiserState(optimiser).directions(self.steps) - self.moved
        )
        within = ((errors <= self.tolerance) | np.isnan(shares)[:, None]).all()
        return bool(within) and not self._drifts(optimiser)

    def _drifts(self, optimiser: Optimiser) -> bool:
        """A small weight decay hides in the rounding of each entry, but not in their mean."""
        predicted = self.rates(optimiser)[0][:, None] * OptimiserState(optimiser).directions(self.steps)
        pulls = ((self.moved - predicted) * self.steps.old).sum(axis=0)  # one for each entry
        noise = 6 * np.linalg.norm(pulls - pulls.sum() * self._squares / self._squares.sum())
        return bool(abs(pulls.sum()) > noise + DECAY_ROUNDING * self.steps.rounding * self._squares.sum())

    def rates(self, optimiser: Optimiser) -> tuple[Array, Array]:
        """The best rate for each step, and the errors that remain."""
        direction = OptimiserState(optimiser).directions(self.steps)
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
        yield from (hint for hint in hints if not hint.clipping)
        starts = sorted(FAMILIES, key=self.cost)
        refined = []
        for start in starts:
            refined.append(
                self.refined(
                    min((changed(start, epsilon=10.0**-power) for power in range(2, 11)), key=self.cost)
                )
            )
            yield refined[-1]
        # Only now: on gradients that were clipped beforehand, another clip can stand in for another epsilon.
        yield from (hint for hint in hints if hint.clipping)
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


def _simplest_first(guess: Optimiser) -> Iterator[Optimiser]:
    """A search can end on the right numbers with a clip that never bites, or a decay too small to matter."""
    unclipped: dict[str, object] = {"clipping": None, "threshold": np.inf}
    undecayed: dict[str, object] = {"decay_kind": None, "decay": 0.0, "decays_biases": True}
    drops = (unclipped | undecayed, unclipped, undecayed)
    yield from dict.fromkeys([*(changed(guess, **dropped) for dropped in drops), guess])


def fit_optimiser(steps: Steps, precision: float, hints: Sequence[Optimiser] = ()) -> Fit[Optimiser] | None:
    """Where the steps cannot tell two sets of numbers apart, those of the first hint are preferred."""
    search = _Search(steps, precision)

    def candidates() -> Iterator[Optimiser]:
        for guess in (simple for found in search.guesses(hints) for simple in _simplest_first(found)):
            # Clipping scales SGD's step as a schedule does, so only Adam's is called one.
            scheduled = not search.holds(search.rated(guess)) and "SGD" not in guess.family
            if guess.clipping and guess.epsilon and search.holds(search.rated(guess, scheduled)):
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


def rates_of(steps: Steps, optimiser: Optimiser, precision: float) -> Array:
    """The rate of each step, or NaN where it is lost in rounding or the optimiser does not account for it."""
    search = _Search(steps, precision)
    rates, errors = search.rates(optimiser)
    is_measurable = np.linalg.norm(search.moved / search.tolerance, axis=1) > 1000
    return np.where(
        is_measurable & (np.median(np.abs(errors).reshape(len(rates), -1), axis=1) < 1), rates, np.nan
    )


def optimiser_candidates() -> Iterator[Candidate]:
    """Where gradients were not seen, these are searched together with the ways in which a loss differs."""
    yield Candidate("learning-rate", "the weights do not move, as with a learning rate of 0", {"rate": 0.0})
    rate = FittedNumber("rate", decades(-5, -1, each=2))
    yield Candidate("learning-rate", "the learning rate is {rate:.9g}, not {was.rate:g}", {}, [rate])
    yield Candidate(
        "adam-epsilon-placement",
        "epsilon is added before bias correction (Keras's convention)",
        {"early_epsilon": True},
    )
    yield Candidate(
        "adam-epsilon",
        "epsilon is {epsilon:.9g}, not {was.epsilon:g} (or the loss has the inverse factor)",
        {},
        [FittedNumber("epsilon", decades(-10, -3))],
    )
    betas = [
        FittedNumber("beta_1", [0.1, 0.7], "below-one"),
        FittedNumber("beta_2", [0.9], "below-one"),
    ]
    yield Candidate(
        "adam-betas",
        "the betas are {beta_1:.9g} and {beta_2:.9g}, not {was.beta_1} and {was.beta_2}",
        {},
        betas,
    )
    threshold = [FittedNumber("threshold", decades(-2, 2, each=2))]
    for clipping, text in zip(CLIPPINGS, ("a global norm", "a norm per tensor", "a value"), strict=True):
        yield Candidate(
            "gradient-clipping",
            f"gradients are clipped to {text} of {{threshold:.9g}}",
            {"clipping": clipping},
            threshold,
        )
    decay = [FittedNumber("decay", decades(-6, -1))]
    for kind, text in (("decoupled", "decoupled weight decay"), ("L2", "L2 weight decay")):
        for biases, whom in ((True, "all weights have"), (False, "the kernels have")):
            switches = {"decay_kind": kind, "decays_biases": biases}
            yield Candidate("weight-decay", f"{whom} {text} of {{decay:.9g}}", switches, decay)
