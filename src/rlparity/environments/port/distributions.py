"""Compares what two environments cannot be made to draw alike."""

from collections.abc import Sequence

import numpy as np

from rlparity.core.records import Array

TOLERANCE = 1e-5  # of an entry's largest size: some 100 roundings of float32
SMALLEST_SIZE = 0.01  # an entry that is zero but for rounding has no size to go by
FALSE_ALARM_RATE = 1e-5


def sizes_of(rows: Array) -> Array:
    sizes: Array = np.maximum(np.abs(rows).max(axis=0), SMALLEST_SIZE)
    return sizes


def unlike_column(a: Array, b: Array) -> int | None:
    """Returns the first column in which the two samples are not of one distribution.

    This is Kolmogorov-Smirnov's test, except that values which only rounding parts count as ties. As that
    test hardly sees a range that is a little wider, a long run of one sample at either end counts too.
    """
    pooled, share = np.vstack([a, b]), len(a) / (len(a) + len(b))
    order = np.argsort(pooled, axis=0)
    is_step = np.diff(np.take_along_axis(pooled, order, axis=0), axis=0) > TOLERANCE * sizes_of(pooled)
    below_a, below_b = np.cumsum(order < len(a), axis=0)[:-1], np.cumsum(order >= len(a), axis=0)[:-1]
    log_chance = -2 * share * len(b) * (below_a / len(a) - below_b / len(b)) ** 2
    for in_a, in_b in ((below_a, below_b), (len(a) - below_a, len(b) - below_b)):
        log_run = in_a * np.log(share) + in_b * np.log(1 - share)
        log_chance = np.minimum(log_chance, np.where(in_a * in_b == 0, log_run, 0))
    # Each column has six chances of an alarm: two signs, and two samples at two ends.
    is_unlike = (is_step & (log_chance < np.log(FALSE_ALARM_RATE / 6 / a.shape[1]))).any(axis=0)
    return int(is_unlike.argmax()) if is_unlike.any() else None


def describe_unlike(names: Sequence[str], a: Array, b: Array) -> tuple[str, str] | None:
    """Returns the name of the first column that is distributed otherwise, and a sentence on it."""
    if (column := unlike_column(a, b)) is None:
        return None
    in_a, in_b = (
        f"from {values.min():.3g} to {values.max():.3g} (mean {values.mean():.3g}, sd {values.std():.3g})"
        for values in (a[:, column], b[:, column])
    )
    return names[column], f"{names[column]} runs {in_a} in a, and {in_b} in b"
