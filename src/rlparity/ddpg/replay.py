"""Hindsight experience replay (Andrychowicz et al., 2017), with the `future` strategy."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np

from rlparity.envs.task import Episode
from rlparity.errors import RlparityError
from rlparity.records import Array

RewardFunction = Callable[[Array, Array, Array], Array]  # rows of (achieved, desired, info)


@dataclass(frozen=True)
class Sample:
    observations: Array
    actions: Array
    rewards: Array
    next_observations: Array
    terminals: Array
    goals: Array
    relabelled: Array


class Replay:
    """A ring of transitions. Goals are relabelled when sampled, her_k times for each kept goal."""

    def __init__(self, capacity: int, her_k: int, compute_rewards: RewardFunction) -> None:
        self.capacity = capacity
        self._relabel_probability = her_k / (her_k + 1)
        self._compute_rewards = compute_rewards
        self._columns: dict[str, Array] = {}
        self._infos = np.empty(capacity, dtype=object)
        self._written = 0

    def __len__(self) -> int:
        return min(self._written, self.capacity)

    def add(self, episode: Episode) -> None:
        length = len(episode.actions)
        if length > self.capacity:
            raise RlparityError(
                f"buffer_size = {self.capacity} cannot hold an episode of {length} steps; raise buffer_size"
            )
        steps_left = np.arange(length)[::-1]
        rows = {
            "observations": episode.observations[:-1],
            "actions": episode.actions,
            "rewards": episode.rewards,
            "next_observations": episode.observations[1:],
            "terminals": (steps_left == 0) & episode.terminated,
            "goals": episode.desired_goals[:-1],
            "reached": episode.achieved_goals[1:],
            "steps_left": steps_left,
        }
        slots = (self._written + np.arange(length)) % self.capacity
        for name, values in rows.items():
            if name not in self._columns:
                # NaN, because a slot of zeros would train on without a sign of trouble.
                self._columns[name] = np.full((self.capacity, *values.shape[1:]), np.nan)
            self._columns[name][slots] = values
        self._infos[slots] = episode.infos
        self._written += length

    def sample(self, size: int, rng: np.random.Generator, batches: int | None = None) -> Sample:
        """Several `batches` are stacked along a new first axis, and are what as many calls would give."""
        if not len(self):
            raise RlparityError("replay slot 0 was sampled but never written: the buffer is empty")
        draws = [self._draw(size, rng) for _ in range(batches or 1)]
        slots, relabelled, futures = map(np.array, zip(*draws, strict=True)) if batches else draws[0]
        rows = self._read(slots, self._columns.keys() - {"reached", "steps_left"})
        if relabelled.any():
            chosen = slots[relabelled]
            reached, goals = (self._read(at, ["reached"])["reached"] for at in (chosen, futures[relabelled]))
            rows["goals"][relabelled] = goals
            rows["rewards"][relabelled] = self._compute_rewards(reached, goals, self._infos[chosen])
        return Sample(**rows, relabelled=relabelled)

    def _draw(self, size: int, rng: np.random.Generator) -> tuple[Array, Array, Array]:
        """Slots, whether each is relabelled, and the slot that its new goal would come from."""
        slots = rng.integers(len(self), size=size)
        steps_left = self._read(slots, ["steps_left"])["steps_left"].astype(int)
        relabelled = rng.random(size) < self._relabel_probability
        # The oldest slots are overwritten first, so the rest of a stored step's episode is still there.
        return slots, relabelled, (slots + rng.integers(steps_left + 1)) % self.capacity

    def _read(self, slots: Array, names: Iterable[str]) -> dict[str, Array]:
        unwritten = slots[np.isnan(self._columns["steps_left"].take(slots))]
        if len(unwritten):
            raise RlparityError(f"replay slot {unwritten[0]} was sampled but never written")
        return {name: self._columns[name].take(slots, axis=0) for name in names}
