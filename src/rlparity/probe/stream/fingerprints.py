"""A few numbers that stand for a layer's input or its weights. Both are linear, and so keep closeness."""

import functools
import zlib

import numpy as np

from ..storage import Array, sketch

PROJECTIONS = 4
_default_rng = np.random.default_rng


@functools.cache
def projection(width: int) -> Array:
    return np.asarray(_default_rng(width).standard_normal((width, PROJECTIONS), np.float32))


def of_weights(weights: dict[str, Array]) -> Array:
    """Sums over a kernel's inputs take in every entry, in whichever order a script lays those out."""
    parts = []
    for name in sorted(weights):
        table = weights[name].reshape(-1, weights[name].shape[-1])
        parts.append(np.ones(len(table), table.dtype) @ table)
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
