"""The verdict on two groups of learning curves. Finding no difference is not yet equivalence."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from rlparity.records import Array
from rlparity.stats.align import Aligned, Curve, align
from rlparity.stats.inference import permutation_p_values, seeds_to_resolve, welch_half_width
from rlparity.stats.shape import (
    MARGIN,
    SCORES,
    Shape,
    count_collapsed,
    curve_range,
    curve_scale,
    describe,
    most_learn,
    scores,
)

Verdict = Literal["equivalent", "diverged", "inconclusive"]

SEEDS_FOR_DIVERGENCE = 5  # with 4 a side, no permutation p-value is below 2/70
SEEDS_FOR_EQUIVALENCE = 16  # fewer miss too many rare collapses
LARGEST_CUT = 0.25


@dataclass(frozen=True)
class Levels:
    divergence: float
    equivalence: float


@dataclass(frozen=True)
class Margin:
    size: float
    of_range: bool = False  # whether the size is a share of the pooled mean curve's range


ONE_LOOK = Levels(0.01, 0.05)
# Divergence can be declared at three looks and equivalence at two, so each shares out its error rate.
LOOKS = (8, 16, 32)
EACH_OF_SEVERAL_LOOKS = Levels(0.0033, 0.025)


@dataclass(frozen=True)
class Difference:
    score: str
    a: float
    b: float
    half_width: float  # of the interval around b - a that the equivalence test uses
    p_value: float


@dataclass(frozen=True)
class Outcome:
    verdict: Verdict
    reason: str
    more_seeds_help: bool = False
    margin: float = math.nan
    shapes: tuple[Sequence[Shape], Sequence[Shape]] = ((), ())
    differences: Sequence[Difference] = ()
    cut_share: float = 0.0
    span: tuple[float, float] | None = None  # the steps compared
    seeds_needed: int | None = None  # a side, where more would decide


def compare_curves(
    a: Sequence[Curve], b: Sequence[Curve], levels: Levels, asked: Margin | None = None
) -> Outcome:
    if not all(np.isfinite(curve.values).all() for curve in (*a, *b)):
        return Outcome("inconclusive", "a curve holds NaN or infinity")
    aligned = align(a, b)
    if len(aligned.steps) < 2:
        return Outcome(
            "inconclusive",
            "the runs share fewer than 2 evaluations; evaluate more often, or count their steps alike",
        )
    if asked is None:
        scale = curve_scale(aligned.groups)
    else:
        scale = curve_range(aligned.groups) if asked.of_range else 1.0
    if scale is None:
        return Outcome(
            "inconclusive", "the curves move no more than noise, so neither side learns; train longer"
        )
    margin = (asked.size if asked else MARGIN) * scale
    shapes_a, shapes_b = ([describe(aligned.steps, run, margin) for run in group] for group in aligned.groups)
    differences = _differences(scores(shapes_a), scores(shapes_b), levels)
    decision = _decide(aligned, (shapes_a, shapes_b), differences, margin, levels)
    return replace(
        decision,
        margin=margin,
        shapes=(shapes_a, shapes_b),
        differences=differences,
        cut_share=aligned.cut_share,
        span=(float(aligned.steps[0]), float(aligned.steps[-1])),
    )


def _differences(a: Array, b: Array, levels: Levels) -> list[Difference]:
    testable = min(len(a), len(b)) > 1
    p_values = permutation_p_values(a, b) if testable else np.ones(len(SCORES))
    return [
        Difference(
            score,
            float(column_a.mean()),
            float(column_b.mean()),
            welch_half_width(column_a, column_b, levels.equivalence) if testable else math.inf,
            float(p_value),
        )
        for score, column_a, column_b, p_value in zip(SCORES, a.T, b.T, p_values, strict=True)
    ]


def _decide(
    aligned: Aligned,
    shapes: tuple[Sequence[Shape], Sequence[Shape]],
    differences: Sequence[Difference],
    margin: float,
    levels: Levels,
) -> Outcome:
    seeds = min(map(len, shapes))
    real = [
        found
        for found in differences
        if found.p_value <= levels.divergence and abs(found.b - found.a) > margin
    ]
    if real:
        worst = max(real, key=lambda found: abs(found.b - found.a))
        values = f"{worst.a:.3g} for a and {worst.b:.3g} for b"
        return Outcome(
            "diverged",
            f"the {worst.score} is {values} (p = {worst.p_value:.2g}, margin {margin:.3g})",
        )
    if not any(map(most_learn, shapes)):
        return Outcome(
            "inconclusive",
            f"neither side learns: most runs rise by no more than {margin:.3g}; train longer",
        )
    if aligned.cut_share > LARGEST_CUT:
        cut = f"only {1 - aligned.cut_share:.0%} of the longer runs could be compared"
        return Outcome("inconclusive", f"{cut}; train both sides for as many steps")
    if collapsed := sum(map(count_collapsed, shapes)):
        rare = f"{collapsed} of {sum(map(len, shapes))} runs collapsed, which rules out equivalence"
        more = max(2 * seeds, SEEDS_FOR_EQUIVALENCE)
        return Outcome(
            "inconclusive", f"{rare}; try {more} seeds a side", more_seeds_help=True, seeds_needed=more
        )
    unbounded = [found.score for found in differences if abs(found.b - found.a) + found.half_width >= margin]
    if seeds >= SEEDS_FOR_EQUIVALENCE and not unbounded:
        return Outcome(
            "equivalent",
            f"all three scores differ by less than {margin:.3g} over {seeds} seeds a side",
        )
    if seeds < SEEDS_FOR_EQUIVALENCE:
        reason = (
            f"too few seeds ({seeds} a side): showing a difference takes at least {SEEDS_FOR_DIVERGENCE} "
            f"and showing equivalence at least {SEEDS_FOR_EQUIVALENCE}"
        )
    else:
        reason = f"the {unbounded[0]} may or may not differ by {margin:.3g}"
    if seeds < 2:
        return Outcome("inconclusive", reason, more_seeds_help=True)
    needed = _seeds_needed(scores(shapes[0]), scores(shapes[1]), margin, levels)
    advice = (
        f"if these runs are typical, about {needed:,} seeds a side are needed"
        if needed
        else "the difference lies on the margin, so no number of seeds will decide"
    )
    return Outcome("inconclusive", f"{reason}; {advice}", more_seeds_help=True, seeds_needed=needed)


def _seeds_needed(a: Array, b: Array, margin: float, levels: Levels) -> int | None:
    seeds = min(len(a), len(b))
    columns = [(left, right, abs(left.mean() - right.mean())) for left, right in zip(a.T, b.T, strict=True)]
    alpha = levels.divergence / (2 * len(SCORES))
    to_diverge = [seeds_to_resolve(left, right, gap, alpha) for left, right, gap in columns if gap > margin]
    to_agree = [
        seeds_to_resolve(left, right, margin - gap, levels.equivalence) for left, right, gap in columns
    ]
    needed = (
        max(SEEDS_FOR_DIVERGENCE, min(to_diverge)) if to_diverge else max(SEEDS_FOR_EQUIVALENCE, *to_agree)
    )
    return None if math.isinf(needed) else max(math.ceil(needed), seeds + 1)
