"""Tests on two tables of scores, a row for each run: is there a difference, and is it bounded?"""

import math

import numpy as np
import scipy

from rlparity.records import Array

RESAMPLES = 9999
POWER = 0.8  # that an estimate of the seeds needed aims for
ROUNDING = 1e-9  # relative; equal scores that were summed in another order must not count as different


def permutation_p_values(a: Array, b: Array) -> Array:
    """For each column, its p-value in a max-T permutation test (Westfall and Young) of Welch's t."""
    pooled = np.vstack([a, b])
    tiny = ROUNDING * (np.abs(pooled).max() or 1.0)

    def absolute_t(rows_a: Array, rows_b: Array) -> Array:
        first, second = pooled[rows_a.astype(int)], pooled[rows_b.astype(int)]
        difference = np.abs(first.mean(axis=-2) - second.mean(axis=-2))
        error = np.sqrt(first.var(axis=-2, ddof=1) / len(a) + second.var(axis=-2, ddof=1) / len(b))
        t: Array = np.where(difference > tiny, difference, 0) / np.maximum(error, tiny)
        return t

    rows = (np.arange(len(a)), len(a) + np.arange(len(b)))
    null = scipy.stats.permutation_test(
        rows,
        lambda rows_a, rows_b, axis: absolute_t(rows_a, rows_b).max(axis=-1),
        vectorized=True,
        n_resamples=RESAMPLES,
        batch=500,  # bounds the memory at many seeds
        rng=np.random.default_rng(0),
    ).null_distribution
    as_large = (null[:, None] >= absolute_t(*rows) * (1 - ROUNDING)).sum(axis=0)
    # Random resamples count the observed split once more; a full enumeration already holds it.
    observed = int(math.comb(len(pooled), len(a)) > RESAMPLES)
    p_values: Array = (as_large + observed) / (len(null) + observed)
    return p_values


def welch_half_width(a: Array, b: Array, alpha: float) -> float:
    """Two one-sided tests at `alpha` pass if |difference| plus this stays within the margin."""
    share_a, share_b = a.var(ddof=1) / len(a), b.var(ddof=1) / len(b)
    if share_a + share_b == 0:
        return 0.0  # every good FetchReach run ends at exactly 1.0
    freedom = (share_a + share_b) ** 2 / (share_a**2 / (len(a) - 1) + share_b**2 / (len(b) - 1))
    return float(scipy.stats.t.ppf(1 - alpha, freedom) * np.sqrt(share_a + share_b))


def seeds_to_resolve(a: Array, b: Array, distance: float, alpha: float) -> float:
    """Seeds a side for a one-sided test at `alpha` to see `distance`, at the spread seen so far."""
    if distance <= ROUNDING:
        return math.inf
    z = scipy.stats.norm.ppf(1 - alpha) + scipy.stats.norm.ppf(POWER)
    return float((a.var(ddof=1) + b.var(ddof=1)) * (z / distance) ** 2)
