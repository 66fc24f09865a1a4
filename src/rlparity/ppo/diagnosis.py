"""The jobs of the `update` rung: holds a learner's probes to the reference, and says why they differ."""

import dataclasses
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache, partial
from typing import Any

import numpy as np

from rlparity.harness.diagnosis import Diagnosis, Explained
from rlparity.harness.fitting import Case
from rlparity.harness.layout import first_difference
from rlparity.harness.networks import Weights
from rlparity.harness.optimiser import pick, some_entries
from rlparity.harness.search import Search
from rlparity.ppo.advantages import estimate
from rlparity.ppo.contract import ESTIMATES, LOSSES, OUTPUTS, weight_shapes
from rlparity.ppo.conventions import Conventions, Loss
from rlparity.ppo.guard import make_specs
from rlparity.ppo.leaks import find_leak
from rlparity.ppo.oracle import Evaluation, Objective, Oracle
from rlparity.ppo.probes import SCHEDULE_UPDATES, Prober, ProbeUpdate
from rlparity.ppo.suspects import suspects_for
from rlparity.records import Array, Job, Record

RETURNED = {"outputs": OUTPUTS, "advantages": ESTIMATES, "losses": LOSSES}
LOSS_FIELDS = tuple(field.name for field in dataclasses.fields(Loss))

Traces = Sequence[Sequence[ProbeUpdate]]  # each holds consecutive updates of one optimiser


def record_update(job: Job, learner_class: type[Any]) -> Record:
    prober = Prober(learner_class, *make_specs(job), config=job.config)
    examination = Examination(prober)
    record = examination.record(first_difference(examination.shapes, weight_shapes(prober.reference)))
    is_named = any(found.cause == "task-leak" for found in record.departures)
    # Noise changes a task's losses from call to call, as a leak would.
    if prober.spec.tasks == 1 or is_named or record.draws_random_numbers:
        return record
    if leak := find_leak(job, learner_class):
        return dataclasses.replace(record, departures=(leak, *record.departures))
    note = f"each of the {prober.spec.tasks} tasks has the losses that it has on its own transitions alone"
    return dataclasses.replace(record, notes=(note,))


def record_probes(job: Job, learner_class: type[Any]) -> Record:
    return Prober(learner_class, *make_specs(job), config=job.reference).comparable()


class Examination(Diagnosis[Prober, ProbeUpdate, Conventions]):
    parts, shares_conventions = (*RETURNED, "step"), True

    def has_reference(self) -> bool:
        return self.shapes == weight_shapes(self.prober.reference)

    def reference(self, prober: Prober, part: str) -> Conventions:
        return dataclasses.replace(Conventions.reference(prober.reference), total_updates=SCHEDULE_UPDATES)

    def predict(
        self, part: str, conventions: Conventions, trace: Iterable[ProbeUpdate]
    ) -> Iterator[tuple[ProbeUpdate, Weights]]:
        oracle = Oracle(conventions)
        for update in trace:
            if part == "step":
                gradient = Objective(update.before, update.batch, conventions).gradient()
                yield update, oracle.step(update.before, gradient)
            else:
                yield update, dict(zip(RETURNED[part], _returned(part, conventions, update), strict=True))

    def explain(self, part: str, earlier: Conventions | None) -> Explained[Conventions]:
        """A part's search starts from what the earlier ones found, which shows in it too."""
        was, score = earlier or self.reference(self.prober, part), partial(self.median_score, part)
        steps, dtype = part == "step", self.prober.spec.dtype
        residuals = _Steps(self.by_seed[0], was).residuals if steps else partial(self._residuals, part)
        case = Case(was, suspects_for(part, was), residuals, score, dtype if steps else "float64")
        return case, Search(case).run()

    def _residuals(self, part: str, rules: Conventions) -> Array:
        return np.concatenate(
            [
                ((tensor - update.returned[name]) / update.budget(name, update.returned[name], 0)).ravel()
                for update, predicted in self.predict(part, rules, self.updates)
                for name, tensor in predicted.items()
            ]
        )


def _returned(part: str, rules: Conventions, update: ProbeUpdate) -> Sequence[Array]:
    if part == "outputs":
        return Evaluation(update.before, *update.rollout.rows, rules).outputs
    if part == "advantages":
        return estimate(update.before, update.rollout, rules)
    return Objective(update.before, update.batch, rules).losses


class _Steps:
    """A sample of the weights' entries, for quick fits."""

    def __init__(self, traces: Traces, was: Conventions) -> None:
        self._traces, self._entries = traces, some_entries(traces[0][0].before)
        updates = [update for trace in traces for update in trace]
        self._observed = np.concatenate([pick(update.after, self._entries) for update in updates])
        budgets = (
            {name: at.budget(name, after, was.pace) for name, after in at.after.items()} for at in updates
        )
        self._budgets = np.concatenate([pick(own, self._entries) for own in budgets])
        self._gradients = lru_cache(maxsize=8)(self._compute_gradients)

    def residuals(self, rules: Conventions) -> Array:
        loss, predicted = Loss(**{name: getattr(rules, name) for name in LOSS_FIELDS}), []
        for trace, gradients in zip(self._traces, self._gradients(loss), strict=True):
            oracle = Oracle(rules)
            for update, gradient in zip(trace, gradients, strict=True):
                predicted.append(oracle.step_entries(self._entries, update.before, gradient))
        residuals: Array = (np.concatenate(predicted) - self._observed) / self._budgets
        return residuals

    def _compute_gradients(self, loss: Loss) -> list[list[Weights]]:
        return [[Objective(at.before, at.batch, loss).gradient() for at in trace] for trace in self._traces]
