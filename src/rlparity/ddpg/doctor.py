"""The `doctor` job of a DDPG learner."""

from typing import Any

from rlparity.ddpg.contract import Spec
from rlparity.ddpg.guard import GuardedLearner, make_specs
from rlparity.ddpg.layout import find_action_layer, first_misfit
from rlparity.ddpg.probes import random_batch
from rlparity.envs.task import GoalTask
from rlparity.harness.doctor import Visit
from rlparity.records import Array, Job, Record


def record_doctor(job: Job, learner_class: type[Any]) -> Record:
    return _Visit(learner_class, make_specs(job, GoalTask(job.config.env_id))[0]).record()


class _Visit(Visit[Spec, GuardedLearner]):
    guard = GuardedLearner

    def describe_misfit(self) -> str | None:
        misfit = first_misfit(self._shapes, self._spec)
        if misfit and find_action_layer(self._shapes, self._spec) is None:
            return f"other networks than the reference's ({misfit}); the other side must have the same"
        return misfit and f"plain networks, but not the reference's ({misfit})"

    def update_with(self, rows: Array) -> None:
        self._learner.update(random_batch(self._spec, rows, 1.0, self._rng))
