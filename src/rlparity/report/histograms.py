"""The sampled batches of a side's seeds, pooled for each evaluation interval."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from rlparity.core.records import Array, Interval, Run


@dataclass(frozen=True)
class Pooled:
    intervals: Sequence[Interval]  # one for each seed

    def values(self, field: str) -> Array:
        """NaN stands for a value that was not recorded."""
        return np.array([getattr(interval, field) for interval in self.intervals], dtype=float)

    def mean(self, field: str) -> float:
        return float(self.values(field).mean())

    def shares(self, edges: Array) -> Array:
        """Each interval has edges of its own, so its counts go to the common bin that holds their centre."""
        counts = np.zeros(len(edges) - 1)
        for interval in self.intervals:
            centres = np.convolve(interval.edges, [0.5, 0.5], "valid").clip(interval.min, interval.max)
            counts += np.histogram(centres, edges, weights=interval.counts)[0]
        shares: Array = counts / counts.sum()
        return shares


def pool_intervals(runs: Sequence[Run]) -> list[Pooled]:
    columns = itertools.zip_longest(*(run.intervals for run in runs))
    return [Pooled([interval for interval in column if interval]) for column in columns]


def common_edges(runs: Sequence[Run], bins: int) -> Array:
    intervals = [interval for run in runs for interval in run.intervals]
    return np.histogram_bin_edges(
        [end for interval in intervals for end in (interval.min, interval.max)], bins
    )
