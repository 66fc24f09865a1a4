"""Serves Python's and NumPy's random numbers from the stream that both sides share."""

import copy
import functools
import random
from collections.abc import Callable, MutableSequence
from typing import Any

import numpy as np

from .hooks import wrap
from .recorder import Recorder
from .sites import Site, caller, owner
from .storage import Array

# Parts of the frameworks that draw on a script's behalf. Their initialisers' draws are left alone.
DRAWING_FOR_THE_SCRIPT = (
    "/gymnasium/spaces/",
    "/gym/spaces/",
    "/gym/utils/seeding",
    "/torch/distributions/",
    "/torch/utils/data/",
    "/flax/nnx/rnglib",
)
NOT_DRAWS = {"seed", "get_state", "set_state", "getstate", "setstate", "spawn", "bit_generator", "VERSION"}


def serves(recorder: Recorder) -> bool:
    if recorder.paused:
        return False
    file = caller()
    return owner(file) == "user" or any(part in file for part in DRAWING_FOR_THE_SCRIPT)


def _shape(size: Any, *parameters: Any) -> tuple[int, ...]:
    return np.broadcast(*parameters, 0).shape if size is None else tuple(np.atleast_1d(size).astype(int))


class Stream:
    """The distributions that can be shared, for one call of a generator whose state is `state`."""

    def __init__(self, recorder: Recorder, state: object, site: Site | None = None) -> None:
        self._recorder, self._state, self._site = recorder, state, site

    def _draw(self, kind: str, shape: tuple[int, ...], span: float = 0) -> Array:
        size = int(np.prod(shape))
        values = self._recorder.draw(kind, size, self._state, self._site, span) if size else np.zeros(0)
        return values.reshape(shape)

    def uniform(self, low: Any = 0.0, high: Any = 1.0, size: Any = None) -> Any:
        return low + np.subtract(high, low) * self._draw("uniform", _shape(size, low, high))

    def normal(self, loc: Any = 0.0, scale: Any = 1.0, size: Any = None) -> Any:
        return np.asarray(loc) + np.asarray(scale) * self._draw(
            "normal", _shape(size, loc, scale), float(np.sum(loc))
        )

    def integers(self, low: Any, high: Any = None, size: Any = None) -> Any:
        low, high = (0, low) if high is None else (low, high)
        low, high = np.asarray(low).astype(np.int64), np.asarray(high).astype(np.int64)
        span = high - low
        return low + (span * self._draw("integer", _shape(size, span), float(span.max(initial=0)))).astype(
            np.int64
        )

    def kept(self, rate: float, shape: tuple[int, ...]) -> Array:
        """The factors of a dropout layer."""
        return (self._draw("dropout", shape, rate) >= rate) / (1 - rate or 1)

    def order(self, count: int) -> Array:
        return np.argsort(self._draw("order", (count,)))

    def indices(self, count: int, size: Any = None, replace: bool = True, p: Any = None) -> Any:
        """Without replacement only the repeats are changed, so most rows are those of a draw with it."""
        if p is None:
            chosen = np.array(self.integers(count, size=size))
        else:
            p = np.asarray(p, np.float64)
            chosen = np.array(
                np.searchsorted(np.cumsum(p) / p.sum(), self.uniform(size=size), "right").clip(max=count - 1)
            )
        taken: set[int] = set()
        for position in () if replace else np.ndindex(chosen.shape):
            while (index := int(chosen[position])) in taken or (p is not None and not p[index]):
                chosen[position] = (index + 1) % count
            taken.add(index)
        return chosen[()]

    def categories(self, weights: Array, count: int) -> Array:
        """`count` draws with replacement from each row of `weights`."""
        edges = np.cumsum(weights, axis=-1) / weights.sum(axis=-1, keepdims=True)
        uniform = self.uniform(size=(*weights.shape[:-1], count))
        chosen: Array = (uniform[..., None] >= edges[..., None, :-1]).sum(axis=-1)
        return chosen


def _choice(
    stream: Stream, a: Any, size: Any = None, replace: bool = True, p: Any = None, axis: int = 0, **_: Any
) -> Any:
    if np.ndim(a) == 0:
        return stream.indices(int(a), size, replace, p)
    return np.take(a, stream.indices(np.shape(a)[axis], size, replace, p), axis)


def _permutation(stream: Stream, x: Any, axis: int = 0) -> Any:
    return stream.order(int(x)) if np.ndim(x) == 0 else np.take(x, stream.order(np.shape(x)[axis]), axis)


def _shuffle(stream: Stream, x: MutableSequence[Any], axis: int = 0) -> None:
    if isinstance(x, np.ndarray):
        # Indices that are shuffled again in each epoch get the order that a fresh permutation would.
        are_indices = x.ndim == 1 and x.dtype.kind in "iu"
        x[...] = _permutation(stream, np.sort(x) if are_indices else x, axis)
        return
    for position, item in enumerate([x[index] for index in stream.order(len(x))]):
        x[position] = item


def _integers(
    stream: Stream, low: Any, high: Any = None, size: Any = None, dtype: Any = None, endpoint: bool = False
) -> Any:
    low, high = (0, low) if high is None else (low, high)
    return stream.integers(low, np.add(high, endpoint), size)


