"""Records the first updates of a script, or says why it cannot be followed."""

import dataclasses

import numpy as np

from rlparity.formulas.measured import Measured
from rlparity.inspection.findings import listed
from rlparity.tracing.command import Command
from rlparity.tracing.runner import Job, Run, Runner, ScriptCrashed, ScriptFailed
from rlparity.tracing.trace import Trace
from rlparity.training.passes import is_matrix

KNOWN = "rlparity follows layers and optimisers in torch, in TensorFlow, in Keras, and in Flax with optax."
ENDING_UPDATES = 4  # in a run whose episodes end early


class NoLayerSeen(ScriptFailed):
    """The script trains, but out of the probe's sight."""

    def __init__(self, run: Run, problem: str, advice: str) -> None:
        super().__init__(str(run.failure(problem, advice)), run.trace, run.output)
        self.problem, self.advice, self.versions = problem, advice, run.trace.ending.versions


def observe(runner: Runner, command: Command, job: Job, label: str) -> Run:
    """A crash that the probe may have caused is tried again without that part of the probe."""
    while True:
        try:
            run = runner.run(command, job, label)
        except ScriptFailed as failure:
            trace = failure.trace
            # A script may raise an error on meeting a NaN that it made itself, which is then the finding.
            if trace and not trace.past_plain_updates and _has_stepped_to_a_nan(trace):
                return Run(command, job, trace, failure.output)
            if trace and job.provoke and trace.past_plain_updates and not job.gentle:
                job = dataclasses.replace(job, gentle=True)
            elif job.endings or trace is None or not isinstance(failure, ScriptCrashed):
                raise
            elif job.provoke and trace.past_plain_updates:
                job = dataclasses.replace(job, provoke=False)
            elif job.feeds and any(env.deviations for env in trace.environments):
                job = dataclasses.replace(job, feeds={})
            else:
                raise
        else:
            if job.without_bias or not run.trace.ending.without_bias:
                _require_training(run)
                return run
            job = dataclasses.replace(job, without_bias=run.trace.ending.without_bias)


def _has_stepped_to_a_nan(trace: Trace) -> bool:
    return any(
        not np.isfinite(entry.sketches.load()).all() or not np.isfinite(entry.norm)
        for step in trace.steps
        for entry in step.tensors.values()
    )


def _require_training(run: Run) -> None:
    trace = run.trace
    unfound = [name for name, needed in trace.ending.missing.items() if needed]
    if unfound and not (trace.calls and (trace.steps or run.job.keep_weights)):
        problem = f"could not be followed, because rlparity's probe did not find {listed(unfound)}"
        raise run.failure(
            problem, "The script is not at fault. Its libraries may be newer than rlparity knows."
        )
    steps = sum(int(env.steps["by_script"].sum()) for env in trace.environments)
    if not steps:
        advice = (
            "rlparity follows Gymnasium's and Gym's environments, where the script's own process steps them."
        )
        raise run.failure("never stepped an environment", advice)
    if run.job.keep_weights:
        return
    if not trace.calls and (
        trace.steps or not {"torch", "tensorflow", "keras", "flax"} & trace.ending.versions.keys()
    ):
        problem = f"made {steps:,} steps, but used no framework that rlparity knows"
        raise NoLayerSeen(run, problem, KNOWN) if trace.steps else run.failure(problem, KNOWN)
    if not any(step.tensors for step in trace.steps):
        if trace.ending.reason == "step limit":
            raise run.failure(
                f"never trained: it made no update in {steps:,} steps",
                f"If its warm-up is longer, shorten that or raise --steps. {KNOWN}",
            )
        raise run.failure(
            f"never trained: it ended after {steps:,} steps without an update",
            "Give it arguments with which it runs past its warm-up. "
            f"If it only acts, add --keep-weights. {KNOWN}",
        )


def measure(run: Run) -> Measured:
    side = Measured(run)
    if not (side.model.layers or run.job.keep_weights):
        raise NoLayerSeen(run, "trains, but calls no layer on a batch that rlparity can follow", KNOWN)
    return side


def unknown_layer(side: Measured) -> str | None:
    untapped = side.model.untapped
    for layer in side.trace.other_layers:
        is_trained = any(tensor.shape in layer.shapes for tensor in untapped)
        if is_trained or (side.timeline.only_acts and (layer.built_in or any(map(is_matrix, layer.shapes)))):
            file, line = (layer.site or (("?", 0),))[-1]
            return f"calls a layer that rlparity does not understand, {layer.name}, at {file}:{line}"
    if not untapped:
        return None
    shapes = listed(" × ".join(map(str, tensor.shape)) or "1" for tensor in untapped[:6])
    file, line = (untapped[0].steps[0][0].site or (("?", 0),))[-1]
    return (
        f"trains weights that belong to no layer of its first updates "
        f"(of sizes {shapes}, stepped at {file}:{line})"
    )
