"""The files that the probe and rlparity exchange: JSON for events, and raw bytes for arrays. No pickle."""

import functools
import io
import json
import math
import threading
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]

EVENTS, ARRAYS, PROGRESS = "events.jsonl", "arrays.bin", "progress.txt"
KERNEL_SKETCH, VECTOR_SKETCH = 128, 64


class Stored(NamedTuple):
    """An array that stays on disk until it is needed."""

    file: str
    offset: int
    dtype: str
    shape: tuple[int, ...]

    def load(self) -> Array:
        with io.FileIO(self.file) as source:  # not `open`, which the sandbox slows down
            source.seek(self.offset)
            array = np.empty(self.shape, self.dtype)
            source.readinto(array.reshape(-1).view(np.uint8).data)
        return array


class Writer:
    def __init__(self, folder: Path) -> None:
        self._events = (folder / EVENTS).open("w")
        self._arrays = (folder / ARRAYS).open("wb", buffering=1 << 20)
        self._offset, self.lock = 0, threading.RLock()

    def store(self, array: Array) -> Stored:
        with self.lock:
            stored = Stored(str(self._arrays.name), self._offset, array.dtype.str, array.shape)
            self._offset += self._arrays.write(array.tobytes())
        return stored

    def write(self, event: dict[str, Any]) -> None:
        with self.lock:
            self._events.write(json.dumps(event) + "\n")

    def close(self) -> None:
        self.lock.acquire()  # for good, so that no other thread writes after the end
        self._arrays.close()
        self._events.close()


def step_dtype(action_size: int, observation_size: int, observation_dtype: str) -> np.dtype[Any]:
    """One step of an environment. In lockstep the action that is executed is not the script's own."""
    return np.dtype(
        [
            ("tick", "i8"),  # the steps of all environments before this one
            ("episode", "i8"),
            ("site", "i8"),
            ("by_script", "?"),  # or by the probe, which plays on a little once it has stopped the script
            ("action", "f8", (action_size,)),
            ("executed", "f8", (action_size,)),
            ("dtype", "U4"),  # of the executed action
            ("observation", observation_dtype, (observation_size,)),
            ("ending", "f8", (3,)),  # the reward, terminated and truncated
        ]
    )


def read_steps(file: str, dtype: np.dtype[Any]) -> Array:
    """Mapped, as frames may be larger than memory."""
    return np.asarray(np.memmap(file, dtype, "r")) if Path(file).stat().st_size else np.zeros(0, dtype)


def sketch_size(shape: tuple[int, ...]) -> int:
    return min(math.prod(shape), KERNEL_SKETCH if len(shape) > 1 else VECTOR_SKETCH)


@functools.cache
def sketch_indices(shape: tuple[int, ...]) -> tuple[Array, ...]:
    """A few scattered entries of a tensor: enough to tell which weights a layer was called with."""
    size, large_prime = math.prod(shape), 2_654_435_761
    count = sketch_size(shape)
    entries = np.arange(count, dtype=np.int64) * (large_prime if count < size else 1) % size
    return np.unravel_index(entries, shape) if shape else ()


def sketch(tensor: Array) -> Array:
    entries: Array = np.ravel(tensor[sketch_indices(tensor.shape)])
    return entries


def weights_sketch(weights: dict[str, Array]) -> Array:
    return np.concatenate([sketch(weights[name]) for name in sorted(weights)])


def differing(
    own: Array, expected: Array, tolerance: float, field: str, before: Array | None = None, floor: float = 0
) -> Array:
    """Which entries differ by more than rounding. A NaN in `expected` stands for no expectation."""
    size = np.abs(expected if before is None else expected - before)
    if not np.isfinite(size.max(initial=0)):
        size = np.nan_to_num(size)
    limit = tolerance * size.max(initial=floor)
    if field == "input":  # observations have columns of any scale
        limit = np.maximum(tolerance * size.max(axis=0), limit / 100)
    elif before is not None and tolerance:  # a step is small beside the weight, whose last digit rounds it
        limit = 3 * limit + 2 * np.finfo(expected.dtype).eps * np.abs(expected)
    with np.errstate(invalid="ignore"):
        wrong: Array = ~(np.abs(own - expected) <= limit) & np.isfinite(expected)
    return wrong
