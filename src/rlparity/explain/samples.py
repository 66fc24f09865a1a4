"""Whether two samples come from one distribution: for what the two sides cannot be made to draw alike."""

import numpy as np
import scipy.stats

from rlparity.explain.fits import Array, number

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


def initialised_alike(a: Array, b: Array, tensors: int) -> bool:
    """`tensors` is the number that are compared, which share the false-alarm rate."""
    if a.any() != b.any() or is_orthogonal(a) != is_orthogonal(b):
        return False
    if a.size > 1 and (np.ptp(a) == 0 or np.ptp(b) == 0):
        return bool(np.allclose(a, b))
    # Magnitudes show another scale sooner than the values do.
    return min(chance_alike(a, b), chance_alike(np.abs(a), np.abs(b))) >= FALSE_ALARM_RATE / (2 * tensors)


def is_orthogonal(kernel: Array) -> bool:
    if kernel.ndim < 2 or min(kernel.shape) < 2 or not kernel.any() or not np.isfinite(kernel).all():
        return False
    gram = kernel.T @ kernel if kernel.shape[0] >= kernel.shape[1] else kernel @ kernel.T
    return bool(np.abs(gram / gram[0, 0] - np.eye(len(gram))).max() < 1e-4)


def describe_initial(tensor: Array, digits: int = 3) -> str:
    if np.ptp(tensor) == 0:
        return f"all {number(round(float(tensor.flat[0]), 6))}"
    if is_orthogonal(tensor):
        return f"orthogonal with gain {np.linalg.norm(tensor) / np.sqrt(min(tensor.shape)):.3g}"
    return f"within ±{np.abs(tensor).max():.{digits}g} with standard deviation {tensor.std():.{digits}g}"
