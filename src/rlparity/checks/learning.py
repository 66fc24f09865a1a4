"""What an outcome says in words, whether its curves were trained here or read from logs."""

from collections.abc import Callable, Iterator, Sequence
from statistics import median

import numpy as np

from rlparity.checks.collapse import explains_divergence
from rlparity.checks.results import Finding
from rlparity.stats.equivalence import Outcome
from rlparity.stats.shape import Shape, collapse_rate_not_excluded, count_collapsed
from rlparity.stats.summary import Middle, interquartile_mean, probability_of_improvement

FALLS_SHOWN = 3


def divergence(titles: Sequence[str], outcome: Outcome) -> Iterator[Finding]:
    if outcome.verdict != "diverged":
        return
    for index, (shapes, others) in enumerate((outcome.shapes, outcome.shapes[::-1])):
        if explains_divergence(shapes, others, outcome.margin):
            collapsed = (
                f"{count_collapsed(shapes)} of {len(shapes)} seeds of {titles[index]} learn and then collapse"
            )
            yield Finding("b" if index else "a", "collapse", f"{collapsed}: {outcome.reason}")
            return
    # Without an oracle nothing says which side is right, only that they differ.
    yield Finding("both", None, f"the curves of {titles[0]} and {titles[1]} diverge: {outcome.reason}")


def final_values(outcome: Outcome) -> tuple[Middle, Middle, float] | None:
    """Each side's interquartile mean, and the probability that b improves on a."""
    if not all(outcome.shapes):
        return None
    a, b = (np.array([shape.final for shape in shapes]) for shapes in outcome.shapes)
    return interquartile_mean(a), interquartile_mean(b), probability_of_improvement(a, b)


def outcome_notes(outcome: Outcome) -> Iterator[str]:
    if outcome.verdict != "diverged":
        yield f"{outcome.verdict}: {outcome.reason}"
    if outcome.cut_share > 0 and outcome.span:
        span = f"{outcome.span[0]:,.10g} to {outcome.span[1]:,.10g}"
        yield f"compared on the steps that all runs cover, {span}: {outcome.cut_share:.0%} of a run is cut"
    if finals := final_values(outcome):
        yield (
            f"the final value's interquartile mean is {finals[0]} for a and {finals[1]} for b; "
            f"the probability that b improves on a is {finals[2]:.2f}"
        )


def shape_notes(
    names: Sequence[str],
    shapes: Sequence[Shape],
    on_collapse: Callable[[int, float], str | None] | None = None,
) -> Iterator[str]:
    """`on_collapse` may say more of a run, given its index and the step."""
    if not shapes:
        return
    halfway = [shape.half_rise_step for shape in shapes if shape.half_rise_step is not None]
    summary = f"{len(halfway)} of {len(shapes)} seeds learn"
    if halfway:
        summary += f", and are halfway up at a median of {median(halfway):,.0f} steps"
    yield f"{summary}; a collapse rate of up to {collapse_rate_not_excluded(shapes):.0%} is not excluded"
    for index, (name, shape) in enumerate(zip(names, shapes, strict=True)):
        if shape.collapse_step is not None:
            remark = on_collapse and on_collapse(index, shape.collapse_step)
            more = f"; {remark}" if remark else ""
            yield f"{name} rose by {shape.rise:.2g} and collapsed at step {shape.collapse_step:,.0f}{more}"
        elif falls := shape.fall_steps:
            steps = " and ".join(f"{step:,.0f}" for step in falls[:FALLS_SHOWN])
            more = f", {len(falls):,} times in all" if len(falls) > FALLS_SHOWN else ""
            yield f"{name} fell by over half its rise of {shape.rise:.2g} at step {steps}{more}"
