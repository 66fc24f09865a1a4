"""Reads the numbers out of any framework's arrays, and tells one value from another."""

import types
import zlib
from collections import deque
from collections.abc import Iterator
from typing import Any

import numpy as np

from ..arrays import of_torch, reader_of
from ..storage import Array

RANKS = 15  # of its sorted entries stand for a value, beside their mean
MOST_HASHED, MOST_SORTED = 1 << 12, 1 << 22
MOST_MEMBERS = 16  # more are the rows of a batch
CONTAINERS = (tuple, list, dict, deque)
_INERT = (str, bytes, type, type(None), types.ModuleType, types.BuiltinFunctionType, types.MethodType, slice)


def as_array(value: Any) -> Array | None:
    read = reader_of(value)
    try:
        array = None if read is None else np.asarray(read(value))
    except Exception:  # each framework has its own for a value that is abstract or deleted
        return None
    if array is None or array.dtype.kind not in "biuf" or not array.size:
        return None
    is_a_random_key = array.dtype == np.uint32 and array.shape[-1:] == (2,)
    return None if is_a_random_key else array


def members_of(value: Any) -> list[Array]:
    """Returns the value of each of the networks that JAX's `vmap` runs side by side."""
    while hasattr(value, "_trace") and hasattr(value, "primal"):
        value = value.primal
    axis = getattr(value, "batch_dim", None) if hasattr(value, "_trace") else None
    if axis is None or (array := as_array(value)) is None or array.shape[axis] > MOST_MEMBERS:
        return []
    return [np.asarray(member) for member in np.moveaxis(array, axis, 0)]


def is_an_object(value: Any) -> bool:
    """Says whether it may hold on to numbers, as a distribution or an iterator does."""
    return not isinstance(value, (*_INERT, types.FunctionType)) and reader_of(value) is None


def may_be_a_loss(value: Any) -> bool:
    is_of_tensorflow = type(value).__module__.startswith("tensorflow")
    return is_of_tensorflow or hasattr(value, "_trace") or getattr(value, "grad_fn", None) is not None


def leaves(value: Any, most: int, depth: int = 2) -> Iterator[Any]:
    """Goes into lists of transitions, but not as deep as a network's weights lie."""
    if not isinstance(value, CONTAINERS):
        yield value
    elif depth:
        parts = list(value.values() if isinstance(value, dict) else value)
        for part in parts[:: len(parts) // most + 1]:
            yield from leaves(part, most, depth - 1)


def weights_in(value: Any) -> Iterator[Any]:
    """Returns the arrays of a tree of weights, as Flax has them."""
    is_a_tree = isinstance(value, dict) and isinstance(value.get("params"), dict)
    return leaves(value, MOST_MEMBERS, depth=8) if is_a_tree else iter(())


def memory_of(value: Any) -> Any:
    """Returns the array of which this one is a view, or itself."""
    while isinstance(value, np.ndarray) and isinstance(value.base, np.ndarray):
        value = value.base
    base = getattr(value, "_base", None) if reader_of(value) is of_torch else None
    return value if base is None else base


def key_of(array: Array) -> object:
    """It is the same in any framework, shape and precision, so a value is known again after a conversion."""
    with np.errstate(all="ignore"):
        if array.size == 1:
            return float(array.astype(np.float32).item())
        sampled = array.flat[:: (array.size // MOST_HASHED) | 1] if array.size > MOST_HASHED else array
        return array.size, zlib.crc32(sampled.astype(np.float32).tobytes())


def fingerprint(array: Array) -> list[float] | None:
    """It does not depend on the order of the entries, as scripts lay out their arrays in different ways."""
    if array.size > MOST_SORTED:
        return None
    if array.size <= RANKS:
        entries = sorted(array.ravel().tolist())
        return [*entries, *entries[-1:] * (RANKS - len(entries)), sum(entries) / len(entries)]
    ordered = np.sort(array, axis=None)
    with np.errstate(all="ignore"):
        return [
            *ordered[np.arange(RANKS) * (array.size - 1) // (RANKS - 1)].tolist(),
            ordered.mean(dtype=float),
        ]


def is_telling(size: int, entries: list[float]) -> bool:
    """Zeros, flags and round numbers are equal by chance, so they do not show where they came from."""
    if size <= 4:
        return any(float(f"{entry:.4g}") != float(f"{entry:.6g}") for entry in entries[:size])
    return entries[0] != entries[-2]
