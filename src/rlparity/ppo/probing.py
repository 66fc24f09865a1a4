"""The jobs of the `update` rung: probes against the oracle, and probes for comparing two learners."""

import dataclasses
from collections.abc import Iterator
from typing import Any

from rlparity.harness.diagnosis import probe_seeds
from rlparity.harness.layout import first_difference
from rlparity.harness.probes import comparable
from rlparity.ppo.contract import weight_shapes
from rlparity.ppo.diagnosis import Examination
from rlparity.ppo.guard import make_specs
from rlparity.ppo.leaks import find_leak
from rlparity.ppo.probes import Prober
from rlparity.records import Array, Job, Record


def record_update(job: Job, learner_class: type[Any]) -> Record:
    prober = Prober(learner_class, *make_specs(job))
    examination = Examination(prober)
    record = examination.record(first_difference(examination.shapes, weight_shapes(prober.reference)))
    if prober.spec.tasks == 1 or any(found.cause == "task-leak" for found in record.departures):
        return record
    if leak := find_leak(job, learner_class):
        return dataclasses.replace(record, departures=(leak, *record.departures))
    note = f"each of the {prober.spec.tasks} tasks has the losses that it has on its own transitions alone"
    return dataclasses.replace(record, notes=(note,))


def record_probes(job: Job, learner_class: type[Any]) -> Record:
    return comparable(_results(Prober(learner_class, *make_specs(job))))


def _results(prober: Prober) -> Iterator[tuple[str, Array, Array]]:
    for seed in probe_seeds(prober.spec.seed):
        for update in prober.separate(seed):
            for name, values in {**update.returned, **update.after}.items():
                yield f"{update}, {name}", values, update.budget(name, values, prober.reference.learning_rate)
