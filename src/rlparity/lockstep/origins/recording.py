"""One more run of each script, which records the values of its expressions where the findings show."""

import os
import re
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

from rlparity.formulas.measured import Measured
from rlparity.inspection.findings import Difference, Outcome
from rlparity.lockstep.control import variation
from rlparity.lockstep.evidence import Evidence
from rlparity.lockstep.origins.search import Search
from rlparity.lockstep.pairing import Pairing
from rlparity.lockstep.record import run_in_lockstep
from rlparity.lockstep.whole_run import WholeRun
from rlparity.tracing.computation import Computation
from rlparity.tracing.runner import Origins, Runner, ScriptFailed

STEPS_BEFORE = 600  # in which a value may have been stored
FIRST_ACTIONS = 3  # of a rollout, which are not compiled, so that what it stores can be followed


def with_origins(runner: Runner, evidence: Evidence, outcomes: Sequence[Outcome]) -> list[Outcome]:
    found = [one for one in outcomes if isinstance(one, Difference)]
    # What a resumed script lacks is in no expression, and a's would be recorded from its very start.
    if evidence.a.run.job.is_resumed or not any(one.needs_expressions for one in found):
        return list(outcomes)
    with ThreadPoolExecutor(2) as threads:
        a, b = threads.map(lambda side: _record(runner, evidence, side, found), evidence.sides)
    if a and b:
        found = Search(a, b, evidence.tolerance, evidence.in_lockstep).located(found)
    return [*found, *(one for one in outcomes if not isinstance(one, Difference))]


def with_late_origins(evidence: Evidence, run: WholeRun, found: Sequence[Difference]) -> Sequence[Difference]:
    if evidence.a.run.job.is_resumed or not any(one.needs_expressions for one in found):
        return found
    try:
        again = run.repeat([_plan(evidence, side, found) for side in evidence.sides])
    except ScriptFailed as failure:
        if failure.trace is None:
            raise
        return found
    partings = [
        parting and (parting.kind, parting.update, parting.step)
        for parting in (run.b.parting, again.b.parting)
    ]
    if partings[0] != partings[1] or not (again.a.computation and again.b.computation):
        return found
    return Search(again.a.computation, again.b.computation, evidence.tolerance, True).located(found)


def _plan(evidence: Evidence, side: Measured, findings: Sequence[Difference]) -> Origins:
    position = evidence.sides.index(side)
    moments = {moment for found in findings for points in found.points for moment in points[position].moments}
    tick, steps = min(moments)
    first_tick, copies = max(tick - STEPS_BEFORE, 0), len(side.timeline.training)
    if side.on_policy:
        moments |= {
            (first_tick + later, steps)
            for later in range(1, 1 + FIRST_ACTIONS * copies)
            if first_tick + later < tick
        }
    files = {file for call in side.trace.calls for file, _ in call.site}
    libraries = {
        found[0] for file in files if (found := re.match(rf".*-packages{os.sep}[^{os.sep}]+{os.sep}?", file))
    }
    return Origins(
        roots=sorted({*side.trace.ending.sources, *libraries}),
        first_tick=first_tick,
        squashed_size=evidence.pairing.squashed_size,
        moments=sorted(moments),
    )


def _record(
    runner: Runner, evidence: Evidence, side: Measured, found: Sequence[Difference]
) -> Computation | None:
    """Returns None unless the run agrees with the one that recorded no expressions."""
    plan, label = _plan(evidence, side, found), f"the expressions of {side.side}"
    pairing = Pairing(evidence.a, side) if side is evidence.a else evidence.pairing
    try:
        if not evidence.in_lockstep:
            return runner.run(
                side.run.command, replace(side.run.job, watch=False, origins=plan), label
            ).trace.computation
        trace = run_in_lockstep(runner, pairing, evidence.tolerance, label, plan).trace
    except ScriptFailed as failure:
        if failure.trace is None:
            raise
        return None
    if plan["squashed_size"]:  # where tanh saturates, its last digit moves a gradient beyond the tolerance
        trace = replace(
            trace, mismatches=[one for one in trace.mismatches if not one.field.startswith("gradient")]
        )
    if side is evidence.a:
        agrees = variation(pairing, replace(trace, unseen=[])) is None
    else:
        agrees = all(map(evidence.has_mismatch, trace.mismatches))
    return trace.computation if agrees else None
