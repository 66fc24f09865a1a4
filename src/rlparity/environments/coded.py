"""An environment whose every value encodes its episode and step, so that any batch can be traced back."""

from dataclasses import dataclass, field
from operator import itemgetter
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces
from gymnasium.envs.registration import EnvSpec
from gymnasium.wrappers import TransformObservation

from rlparity.core.records import Array
from rlparity.environments.playing import GOAL_KEYS

TIME_LIMIT = 24
ACTIONS = 2
# Exact in float32, and so small that no policy saturates, which would clip its exploration noise away.
UNIT = 2.0**-16
GOAL_STEP = -100  # the "step" of the goal that an episode sets, which no state reaches
EPISODE_COST = 256  # in a reward; more than any difference of steps
CODES = spaces.Box(-1, 1, (2,), np.float64)


def encode(episode: int, step: int) -> Array:
    """Episodes count from 1, so no value is all zeros. A reset gives step 0."""
    return UNIT * np.array([episode, step], dtype=np.float64)


def decode(values: Array) -> Array:
    """Rows of (episode, step); (-1, -1) for anything that is no code."""
    units = np.nan_to_num(values / UNIT, nan=0.5, posinf=0.5, neginf=0.5).clip(-(2**30), 2**30)
    whole = np.abs(units - units.round()).max(axis=1, keepdims=True) < 0.01
    return np.where(whole, units.round(), -1).astype(int)


def state_of(episode: int, step: int) -> dict[str, Array]:
    codes = encode(episode, step), encode(episode, step), encode(-episode, GOAL_STEP)
    return dict(zip(GOAL_KEYS, codes, strict=True))


def goals_set(episodes: Array) -> Array:
    return np.column_stack([-UNIT * episodes, np.full(len(episodes), UNIT * GOAL_STEP)])


def compute_reward(achieved_goal: Array, desired_goal: Array, info: object = None) -> Array:
    reward: Array = -np.abs(np.subtract(achieved_goal, desired_goal)) @ (np.array([EPISODE_COST, 1]) / UNIT)
    return reward


@dataclass
class Played:
    length: int  # at which it ends: by the time limit, or before that in a terminal state
    actions: list[Array] = field(default_factory=list)

    def is_terminal(self, step: int) -> bool:
        return self.length < TIME_LIMIT and step >= self.length


@dataclass
class History:
    """What really happened, in all instances of the environment."""

    equal_lengths: bool
    has_goals: bool = True
    episodes: dict[int, Played] = field(default_factory=dict)

    def build(self) -> gymnasium.Env[Any, Any]:
        spec = EnvSpec("Coded-v0", lambda: _CodedEnvironment(self), max_episode_steps=TIME_LIMIT)  # type: ignore[arg-type]
        env = gymnasium.make(spec, disable_env_checker=True)
        return env if self.has_goals else TransformObservation(env, itemgetter("observation"), CODES)

    def begin(self) -> int:
        episode = len(self.episodes) + 1
        runs_out = self.equal_lengths or episode % 2
        self.episodes[episode] = Played(TIME_LIMIT if runs_out else 1 + 5 * (episode // 2) % (TIME_LIMIT - 1))
        return episode


class _CodedEnvironment(gymnasium.Env[Any, Any]):
    """It has the methods of Gymnasium-Robotics' `GoalEnv`, for one goal or for a batch."""

    compute_reward = staticmethod(compute_reward)

    def __init__(self, history: History) -> None:
        self._history = history
        self.action_space = spaces.Box(-1, 1, (ACTIONS,))
        self.observation_space = spaces.Dict(dict.fromkeys(GOAL_KEYS, CODES))

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        super().reset(seed=seed)
        self._episode = self._history.begin()
        return state_of(self._episode, 0), {}

    def step(self, action: Any) -> Any:
        played = self._history.episodes[self._episode]
        played.actions.append(np.array(action, dtype=np.float64).reshape(ACTIONS))
        state = state_of(self._episode, len(played.actions))
        reward = float(compute_reward(state["achieved_goal"], state["desired_goal"]))
        return state, reward, played.is_terminal(len(played.actions)), False, {"is_success": False}

    def compute_terminated(self, achieved_goal: Array, desired_goal: Array, info: object = None) -> Any:
        episodes, codes = self._history.episodes, decode(np.reshape(achieved_goal, (-1, 2)))
        flags = [episode in episodes and episodes[episode].is_terminal(step) for episode, step in codes]
        return np.reshape(flags, np.shape(achieved_goal)[:-1])[()]

    def compute_truncated(self, achieved_goal: Array, desired_goal: Array, info: object = None) -> Any:
        return np.zeros(np.shape(achieved_goal)[:-1], dtype=bool)[()]  # the time limit is a wrapper's
