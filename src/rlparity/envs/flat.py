"""Any Gymnasium task, seen as flat observations and as actions that are within ±1 or numbered from 0."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from gymnasium import spaces

from rlparity.envs.building import Env, make_env
from rlparity.envs.task import GOAL_KEYS, Episode, endless, longest_episode, rescaler
from rlparity.errors import RlparityError
from rlparity.records import Array, require_finite


@dataclass(frozen=True)
class Step:
    observation: Array
    reward: float
    terminated: bool
    truncated: bool
    info: dict[str, Any]


class FlatTask:
    def __init__(self, env_id: str, env: Env | None = None) -> None:
        self.env_id, self._env = env_id, env or make_env(env_id)
        observations, self._actions = self._env.observation_space, self._env.action_space
        self.discrete = isinstance(self._actions, spaces.Discrete)
        if not (self.discrete or (isinstance(self._actions, spaces.Box) and self._actions.is_bounded())):
            raise RlparityError(
                f"the task {env_id} needs Discrete actions or a bounded Box of them, not {self._actions}"
            )
        if not observations.is_np_flattenable:
            raise RlparityError(f"the task {env_id} needs observations of a fixed size, not {observations}")
        if isinstance(observations, spaces.Dict) and set(GOAL_KEYS) <= set(observations.spaces):
            observations = spaces.Dict([(key, observations[key]) for key in GOAL_KEYS])
        self._observations = observations
        self.observation_dim, self.action_dim = spaces.flatdim(observations), spaces.flatdim(self._actions)
        self.longest_episode = longest_episode(self._env)
        space: Any = self._actions
        self._as_own: Callable[[Array], Any] = (
            (lambda action: int(space.start + action)) if self.discrete else rescaler(space)
        )

    def vary(self, parameter: str, value: float) -> None:
        if not self._env.set_wrapper_attr(parameter, value, force=False):
            raise RlparityError(f"the task {self.env_id} has no attribute {parameter!r}; see task_parameter")

    def likeliest(self, outputs: Array) -> Array:
        """The actions, from rows of a policy's logits or means."""
        return np.asarray(outputs.argmax(axis=1)) if self.discrete else outputs

    def reset(self, seed: int) -> Array:
        return self._observe(self._env.reset(seed=seed)[0])

    def step(self, action: Array) -> Step:
        state, reward, terminated, truncated, info = self._env.step(self._as_own(action))
        require_finite(float(reward), "the task's rewards")
        return Step(self._observe(state), float(reward), bool(terminated), bool(truncated), dict(info))

    def _observe(self, state: Any) -> Array:
        observation = np.array(spaces.flatten(self._observations, state), dtype=np.float64)
        require_finite(observation, "the task's observations")
        return observation


def play_together(
    tasks: Sequence[FlatTask], policy: Callable[[Array], Array], seeds: Sequence[int]
) -> list[Episode]:
    """An episode in each. `policy` always gets a row for each task, and returns logits or means."""
    observations = [[task.reset(seed)] for task, seed in zip(tasks, seeds, strict=True)]
    played: list[list[tuple[Array, Step]]] = [[] for _ in tasks]
    running = list(range(len(tasks)))
    for _ in range(tasks[0].longest_episode):
        actions = tasks[0].likeliest(policy(np.array([own[-1] for own in observations])))
        for index in list(running):
            step = tasks[index].step(actions[index])
            played[index].append((actions[index], step))
            observations[index].append(step.observation)
            if step.terminated or step.truncated:
                running.remove(index)
        if not running:
            return [_episode(np.array(seen), steps) for seen, steps in zip(observations, played, strict=True)]
    raise endless(tasks[0].env_id, tasks[0].longest_episode)


def _episode(observations: Array, played: Sequence[tuple[Array, Step]]) -> Episode:
    actions, steps = zip(*played, strict=True)
    no_goals, rewards = observations[:, :0], np.array([step.reward for step in steps])
    infos = [step.info for step in steps]
    return Episode(observations, no_goals, no_goals, np.array(actions), rewards, infos, steps[-1].terminated)
