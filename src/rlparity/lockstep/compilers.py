"""The taps turn compilers off. So a script that asked for one is also run with it on, against itself."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from rlparity.explain.fits import number
from rlparity.formulas.measured import Measured
from rlparity.formulas.observed import TOLERANCES
from rlparity.inspection.findings import Difference, Gap, NotExercised, Outcome, listed
from rlparity.inspection.origin import Point
from rlparity.lockstep.record import feeds_of
from rlparity.probe.storage import Array
from rlparity.tracing.runner import Runner, ScriptFailed
from rlparity.tracing.trace import Trace

MORE_STEPS = 100  # after the recorded updates, in which their effect shows
# Nothing is swapped in these runs, so rounding builds up. Between these multiples of the tolerance, a gap
# between two actions may be that, or a difference.
SURELY_ROUNDING, SURELY_DIFFERENT = 10, 500


def with_compilers(runner: Runner, side: Measured) -> list[Outcome]:
    if not side.trace.turned_off:
        return []
    last = max((step.tick for update in side.model.window for step in update.steps), default=0)
    job = replace(side.run.job, provoke=False, feeds={}, steps=min(last + MORE_STEPS, side.run.job.steps))
    command, training = side.run.command, [env.index for env in side.timeline.training]
    try:
        off = runner.run(command, job, f"{side.side} without its compiler").trace
        feeds = feeds_of([env for env in off.environments if env.index in training])
        on = runner.run(
            command, replace(job, feeds=feeds, compiles=True), f"{side.side} with its compiler"
        ).trace
    except ScriptFailed as failure:
        if failure.trace is None:
            raise
        return [_gap(side, f"it raises {failure.trace.ending.error} when the probe gives it random numbers")]
    return list(_compare(side, *(_actions(trace, training) for trace in (off, on))))


def _actions(trace: Trace, training: list[int]) -> Array:
    steps = np.concatenate([env.steps for env in trace.environments if env.index in training])
    steps = steps[steps["by_script"]]
    return np.asarray(steps["action"][np.argsort(steps["tick"])])


def _compare(side: Measured, off: Array, on: Array) -> Iterator[Outcome]:
    count, names = min(len(off), len(on)), listed(side.trace.turned_off)
    gaps = np.abs(off[:count] - on[:count]).max(axis=1) / (np.abs(off).max() or 1) / TOLERANCES[side.dtype]
    different = np.flatnonzero(~(gaps <= SURELY_DIFFERENT))
    if len(different) > 1:  # one discrete action may be a tie
        step, site = different[0], next(iter(side.trace.turned_off.values())).site
        yield Difference(
            stage="acting",
            subject=f"the actions of {side.side} with {names} on and off",
            cause=None,
            explanation=f"at step {step + 1:,} it takes {number(on[step])} with it on, "
            f"and {number(off[step])} with it off",
            points=([Point(site if side.side == own else ()) for own in "ab"],),
            side="a" if side.side == "a" else "b",
            how_often=f"in {len(different):,} of {count:,} steps",
        )
    elif not (gaps <= SURELY_ROUNDING).all():
        yield _gap(side, "its actions then drift a little, which may or may not be rounding")
    else:
        yield NotExercised(
            f"{side.side} ran with {names} turned off. "
            f"With that on, it took the same actions over {count:,} steps."
        )


def _gap(side: Measured, reason: str) -> Gap:
    names = listed(side.trace.turned_off)
    return Gap(
        "acting",
        f"{side.side} ran with {names} turned off, and could not be compared with that on: {reason}.",
    )
