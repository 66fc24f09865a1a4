"""What a PPO learner is given and what it must offer (docs/ppo.md)."""

import itertools
from dataclasses import dataclass
from typing import Literal, Self

import numpy as np

from rlparity.records import Array, Shapes

Schedule = Literal["constant", "linear", "cosine"]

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
