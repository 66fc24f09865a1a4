"""Plays Gymnasium environments, seen as flat arrays and as actions within ±1 or numbered from 0."""

import functools
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, cast

import gymnasium
import numpy as np
from gymnasium import spaces

from rlparity.core.errors import RlparityError
from rlparity.core.records import Array, Signal, Tracer, require_finite
from rlparity.environments.building import Env, make_env

GOAL_KEYS = ("observation", "achieved_goal", "desired_goal")
SUCCESS_KEYS = ("is_success", "success")
# For an environment without a time limit: ten times the longest limit of Gymnasium's MuJoCo environments.
LONGEST_EPISODE = 10_000
TRIED_ROWS = 256  # on which compute_reward shows whether it takes batches

Policy = Callable[[Array, Array], Array]  # from rows of observations and of desired goals to rows of actions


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
        """The environment's flag on the last step, if it has one."""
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


def rescaler(space: Any) -> Callable[[Array], Array]:
    """From actions within ±1 to the environment's own bounds."""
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
        raise RlparityError(
            f"the environment needs observations of a fixed size, not {env.observation_space}"
        )
    return env if has_goals(env) else gymnasium.wrappers.FlattenObservation(env)


class State(NamedTuple):
    """Where the environment has no goals, they have no entries."""

    observation: Array
    achieved_goal: Array
    desired_goal: Array


class Step(NamedTuple):
    state: State
    reward: float
    terminated: bool
    truncated: bool
    info: dict[str, Any]


class Environment(ABC):
    _convert_action: Callable[[Array], Any]

    def __init__(self, env_id: str, env: Env) -> None:
        self.env_id, self._env = env_id, env
        self.longest_episode = longest_episode(env)

    def reset(self, seed: int) -> State:
        return self._observe(self._env.reset(seed=seed)[0])

    def step(self, action: Array) -> Step:
        state, reward, terminated, truncated, info = self._env.step(self._convert_action(action))
        step = Step(self._observe(state), float(reward), bool(terminated), bool(truncated), dict(info))
        if not math.isfinite(step.reward):
            require_finite(step.reward, "the environment's rewards")
        return step

    def play(self, policy: Policy, seed: int) -> Episode:
        return play_together([self], policy, [seed])[0]

    @abstractmethod
    def _observe(self, state: Any) -> State: ...


def play_together(envs: Sequence[Environment], policy: Policy, seeds: Sequence[int]) -> list[Episode]:
    """An episode in each. `policy` always gets a row for each, also once that episode has ended."""
    states = [[env.reset(seed)] for env, seed in zip(envs, seeds, strict=True)]
    played: list[list[tuple[Array, Step]]] = [[] for _ in envs]
    running = list(range(len(envs)))
    for _ in range(envs[0].longest_episode):
        actions = policy(
            np.array([own[-1].observation for own in states]),
            np.array([own[-1].desired_goal for own in states]),
        )
        for index in list(running):
            step = envs[index].step(actions[index])
            played[index].append((actions[index], step))
            states[index].append(step.state)
            if step.terminated or step.truncated:
                running.remove(index)
        if not running:
            return list(map(_episode, states, played))
    raise RlparityError(
        f"an episode of {envs[0].env_id} did not end within {envs[0].longest_episode:,} steps; "
        "register the environment with max_episode_steps"
    )


def play_evaluation(
    envs: Sequence[Environment], policy: Policy, count: int, rng: np.random.Generator
) -> list[Episode]:
    """`count` episodes, as many at a time as there are `envs`."""
    episodes: list[Episode] = []
    while missing := count - len(episodes):
        playing = envs[:missing]
        episodes += play_together(playing, policy, [evaluation_seed(rng) for _ in playing])
    return episodes


def _episode(states: Sequence[State], played: Sequence[tuple[Array, Step]]) -> Episode:
    observations, achieved, desired = map(np.array, zip(*states, strict=True))
    actions, steps = zip(*played, strict=True)
    rewards, infos = np.array([step.reward for step in steps]), [step.info for step in steps]
    return Episode(observations, achieved, desired, np.array(actions), rewards, infos, steps[-1].terminated)


