"""A PPO learner behind the guard, and the tasks and the spec that a job builds."""

from collections.abc import Callable, Sequence
from typing import Any, cast

import numpy as np

from rlparity.calls import guarded
from rlparity.envs.flat import FlatTask
from rlparity.errors import RlparityError
from rlparity.harness.guard import Guard
from rlparity.ppo.config import PpoConfig
from rlparity.ppo.contract import ESTIMATES, LOSSES, METHODS, NETWORKS, OUTPUTS, Batch, Rollout, Spec
from rlparity.records import Array, Job, require_finite


def make_tasks(config: PpoConfig, count: int) -> list[FlatTask]:
    """The variants take turns."""
    tasks = [FlatTask(config.env_id) for _ in range(count)]
    for index, task in enumerate(tasks if config.task_values else ()):
        task.vary(config.task_parameter, config.task_values[index % config.tasks])
    return tasks


def make_specs(job: Job, task: FlatTask | None = None) -> tuple[Spec, Spec]:
    """The learner's, and the oracle's. Both have the learner's tasks, which decide the inputs."""
    task, tasks = task or FlatTask(job.config.env_id), cast(PpoConfig, job.config).tasks
    spec, reference = (
        config.as_spec(
            Spec,
            obs_dim=task.observation_dim + (tasks if tasks > 1 else 0),
            action_dim=task.action_dim,
            policy="categorical" if task.discrete else "gaussian",
            tasks=tasks,
            dtype=job.dtype,
            seed=job.seed,
        )
        for config in (job.config, job.reference)
    )
    return spec, reference


class GuardedLearner(Guard[Spec]):
    networks, methods = NETWORKS, METHODS

    def evaluate(self, observations: Array, actions: Array) -> Sequence[Array]:
        outputs = self.evaluate_as_given(observations, actions)
        return self._shaped("evaluate", OUTPUTS, outputs, (len(observations),))

    def evaluate_as_given(self, observations: Array, actions: Array) -> Sequence[Array]:
        copies = self._copy(observations), self._copy(actions)
        return self._arrays("evaluate", OUTPUTS, lambda: self._learner.evaluate(*copies))

    def advantages(self, rollout: Rollout) -> Sequence[Array]:
        copy = self._copy_fields(rollout)
        estimates = self._arrays("advantages", ESTIMATES, lambda: self._learner.advantages(copy))
        return self._shaped("advantages", ESTIMATES, estimates, rollout.rewards.shape)

    def update(self, batch: Batch) -> Sequence[Array]:
        losses = super().update(batch)
        return self._shaped(
            "update", LOSSES, self._arrays("update", LOSSES, lambda: losses), (self.spec.tasks,)
        )

    def _arrays(self, method: str, names: Sequence[str], call: Callable[[], Any]) -> list[Array]:
        parts = guarded(method, call)
        if not (isinstance(parts, tuple | list) and len(parts) == len(names)):
            raise RlparityError(f"{method} should return a tuple: {', '.join(names)}")
        return guarded(method, lambda: [np.asarray(part).astype(np.float64) for part in parts])

    def _shaped(
        self, method: str, names: Sequence[str], parts: Sequence[Array], shape: tuple[int, ...]
    ) -> list[Array]:
        """An axis of length 1 is let through here, so that it does not stop the other rungs."""
        for name, part in zip(names, parts, strict=True):
            if part.squeeze().shape != tuple(length for length in shape if length != 1):
                raise RlparityError(f"{method} returned {name} of shape {part.shape}; it should be {shape}")
            require_finite(part, f"the {name} {self._when()}")
        return [part.reshape(shape) for part in parts]
