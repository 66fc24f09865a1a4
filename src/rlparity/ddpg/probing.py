"""The jobs of the `update` rung: probes against the oracle, and probes for comparing two learners."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from rlparity import budget
from rlparity.ddpg.diagnosis import Examination
from rlparity.ddpg.guard import make_specs
from rlparity.ddpg.layout import first_misfit
from rlparity.ddpg.probes import NULL, Prober
from rlparity.envs.task import GoalTask
from rlparity.harness.diagnosis import probe_seeds
from rlparity.harness.networks import network_of
from rlparity.harness.probes import comparable
from rlparity.records import Array, Job, Record


def record_update(job: Job, learner_class: type[Any]) -> Record:
    prober = Prober(learner_class, *make_specs(job, GoalTask(job.config.env_id)))
    examination = Examination(prober)
    return examination.record(first_misfit(examination.shapes, prober.reference))


def record_probes(job: Job, learner_class: type[Any]) -> Record:
    return comparable(_new_weights(Prober(learner_class, *make_specs(job, GoalTask(job.config.env_id)))))


def _new_weights(prober: Prober) -> Iterator[tuple[str, Array, Array]]:
    for update in (update for seed in probe_seeds(prober.spec.seed) for update in prober.separate(seed)):
        for name, after in update.after.items():
            before = update.before[name]
            # A target's too, since it inherits the rounding of its online network's steps.
            rate = prober.reference.pace(network_of(name).removeprefix("target_"))
            scale = np.abs(after - before) if update.probe is NULL else rate
            yield f"{update}, {name}", after, budget.step_budget(before, after, scale, update.dtype)
