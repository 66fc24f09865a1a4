"""A Gymnasium task as a garage environment."""

from collections.abc import Callable
from typing import Any

import akro
import garage
import gymnasium
import numpy as np

from rlparity.records import Array


def box(size: int, bound: float = np.inf) -> akro.Box:
    return akro.Box(-bound, bound, (size,), np.float32)


class Task(garage.Environment):  # type: ignore[misc]
    """Samplers copy their environment, and each copy is a new instance of the task."""

    # Abstract properties in garage.
    spec: Any = None
    observation_space: Any = None
    action_space = render_modes = None

    def __init__(self, make_env: Callable[[], gymnasium.Env[Any, Any]]) -> None:
        self._make_env, self._env = make_env, make_env()
        parts: Any = self._env.observation_space
        self.observation_space = akro.Dict({key: box(part.shape[0]) for key, part in parts.items()})
        self.action_space = box(gymnasium.spaces.flatdim(self._env.action_space), 1)
        self._limit = self._env.spec and self._env.spec.max_episode_steps
        self.spec = garage.EnvSpec(self.observation_space, self.action_space, self._limit)
        self.compute_reward = self._env.get_wrapper_attr("compute_reward")
        self._steps = 0

    def __deepcopy__(self, _memo: object) -> "Task":
        return Task(self._make_env)

    def reset(self) -> tuple[dict[str, Array], dict[str, Any]]:
        self._steps = 0
        return in_float32(self._env.reset()[0]), {}

    def step(self, action: Array) -> garage.EnvStep:
        state, reward, terminated, truncated, _ = self._env.step(action)
        self._steps += 1
        kind = garage.StepType.get_step_type(self._steps, self._limit, terminated or truncated)
        return garage.EnvStep(self.spec, action, float(reward), in_float32(state), {}, kind)

    def close(self) -> None:
        pass

    render = visualize = close


def in_float32(state: dict[str, Array]) -> dict[str, Array]:
    return {key: part.astype(np.float32) for key, part in state.items()}
