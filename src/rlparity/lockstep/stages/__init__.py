"""The comparison of two scripts, with one file for each stage of training.

A check takes the evidence and what was found before it, and returns the quantities that it compared.
"""

from collections.abc import Callable, Iterable, Sequence

from rlparity.inspection.findings import Difference, Outcome
from rlparity.lockstep.evidence import Evidence
from rlparity.lockstep.quantities import Checked, Earlier, Quantity, conclude
from rlparity.lockstep.stages import (
    acting,
    batch,
    checkpoint,
    environment,
    forward,
    layers,
    loss,
    networks,
    optimiser,
    resumed,
    rows,
    schedule,
    starts,
    targets,
)
from rlparity.tracing.runner import Job

Check = Callable[[Evidence, Earlier], Iterable[Checked]]

BATCH: Sequence[Check] = (batch.buffers, rows.inputs, acting.inputs)
LOSS: Sequence[Check] = (
    loss.from_rewards,
    loss.bootstraps,
    loss.from_critics,
    loss.between_layers,
    loss.weights_used,
)
ALL: Sequence[Check] = (
    environment.results,
    networks.architecture,
    starts.weights,
    networks.training,
    acting.actions,
    *BATCH,
    layers.insides,
    forward.links,
    *LOSS,
    optimiser.steps,
    targets.moves,
    schedule.times,
)
WITH_ENDINGS = (*BATCH, layers.insides, *LOSS)
LATE = (acting.actions, *BATCH, layers.insides, forward.links, *LOSS, targets.moves)
RESUMED: Sequence[Check] = (
    environment.results,
    networks.architecture,
    resumed.weights,
    networks.training,
    acting.actions,
    resumed.rows,
    acting.inputs,
    layers.insides,
    forward.links,
    *map(resumed.with_the_same_inputs, LOSS),
    optimiser.steps,
    targets.moves,
    schedule.times,
)
WITH_KEPT_WEIGHTS: Sequence[Check] = (
    environment.results,
    networks.architecture,
    checkpoint.weights,
    acting.inputs,
    forward.links_while_acting,
    layers.insides,
    acting.actions,
)


def _checks(job: Job) -> Sequence[Check]:
    if job.keep_weights:
        return WITH_KEPT_WEIGHTS
    if job.is_resumed:
        return RESUMED
    if job.endings:
        return WITH_ENDINGS
    return LATE if job.late else ALL


def compare(evidence: Evidence, checks: Sequence[Check] = ()) -> list[Outcome]:
    """Without `checks`, it makes those that suit the kind of run."""
    outcomes: list[Outcome] = []
    for check in checks or _checks(evidence.a.run.job):
        earlier = Earlier([found for found in outcomes if isinstance(found, Difference)])
        for checked in check(evidence, earlier):
            outcomes += conclude(checked, evidence) if isinstance(checked, Quantity) else [checked]
    return list(resumed.without_drift(evidence, outcomes)) if evidence.a.run.job.is_resumed else outcomes
