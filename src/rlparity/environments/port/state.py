"""A simulator's state, found as the numbers among its attributes that change. No name needs to be known."""

import contextlib
import copy
import sys
from collections.abc import Iterator, Mapping, Sequence
from types import FrameType, ModuleType
from typing import Any

import numpy as np

from rlparity.core.records import Array

Path = tuple[Any, ...]  # of attributes, keys and indices, from the outermost wrapper

DEEPEST, LARGEST = 10, 500  # a larger array or container is a map, an image or a history
MUJOCO_STATE = ("qpos", "qvel", "act", "mocap_pos", "mocap_quat")  # MjData does not list its attributes


def _numbers(value: Any) -> Array | None:
    if isinstance(value, int | float | list | tuple) or hasattr(value, "__array__"):
        with contextlib.suppress(ValueError, TypeError, RuntimeError):  # ragged, or on a GPU
            array = np.asarray(value)
            if array.dtype.kind in "biuf":
                return array
    return None


def snapshot(value: Any, path: Path = (), seen: set[int] | None = None) -> dict[Path, Array]:
    """Returns copies of all the numbers that can be reached from the value."""
    seen = set() if seen is None else seen
    if (array := _numbers(value)) is not None:
        return {path: array.flatten()} if 0 < array.size <= LARGEST else {}
    if id(value) in seen or len(path) > DEEPEST or isinstance(value, type | ModuleType):
        return {}
    seen.add(id(value))
    if type(value).__name__ == "MjData":
        children = {name: getattr(value, name) for name in MUJOCO_STATE}
    elif isinstance(value, list | tuple):
        children = dict(enumerate(value))  # type: ignore[arg-type]
    else:
        children = value if isinstance(value, dict) else getattr(value, "__dict__", {})
    found: dict[Path, Array] = {}
    for key, child in children.items() if len(children) <= LARGEST else ():
        if key != "_np_random_seed":  # it changes, but is only Gymnasium's note of the seed
            found |= snapshot(child, (*path, key), seen)
    return found


def _child(owner: Any, key: Any) -> Any:
    return owner[key] if isinstance(owner, dict | list | tuple) else getattr(owner, key)


class State:
    """The attributes that vary between some snapshots, as one vector."""

    def __init__(self, snapshots: Sequence[Mapping[Path, Array]]) -> None:
        self._slices: dict[Path, slice] = {}
        self.size = 0
        for path, last in snapshots[-1].items():
            if any(path in other and not np.array_equal(other[path], last) for other in snapshots):
                self._slices[path] = slice(self.size, self.size + last.size)
                self.size += last.size

    def _present(self, env: Any) -> Iterator[tuple[Any, Any, Array, slice]]:
        """An attribute may be missing or None for a while, as before the first step."""
        for path, entries in self._slices.items():
            owner = env
            try:
                for key in path[:-1]:
                    owner = _child(owner, key)
                array = _numbers(_child(owner, path[-1]))
            except (AttributeError, LookupError):
                continue
            if array is not None and array.size == entries.stop - entries.start:
                yield owner, path[-1], array, entries

    def read(self, env: Any) -> Array:
        vector = np.zeros(self.size)
        for _, _, array, entries in self._present(env):
            vector[entries] = array.ravel()
        return vector

    def write(self, env: Any, vector: Array, in_place: bool) -> None:
        """Writing `in_place` keeps an array's views alive, but would spoil a table that it came from."""
        for owner, key, array, entries in self._present(env):
            new = vector[entries] if array.dtype.kind == "f" else vector[entries].round()
            new = new.astype(array.dtype).reshape(array.shape)
            if np.array_equal(new, array):
                continue
            value = _child(owner, key)
            if isinstance(value, list | tuple):
                value = getattr(value, "_make", type(value))(new)
            elif isinstance(value, int | float | np.generic):
                value = type(value)(new.item())
            elif array.flags.writeable:  # NumPy's or torch's
                value = value if in_place else copy.deepcopy(value)
                np.asarray(value)[...] = new
            else:
                value = new
            with contextlib.suppress(AttributeError, TypeError):  # the owner cannot be changed
                if isinstance(owner, dict | list):
                    owner[key] = value
                else:
                    object.__setattr__(owner, key, value)

    @contextlib.contextmanager
    def held_at(self, env: Any, vector: Array) -> Iterator[None]:
        """Writes the state before each line of the environment's methods.

        So whatever `reset` draws is replaced, and its own code makes the observation from this state.
        """
        inner = getattr(env, "unwrapped", env)

        def hold(frame: FrameType, event: str, _: Any) -> Any:
            if frame.f_locals.get("self") is not inner:
                return None
            self.write(env, vector, in_place=False)
            return hold

        earlier = sys.gettrace()
        sys.settrace(hold)
        try:
            yield
        finally:
            sys.settrace(earlier)
