"""Whether two samples come from one distribution: for what the two sides cannot be made to draw alike."""

import numpy as np
import scipy

from rlparity.core.records import Array

SAME_SHARE = 0.3  # relative: how far a share of a few hundred draws varies with the seed
# The chance that one comparison of two correct scripts raises an alarm, for each kind of sample.
FALSE_ALARM_RATE = 1e-5


def chance_alike(a: Array, b: Array) -> float:
    """Kolmogorov-Smirnov's p-value."""
    if not (a.size and b.size):
        return 1.0
    is_small = max(a.size, b.size) <= 500
    return float(scipy.stats.ks_2samp(a.ravel(), b.ravel(), method="exact" if is_small else "asymp").pvalue)


def shares_differ(a: Array, b: Array, *, independent: tuple[int, int] | None = None) -> bool:
    """Fisher's test on two samples of flags, which may hold fewer `independent` draws than entries."""
    counts = independent or (a.size, b.size)
    hits = [
        round(flags.mean() * count) if flags.size else 0 for flags, count in zip((a, b), counts, strict=True)
    ]
    table = np.column_stack([hits, np.subtract(counts, hits)])
    return bool(scipy.stats.fisher_exact(table).pvalue < FALSE_ALARM_RATE / 10)
