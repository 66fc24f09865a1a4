"""Every step that a script made in its training environments, as one table."""

import math
from collections.abc import Sequence
from functools import cache, cached_property

import numpy as np

from rlparity.probe.storage import Array
from rlparity.tracing.trace import Environment

LARGEST_OBSERVATION, AVERAGES, FRAMES_AT_A_TIME = 1024, 16, 256


@cache
def _averaging(size: int) -> Array:
    weights = np.random.default_rng(0).random((size, AVERAGES)) ** 8
    return np.asarray(weights / weights.sum(axis=0))


def is_image(shape: Sequence[int]) -> bool:
    return len(shape) > 1 and math.prod(shape) > LARGEST_OBSERVATION


def summarised(rows: Array, shape: Sequence[int]) -> Array:
    """An image is known by a few weighted averages, which follow any scale and shift of its pixels."""
    if not is_image(shape):
        return rows.astype(float)
    images = rows.reshape(-1, *shape)
    if len(shape) == 3 and shape[0] < shape[2]:
        images = np.moveaxis(images, 1, -1)
    chunks = np.array_split(images, len(rows) // FRAMES_AT_A_TIME + 1)
    return np.concatenate([chunk.reshape(len(chunk), -1) @ _averaging(rows.shape[1]) for chunk in chunks])


def _observations(env: Environment, rows: Array) -> Array:
    shapes = list(env.parts.values())
    parts = np.split(rows, np.cumsum([*map(math.prod, shapes)])[:-1], axis=1)
    return np.hstack([*map(summarised, parts, shapes)])


class Experience:
    """Rows are steps, episode by episode. `states` also has each episode's last observation."""

    def __init__(self, environments: Sequence[Environment]) -> None:
        self.environment = environments[0]
        episodes = [
            (env, steps)
            for env in environments
            for own in [env.steps[: env.steps["by_script"].sum()]]
            for steps in np.split(own, np.flatnonzero(np.diff(own["episode"])) + 1)
            if len(steps)
        ]
        self._tables = [env.rewards.get(int(steps["episode"][0])) for env, steps in episodes]
        self.lengths = np.array([len(steps) for _, steps in episodes])
        self.episode = np.repeat(np.arange(len(episodes)), self.lengths)
        count = len(self.episode)
        self.time = np.arange(count) - np.repeat(np.cumsum(self.lengths) - self.lengths, self.lengths)
        self.tick, self.site, self.action, ending = (
            np.concatenate([steps[name] for _, steps in episodes])
            for name in ("tick", "site", "action", "ending")
        )
        self.by_clock = np.argsort(self.tick)  # the rows in the order in which the steps were made
        self.reward, self.terminated, self.truncated = ending[:, 0], *ending[:, 1:].T.astype(bool)
        self.next_observation = np.concatenate(
            [_observations(env, steps["observation"]) for env, steps in episodes]
        )

        def reset(env: Environment, episode: int) -> Array:
            if episode >= len(env.resets):
                return np.full(self.next_observation.shape[1], np.nan)
            return np.asarray(_observations(env, env.resets[episode].observation.load()[None])[0])

        first = [reset(env, steps["episode"][0]) for env, steps in episodes]
        self.states = np.insert(self.next_observation, np.flatnonzero(self.time == 0), first, axis=0)
        self.state = np.arange(count) + self.episode  # the row of `states` that a step starts from
        self.observation = self.states[self.state]
        self.is_last = self.time == self.lengths[self.episode] - 1
        # What a reset gave after each episode, where there was one.
        following = [reset(env, steps["episode"][0] + 1) for env, steps in episodes]
        self.after_reset = np.array(following)[self.episode]

    def __len__(self) -> int:
        return len(self.tick)

    def ahead(self, steps: int) -> Array:
        """Returns the row that lies so many steps after each one, or else its episode's last."""
        last = np.cumsum(self.lengths)[self.episode] - 1
        return np.asarray(np.minimum(np.arange(len(self)) + steps, last))

    def columns(self, part: str) -> Array:
        """Of one entry of a dictionary observation."""
        parts = {
            name: AVERAGES if is_image(shape) else math.prod(shape)
            for name, shape in self.environment.parts.items()
        }
        start = sum(list(parts.values())[: list(parts).index(part)]) if part in parts else 0
        return np.arange(start, start + parts.get(part, 0))

    @cached_property
    def has_goals(self) -> bool:
        return 0 < self.columns("achieved_goal").size == self.columns("desired_goal").size

    @cached_property
    def unit_action(self) -> Array:
        """The action, scaled from its bounds to [-1, 1]."""
        low, high = np.array(self.environment.low), np.array(self.environment.high)
        return 2 * (self.action - low) / (high - low) - 1 if np.isfinite([low, high]).all() else self.action

    def goal_rewards(self, steps: Array, goal_times: Array, state_offset: int) -> Array:
        """The environment's reward for a state, if the goal is what the episode achieved at another time."""
        rewards = np.full(len(steps), np.nan)
        for episode in np.unique(self.episode[steps]):
            if (table := self._tables[episode]) is not None:
                rows = self.episode[steps] == episode
                times = (self.time[steps[rows]] + state_offset).clip(max=self.lengths[episode])
                rewards[rows] = table.load()[times, goal_times[rows]]
        return rewards
