"""A Gymnasium task as a garage environment."""

from collections.abc import Callable
from typing import Any

import akro
import garage
import gymnasium
import numpy as np

from rlparity.envs.task import has_goals, longest_episode
from rlparity.experimental import State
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
        self.has_goals = has_goals(self._env)
        if self.has_goals:
            self.observation_space = akro.Dict({key: box(part.shape[0]) for key, part in parts.items()})
            self.compute_reward = self._env.get_wrapper_attr("compute_reward")
        else:
            self.observation_space = box(parts.shape[0])
        self.action_space = box(gymnasium.spaces.flatdim(self._env.action_space), 1)
        self._limit = longest_episode(self._env)
        self.spec = garage.EnvSpec(self.observation_space, self.action_space, self._limit)
        self._steps, self._timed_out = 0, False

    def __deepcopy__(self, _memo: object) -> "Task":
        return Task(self._make_env)

    def reset(self) -> tuple[State, dict[str, Any]]:
        self._steps, self._timed_out = 0, False
        return in_float32(self._env.reset()[0]), {}

    def step(self, action: Array) -> garage.EnvStep:
        if self._timed_out:  # garage's GymEnv raises here too
            raise RuntimeError(
                f"an episode was truncated after {self._steps} steps, but garage's samplers play on to "
                f"{self._limit:,}; register the environment with max_episode_steps, and truncate only there"
            )
        state, reward, terminated, self._timed_out, _ = self._env.step(action)
        self._steps += 1
        kind = garage.StepType.get_step_type(self._steps, self._limit, terminated)
        kind = garage.StepType.TIMEOUT if self._timed_out else kind  # as garage's GymEnv marks it
        return garage.EnvStep(self.spec, action, float(reward), in_float32(state), {}, kind)

    def close(self) -> None:
        pass

    render = visualize = close


def in_float32(state: State) -> State:
    if isinstance(state, dict):
        return {key: in_float32(part) for key, part in state.items()}
    return state.astype(np.float32)
