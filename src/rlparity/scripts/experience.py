"""Every step that a script made in its training environments, as one table."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from rlparity.scripts.probe.storage import Array
from rlparity.scripts.trace import Environment


class Experience:
    """Rows are steps, episode by episode. `states` also has each episode's last observation."""

    def __init__(self, environments: Sequence[Environment]) -> None:
        self.environment = environments[0]
        episodes = [
            (env, steps)
            for env in environments
            for own in [env.steps[env.steps["by_script"]]]
            for steps in np.split(own, np.flatnonzero(np.diff(own["episode"])) + 1)
            if len(steps)
        ]
        self._tables = [env.rewards.get(int(steps["episode"][0])) for env, steps in episodes]
        steps = np.concatenate([steps for _, steps in episodes])
        self.lengths = np.array([len(steps) for _, steps in episodes])
        self.episode = np.repeat(np.arange(len(episodes)), self.lengths)
        self.time = np.arange(len(steps)) - np.repeat(np.cumsum(self.lengths) - self.lengths, self.lengths)
        self.tick, self.site, self.action = steps["tick"], steps["site"], steps["action"]
        self.reward, self.terminated, self.truncated = (
            steps["outcome"][:, -3],
            *steps["outcome"][:, -2:].T.astype(bool),
        )
        self.next_observation = steps["outcome"][:, :-3]
        first = [env.resets[steps["episode"][0]]["observation"] for env, steps in episodes]
        self.states = np.insert(self.next_observation, np.flatnonzero(self.time == 0), first, axis=0)
        self.state = np.arange(len(steps)) + self.episode  # the row of `states` that a step starts from
        self.observation = self.states[self.state]
        self.is_last = self.time == self.lengths[self.episode] - 1
        # What a reset gave after each episode, where there was one.
        following = [
            env.resets[number]["observation"]
            if (number := steps["episode"][0] + 1) < len(env.resets)
            else [np.nan] * len(first[0])
            for env, steps in episodes
        ]
        self.after_reset = np.array(following)[self.episode]

    def __len__(self) -> int:
        return len(self.tick)

    def columns(self, part: str) -> Array:
        """Of one entry of a dictionary observation."""
        parts = self.environment.parts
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
