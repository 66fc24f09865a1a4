"""Names a late difference: both scripts run once more, and their updates are recorded from there on."""

from dataclasses import replace

import numpy as np

from rlparity.formulas.measured import Measured
from rlparity.inspection.findings import Difference
from rlparity.inspection.observing import measure, observe
from rlparity.lockstep import stages
from rlparity.lockstep.evidence import Evidence
from rlparity.lockstep.pairing import Pairing
from rlparity.lockstep.record import feeds_of
from rlparity.probe.storage import Stored
from rlparity.tracing.runner import Late, Run, Runner, ScriptFailed
from rlparity.tracing.trace import Environment, Parting, Reset

# The stages that can account for a parting, by what differed in an earlier call or else by its kind.
ACCOUNTING = {
    "gradient": ("loss",),
    "action": ("acting",),
    "input": ("acting", "batch", "forward"),
    "weights": ("acting", "forward", "loss", "targets"),
}


def named(runner: Runner, pairing: Pairing, parting: Parting) -> list[Difference]:
    """Returns the differences between the two scripts' formulas just after they have parted."""
    if parting.kind not in ("gradient", "action") or pairing.a.run.job.is_resumed:
        return []
    try:
        a = _record(runner, pairing.a, parting, {})
        training = [env for env in a.trace.environments if env.index in _training(pairing.a)]
        b = _record(runner, pairing.b, parting, feeds_of(training))
    except ScriptFailed as failure:
        if failure.trace is None:
            raise
        return []  # a script may end or crash before it has made enough updates
    if pairing.a.on_policy:
        a, b = _cropped(a, pairing.a, parting.step), _cropped(b, pairing.b, parting.step)
    outcomes = stages.compare(Evidence(Pairing(measure(a), measure(b))))
    accounting = ACCOUNTING[parting.differs or parting.kind]
    return [found for found in outcomes if isinstance(found, Difference) and found.stage in accounting]


def _training(side: Measured) -> list[int]:
    return [env.index for env in side.timeline.training]


def _record(runner: Runner, side: Measured, parting: Parting, feeds: dict[str, dict[str, object]]) -> Run:
    late = Late(training=_training(side), steps=parting.step)
    job = replace(side.run.job, late=late, feeds=feeds)
    return observe(runner, side.run.command, job, f"recording {side.side} from step {parting.step:,}")


def _cropped(run: Run, side: Measured, steps: int) -> Run:
    """An on-policy script keeps nothing from before a rollout, so its run may as well have begun there."""
    each = steps // len(_training(side))
    environments = [since(env, each) for env in run.trace.environments if env.index in _training(side)]
    return replace(run, trace=replace(run.trace, environments=environments))


def since(env: Environment, count: int) -> Environment:
    """Returns the record of an environment without its first `count` steps."""
    first = int(env.steps["episode"][count])
    resets = env.resets[first:]
    if count and env.steps["episode"][count - 1] == first:
        offset = (count - 1) * env.steps.itemsize + env.steps.dtype.fields["observation"][1]  # type: ignore[index]
        resets[0] = Reset(
            resets[0].order, 0, None, Stored(env.file, offset, np.dtype(env.dtype).str, (env.sizes[1],))
        )
    steps = env.steps[count:].copy()
    steps["episode"] -= first
    cropped = replace(env, resets=resets, file=f"{env.file}.late", rewards={}, deviations=[])
    steps.tofile(cropped.file)
    return cropped
