"""Runs a and b side by side to their end, or to where they part."""

import contextlib
import fcntl
import os
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from rlparity.inspection.findings import Difference
from rlparity.lockstep.evidence import tolerance_of
from rlparity.lockstep.late import named
from rlparity.lockstep.pairing import Pairing
from rlparity.lockstep.plan import plan_of
from rlparity.tracing.runner import DEFAULT_STEPS, Job, Origins, Runner
from rlparity.tracing.trace import Parting, Trace

MOST_UPDATES = 20_000
PIPE_BYTES = 1 << 20
# Rounding seldom tips a branch. A parting that comes again within this many updates or steps is no tie.
BETWEEN_TIES = 10
LABEL = "b over the whole run"


@dataclass(frozen=True)
class Limits:
    """How far the user asked to follow the scripts. None leaves a default limit."""

    updates: int | None = None
    steps: int | None = None


@dataclass(frozen=True)
class WholeRun:
    a: Trace
    b: Trace
    repeat: Callable[[Sequence[Origins]], "WholeRun"]  # with the values of each side's expressions
    ties: int = 0
    names: Sequence[Difference] = ()  # what the formulas say of a parting


def follow(
    runner: Runner,
    pairing: Pairing,
    limits: Limits,
    looks_into: Callable[[WholeRun], bool] = lambda run: True,
) -> WholeRun:
    """A parting that `looks_into` accepts is named, or else tried for a tie.

    It is a tie if it goes away once the outputs that led to it are moved by their rounding.
    """
    plan = plan_of(pairing, runner.new_folder())
    # A user who gives one limit means that extent, whatever the other count comes to.
    defaults = (MOST_UPDATES, DEFAULT_STEPS) if limits == Limits() else (2**62, 2**56)
    job = Job(
        limits.updates or defaults[0],
        limits.steps or defaults[1],
        watch=False,
        reseeds=pairing.a.run.job.reseeds,
        tolerance=tolerance_of(pairing),
    )
    nudged: tuple[tuple[int, int], ...] = ()
    run = _side_by_side(runner, pairing, job, plan, nudged)
    while (parting := run.b.parting) and looks_into(run):
        if names := named(runner, pairing, parting):
            return replace(run, names=names)
        if parting.kind not in ("gradient", "action") or parting.differs:
            break
        nudged += ((parting.first_call, parting.last_call),)
        again = _side_by_side(runner, pairing, job, plan, nudged)
        if again.b.parting and not _is_well_past(again.b.parting, parting):
            break
        run = replace(again, ties=run.ties + 1)
    return run


def _is_well_past(later: Parting, earlier: Parting) -> bool:
    return max(later.update - earlier.update, later.step - earlier.step) > BETWEEN_TIES


def _side_by_side(
    runner: Runner,
    pairing: Pairing,
    job: Job,
    plan: Mapping[str, Any],
    nudged: Sequence[tuple[int, int]],
    origins: Sequence[Origins] = (),
) -> WholeRun:
    reading, writing = os.pipe()
    with contextlib.suppress(
        AttributeError, OSError
    ):  # only Linux can widen a pipe, and that only saves time
        fcntl.fcntl(writing, fcntl.F_SETPIPE_SZ, PIPE_BYTES)
    leading = {
        "training": [env.index for env in pairing.a.timeline.training],
        "squashed_size": plan["squashed_size"],
        "nudged": nudged,
    }

    def run(side: Any, own_plan: Mapping[str, Any], descriptor: int, label: str) -> Trace:
        try:
            stream = {**own_plan, "descriptor": descriptor, "leads": side is pairing.a}
            own_job = replace(job, stream=stream, origins=origins[side is pairing.b] if origins else None)
            start = side.run.job
            own_job = replace(own_job, late=start.late, hands_over=start.hands_over, files=start.files)
            own_job = replace(own_job, without_bias=start.without_bias)
            return runner.run(side.run.command, own_job, label).trace
        finally:
            os.close(descriptor)  # which tells the other side that this one is over

    with ThreadPoolExecutor(1) as threads:
        a = threads.submit(run, pairing.a, leading, writing, "a over the whole run")
        try:
            b = run(pairing.b, plan, reading, LABEL)
        except KeyboardInterrupt as interrupt:
            steps, updates, *_ = runner.counts.get(LABEL, (0, 0))
            interrupt.add_note(f"The scripts had agreed over {updates:,} updates and {steps:,} steps.")
            runner.cancel()
            raise
        return WholeRun(a.result(), b, partial(_side_by_side, runner, pairing, job, plan, nudged))
