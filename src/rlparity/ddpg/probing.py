"""The jobs of the `update` rung: probes against the oracle, and probes for comparing two learners."""

from collections import defaultdict
from typing import Any

import numpy as np

from rlparity import budget
from rlparity.ddpg.contract import network_of
from rlparity.ddpg.diagnosis import Examination
from rlparity.ddpg.guard import make_specs
from rlparity.ddpg.layout import first_misfit
from rlparity.ddpg.probes import NULL, Prober
from rlparity.envs.task import GoalTask
from rlparity.records import Array, Job, Record, Signal, Tracer

COMPARED_ENTRIES = 512  # of each tensor


def record_update(job: Job, learner_class: type[Any]) -> Record:
    prober = Prober(learner_class, *make_specs(job, GoalTask(job.config.env_id)))
    examination, tracer = Examination(prober), Tracer()
    for scores in examination.scores:
        tracer.add_named(Signal.SCORE, {place: max(tensors.values()) for place, tensors in scores.items()})
    return Record(
        streams=tracer.record().streams,
        shapes=examination.shapes,
        misfit=first_misfit(examination.shapes, prober.reference),
        departures=tuple(examination.departures()),
    )


def record_probes(job: Job, learner_class: type[Any]) -> Record:
    """For each update and tensor: a sample of the new weights, and their budgets, as (2, seeds, entries)."""
    prober = Prober(learner_class, *make_specs(job, GoalTask(job.config.env_id)))
    samples: dict[str, list[Array]] = defaultdict(list)
    for update in (update for seed in prober.seeds for update in prober.separate(seed)):
        for name, after in update.after.items():
            before = update.before[name]
            # A target's too, since it inherits the rounding of its online network's steps.
            rate = prober.reference.pace(network_of(name).removeprefix("target_"))
            allowed = budget.step_budget(
                before, after, np.abs(after - before) if update.probe is NULL else rate, job.dtype
            )
            entries = np.random.default_rng(0).permutation(after.size)[:COMPARED_ENTRIES]
            samples[f"{update}, {name}"].append(np.reshape([after, allowed], (2, -1))[:, entries])
    return Record(tensors={place: np.stack(pairs, axis=1) for place, pairs in samples.items()})
