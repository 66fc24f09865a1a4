"""A few numbers that stand for a layer's input or its weights. Both are linear, and so keep closeness."""

import functools
import zlib
from collections.abc import Sequence

import numpy as np

from ..storage import Array, sketch

PER_ROW, PER_KERNEL = 4, 32
_default_rng = np.random.default_rng


@functools.cache
def _projection(width: int, count: int) -> Array:
    return np.asarray(_default_rng(width).standard_normal((width, count), np.float32))


def of_rows(table: Array, order: Array | None = None) -> Array:
    """`order` gives a's column for each of b's, where the two lay a layer's input out in different orders."""
    projection = _projection(table.shape[1], PER_ROW)
    return np.asarray(table @ (projection if order is None else projection[order]))


def of_state(state: Sequence[Array]) -> Array:
    return np.array([np.abs(part).sum() for part in state], float)


def form_of(kind: str, inputs: int, outputs: int) -> str:
    """Only calls of one form can stand for each other."""
    return f"{kind} {inputs} {outputs}"


def of_weights(weights: dict[str, Array], order: Array | None = None) -> Array:
    parts = []
    for name in sorted(weights):
        table = weights[name].reshape(-1, weights[name].shape[-1])
        if len(table) > 1:
            projection = _projection(len(table), -(-PER_KERNEL // table.shape[1]))
            table = (projection if order is None else projection[order]).T @ table
        parts.append(table.ravel())
    return np.concatenate(parts)


def digest(kernel_sketch: Array) -> int:
    return zlib.crc32(kernel_sketch.astype(np.float32).tobytes())


def digest_of(weights: dict[str, Array]) -> int:
    """Names the very weights that a layer was called with, by the tensor that tells layers apart."""
    name = min(sorted(weights), key=lambda name: (-weights[name].ndim, "bias" in name))
    return digest(sketch(weights[name]))


def largest(values: Array) -> float:
    return max(float(values.max(initial=0)), -float(values.min(initial=0)))


def is_close(own: Array, expected: Array, tolerance: float, floor: float = 0.0) -> bool:
    return own.shape == expected.shape and largest(own - expected) <= tolerance * max(
        largest(expected), floor
    )
