"""The `replay` job: a buffer or a pipeline runs on the coded task, and its batches are traced back."""

from typing import Any, cast

from rlparity.ddpg.audit.exploration import judge_noise
from rlparity.ddpg.audit.relabelling import describe_relabelling, judge_relabelling
from rlparity.ddpg.audit.runs import Audited
from rlparity.ddpg.audit.steps import judge_steps
from rlparity.ddpg.config import DdpgConfig
from rlparity.records import Departure, Job, Record


def record_replay(job: Job, backend_class: type[Any]) -> Record:
    audited, reference = Audited(job, backend_class), cast(DdpgConfig, job.reference)
    # Episodes of one length, and room for all: the shares and the noise are then as configured.
    filling = audited.run(wraps=False)
    wrapping = audited.run(wraps=True)
    departures: list[Departure] = [*judge_steps(filling), *judge_steps(wrapping)]
    relabelling, notes = None, [f"audited {audited.name} on {len(filling) + len(wrapping):,} sampled rows"]
    # Rows that are not what happened say nothing sure about their goals.
    if all(departure.cause in ("stale-reward", "timeout-as-terminal") for departure in departures):
        relabelling = describe_relabelling(filling, cast(DdpgConfig, job.config).her_k)
        departures += judge_relabelling(filling, relabelling, reference.her_k)
    if filling.policy_outputs is not None:
        departures += judge_noise(filling.ledger, filling.policy_outputs, reference)
    first_of_each = {departure.cause: departure for departure in reversed(departures)}
    return Record(
        departures=tuple(reversed(first_of_each.values())), relabelling=relabelling, notes=tuple(notes)
    )
