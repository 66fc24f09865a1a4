"""The border between rlparity and a Trainer or a Buffer, which may be anybody's code."""

import copy
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from rlparity.calls import guarded
from rlparity.ddpg.config import DdpgConfig
from rlparity.ddpg.replay import Sample
from rlparity.envs.watched import Watch
from rlparity.errors import RlparityError
from rlparity.experimental import Rows, State, TrainerSpec
from rlparity.records import Array, require_finite

Policy = Callable[[State], Any]
COLUMNS = ("observations", "actions", "rewards", "next_observations", "terminals")


def trainer_of(backend_class: type[Any]) -> type[Any] | None:
    return _part(backend_class, "trainer_class", "run")


def buffer_of(backend_class: type[Any]) -> type[Any] | None:
    return _part(backend_class, "buffer_class", "sample")


def _part(backend_class: type[Any], attribute: str, method: str) -> type[Any] | None:
    """A Learner may name one, and a class that is no Learner may be one."""
    if hasattr(backend_class, "get_weights"):
        return getattr(backend_class, attribute, None)
    return backend_class if hasattr(backend_class, method) else getattr(backend_class, attribute, None)


def trainer_spec(config: DdpgConfig, seed: int, watch: Watch) -> TrainerSpec:
    return TrainerSpec(**dict(config, device=config.device_kind), seed=seed, make_env=watch.make_env)


def run_trainer(trainer_class: type[Any], spec: TrainerSpec, report: object) -> None:
    trainer = guarded("__init__", lambda: trainer_class(spec))
    guarded("run", lambda: trainer.run(report))


def act(policy: Policy, state: State, size: int, when: str) -> Array:
    action = np.array(policy(copy.deepcopy(state)), np.float64)
    if action.shape != (size,):
        raise RlparityError(f"the policy returned shape {action.shape}; it should return {(size,)}")
    require_finite(action, f"the policy's action {when}")
    return action


def read_rows(rows: Rows, watch: Watch) -> tuple[Sample, Array]:
    """Copies, since a pipeline may go on to change its batch. Also the next observations' goals."""
    if missing := [name for name in COLUMNS if not isinstance(rows, Mapping) or name not in rows]:
        raise RlparityError(f"a batch lacks {missing[0]}; it should be a dict of {', '.join(COLUMNS)}")
    size = len(rows["actions"])

    def column(name: str, part: str | None = None) -> Array:
        if part == "desired_goal" and not watch.has_goals:
            return np.zeros((size, 0))
        part = part if watch.has_goals else None
        if part and not (isinstance(rows[name], Mapping) and part in rows[name]):
            raise RlparityError(f"a batch's {name} should be a dict with observation and desired_goal")
        values = np.asarray(rows[name][part] if part else rows[name]).astype(np.float64)
        flat = name in ("rewards", "terminals")
        if not size or values.shape[:1] != (size,) or (flat and values.size != size):
            raise RlparityError(f"a batch has {size} actions, but {name} of shape {values.shape}")
        return values.reshape(size) if flat else values.reshape(size, -1)

    goals = column("observations", "desired_goal")
    sample = Sample(
        observations=column("observations", "observation"),
        actions=column("actions"),
        rewards=column("rewards"),
        next_observations=column("next_observations", "observation"),
        terminals=column("terminals"),
        goals=goals,
        relabelled=watch.never_set(goals),
    )
    return sample, column("next_observations", "desired_goal")
