"""The border between rlparity and a learner, which may be anybody's code."""

from collections.abc import Container, Sequence
from typing import Any, cast

import numpy as np

from rlparity.calls import guarded
from rlparity.ddpg.config import DdpgConfig
from rlparity.ddpg.contract import DEFAULT_DTYPES, Batch, Learner, Spec, Weights
from rlparity.ddpg.layout import in_update_order, require_well_formed, shapes_of
from rlparity.envs.task import GoalTask
from rlparity.errors import RlparityError
from rlparity.records import Array, Job, Shapes, Stop, Stopped, require_finite


def make_specs(job: Job, task: GoalTask) -> tuple[Spec, Spec]:
    """The learner's, and the oracle's."""
    spec, reference = (
        Spec(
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
            device=config.device_kind,
        )
        for config in cast(tuple[DdpgConfig, ...], (job.config, job.reference))
    )
    return spec, reference


def offered_dtypes(learner_class: type[Any]) -> Sequence[str]:
    dtypes = getattr(learner_class, "dtypes", DEFAULT_DTYPES)
    offered = [dtype for dtype in DEFAULT_DTYPES if isinstance(dtypes, Container) and dtype in dtypes]
    if not offered:
        raise RlparityError(f'dtypes is {dtypes!r}; it should hold the text "float32", "float64" or both')
    return offered


class GuardedLearner:
    """Hands out copies in the learner's dtype, and lets no wrong shape, NaN or raw exception back."""

    def __init__(self, learner_class: type[Any], spec: Spec, check_every_update: bool = False) -> None:
        if spec.dtype not in offered_dtypes(learner_class):
            raise Stopped(Stop("dtype-not-offered", f"does not offer {spec.dtype}"))
        self.spec = spec
        self.updates = 0
        self._shapes: Shapes = {}
        self._check_every_update = check_every_update
        self._learner: Learner = guarded("__init__", lambda: learner_class(spec))

    def get_weights(self) -> Weights:
        weights = guarded(
            "get_weights",
            lambda: {
                str(name): np.array(tensor, np.float64)
                for name, tensor in self._learner.get_weights().items()
            },
        )
        # An update's own order, so that the first tensor named is where a fault or a NaN began.
        weights = {name: weights[name] for name in sorted(weights, key=in_update_order)}
        if self._shapes and shapes_of(weights) != self._shapes:
            raise RlparityError(f"get_weights returned other names or shapes {self._when()} than at first")
        for name, tensor in weights.items():
            require_finite(tensor, f"{name} {self._when()}")
        return weights

    def shapes(self) -> Shapes:
        """Also holds the learner to them from now on."""
        self._shapes = shapes_of(self.get_weights())
        require_well_formed(self._shapes)
        return self._shapes

    def load_weights(self, weights: Weights) -> None:
        """Makes sure that they arrived, or every later difference would be blamed on the update."""
        copies = {name: self._copy(tensor) for name, tensor in weights.items()}
        guarded("set_weights", lambda: self._learner.set_weights(copies))
        for name, tensor in self.get_weights().items():
            if np.array_equal(tensor, self._copy(weights[name])):
                continue
            if np.array_equal(tensor, weights[name].astype(np.float32)):
                raise RlparityError(
                    f"set_weights rounded {name} to float32 though spec.dtype is float64; "
                    'build the networks in spec.dtype, or declare dtypes = ("float32",)'
                )
            raise RlparityError(
                f"after set_weights, get_weights returned other values for {name}; "
                "both should use one layout, and no two networks should share a tensor"
            )

    def act(self, observations: Array) -> Array:
        actions = guarded("act", lambda: np.array(self._learner.act(self._copy(observations)), np.float64))
        expected = (len(observations), self.spec.action_dim)
        if actions.shape != expected:
            raise RlparityError(f"act returned shape {actions.shape}; it should return {expected}")
        # MuJoCo takes a NaN action and returns finite observations, so it must be caught here.
        require_finite(actions, f"the actions {self._when()}")
        return actions

    def update(self, batch: Batch) -> None:
        copy = Batch(**{field: self._copy(values) for field, values in vars(batch).items()})
        self.updates += 1
        guarded("update", lambda: self._learner.update(copy))
        if self._check_every_update:
            self.get_weights()

    def _copy(self, values: Array) -> Array:
        return np.array(values, dtype=self.spec.dtype)

    def _when(self) -> str:
        return f"after update {self.updates}" if self.updates else "before the first update"
