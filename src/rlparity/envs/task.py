"""A goal-conditioned Gymnasium task, seen as flat arrays and actions within ±1."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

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


class GoalTask:
    def __init__(self, env_id: str, env: gymnasium.Env[Any, Any] | None = None) -> None:
        self._env = env or make_env(env_id)
        self.state: dict[str, Any] = {}  # the latest observation, as the task gave it
        self._env_id = env_id
        observation_space, action_space = self._env.observation_space, self._env.action_space
        if not (
            isinstance(observation_space, spaces.Dict)
            and set(GOAL_KEYS) <= set(observation_space.spaces)
            and self._env.has_wrapper_attr("compute_reward")
        ):
            raise RlparityError(
                f"the task {env_id} is not goal-conditioned: it needs compute_reward and observations with "
                f"the keys {', '.join(GOAL_KEYS)}; set env_id to a task such as FetchReach-v4"
            )
        if not (isinstance(action_space, spaces.Box) and action_space.is_bounded()):
            raise RlparityError(f"the task {env_id} needs a bounded Box of actions, not {action_space}")
        self._spaces = observation_space
        self._flatteners = [(key, _flattener(observation_space[key])) for key in GOAL_KEYS]
        self._rescale = rescaler(action_space)
        self._compute_reward = self._env.get_wrapper_attr("compute_reward")
        self._takes_batches: bool | None = None
        self.observation_dim = spaces.flatdim(observation_space["observation"])
        self.goal_dim = spaces.flatdim(observation_space["desired_goal"])
        self.action_dim = spaces.flatdim(action_space)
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
                return Episode(
                    observations,
                    achieved,
                    desired,
                    np.stack(actions),
                    np.array(rewards),
                    infos,
                    bool(terminated),
                )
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

    def _observe(self, state: dict[str, Any]) -> list[Array]:
        self.state = state
        parts = [np.array(flatten(state[key]), dtype=np.float64) for key, flatten in self._flatteners]
        require_finite(np.concatenate(parts), "the task's observations")
        return parts
