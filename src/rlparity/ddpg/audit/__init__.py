"""The `replay` job: a buffer or a pipeline runs on the coded task, and its batches are traced back."""

from typing import Any, cast

from rlparity.ddpg.audit.exploration import judge_noise
from rlparity.ddpg.audit.relabelling import describe_relabelling, judge_relabelling
from rlparity.ddpg.audit.runs import Audited
from rlparity.ddpg.audit.steps import judge_steps
from rlparity.ddpg.config import DdpgConfig
from rlparity.records import Job, Record, first_of_each


def record_replay(job: Job, backend_class: type[Any]) -> Record:
    audited, reference = Audited(job, backend_class), cast(DdpgConfig, job.reference)
    # Episodes of one length, and room for all: the shares and the noise are then as configured.
    filling = audited.run(wraps=False)
    wrapping = audited.run(wraps=True)
    (departures, traced), (more, _) = judge_steps(filling), judge_steps(wrapping)
    relabelling, notes = None, [f"audited {audited.name} on {len(filling) + len(wrapping):,} sampled rows"]
    if not any(departure.hides for departure in departures):
        relabelling = describe_relabelling(traced, cast(DdpgConfig, job.config).her_k)
        more += judge_relabelling(traced, relabelling, reference.her_k)
    if filling.policy_outputs is not None:
        more += judge_noise(filling.ledger, filling.policy_outputs, reference)
    return Record(departures=first_of_each([*departures, *more]), relabelling=relabelling, notes=tuple(notes))