class FlatEnvironment(Environment):
    """Goals are a part of the observation, and actions may be discrete."""

    def __init__(self, env_id: str, env: Env | None = None) -> None:
        super().__init__(env_id, env or make_env(env_id))
        observations = self._env.observation_space
        actions: Any = self._env.action_space
        self.discrete = isinstance(actions, spaces.Discrete)
        if not (self.discrete or (isinstance(actions, spaces.Box) and actions.is_bounded())):
            raise RlparityError(
                f"the environment {env_id} needs Discrete actions or a bounded Box of them, not {actions}"
            )
        if not observations.is_np_flattenable:
            raise RlparityError(
                f"the environment {env_id} needs observations of a fixed size, not {observations}"
            )
        if isinstance(observations, spaces.Dict) and set(GOAL_KEYS) <= set(observations.spaces):
            observations = spaces.Dict([(key, observations[key]) for key in GOAL_KEYS])
        self._flatten = _flattener(observations)
        self.observation_dim, self.action_dim = spaces.flatdim(observations), spaces.flatdim(actions)
        self._convert_action = (
            (lambda action: int(actions.start + action)) if self.discrete else rescaler(actions)
        )

    def vary(self, parameter: str, value: float) -> None:
        if not self._env.set_wrapper_attr(parameter, value, force=False):
            raise RlparityError(
                f"the environment {self.env_id} has no attribute {parameter!r}; see task_parameter"
            )

    def likeliest(self, outputs: Array) -> Array:
        """The actions, from rows of a policy's logits or means."""
        return np.asarray(outputs.argmax(axis=1)) if self.discrete else outputs

    def _observe(self, state: Any) -> State:
        observation = np.array(self._flatten(state), dtype=np.float64)
        require_finite(observation, "the environment's observations")
        return State(observation, observation[:0], observation[:0])


class GoalEnvironment(Environment):
    """Keeps goals apart from the observation, so that they can be relabelled."""

    def __init__(self, env_id: str, env: Env | None = None) -> None:
        super().__init__(env_id, flat_unless_goals(env or make_env(env_id)))
        self.state: Any = {}  # the latest observation, as a Trainer's policy gets it
        self.has_goals, actions = has_goals(self._env), self._env.action_space
        if not (isinstance(actions, spaces.Box) and actions.is_bounded()):
            raise RlparityError(f"the environment {env_id} needs a bounded Box of actions, not {actions}")
        self._spaces = cast(Any, self._env.observation_space)
        self._flatteners = [(key, _flattener(self._spaces[key])) for key in GOAL_KEYS if self.has_goals]
        self._convert_action = rescaler(actions)
        self._compute_reward: Any = self.has_goals and self._env.get_wrapper_attr("compute_reward")
        self._takes_batches: bool | None = None
        self.input_dim, self.action_dim = spaces.flatdim(self._spaces), spaces.flatdim(actions)
        if self.has_goals:
            self.input_dim = sum(spaces.flatdim(self._spaces[key]) for key in ("observation", "desired_goal"))

    def rewards(self, achieved: Array, desired: Array, infos: Array) -> Array:
        """The environment's `compute_reward` for rows of goals."""
        if self._takes_batches is None and len(achieved) > 1:
            self._takes_batches = self._batch_matches_rows(
                *(rows[:TRIED_ROWS] for rows in (achieved, desired, infos))
            )
        compute = self._compute_reward if self._takes_batches else self._rewards_row_by_row
        rewards = np.asarray(compute(achieved, desired, infos), dtype=np.float64)
        require_finite(rewards, "the environment's compute_reward")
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
        """Gymnasium promises single goals only. Most environments take batches too, which is far faster."""
        rows = self._rewards_row_by_row(achieved, desired, infos)
        try:
            batch = self._compute_reward(achieved, desired, infos)
        except Exception:
            return False
        return np.shape(batch) == (len(rows),) and np.allclose(batch, rows)

    def _observe(self, state: Any) -> State:
        self.state = state
        parts = [np.array(flatten(state[key]), dtype=np.float64) for key, flatten in self._flatteners]
        parts = parts or [np.array(state, dtype=np.float64), np.zeros(0), np.zeros(0)]
        require_finite(np.concatenate(parts), "the environment's observations")
        return State(*parts)
