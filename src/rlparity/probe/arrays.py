"""Reads the numbers out of any framework's arrays, and out of the dictionaries and tuples that hold them."""

import functools
import sys
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from .storage import Array


def of_torch(tensor: Any) -> Array:
    tensor = tensor.detach().cpu()
    is_narrow = tensor.is_floating_point() and tensor.element_size() < 4
    array: Array = (tensor.float() if is_narrow else tensor).numpy()
    return array


def _of_jax(array: Any) -> Any:
    """`grad` and `vmap` wrap values. Inside `jit` there is none to unwrap."""
    while hasattr(array, "_trace"):
        array = array.primal if hasattr(array, "primal") else array.val
    return array


def reader_of(value: Any) -> Callable[[Any], Any] | None:
    """Returns what gives the numbers of a value, if it is an array or a number."""
    kind: Any = type(value)
    return _reader_of_type(kind)


@functools.cache
def _reader_of_type(kind: type) -> Callable[[Any], Any] | None:
    if issubclass(kind, int | float | np.ndarray | np.generic):
        return np.asarray
    bases = {(base.__module__.partition(".")[0], base.__name__) for base in kind.__mro__}
    if ("torch", "Tensor") in bases:
        return of_torch
    if any(library in ("jax", "jaxlib") and name in ("Tracer", "ArrayImpl") for library, name in bases):
        return _of_jax
    is_of_tensorflow = any(library in ("tensorflow", "keras") for library, _ in bases)
    return (lambda tensor: tensor.numpy()) if is_of_tensorflow and hasattr(kind, "numpy") else None


def numbers(value: Any) -> Array:
    return np.asarray((reader_of(value) or np.asarray)(value))


def _keys(value: Mapping[Any, Any] | tuple[Any, ...]) -> list[Any]:
    return sorted(value) if isinstance(value, Mapping) else list(range(len(value)))


def table(value: Any, rows: int = 1) -> Array:
    """Lays an observation or an action out as a row, or a batch of them as a row each."""
    if isinstance(value, Mapping | tuple):
        return np.hstack([table(value[key], rows) for key in _keys(value)])
    return numbers(value).astype(np.float64).reshape(rows, -1)


def refilled(like: Any, values: Array) -> Any:
    """Gives a table the form of `like`. Arrays are filled in place, so that any aliasing stays as it is."""
    if isinstance(like, Mapping | tuple):
        keys = _keys(like)
        widths = [table(like[key], len(values)).shape[1] for key in keys]
        parts = np.split(values, np.cumsum(widths)[:-1], axis=1)
        filled = {key: refilled(like[key], part) for key, part in zip(keys, parts, strict=True)}
        return {key: filled[key] for key in like} if isinstance(like, Mapping) else tuple(filled.values())
    if isinstance(like, np.ndarray) and like.flags.writeable and like.flags.owndata:
        like[...] = values.reshape(like.shape)
        return like
    own, reader = numbers(like), reader_of(like)
    array = values.reshape(own.shape).astype(own.dtype)
    if reader in (None, np.asarray):
        return array[()]
    if reader is of_torch:
        return like.new_tensor(array)
    return (sys.modules["jax.numpy"].asarray if reader is _of_jax else sys.modules["tensorflow"].constant)(
        array
    )
