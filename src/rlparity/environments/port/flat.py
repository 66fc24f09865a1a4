"""An environment of Gymnasium or of the old `gym`, seen as rows of numbers."""

import random
import zlib
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from rlparity.core.errors import RlparityError
from rlparity.core.records import Array, Space, require_finite
from rlparity.core.user_code import guarded
from rlparity.environments.building import build_env, takes_keyword

OUTCOMES = ("reward", "terminated", "truncated")  # the last entries of a row, after the observation
IMAGE = 1000  # entries; larger rows are kept in float32, to save memory


def _leaves(space: Any, value: Any, name: str) -> Iterator[tuple[str, Any, Any]]:
    """Yields each simple space with its part of the value. The order of a Dict's keys plays no part."""
    parts = getattr(space, "spaces", None)
    if parts is None:
        yield name, space, value
        return
    for key in sorted(parts) if isinstance(parts, Mapping) else range(len(parts)):
        yield from _leaves(parts[key], None if value is None else value[key], f"{name}[{key!r}]")


def _describe(space: Any, value: Any) -> Space:
    """Goes by attributes, since `gym` and Gymnasium each have their own classes."""
    kind, start = type(space).__name__, getattr(space, "start", 0)
    if isinstance(value, str):
        return Space("text", (), "int64", np.zeros(1), np.zeros(1))
    if hasattr(space, "low"):
        kind, low, high = "Box", space.low, space.high
    elif kind == "MultiBinary":
        low, high = np.zeros(space.shape), np.ones(space.shape)
    elif hasattr(space, "n") or hasattr(space, "nvec"):
        low, high = start, start + (space.nvec if hasattr(space, "nvec") else space.n) - 1
    else:
        raise RlparityError(f"{space} cannot be compared; wrap the environment to give it a Box")
    # Many environments write the largest float32 for "no bound".
    bounds = np.array(np.broadcast_arrays(low, high), np.float64).reshape(2, -1)
    bounds = np.where(np.abs(bounds) > 1e38, np.copysign(np.inf, bounds), bounds)
    if value is not None and np.shape(value) != space.shape:
        kind = f"{kind} that reset fills with shape {np.shape(value)}, in place of"
    return Space(kind, tuple(map(int, space.shape)), str(space.dtype), bounds[0], bounds[1])


def _unflatten(space: Any, numbers: Iterator[float]) -> Any:
    parts = getattr(space, "spaces", None)
    if isinstance(parts, Mapping):
        return {key: _unflatten(parts[key], numbers) for key in sorted(parts)}
    if parts is not None:
        return tuple(_unflatten(part, numbers) for part in parts)
    if not space.shape and not hasattr(space, "low"):
        return int(next(numbers))
    return (
        np.fromiter(numbers, np.float64, int(np.prod(space.shape))).reshape(space.shape).astype(space.dtype)
    )


class FlatPort:
    """One instance. A row holds the observation, the reward and both flags of an ending."""

    def __init__(self, env_id: str) -> None:
        self.env = env = guarded("building the environment", lambda: build_env(env_id), own_errors=True)
        if not all(hasattr(env, name) for name in ("reset", "step", "observation_space", "action_space")):
            raise RlparityError(f"it is a {type(env).__name__}, and needs reset, step and both spaces")
        if hasattr(env, "num_envs") and hasattr(env, "single_action_space"):
            raise RlparityError("it is a vector of environments; give a factory that returns one of them")
        # The wrappers of gym 0.21 take any keyword, and their environments none.
        self._reset_takes_seed = takes_keyword(getattr(env, "unwrapped", env).reset, "seed")
        self._observation_space, self._action_space = env.observation_space, env.action_space
        first = guarded("reset", lambda: list(_leaves(env.observation_space, self._reset(0), "observation")))
        self.observations = {name: _describe(space, value) for name, space, value in first}
        self.actions = {
            name: _describe(space, None) for name, space, _ in _leaves(env.action_space, None, "action")
        }
        self.names: list[str] = []
        for name, space in self.observations.items():
            self.names += [name + (str(list(index)) if index else "") for index in np.ndindex(space.shape)]
        self.names += OUTCOMES
        self.is_whole = np.concatenate(
            [*(np.full(own.low.size, own.is_whole) for own in self.observations.values()), [0, 1, 1]]
        ).astype(bool)
        self._seed = self._steps = 0

    def reset(self, seed: int) -> Array:
        self._seed, self._steps = seed, 0
        return guarded("reset", lambda: self._row(self._reset(seed), 0, False, False))

    def step(self, action: Array) -> Array:
        self._steps += 1
        return guarded("step", lambda: self._step(action))

    def _reset(self, seed: int) -> Any:
        # Older environments draw from the global generators.
        np.random.seed(seed)  # noqa: NPY002
        random.seed(seed)
        if self._reset_takes_seed:
            result = self.env.reset(seed=seed)
        else:
            if hasattr(self.env, "seed"):
                self.env.seed(seed)
            result = self.env.reset()
        has_info = isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], dict)
        return result[0] if has_info else result

    def _step(self, action: Array) -> Array:
        result = self.env.step(_unflatten(self._action_space, iter(action.tolist())))
        if len(result) == 5:
            return self._row(*result[:4])
        observation, reward, done, info = result
        truncated = bool(done and info.get("TimeLimit.truncated"))
        return self._row(observation, reward, done and not truncated, truncated)

    def _row(self, observation: Any, reward: Any, terminated: Any, truncated: Any) -> Array:
        parts = [
            [zlib.crc32(part.encode()) % 2**24] if isinstance(part, str) else np.asarray(part).ravel()
            for _, _, part in _leaves(self._observation_space, observation, "")
        ]
        outcomes = (np.asarray(reward).item(), bool(terminated), bool(truncated))
        row = np.concatenate([*parts, outcomes], dtype=np.float32 if len(self.names) > IMAGE else np.float64)
        if len(row) != len(self.names):
            sizes = [size - len(OUTCOMES) for size in (len(row), len(self.names))]
            raise ValueError(f"the observation has {sizes[0]} entries, and its space has {sizes[1]}")
        if not np.isfinite(row).all():
            name = self.names[np.isfinite(row).argmin()]
            require_finite(row, f"{name} at step {self._steps} of seed {self._seed}")
        return row
