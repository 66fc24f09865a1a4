"""A task whose every value says which episode and step it is from, so that any batch can be traced back."""

from dataclasses import dataclass, field
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces
from gymnasium.envs.registration import EnvSpec

from rlparity.envs.task import GOAL_KEYS
from rlparity.records import Array

TIME_LIMIT = 24
ACTIONS = 2
# Exact in float32, and so small that no policy saturates, which would clip its exploration noise away.
UNIT = 2.0**-16
GOAL_STEP = -100  # the "step" of the goal that an episode sets, which no state reaches
EPISODE_COST = 256  # in a reward; more than any difference of steps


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


def compute_reward(achieved: Array, desired: Array, _info: object = None) -> Array:
    reward: Array = -np.abs(np.subtract(achieved, desired)) @ (np.array([EPISODE_COST, 1]) / UNIT)
    return reward


@dataclass
class Played:
    length: int  # at which it ends: by the time limit, or before that in a terminal state
    actions: list[Array] = field(default_factory=list)


@dataclass
class Ledger:
    """What really happened, in all instances of the task."""

    equal_lengths: bool
    episodes: dict[int, Played] = field(default_factory=dict)

    def build(self) -> gymnasium.Env[Any, Any]:
        spec = EnvSpec("Coded-v0", lambda: _CodedTask(self), max_episode_steps=TIME_LIMIT)  # type: ignore[arg-type]
        return gymnasium.make(spec, disable_env_checker=True)

    def begin(self) -> int:
        episode = len(self.episodes) + 1
        runs_out = self.equal_lengths or episode % 2
        self.episodes[episode] = Played(TIME_LIMIT if runs_out else 1 + 5 * (episode // 2) % (TIME_LIMIT - 1))
        return episode


class _CodedTask(gymnasium.Env[Any, Any]):
    compute_reward = staticmethod(compute_reward)

    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self.action_space = spaces.Box(-1, 1, (ACTIONS,))
        self.observation_space = spaces.Dict(dict.fromkeys(GOAL_KEYS, spaces.Box(-1, 1, (2,), np.float64)))

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        super().reset(seed=seed)
        self._episode = self._ledger.begin()
        return state_of(self._episode, 0), {}

    def step(self, action: Any) -> Any:
        played = self._ledger.episodes[self._episode]
        played.actions.append(np.array(action, dtype=np.float64).reshape(ACTIONS))
        state = state_of(self._episode, len(played.actions))
        reward = float(compute_reward(state["achieved_goal"], state["desired_goal"]))
        return state, reward, played.length < TIME_LIMIT and len(played.actions) >= played.length, False, {}
