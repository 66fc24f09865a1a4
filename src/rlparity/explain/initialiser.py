"""How weights were drawn: as the reference draws them, or as the other side does."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import scipy

from rlparity.core.findings import Departure, Extent
from rlparity.core.records import Array, Shapes
from rlparity.explain.fits import number
from rlparity.explain.samples import FALSE_ALARM_RATE, chance_alike

INITIALISER_LEVEL = 1e-4  # the chance that a correct learner fails, over all of its tensors
SAME_SCALE = 0.25  # a small tensor's size varies by nearly this share from one seed to another
MOST_TESTED = 1 << 17  # values of a tensor
GLOROT_SPREAD = 1 / np.sqrt(3)  # the standard deviation of a uniform draw, in units of its limit


def departures_from_glorot(shapes: Shapes, samples: Mapping[str, Array]) -> Iterator[Departure]:
    problems, spreads = {}, {}
    for name, sample in samples.items():
        if name.endswith(("/bias", "/log_std")) and sample.any():
            problems[name] = f"{name} starts at up to ±{np.abs(sample).max():.3g}, not at zero"
        elif name.endswith("/kernel") and len(shapes[name]) == 2:
            limit = np.sqrt(6 / sum(shapes[name]))
            spreads[name] = GLOROT_SPREAD * limit
            if _chance_of_uniform(sample / limit) < INITIALISER_LEVEL / len(samples):
                problems[name] = (
                    f"{name} starts within ±{np.abs(sample).max():.3g} with standard deviation "
                    f"{sample.std():.3g}, where Glorot-uniform has "
                    f"±{limit:.3g} and {GLOROT_SPREAD * limit:.3g}"
                )
    if problems:
        # The first kernel and the first bias: the other layers nearly always follow suit.
        shown = {name.rpartition("/")[2]: problems[name] for name in reversed(problems)}
        more = f"; {len(problems)} tensors differ in all" if len(problems) > len(shown) else ""
        text = "; ".join(problem for problem in problems.values() if problem in shown.values())
        yield Departure(
            "initialiser", text + more, next(iter(problems)), extent=initial_extent(samples, spreads)
        )


def initial_extent(samples: Mapping[str, Array], other_sizes: Mapping[str, float]) -> Extent:
    """Gives the root mean square of each tensor, unless it is zero on both sides."""
    values = {
        name: (root_mean_square(sample), float(other_sizes.get(name, 0))) for name, sample in samples.items()
    }
    return Extent(
        "the initial weights",
        values={name: pair for name, pair in values.items() if any(pair)},
        relative_tolerance=SAME_SCALE,
    )


def root_mean_square(sample: Array) -> float:
    return float(np.sqrt(np.mean(np.square(sample, dtype=float))))


def _chance_of_uniform(values: Array) -> float:
    """Two tests, each worth half a tensor's share of the level: the shape, and how near ±1 the values get."""
    largest = float(np.abs(values).max())
    if largest > 1 + 1e-6:
        return 0.0
    return min(float(scipy.stats.kstest((values + 1) / 2, "uniform").pvalue), float(largest ** len(values)))


def repeated_weights(by_seed: Sequence[Mapping[str, Array]]) -> Iterator[Departure]:
    first, second = by_seed[:2]
    # A handful of values may be a constant of the design, such as a gain.
    drawn = [
        name
        for name in first
        if not name.startswith("target_") and first[name].ndim > 1 and first[name].std()
    ]
    twins = [
        pair for pair in itertools.combinations(drawn, 2) if np.array_equal(first[pair[0]], first[pair[1]])
    ]
    unseeded = [name for name in drawn if np.array_equal(first[name], second[name])]
    problems = [
        *(f"{one} and {other} start identical" for one, other in twins[:1]),
        *(f"{name} starts the same for different seeds" for name in unseeded[:1]),
    ]
    if problems:
        names = dict.fromkeys([*itertools.chain(*twins), *unseeded])
        extent = Extent(", ".join(names), values={"seeds": ("alike", "unlike")} if unseeded else {})
        yield Departure("repeated-initial-weights", "; ".join(problems), next(iter(names)), extent=extent)


def initialised_alike(a: Array, b: Array, tensors: int) -> bool:
    """`tensors` is the number that are compared, which share the false-alarm rate."""
    if a.any() != b.any() or is_orthogonal(a) != is_orthogonal(b):
        return False
    if a.size > 1 and (np.ptp(a) == 0 or np.ptp(b) == 0):
        return bool(np.allclose(a, b))
    a, b = (tensor.ravel()[:: tensor.size // MOST_TESTED + 1] for tensor in (a, b))
    # Magnitudes show another scale sooner than the values do.
    return min(chance_alike(a, b), chance_alike(np.abs(a), np.abs(b))) >= FALSE_ALARM_RATE / (2 * tensors)


def is_round(value: float) -> bool:
    """As a number that someone chose is, or its logarithm."""
    return any(
        np.isclose(one, float(f"{one:.2g}"), rtol=1e-6, atol=0) for one in (value, np.exp(min(value, 50)))
    )


def is_orthogonal(kernel: Array) -> bool:
    kernel = kernel.reshape(-1, *kernel.shape[-1:])
    if kernel.ndim < 2 or min(kernel.shape) < 2 or not kernel.any() or not np.isfinite(kernel).all():
        return False
    gram = kernel.T @ kernel if kernel.shape[0] >= kernel.shape[1] else kernel @ kernel.T
    return bool(np.abs(gram / gram[0, 0] - np.eye(len(gram))).max() < 1e-4)


def initial_scheme(tensor: Array, digits: int = 3) -> list[Any]:
    """Returns the kind of draw, and then its numbers."""
    if np.ptp(tensor) == 0:
        return ["constant", round(float(tensor.flat[0]), 6)]
    if is_orthogonal(tensor):
        rank = min(tensor.shape[-1], tensor.size / tensor.shape[-1])
        return ["orthogonal", float(f"{np.linalg.norm(tensor) / np.sqrt(rank):.3g}")]
    return ["random", *(float(f"{size:.{digits}g}") for size in (np.abs(tensor).max(), tensor.std()))]


def describe_initial(tensor: Array, digits: int = 3) -> str:
    kind, *numbers = initial_scheme(tensor, digits)
    wording = {
        "constant": "all {}",
        "orthogonal": "orthogonal with gain {}",
        "random": "within ±{} with standard deviation {}",
    }
    return wording[kind].format(*map(number, numbers))
