"""Where the mean of new runs should lie, given baseline runs. One rule serves backends and scripts."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
import scipy

from rlparity.core.records import Array, Curve
from rlparity.curves.align import common_steps, resample
from rlparity.curves.inference import RESAMPLES, ROUNDING
from rlparity.curves.shape import MARGIN, curve_scale

FALSE_ALARM_RATE = 0.01
# A late run is where the others were a little earlier, so the spread of these evaluations still counts.
EARLIER_EVALUATIONS = 2
LAST_EVALUATION = 1  # which a run of so many episodes may just miss


@dataclass(frozen=True, kw_only=True)
class BandFit:
    """The arrays have an entry for each evaluation, and a last one for the final value."""

    steps: Array
    missed: int  # the baseline's evaluations that the new runs do not reach
    baseline: Array  # its mean
    width: Array
    mean: Array  # of the new runs
    margin: float
    seeds: tuple[int, int]  # stored and new
    is_significant: bool  # whether the new runs lie lower than chance would put them

    @property
    def lower(self) -> Array:
        return np.asarray(self.baseline - self.width)

    @property
    def upper(self) -> Array:
        return np.asarray(self.baseline + self.width)

    @property
    def below(self) -> Array:
        """Returns indices. A NaN is inside no band."""
        return np.flatnonzero(~(self.mean >= self.lower - ROUNDING * self.margin))

    @property
    def above(self) -> Array:
        return np.flatnonzero(self.mean > self.upper + ROUNDING * self.margin)

    @property
    def is_too_wide(self) -> bool:
        """Whether a fall by more than the margin could go unseen even in the final value."""
        return bool(self.width[-1] > self.margin or not self.margin)

    @property
    def is_cut_short(self) -> bool:
        return self.missed > LAST_EVALUATION

    @property
    def status(self) -> Literal["passed", "failed", "inconclusive"]:
        if len(self.below):
            return "failed" if self.is_significant else "inconclusive"
        return "inconclusive" if self.is_too_wide or self.is_cut_short else "passed"

    def more_seeds_help(self, most: int) -> bool:
        """Whether up to `most` new runs could settle a fall that may be chance, or narrow the band enough."""
        stored, new = self.seeds
        narrowest = self.width[-1] * np.sqrt((1 / most + 1 / stored) / (1 / new + 1 / stored))
        return self.status == "inconclusive" and bool(
            len(self.below) or narrowest <= self.margin < self.width[-1]
        )

    def describe(self) -> str:
        """Says how the runs lie, in words that go on from the name of their side."""
        if len(self.below):
            return self._describe_fall()
        if self.is_cut_short:
            return f"does not reach {self.missed} of the evaluations of its stored band"
        if self.is_too_wide:
            return f"is within its stored band, but {describe_width(self.width[-1], self.margin, self.seeds)}"
        if len(self.above):
            return f"is above its band {self._at(self.above[0])}, so the baseline is stale"
        return f"is within its stored band, at a margin of {self.margin:.3g}"

    def _describe_fall(self) -> str:
        first, count = self.below[0], np.sum(self.below < len(self.steps))
        often = f"at {count} of {len(self.steps)} evaluations, first " if count else ""
        values = f"{self.mean[first]:.3g} against a limit of {self.lower[first]:.3g}"
        text = f"is below its stored band {often}{self._at(first)}: {values}"
        if self.is_significant:
            return text
        stored, new = self.seeds
        return f"{text}. With {stored} stored runs and {new} new ones, that may be chance"

    def _at(self, index: int) -> str:
        return f"at step {self.steps[index]:,.0f}" if index < len(self.steps) else "in its final value"


def describe_width(width: float, margin: float, seeds: tuple[int, int]) -> str:
    wider = f"--margin {_rounded_up(width):g}" if width < margin / MARGIN else "--margin"  # within the range
    return (
        f"with {seeds[0]} stored runs and {seeds[1]} new ones, the band cannot show a fall of less than "
        f"{width:.2g}, where the margin is {margin:.2g}. Use more seeds, or state a wider margin by "
        f"recording it with {wider}"
    )


def band_margin(baseline: Sequence[Curve], stated: float | None) -> float:
    return stated or MARGIN * (curve_scale([resample(baseline, np.array(baseline[0].steps))]) or 0.0)


def band_width(stored: Array, new_runs: int, margin: float) -> Array:
    """A prediction interval for the mean of the new runs, which is never narrower than the margin."""
    spread = _with_final(stored).std(axis=0, ddof=1)
    recent = np.lib.stride_tricks.sliding_window_view(
        np.pad(spread[:-1], (EARLIER_EVALUATIONS, 0)), EARLIER_EVALUATIONS + 1
    )
    spread[:-1] = recent.max(axis=1)
    quantile = scipy.stats.t.ppf(1 - FALSE_ALARM_RATE / len(spread), len(stored) - 1)
    return np.asarray(np.maximum(quantile * spread * np.sqrt(1 / new_runs + 1 / len(stored)), margin))


def fit_band(baseline: Sequence[Curve], runs: Sequence[Curve], margin: float | None = None) -> BandFit | None:
    """Returns None unless the new runs cover most of the baseline's steps."""
    steps = common_steps(runs, baseline[0].steps)
    if len(steps) < max(len(baseline[0].steps) / 2, 2):
        return None
    stored, new = _with_final(resample(baseline, steps)), _with_final(resample(runs, steps))
    margin = band_margin(baseline, margin)
    width = band_width(stored[:, :-1], len(runs), margin)
    is_low = not np.all(new.mean(axis=0) >= stored.mean(axis=0) - width)
    return BandFit(
        steps=steps,
        missed=len(baseline[0].steps) - len(steps),
        baseline=stored.mean(axis=0),
        width=width,
        mean=new.mean(axis=0),
        margin=margin,
        seeds=(len(baseline), len(runs)),
        is_significant=is_low and not _chance_of_fall(stored, new) > FALSE_ALARM_RATE,
    )


def judge_band(fit: BandFit | None, metric: str) -> tuple[Literal["passed", "failed", "inconclusive"], str]:
    """Returns the status, and words that go on from the name of the side. No fit is a failure."""
    return (
        (fit.status, fit.describe())
        if fit
        else ("failed", f"has no {metric} at the steps of its stored band")
    )


def _with_final(runs: Array) -> Array:
    return np.column_stack([runs, runs[:, -max(runs.shape[1] // 4, 1) :].mean(axis=1)])


def _chance_of_fall(stored: Array, new: Array) -> float:
    """A permutation test, which also holds where a rare failure happens to be missing from the baseline."""
    pooled = np.vstack([stored, new])
    if np.isnan(pooled).any():
        return 0.0
    spread = pooled.std(axis=0)
    scaled = (pooled - pooled.mean(axis=0)) / np.where(
        spread > ROUNDING * np.abs(pooled).max(), spread, np.inf
    )
    rng = np.random.default_rng(0)
    # Each row picks as many of the pooled runs as there are new ones. The first picks the new ones.
    picks = np.tile(np.arange(len(pooled)) >= len(stored), (RESAMPLES + 1, 1))
    picks[1:] = rng.permuted(picks[1:], axis=1)
    lowest = (picks @ scaled).min(axis=1)
    return float(np.mean(lowest <= lowest[0] + ROUNDING))


def _rounded_up(value: float) -> float:
    unit = 10 ** (np.floor(np.log10(value or 1)) - 1)
    return float(np.ceil(value / unit) * unit)
