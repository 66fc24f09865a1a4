"""Puts runs on one grid of steps. Scoring each on its own length would compare lengths."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from rlparity.records import Array


@dataclass(frozen=True)
class Curve:
    steps: Sequence[float] | Array
    values: Sequence[float] | Array


@dataclass(frozen=True)
class Aligned:
    steps: Array
    groups: tuple[Array, ...]  # each (runs, steps)
    cut_share: float  # of the median run, in the group that loses most


def resample(curves: Sequence[Curve], steps: Array) -> Array:
    return np.array([np.interp(steps, curve.steps, curve.values) for curve in curves])


def common_steps(curves: Sequence[Curve], steps: Sequence[float] | Array) -> Array:
    """Those of `steps` that every curve covers."""
    start, end = max(curve.steps[0] for curve in curves), min(curve.steps[-1] for curve in curves)
    grid = np.asarray(steps)
    covered: Array = grid[(start <= grid) & (grid <= end)]
    return covered


def align(*groups: Sequence[Curve]) -> Aligned:
    """Interpolates onto the coarsest run's grid, over the steps that all runs cover."""
    curves = [curve for group in groups for curve in group]
    steps = min((common_steps(curves, curve.steps) for curve in curves), key=len)
    span = max(np.median([curve.steps[-1] - curve.steps[0] for curve in group]) for group in groups)
    kept = steps[-1] - steps[0] if len(steps) else 0
    return Aligned(steps, tuple(resample(group, steps) for group in groups), 1 - kept / span if span else 0.0)
