"""The border between rlparity and a learner, which may be anybody's code."""

from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from rlparity.ddpg.config import DdpgConfig
from rlparity.ddpg.contract import DEFAULT_DTYPES, Batch, Learner, Spec, Weights, weight_shapes
from rlparity.envs.task import GoalTask
from rlparity.errors import RlparityError, describe_exception
from rlparity.records import Array, Job, Stop, Stopped, require_finite

T = TypeVar("T")


def make_spec(job: Job, config: DdpgConfig, task: GoalTask) -> Spec:
    return Spec(
        obs_dim=task.observation_dim + task.goal_dim,
        action_dim=task.action_dim,
        hidden_sizes=config.hidden_sizes,
        actor_lr=config.actor_lr,
        critic_lr=config.critic_lr,
        discount=config.discount,
        tau=config.tau,
        action_l2=config.action_l2,
        target_clip=config.target_clip,
        dtype=job.dtype,
        seed=job.seed,
    )


def first_misfit(weights: Weights, spec: Spec) -> str | None:
    """The first way in which `weights` are not those of the reference networks."""
    expected = weight_shapes(spec)
    for name, shape in expected.items():
        if name not in weights:
            return f"it has no {name}"
        if weights[name].shape != shape:
            return f"its {name} has shape {weights[name].shape}, not {shape}"
    return next((f"it has an extra {name}" for name in weights if name not in expected), None)


class GuardedLearner:
    """Hands out copies in the learner's dtype, and lets no wrong shape, NaN or raw exception back."""

    def __init__(self, learner_class: type[Any], spec: Spec, check_every_update: bool = False) -> None:
        if spec.dtype not in getattr(learner_class, "dtypes", DEFAULT_DTYPES):
            raise Stopped(Stop("dtype-not-offered", f"does not offer {spec.dtype}"))
        self.spec = spec
        self.updates = 0
        self._check_every_update = check_every_update
        self._learner: Learner = self._call("__init__", lambda: learner_class(spec))

    def get_weights(self) -> Weights:
        weights = self._call(
            "get_weights",
            lambda: {
                name: np.array(tensor, np.float64) for name, tensor in self._learner.get_weights().items()
            },
        )
        # An update's own order, so that the first tensor named is where the NaN began.
        order = [name for name in weight_shapes(self.spec) if name in weights]
        for name in dict.fromkeys([*order, *weights]):
            require_finite(weights[name], f"{name} {self._when()}")
        return weights

    def set_weights(self, weights: Weights) -> None:
        copies = {name: self._copy(tensor) for name, tensor in weights.items()}
        self._call("set_weights", lambda: self._learner.set_weights(copies))

    def act(self, observations: Array) -> Array:
        actions = self._call("act", lambda: np.array(self._learner.act(self._copy(observations)), np.float64))
        expected = (len(observations), self.spec.action_dim)
        if actions.shape != expected:
            raise RlparityError(f"act returned shape {actions.shape}; it should return {expected}")
        # MuJoCo takes a NaN action and returns finite observations, so it must be caught here.
        require_finite(actions, f"the actions {self._when()}")
        return actions

    def update(self, batch: Batch) -> None:
        copy = Batch(**{field: self._copy(values) for field, values in vars(batch).items()})
        self.updates += 1
        self._call("update", lambda: self._learner.update(copy))
        if self._check_every_update:
            self.get_weights()

    def _copy(self, values: Array) -> Array:
        return np.array(values, dtype=self.spec.dtype)

    def _when(self) -> str:
        return f"after update {self.updates}" if self.updates else "before the first update"

    @staticmethod
    def _call(method: str, call: Callable[[], T]) -> T:
        try:
            return call()
        except (Exception, SystemExit) as error:
            raise RlparityError(f"{method} raised {describe_exception(error)}") from error
