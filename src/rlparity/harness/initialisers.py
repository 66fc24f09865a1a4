"""Holds the weights that a learner is built with to the reference's initialiser."""

import dataclasses
import itertools
from collections.abc import Iterator, Sequence

import numpy as np
import scipy

from rlparity.harness.guard import Guard, S
from rlparity.harness.networks import Weights
from rlparity.records import Array, Departure, Record, Shapes

SEEDS = 3
INITIALISER_LEVEL = 1e-4  # the chance that a correct learner fails, over all of its tensors
GLOROT_SPREAD = 1 / np.sqrt(3)  # the standard deviation of a uniform draw, in units of its limit


def seeded_specs(spec: S) -> list[S]:
    return [
        dataclasses.replace(spec, seed=seed) for seed in range(SEEDS * spec.seed, SEEDS * (spec.seed + 1))
    ]


def inspect_initial_weights(learners: Sequence[Guard[S]]) -> Record:
    shapes, by_seed = learners[0].shapes(), [learner.get_weights() for learner in learners]
    # Seeds that repeat each other are one sample, or a test would count the same draw three times.
    samples = {
        name: np.unique([weights[name].ravel() for weights in by_seed], axis=0).ravel()
        for name in shapes
        if not name.startswith("target_")
    }
    departures = (*_initialiser(shapes, samples), *_repeats(by_seed))
    return Record(shapes=shapes, departures=departures, tensors=samples)


def _initialiser(shapes: Shapes, samples: Weights) -> Iterator[Departure]:
    problems = {}
    for name, sample in samples.items():
        if name.endswith(("/bias", "/log_std")) and sample.any():
            problems[name] = f"{name} starts at up to ±{np.abs(sample).max():.3g}, not at zero"
        elif name.endswith("/kernel") and len(shapes[name]) == 2:
            limit = np.sqrt(6 / sum(shapes[name]))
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
        yield Departure("initialiser", text + more, next(iter(problems)))


def _chance_of_uniform(values: Array) -> float:
    """Two tests, each worth half a tensor's share of the level: the shape, and how near ±1 the values get."""
    largest = float(np.abs(values).max())
    if largest > 1 + 1e-6:
        return 0.0
    return min(float(scipy.stats.kstest((values + 1) / 2, "uniform").pvalue), float(largest ** len(values)))


def _repeats(by_seed: Sequence[Weights]) -> Iterator[Departure]:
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
        yield Departure(
            "repeated-initial-weights", "; ".join(problems), twins[0][0] if twins else unseeded[0]
        )
