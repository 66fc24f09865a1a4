"""The `structure` and `doctor` jobs: the networks as they are built, and the shapes of their outputs."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from rlparity.errors import RlparityError
from rlparity.harness.doctor import Visit
from rlparity.harness.initialisers import inspect_initial_weights, seeded_specs
from rlparity.harness.layout import first_difference
from rlparity.ppo.contract import OUTPUTS, Spec, weight_shapes
from rlparity.ppo.guard import GuardedLearner, make_specs
from rlparity.ppo.probes import PLAIN, random_actions, random_batch, random_rollout
from rlparity.records import Array, Departure, Job, Record


def record_structure(job: Job, learner_class: type[Any]) -> Record:
    spec, reference = make_specs(job)
    learners = [GuardedLearner(learner_class, own) for own in seeded_specs(spec)]
    initial = inspect_initial_weights(learners)
    wrong = _wrong_shape(learners[0])
    departures = initial.departures + ((Departure("output-shape", wrong, "evaluate"),) if wrong else ())
    misfit = first_difference(initial.shapes, weight_shapes(reference))
    return dataclasses.replace(initial, departures=departures, misfit=misfit)


def _wrong_shape(learner: GuardedLearner) -> str | None:
    """One row too, since a bare squeeze() gets only that wrong."""
    rng, spec = np.random.default_rng(0), learner.spec
    for rows in (spec.action_dim + 3, 1):
        inputs = rng.standard_normal((rows, spec.obs_dim)), random_actions(spec, (rows,), rng)
        for name, part in zip(OUTPUTS, learner.evaluate_as_given(*inputs), strict=True):
            if part.shape != (rows,):
                return (
                    f"evaluate returns {name} of shape {part.shape}, not {(rows,)}; that broadcasts in a loss"
                )
    return None


def record_doctor(job: Job, learner_class: type[Any]) -> Record:
    return _Visit(learner_class, make_specs(job)[0]).record()


class _Visit(Visit[Spec, GuardedLearner]):
    guard = GuardedLearner

    def describe_misfit(self) -> str | None:
        misfit = first_difference(self._shapes, weight_shapes(self._spec))
        return misfit and f"other networks than the reference's ({misfit}); the other side must have the same"

    def update_with(self, rows: Array) -> None:
        self._learner.update(random_batch(self._learner, rows, PLAIN, self._rng))

    def own_checks(self) -> Mapping[str, Callable[[], str]]:
        return {"evaluate": self._evaluate, "advantages": self._advantages}

    def _evaluate(self) -> str:
        if wrong := _wrong_shape(self._learner):
            raise RlparityError(wrong)
        return "returns a value, a log-probability and an entropy for each row"

    def _advantages(self) -> str:
        self._learner.advantages(random_rollout(self._spec, (5, 4 * self._spec.tasks), 1.0, self._rng))
        return "returns an advantage and a return for each step of each environment"
