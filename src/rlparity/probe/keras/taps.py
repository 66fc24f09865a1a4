"""Taps Keras 3 on TensorFlow, eager and under `tf.function`: layers, optimisers and random numbers."""

import functools
import inspect
import random
import zlib
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from ..hooks import wrap
from ..layers import Tensors, tanh_around
from ..randomness import Stream, serves
from ..recorder import Recorder
from ..sites import Site, here
from ..storage import Array
from .host import note_unserved, on_host, site_of_operation
from .layers import Layers


def tap_keras(recorder: Recorder, keras: Any) -> None:
    if not hasattr(keras, "ops") or keras.backend.backend() != "tensorflow":
        return
    random.seed(0)  # Keras's initialisers take their seeds from here, and a script may set none
    made_at: dict[int, Site] = {}

    def note_site(original: Callable[..., None], made: Any, /, *args: Any, **kwargs: Any) -> None:
        made_at[id(made)] = here()
        original(made, *args, **kwargs)

    def fit(original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        """Shuffling would part a batch's rows from those that its targets were computed for."""
        return original(*args, **kwargs | {"shuffle": False})

    wrap(keras.Model, "fit", fit)
    _serve(recorder, keras.random, "keras.random", KERAS)
    if recorder.job["compiles"]:
        return
    layers = Layers(recorder)
    layers.install(keras)
    wrap(keras.optimizers.Optimizer, "__init__", note_site)
    wrap(keras.optimizers.Optimizer, "apply", functools.partial(_apply, recorder, layers, made_at))


def _apply(
    recorder: Recorder,
    layers: Layers,
    made_at: dict[int, Site],
    original: Callable[..., Any],
    optimiser: Any,
    grads: Any,
    trainable_variables: Any = None,
) -> Any:
    everything = optimiser._trainable_variables if trainable_variables is None else list(trainable_variables)
    stepped = [position for position, gradient in enumerate(grads) if gradient is not None]
    if recorder.paused or not stepped:
        return original(optimiser, grads, trainable_variables)
    variables, count, site = [everything[position] for position in stepped], len(stepped), site_of_operation()

    split = Tensors([layers.layouts.get(id(variable)) for variable in variables])

    def before(*arrays: Array) -> list[Any]:
        given, old = arrays[:count], arrays[count:]
        step, swapped = recorder.begin_step(split.split(given))
        old_swapped = recorder.weights_before(step, split.split(old))
        return [step, *split.joined(given, swapped), *split.joined(old, old_swapped)]

    def after(step: Array, *arrays: Array) -> list[Array]:
        new, sites = arrays[count:], (site(), made_at.get(id(optimiser), ()))
        weights = split.split(arrays[:count]), split.split(new)
        swapped = recorder.end_step(int(step), *weights, split.identities(variables, new), *sites)
        recorder.stop_if_done()
        return split.joined(new, swapped)

    def assign(values: Sequence[Any]) -> None:
        for variable, value in zip(variables, values, strict=True) if recorder.swaps else ():
            variable.assign(value)

    tensors = [
        tf.convert_to_tensor(tensor) for tensor in (*(grads[position] for position in stepped), *variables)
    ]
    step, *used = on_host(before, tensors, [tf.constant(0), *tensors])
    assign(used[count:])
    gradients = dict(zip(stepped, used, strict=False))
    result = original(optimiser, [gradients.get(position) for position in range(len(grads))], everything)
    new = [tf.convert_to_tensor(variable) for variable in variables]
    assign(on_host(after, [step, *used[count:], *new], new))
    return result


def _uniform(stream: Stream, real: Array, minval: Any = 0, maxval: Any = 1) -> Any:
    return (stream.integers if real.dtype.kind == "i" else stream.uniform)(minval, maxval, real.shape)


def _normal(stream: Stream, real: Array, mean: Any = 0.0, stddev: Any = 1.0) -> Any:
    return stream.normal(mean, stddev, real.shape)


def _categorical(stream: Stream, real: Array, logits: Array) -> Any:
    return stream.categories(np.exp(logits - logits.max(axis=-1, keepdims=True)), real.shape[-1])


# Each takes the stream, the real result, and those of the call's arguments that it names.
KERAS: dict[str, Any] = {
    "normal": _normal,
    "uniform": _uniform,
    "randint": _uniform,
    "categorical": _categorical,
}
TENSORFLOW = KERAS | {f"stateless_{name}": KERAS[name] for name in ("normal", "uniform", "categorical")}
UNSERVED = ("truncated_normal", "shuffle", "gamma", "beta", "binomial", "poisson", "dropout")


def tap_tensorflow(recorder: Recorder, _: Any) -> None:
    def without_xla(original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        """XLA cannot call back into Python. The function is still traced, and runs as a graph."""
        if not recorder.job["compiles"] and kwargs.pop("jit_compile", None):
            recorder.turn_off("jit_compile")
        return original(*args, **kwargs)

    wrap(tf, "function", without_xla)
    if recorder.job["origins"]:
        recorder.run_eagerly.append(tf.config.run_functions_eagerly)
        wrap(type(tf.function(lambda: None)), "__call__", _with_tensors)
    _serve(recorder, tf.random, "tf.random", TENSORFLOW)
    _serve(recorder, tf.random.Generator, "tf.random.Generator", KERAS)
    if recorder.squashed_size:
        _tap_squashing(recorder)


def _with_tensors(original: Callable[..., Any], function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """A traced function gets tensors in place of NumPy's arrays, and may count on that when run eagerly."""
    args, kwargs = tf.nest.map_structure(
        lambda leaf: tf.constant(leaf) if isinstance(leaf, np.ndarray) else leaf, (args, kwargs)
    )
    return original(function, *args, **kwargs)


def _tap_squashing(recorder: Recorder) -> None:
    def rounded(kind: str, values: Any, input: Any) -> Any:
        site = site_of_operation()
        return tf.stop_gradient(
            on_host(
                lambda *own: [recorder.last_digits(kind, own[0], own[1], site())], [values, input], [values]
            )[0]
        )

    def tanh(original: Callable[..., Any], x: Any, name: Any = None) -> Any:
        if not recorder.is_squashed(getattr(x, "shape", ())):
            return original(x, name)
        return tanh_around(rounded("tanh", original(x, name), x), x - tf.stop_gradient(x))

    def log(original: Callable[..., Any], x: Any, name: Any = None) -> Any:
        if recorder.is_squashed(getattr(x, "shape", ())):
            x = rounded("log", x, x) + (x - tf.stop_gradient(x))
        return original(x, name)

    for module in (tf, tf.math, tf.nn):
        wrap(module, "tanh", tanh)
    wrap(tf.math, "log", log)


def _serve(recorder: Recorder, owner: Any, title: str, table: dict[str, Any]) -> None:
    def serve(name: str, original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        real = original(*args, **kwargs)
        if not serves(recorder):
            return real
        if name not in table:
            note_unserved(recorder, f"{title}.{name}")
            return real
        given = inspect.signature(original).bind(*args, **kwargs).arguments
        named = {
            key: given[key] for key in inspect.signature(table[name]).parameters if given.get(key) is not None
        }
        site = site_of_operation()

        def draw(real: Array, *parameters: Array) -> list[Any]:
            # TensorFlow shows no state. The real values stand for it, unless they may repeat by chance.
            state = zlib.crc32(real.tobytes()), zlib.adler32(real.tobytes())
            stream = Stream(recorder, state if len(np.unique(real)) > 2 else "", site())
            return [table[name](stream, np.asarray(real), **dict(zip(named, parameters, strict=True)))]

        # A mean and a deviation may carry gradients, so they are applied in the graph.
        mean, deviation = named.pop("mean", 0), named.pop("stddev", 1)
        values = tf.stop_gradient(on_host(draw, [real, *named.values()], [real])[0])
        return values * tf.cast(deviation, real.dtype) + tf.cast(mean, real.dtype)

    # The tables serve several owners, of which none has every name. A script can call only those that exist.
    for name in (*table, *UNSERVED):
        if hasattr(owner, name):
            wrap(owner, name, functools.partial(serve, name))
