"""How much of an update's error rounding can explain. A score is the error in such budgets."""

import sys

import numpy as np

from rlparity.core.findings import Extent
from rlparity.core.records import Array

ULPS = 4  # a step rounds a few times on its way into a weight
# Adam divides by a gradient's own size, so a gradient's rounding shows as a share of the rate.
RATE_SHARE = 1e-4
# In float32 one ReLU may flip, which moves a few entries of a correct update by a whole step.
FLOAT32_PERCENTILE = 90
# Of an output's largest entry, or of 1. Correct float32 code stays under a tenth of this.
DIRECT_SHARE = 2e-5
SMALLEST_BUDGET = 1e-30
# Between an action and the reference's: over 100 times the noise that benchmarks/noise.py measures.
ACTION_ERROR = {"float64": 1e-12, "float32": 1e-4}
# The share by which rounding may change the measured size of one and the same difference.
SAME_SIZE = {"float64": 1e-5, "float32": 0.02}


def _spacing(before: Array, after: Array, dtype: str) -> Array:
    largest: Array = np.maximum(np.abs(before), np.abs(after))
    return ULPS * float(np.finfo(dtype).eps) * largest + SMALLEST_BUDGET


def any_change(weights: Array, dtype: str) -> Array:
    """Less than the gap to a neighbouring number."""
    return _spacing(weights, weights, dtype) / (4 * ULPS)


def step_budget(before: Array, after: Array, rate: float | Array, dtype: str) -> Array:
    """For a step of an optimiser."""
    return _spacing(before, after, dtype) + RATE_SHARE * rate


def average_budget(before: Array, after: Array, online: Array, tau: float, dtype: str) -> Array:
    """For a step towards `online`. A learner may hold tau in float32, whatever its dtype."""
    return _spacing(before, after, dtype) + abs(tau) * _spacing(before, online, "float32")


def direct_budget(values: Array) -> Array:
    """For what a learner computes outright, such as a loss. It may hold constants in float32."""
    return np.full(np.shape(values), DIRECT_SHARE * max(np.abs(values).max(), 1))


def direct_score(returned: Array, predicted: Array) -> float:
    """By the worst entry, in any dtype: no flipped ReLU or sign can make these leap."""
    return score(returned - predicted, direct_budget(predicted), "float64")


def score(error: Array, budget: Array, dtype: str) -> float:
    """NaN scores as the largest number, so that no comparison lets it through."""
    ratios = np.nan_to_num(np.abs(error) / budget, nan=sys.float_info.max)
    return float(ratios.max() if dtype == "float64" else np.percentile(ratios, FLOAT32_PERCENTILE))


def describe_score(value: float) -> str:
    shown = f"{value:,.0f}" if 10 <= value < 1e7 else f"{value:.2g}"
    return f"{shown} times the rounding budget"


def extent(place: str, size: float, dtype: str) -> Extent:
    return Extent(place, size, SAME_SIZE[dtype] * size)
