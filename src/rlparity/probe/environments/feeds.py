"""Another run's episodes, which an environment is made to play."""

from typing import Any, NamedTuple, Protocol

import numpy as np

from ..storage import Array, Stored, read_steps, step_dtype


class FedReset(NamedTuple):
    seed: int | None
    observation: Array


class FedStep(NamedTuple):
    action: Array
    dtype: str  # of the action
    outcome: Array  # the observation, the reward, terminated and truncated


class Feed(Protocol):
    """A method returns None where the other run has nothing, and the environment then goes its own way."""

    def fits(self, sizes: tuple[int, int]) -> bool: ...

    def reset(self, episode: int, asked: int | None) -> FedReset | None: ...

    def step(self, episode: int, time: int) -> FedStep | None: ...


class RecordedFeed:
    def __init__(self, description: dict[str, Any]) -> None:
        self._sizes: tuple[int, int] = tuple(description["sizes"])
        self._resets: list[dict[str, Any]] = description["resets"]
        self.dtype: str = description["dtype"]
        self.episodes = len(self._resets)
        self._steps = read_steps(description["file"], step_dtype(*self._sizes, self.dtype))
        self._starts = np.searchsorted(self._steps["episode"], np.arange(self.episodes + 1))

    def fits(self, sizes: tuple[int, int]) -> bool:
        return sizes == self._sizes

    def has_step(self, episode: int, time: int) -> bool:
        return 0 <= episode < self.episodes and self._starts[episode] + time < self._starts[episode + 1]

    def reset(self, episode: int, asked: int | None) -> FedReset | None:
        if episode >= self.episodes:
            return None
        return FedReset(self._resets[episode]["seed"], Stored(*self._resets[episode]["observation"]).load())

    def step(self, episode: int, time: int) -> FedStep | None:
        if not self.has_step(episode, time):
            return None
        row = self._steps[self._starts[episode] + time]
        return FedStep(
            row["executed"], str(row["dtype"]), np.concatenate([row["observation"], row["ending"]])
        )
