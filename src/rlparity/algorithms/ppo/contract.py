"""What a PPO learner is given and what it must offer (docs/learners.md)."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal, Self, cast

import numpy as np

from rlparity.algorithms.guard import Guard
from rlparity.core.config import Config
from rlparity.core.errors import RlparityError
from rlparity.core.presets import PpoConfig, Schedule
from rlparity.core.records import Array, Job, Shapes, require_finite
from rlparity.core.user_code import guarded
from rlparity.environments.playing import FlatEnvironment

NETWORKS = ("critic", "actor")
METHODS = ("get_weights", "set_weights", "act", "evaluate", "advantages", "update")
LOG_STD = "actor/log_std"
# What `evaluate`, `advantages` and `update` return, in order.
OUTPUTS = ("values", "log-probabilities", "entropy")
ESTIMATES = ("advantages", "returns")
LOSSES = ("policy loss", "value loss", "mean entropy")


@dataclass(frozen=True)
class Spec:
    obs_dim: int
    action_dim: int  # of a categorical policy, the number of choices
    policy: Literal["gaussian", "categorical"]
    hidden_sizes: tuple[int, ...]
    learning_rate: float
    lr_schedule: Schedule
    total_updates: int
    discount: float
    gae_lambda: float
    clip_range: float
    value_weight: float
    entropy_weight: float
    max_grad_norm: float
    tasks: int
    dtype: str
    seed: int
    device: str = "cpu"


@dataclass(frozen=True)
class Rollout:
    """Each array begins with the axes (steps, environments), but `tasks` has one number an environment."""

    observations: Array
    actions: Array
    rewards: Array
    next_observations: Array  # where the step led, also if a reset followed
    terminated: Array
    truncated: Array
    tasks: Array

    @property
    def rows(self) -> tuple[Array, Array]:
        """The observations and the actions, with steps and environments on one axis."""
        return np.concatenate(self.observations), np.concatenate(self.actions)

    def of_task(self, task: int) -> Self:
        own = self.tasks == task
        columns = {name: values[:, own] for name, values in vars(self).items() if name != "tasks"}
        return type(self)(**columns, tasks=self.tasks[own])


@dataclass(frozen=True)
class Batch:
    observations: Array
    actions: Array
    log_probs: Array  # these and the values are from before the rollout's first update
    values: Array
    advantages: Array
    returns: Array
    tasks: Array

    def rows(self, indices: Array) -> Self:
        return type(self)(*(column[indices] for column in vars(self).values()))


def layer_sizes(spec: Spec, network: str) -> tuple[int, ...]:
    return (spec.obs_dim, *spec.hidden_sizes, spec.action_dim if network == "actor" else 1)


def weight_shapes(spec: Spec) -> Shapes:
    shapes: Shapes = {}
    for network in NETWORKS:
        for layer, (inputs, outputs) in enumerate(itertools.pairwise(layer_sizes(spec, network))):
            shapes |= {f"{network}/{layer}/kernel": (inputs, outputs), f"{network}/{layer}/bias": (outputs,)}
    return shapes | ({LOG_STD: (spec.action_dim,)} if spec.policy == "gaussian" else {})


def make_envs(config: PpoConfig, count: int) -> list[FlatEnvironment]:
    """The tasks take turns."""
    envs = [FlatEnvironment(config.env_id) for _ in range(count)]
    for index, env in enumerate(envs if config.task_values else ()):
        env.vary(config.task_parameter, config.task_values[index % config.tasks])
    return envs


def make_spec(config: Config, job: Job, env: FlatEnvironment) -> Spec:
    """Also the reference's has the learner's tasks, which decide the inputs."""
    tasks = cast(PpoConfig, job.config).tasks
    return config.as_spec(
        Spec,
        obs_dim=env.observation_dim + (tasks if tasks > 1 else 0),
        action_dim=env.action_dim,
        policy="categorical" if env.discrete else "gaussian",
        tasks=tasks,
        dtype=job.dtype,
        seed=job.seed,
    )


class PpoGuard(Guard[Spec]):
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