def _binomial(stream: Stream, n: Any, p: Any, size: Any = None) -> Any:
    return sum(
        stream.uniform(size=_shape(size, n, p)) < np.where(trial < np.asarray(n), p, 0)
        for trial in range(np.max(n))
    )


def _choices(
    stream: Stream, population: Any, weights: Any = None, *, cum_weights: Any = None, k: int = 1
) -> Any:
    weights = weights if cum_weights is None else np.diff(cum_weights, prepend=0)
    return [population[index] for index in stream.indices(len(population), k, p=weights).tolist()]


def _one_of(stream: Stream, seq: Any) -> Any:
    return seq[int(stream.integers(len(seq)))]


NUMPY: dict[str, Callable[..., Any]] = {
    "uniform": Stream.uniform,
    "normal": Stream.normal,
    "random": lambda stream, size=None, *_, **__: stream.uniform(size=size),
    "random_sample": lambda stream, size=None: stream.uniform(size=size),
    "rand": lambda stream, *shape: stream.uniform(size=shape),
    "standard_normal": lambda stream, size=None, *_, **__: stream.normal(size=size),
    "randn": lambda stream, *shape: stream.normal(size=shape),
    "randint": _integers,
    "integers": _integers,
    "choice": _choice,
    "permutation": _permutation,
    "shuffle": _shuffle,
    "binomial": _binomial,
}
PYTHON: dict[str, Callable[..., Any]] = {
    "random": Stream.uniform,
    "uniform": lambda stream, a, b: stream.uniform(a, b),
    "gauss": lambda stream, mu=0.0, sigma=1.0: stream.normal(mu, sigma),
    "normalvariate": lambda stream, mu=0.0, sigma=1.0: stream.normal(mu, sigma),
    "randrange": lambda stream, start, stop=None, step=1: _one_of(
        stream, range(start) if stop is None else range(start, stop, step)
    ),
    "randint": lambda stream, a, b: stream.integers(a, b + 1),
    "choice": _one_of,
    "choices": _choices,
    "sample": lambda stream, population, k: [
        population[i] for i in stream.indices(len(population), k, False).tolist()
    ],
    "shuffle": _shuffle,
}


def _serve(
    recorder: Recorder,
    name: str,
    served: Callable[..., Any] | None,
    original: Callable[..., Any],
    generator: Any,
    /,
    *args: Any,
    **kwargs: Any,
) -> Any:
    if not serves(recorder):
        return original(generator, *args, **kwargs)
    recorder.wait_for_callbacks()
    with recorder.pause():
        # The real call checks the arguments, and shows the type that the script expects.
        real = None if served is _shuffle else original(generator, *args, **kwargs)
        if isinstance(real, np.ndarray) and not real.size:
            return real
        if served is None or isinstance(generator, random.SystemRandom):
            recorder.unserved(name)
            return original(generator, *args, **kwargs) if served is _shuffle else real
        # The probe seeds the global generators at each reset, so a state may come again after one.
        value = served(Stream(recorder, (generator.random(), recorder.resets)), *args, **kwargs)
    if isinstance(real, np.ndarray) and served not in (_choice, _permutation):
        real[...] = value
        return real
    converts = isinstance(real, (int, float, np.number)) and served is not _one_of
    return type(real)(value) if converts else value  # type: ignore[call-arg]


def _served_class(recorder: Recorder, base: Any) -> Any:
    """NumPy's generators are compiled, and so cannot be patched."""

    class AcceptsBase(type):
        def __instancecheck__(cls, instance: object) -> bool:
            return isinstance(instance, base)

    def deep_copy(generator: Any, memo: Any) -> Any:
        return served(copy.deepcopy(generator._bit_generator))

    served = AcceptsBase(base.__name__, (base,), {"__deepcopy__": deep_copy, "__module__": "numpy.random"})
    for name in dir(base):
        if not name.startswith("_") and name not in NOT_DRAWS:
            wrap(served, name, functools.partial(_serve, recorder, f"numpy.random's {name}", NUMPY.get(name)))
    return served


def serve_python_and_numpy(recorder: Recorder) -> None:
    for name in dir(random.Random):
        if not name.startswith("_") and name not in (*NOT_DRAWS, "getrandbits", "randbytes"):
            wrap(random.Random, name, functools.partial(_serve, recorder, f"random.{name}", PYTHON.get(name)))
            setattr(random, name, getattr(random._inst, name))

    numpy: Any = np.random
    generator, legacy = (_served_class(recorder, base) for base in (numpy.Generator, numpy.RandomState))
    shared = legacy(numpy.mtrand._rand._bit_generator)
    for name in dir(legacy):
        if not name.startswith("_") and hasattr(numpy, name):
            setattr(numpy, name, getattr(shared, name))
    numpy.sample = numpy.ranf = shared.random_sample
    numpy.Generator, numpy.RandomState, numpy.mtrand._rand = generator, legacy, shared

    def default_rng(original: Callable[..., Any], seed: Any = None) -> Any:
        return seed if type(seed) is generator else generator(original(seed).bit_generator)

    wrap(numpy, "default_rng", default_rng)
