"""What the libraries of environments have in common, and how each of them says it."""

import functools
import inspect
from collections.abc import Callable, Iterator, Mapping, MutableMapping
from typing import Any

import numpy as np

from ..arrays import numbers, table
from ..hooks import Unsupported
from ..storage import Array

# A module, and the class in it from which environments derive.
BASES = (
    ("gymnasium", "Env"),
    ("gymnasium.vector", "VectorEnv"),
    ("gym", "Env"),
    ("stable_baselines3.common.vec_env.base_vec_env", "VecEnv"),
)
WRAPPERS = {"Wrapper", "VectorWrapper", "VectorEnvWrapper", "VecEnvWrapper"}
TRUNCATED = "TimeLimit.truncated"  # how a step with four results tells a time limit
FINAL_OBSERVATIONS = ("final_obs", "final_observation", "terminal_observation")
Ending = tuple[bool, bool]  # terminated and truncated
_RandomState = np.random.RandomState


@functools.cache
def _names_of(cls: Any) -> set[str]:
    return {base.__name__ for base in cls.__mro__}


def _class_names(value: Any) -> set[str]:
    return _names_of(value.__class__)


def is_vector(env: Any) -> bool:
    return not _class_names(env).isdisjoint(("VectorEnv", "VecEnv"))


def copies(env: Any) -> int | None:
    """Returns how many environments a vector environment holds, and None for a single one."""
    return int(env.unwrapped.num_envs) if is_vector(env.unwrapped) else None


def members(env: Any) -> list[Any]:
    """Returns the single environments behind this one, unless they are in workers or computed as one."""
    return [env] if copies(env) is None else list(vars(env.unwrapped).get("envs", ()))


def wrappers(env: Any) -> Iterator[Any]:
    while env is not env.unwrapped:
        yield env
        env = vars(env).get("venv") or env.env


def observation_of(reset: Any) -> Any:
    """The old API's `reset` returns no `info`."""
    has_info = isinstance(reset, tuple) and len(reset) == 2 and isinstance(reset[1], Mapping | list)
    return reset[0] if has_info else reset


def with_observation(reset: Any, observation: Any) -> Any:
    return observation if observation_of(reset) is reset else (observation, reset[1])


def ending_of(step: tuple[Any, ...]) -> Ending:
    if len(step) == 5:
        return bool(step[2]), bool(step[3])
    truncated = bool(step[2]) and isinstance(step[3], Mapping) and bool(step[3].get(TRUNCATED))
    return bool(step[2]) and not truncated, truncated


def with_ending(step: tuple[Any, ...], ending: Ending) -> tuple[Any, ...]:
    if len(step) == 5:
        return (*step[:2], *ending, step[4])
    info = {key: value for key, value in (step[3] or {}).items() if key != TRUNCATED}
    return (*step[:2], any(ending), info | ({TRUNCATED: not ending[0]} if ending[1] else {}))


class VectorStep:
    """What a vector environment's `step` returned."""

    def __init__(self, env: Any, result: tuple[Any, ...]) -> None:
        self._infos, self._flags = result[-1], [numbers(flags) for flags in result[2:-1]]
        mode = getattr(getattr(env, "metadata", {}).get("autoreset_mode"), "value", None)
        self._resets_at_once = len(result) == 4 or mode == "SameStep"

    def info(self, slot: int) -> dict[str, Any]:
        if not isinstance(self._infos, Mapping):
            return dict(self._infos[slot])
        return {key: own[slot] for key, own in self._infos.items() if getattr(own, "ndim", 0)}

    def ending(self, slot: int) -> Ending:
        flags = [flags[slot] for flags in self._flags]
        return ending_of((None, None, *flags, self.info(slot) if any(flags) else {}))

    def _place_of_final(self, slot: int) -> tuple[MutableMapping[Any, Any], Any] | None:
        holder = self._infos if isinstance(self._infos, Mapping) else self._infos[slot]
        key = next((key for key in FINAL_OBSERVATIONS if key in holder), None)
        if key is None:
            return None
        return (holder[key], slot) if holder is self._infos else (holder, key)  # type: ignore[return-value]

    def was_reset(self, slot: int) -> bool:
        """Says whether an episode that has ended was reset in the same step."""
        return self._resets_at_once or self._place_of_final(slot) is not None

    def final_observation(self, slot: int) -> Any:
        place = self._place_of_final(slot)
        return place and place[0][place[1]]

    def set_final_observation(self, slot: int, observation: Any) -> None:
        if place := self._place_of_final(slot):
            place[0][place[1]] = observation


class _OldGenerator(np.random.Generator):
    """Gym 0.21 draws with the names of `RandomState`. With this it gets the starts of later releases."""

    def __getattr__(self, name: str) -> Any:
        return getattr(_RandomState(self.bit_generator), name)


_signature = functools.cache(inspect.signature)


def seed_in(reset: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    return kwargs.get("seed", args[0] if args and "seed" in _signature(reset).parameters else None)


def reset_with_seed(
    reset: Callable[..., Any], env: Any, args: tuple[Any, ...], kwargs: dict[str, Any], seed: int | None
) -> Any:
    if "seed" in kwargs or "seed" in _signature(reset).parameters:
        return reset(env, seed, *args[1:], **kwargs) if args else reset(env, **kwargs | {"seed": seed})
    if seed is not None:
        if hasattr(env, "seed") and callable(env.seed):
            env.seed(seed)
        if copies(env) is None and hasattr(env, "np_random"):
            env.np_random = _OldGenerator(np.random.PCG64(seed))
    return reset(env, *args, **kwargs)


def action_space(env: Any) -> Any:
    is_batched = copies(env) is not None and hasattr(env, "single_action_space")
    return env.single_action_space if is_batched else env.action_space


def bounds(space: Any) -> Array:
    """Returns the lowest and the highest value of each entry, as two rows."""
    names = _class_names(space)
    if names & {"Dict", "Tuple"}:
        parts = [space.spaces[key] for key in sorted(space.spaces)] if "Dict" in names else space.spaces
        return np.hstack([*map(bounds, parts)])
    if "MultiBinary" in names:
        return np.outer([0.0, 1.0], np.ones(space.shape).ravel())
    if names & {"Discrete", "MultiDiscrete"}:
        count = np.ravel(space.n if "Discrete" in names else space.nvec)
        start = np.ravel(getattr(space, "start", 0)) + 0.0 * count
        return np.array([start, start + count - 1])
    if hasattr(space, "low"):
        return np.vstack([table(space.low), table(space.high)])
    raise Unsupported(f"uses a space of the kind {type(space).__name__}, whose values have no fixed size")


def facts(env: Any, member: Any) -> dict[str, Any]:
    """Describes one of the environments behind `env`. `member` is that one, if it is in this process."""
    around = [*wrappers(env), *(wrappers(member) if member not in (None, env) else ())]
    innermost, space = (member or env).unwrapped, action_space(env)
    spec = getattr(innermost, "spec", None)
    limits = [vars(wrapper).get("_max_episode_steps") for wrapper in around]
    limits += [getattr(spec, "max_episode_steps", None)] if member is None else []
    low, high = bounds(space)
    return {
        "name": getattr(spec, "id", type(innermost).__name__),
        "wrappers": [type(wrapper).__name__ for wrapper in reversed(around)],
        "time_limit": min((int(limit) for limit in limits if limit), default=None),
        "choices": int(space.n) if "Discrete" in _class_names(space) else None,
        "low": low.tolist(),
        "high": high.tolist(),
    }
