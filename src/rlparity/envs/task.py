"""A Gymnasium environment, with goals or without, seen as flat arrays and actions within ±1."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, cast

import gymnasium
import numpy as np
from gymnasium import spaces

from rlparity.envs.building import make_env
from rlparity.errors import RlparityError
from rlparity.records import Array, Signal, Tracer, require_finite

GOAL_KEYS = ("observation", "achieved_goal", "desired_goal")
SUCCESS_KEYS = ("is_success", "success")
# For a task without a time limit: ten times the longest limit of Gymnasium's MuJoCo tasks.
LONGEST_EPISODE = 10_000
TRIED_ROWS = 256  # on which compute_reward shows whether it takes batches

Policy = Callable[[Array, Array], Array]  # (observation, desired goal) -> action


@dataclass(frozen=True)
class Episode:
    """States have one more row than actions."""

    observations: Array
    achieved_goals: Array
    desired_goals: Array
    actions: Array
    rewards: Array
    infos: Sequence[dict[str, Any]]
    terminated: bool  # a time limit is not terminal

    @property
    def success(self) -> float | None:
        """The task's flag on the last step, if it has one."""
        return next((float(self.infos[-1][key]) for key in SUCCESS_KEYS if key in self.infos[-1]), None)

    def trace(self, tracer: Tracer) -> None:
        states = np.hstack([self.observations, self.achieved_goals, self.desired_goals])
        tracer.add(Signal.OBSERVATION, states[0])
        for action, state, reward in zip(self.actions, states[1:], self.rewards, strict=True):
            tracer.add(Signal.ACTION, action)
            tracer.add(Signal.OBSERVATION, state)
            tracer.add(Signal.REWARD, reward)
        if self.success is not None:
            tracer.add(Signal.SUCCESS, self.success)


def training_seed(rng: np.random.Generator) -> int:
    return 2 * int(rng.integers(2**30))


def evaluation_seed(rng: np.random.Generator) -> int:
    """Odd, and so never one of training's."""
    return 2 * int(rng.integers(2**30)) + 1


def longest_episode(env: gymnasium.Env[Any, Any]) -> int:
    return (env.spec and env.spec.max_episode_steps) or LONGEST_EPISODE


def endless(env_id: str, steps: int) -> RlparityError:
    return RlparityError(
        f"an episode of {env_id} did not end within {steps:,} steps; register the task with max_episode_steps"
    )


def rescaler(space: Any) -> Callable[[Array], Array]:
    """From actions within ±1 to the task's own bounds."""
    middle, reach = (space.high + space.low) / 2, (space.high - space.low) / 2
    return lambda action: (middle + action.reshape(middle.shape).clip(-1, 1) * reach).astype(space.dtype)


def _flattener(space: spaces.Space[Any]) -> Callable[[Any], Any]:
    """Chooses by the kind of space once, and not at every step."""
    return functools.partial(spaces.flatten.dispatch(type(space)), space)


def has_goals(env: gymnasium.Env[Any, Any]) -> bool:
    keys = env.observation_space.spaces if isinstance(env.observation_space, spaces.Dict) else {}
    return set(GOAL_KEYS) <= set(keys) and env.has_wrapper_attr("compute_reward")


def flat_unless_goals(env: gymnasium.Env[Any, Any]) -> gymnasium.Env[Any, Any]:
    if not env.observation_space.is_np_flattenable:
        raise RlparityError(f"the task needs observations of a fixed size, not {env.observation_space}")
    return env if has_goals(env) else gymnasium.wrappers.FlattenObservation(env)


class GoalTask:
    """Where the environment has no goals, they have no entries."""

    def __init__(self, env_id: str, env: gymnasium.Env[Any, Any] | None = None) -> None:
        self._env, self._env_id = flat_unless_goals(env or make_env(env_id)), env_id
        self.state: Any = {}  # the latest observation, as a Trainer's policy gets it
        self.has_goals, action_space = has_goals(self._env), self._env.action_space
        if not (isinstance(action_space, spaces.Box) and action_space.is_bounded()):
            raise RlparityError(f"the task {env_id} needs a bounded Box of actions, not {action_space}")
        self._spaces = cast(Any, self._env.observation_space)
        self._flatteners = [(key, _flattener(self._spaces[key])) for key in GOAL_KEYS if self.has_goals]
        self._rescale = rescaler(action_space)
        self._compute_reward: Any = self.has_goals and self._env.get_wrapper_attr("compute_reward")
        self._takes_batches: bool | None = None
        self.input_dim, self.action_dim = spaces.flatdim(self._spaces), spaces.flatdim(action_space)
        if self.has_goals:
            self.input_dim = sum(spaces.flatdim(self._spaces[key]) for key in ("observation", "desired_goal"))
        self.longest_episode = longest_episode(self._env)

    def play(self, policy: Policy, seed: int) -> Episode:
        states = [self._observe(self._env.reset(seed=seed)[0])]
        actions, rewards, infos = [], [], []
        for _ in range(self.longest_episode):
            observation, _achieved, desired = states[-1]
            actions.append(policy(observation, desired))
            state, reward, terminated, truncated, info = self._env.step(self._rescale(actions[-1]))
            states.append(self._observe(state))
            rewards.append(float(reward))
            infos.append(dict(info))
            if terminated or truncated:
                require_finite(rewards, "the task's rewards")
                observations, achieved, desired = (np.stack(column) for column in zip(*states, strict=True))
                steps = np.stack(actions), np.array(rewards), infos
                return Episode(observations, achieved, desired, *steps, bool(terminated))
        raise endless(self._env_id, self.longest_episode)

    def rewards(self, achieved: Array, desired: Array, infos: Array) -> Array:
        """The task's `compute_reward` for rows of goals."""
        if self._takes_batches is None and len(achieved) > 1:
            self._takes_batches = self._batch_matches_rows(
                *(rows[:TRIED_ROWS] for rows in (achieved, desired, infos))
            )
        compute = self._compute_reward if self._takes_batches else self._rewards_row_by_row
        rewards = np.asarray(compute(achieved, desired, infos), dtype=np.float64)
        require_finite(rewards, "the task's compute_reward")
        return rewards

    def _rewards_row_by_row(self, achieved: Array, desired: Array, infos: Array) -> list[float]:
        return [
            float(
                self._compute_reward(
                    spaces.unflatten(self._spaces["achieved_goal"], reached),
                    spaces.unflatten(self._spaces["desired_goal"], wanted),
                    info,
                )
            )
            for reached, wanted, info in zip(achieved, desired, infos, strict=True)
        ]

    def _batch_matches_rows(self, achieved: Array, desired: Array, infos: Array) -> bool:
        """Gymnasium promises single goals only. Most tasks take batches too, which is far faster."""
        rows = self._rewards_row_by_row(achieved, desired, infos)
        try:
            batch = self._compute_reward(achieved, desired, infos)
        except Exception:
            return False
        return np.shape(batch) == (len(rows),) and np.allclose(batch, rows)

    def _observe(self, state: Any) -> list[Array]:
        self.state = state
        parts = [np.array(flatten(state[key]), dtype=np.float64) for key, flatten in self._flatteners]
        parts = parts or [np.array(state, dtype=np.float64), np.zeros(0), np.zeros(0)]
        require_finite(np.concatenate(parts), "the task's observations")
        return parts
