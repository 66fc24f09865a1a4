"""With --from-step: records a from its checkpoint on, and then b, which resumes from a's files."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from rlparity.inspection.observing import measure, observe
from rlparity.lockstep.late import since
from rlparity.lockstep.pairing import Pairing
from rlparity.lockstep.record import feeds_of
from rlparity.tracing.command import Command
from rlparity.tracing.runner import Job, Late, Run, Runner, ScriptFailed


def observe_a_resume(runner: Runner, commands: Sequence[Command], job: Job, step: int) -> Pairing:
    first = Job(1, step, provoke=False, watch=False)
    try:
        start = observe(runner, commands[0], first, "finding the environments of a")
    except ScriptFailed as failure:
        if failure.trace is None or failure.trace.ending.reason != "step limit":
            raise
        raise ScriptFailed(
            f"{commands[0]} makes no update before step {step:,}. Give --from-step a later checkpoint's step."
        ) from None
    training = [env.index for env in measure(start).timeline.training]
    if step % len(training):
        problem = f"steps {len(training)} environments at a time, and so never stops at step {step:,}"
        raise start.failure(problem, "Give --from-step the steps of all of them together.")
    unbroken = _from_its_checkpoint(
        runner, commands[0], replace(job, late=Late(training=training, steps=step))
    )
    a, checkpoint = measure(unbroken), unbroken.trace.checkpoint
    assert checkpoint is not None
    resumed = replace(
        job, feeds=feeds_of(a.timeline.training), files=checkpoint.files, gentle=unbroken.job.gentle
    )
    b = observe(runner, commands[1], resumed, "observing b")
    if b.job.provoke and b.job.gentle and not resumed.gentle:  # in lockstep it would get a's large values
        return observe_a_resume(runner, commands, replace(job, gentle=True), step)
    return Pairing(a, measure(b))


def _from_its_checkpoint(runner: Runner, command: Command, job: Job) -> Run:
    assert job.late is not None
    step = job.late["steps"]
    try:
        run = observe(runner, command, replace(job, hands_over=True), f"recording a from step {step:,}")
    except ScriptFailed as failure:
        if failure.trace is None or failure.trace.ending.reason != "ended":
            raise
        raise ScriptFailed(
            f"{command} makes no update after step {step:,}. It must train on past its checkpoint, "
            "so that b has something to be compared with."
        ) from None
    checkpoint = run.trace.checkpoint
    assert checkpoint is not None
    if not any(path.is_file() for path in Path(checkpoint.files["folder"]).rglob("*")):
        raise run.failure(
            f"had written no file by step {step:,}", "Give --from-step the step after which it saves."
        )
    environments = [
        since(env, int(np.searchsorted(env.steps["tick"], checkpoint.tick)))
        for env in run.trace.environments
        if len(env.steps) and env.steps["tick"][-1] >= checkpoint.tick
    ]
    return replace(run, trace=replace(run.trace, environments=environments))
