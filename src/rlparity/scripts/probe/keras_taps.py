"""Taps Keras 3 on TensorFlow, eager and under `tf.function`: dense layers, optimisers and random numbers."""

import functools
import inspect
import random
import zlib
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from .hooks import wrap
from .randomness import Stream, serves
from .recorder import DenseCall, Recorder
from .sites import Site, Traced, here, users_frames
from .storage import Array, sketch


def _site() -> Callable[[], Site]:
    if tf.executing_eagerly():
        return here
    # An operation's traceback leads back from the code that AutoGraph generated to the user's lines.
    return Traced(users_frames((frame.filename, frame.lineno) for frame in tf.constant(0).op.traceback))


def _host(function: Callable[..., Sequence[Any]], inputs: Sequence[Any], like: Sequence[Any]) -> list[Any]:
    """Calls `function` when the graph runs. Its results take the types and shapes of `like`."""

    def widened(tensor: Any) -> Any:
        return tf.float32 if tensor.dtype.is_floating and tensor.dtype.size < 4 else tensor.dtype

    def typed(*arrays: Array) -> list[Array]:
        return [
            np.asarray(result, dtype.as_numpy_dtype)
            for result, dtype in zip(function(*arrays), dtypes, strict=True)
        ]

    dtypes = [widened(tensor) for tensor in like]
    inputs = [tf.cast(tensor, widened(tensor)) for tensor in map(tf.convert_to_tensor, inputs)]
    if tf.executing_eagerly():
        results = typed(*(tensor.numpy() for tensor in inputs))
    else:
        results = tf.nest.flatten(tf.numpy_function(lambda *arrays: typed(*arrays), inputs, dtypes))
    return [
        tf.ensure_shape(tf.cast(tf.reshape(result, tf.shape(tensor)), tensor.dtype), tensor.shape)
        for result, tensor in zip(results, like, strict=True)
    ]


def _rows(array: Array) -> Array:
    return array.reshape(-1, array.shape[-1])


def _chosen(swapped: Sequence[Array | None], own: Sequence[Array]) -> list[Array]:
    return [mine if new is None else new for new, mine in zip(swapped, own, strict=True)]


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

    def dropout(original: Callable[..., Any], layer: Any, inputs: Any, training: bool = False) -> Any:
        if training and layer.rate:
            _note_unserved(recorder, "dropout")
        return original(layer, inputs, training)

    wrap(keras.layers.Dense, "__init__", note_site)
    wrap(keras.optimizers.Optimizer, "__init__", note_site)
    wrap(keras.layers.Dense, "call", functools.partial(_dense, recorder, made_at))
    wrap(keras.optimizers.Optimizer, "apply", functools.partial(_apply, recorder, made_at))
    wrap(keras.Model, "fit", fit)
    wrap(keras.layers.Dropout, "call", dropout)
    _serve(recorder, keras.random, "keras.random", KERAS)


def _dense(
    recorder: Recorder,
    made_at: dict[int, Site],
    original: Callable[..., Any],
    layer: Any,
    inputs: Any,
    training: Any = None,
) -> Any:
    if recorder.paused:
        return original(layer, inputs)
    forward_site = _site()

    def observe(input: Array, output: Array, *weights: Array) -> list[Any]:
        if not output.size:
            return [-1, output]
        sketches = np.concatenate([sketch(tensor) for tensor in weights])
        call = DenseCall(
            _rows(input),
            _rows(output),
            sketches,
            layer.compute_dtype,
            forward_site(),
            id(layer),
            made_at.get(id(layer), ()),
        )
        index, swapped = recorder.dense(call)
        return [index, output if swapped is None else swapped]

    @tf.custom_gradient  # type: ignore[untyped-decorator]
    def tapped(input: Any, kernel: Any, *bias: Any) -> tuple[Any, Any]:
        output = tf.matmul(input, kernel) if input.shape.rank == 2 else tf.tensordot(input, kernel, 1)
        output = output + bias[0] if bias else output
        index, output = _host(observe, [input, output, kernel, *bias], [tf.constant(0), output])

        def backward(gradient: Any) -> list[Any]:
            backward_site = _site()

            def observe_gradient(
                index: Array, gradient: Array, input: Array, kernel: Array
            ) -> Sequence[Array]:
                own = [_rows(gradient), _rows(input), kernel]
                return recorder.backward(int(index), own[0], own[1], kernel, backward_site()) or own

            gradient = tf.convert_to_tensor(gradient)
            used = _host(observe_gradient, [index, gradient, input, kernel], [gradient, input, kernel])
            rows = tf.reshape(used[0], [-1, kernel.shape[1]])
            return [
                tf.reshape(tf.matmul(rows, used[2], transpose_b=True), tf.shape(input)),
                tf.matmul(tf.reshape(used[1], [-1, kernel.shape[0]]), rows, transpose_a=True),
                *(tf.reduce_sum(rows, 0) for _ in bias),
            ]

        return output, backward

    tensors = [
        tf.convert_to_tensor(tensor) for tensor in (inputs, layer.kernel, layer.bias) if tensor is not None
    ]
    output = tapped(*(tf.cast(tensor, layer.compute_dtype) for tensor in tensors))
    return output if layer.activation is None else layer.activation(output)


def _apply(
    recorder: Recorder,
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
    variables, count, site = [everything[position] for position in stepped], len(stepped), _site()

    def before(*arrays: Array) -> list[Any]:
        step, gradients = recorder.begin_step([np.array(array) for array in arrays[:count]])
        return [step, *_chosen([*gradients, *recorder.weights_before(step, arrays[count:])], arrays)]

    def after(step: Array, *arrays: Array) -> list[Array]:
        old, new, identities = arrays[:count], arrays[count:], [id(variable) for variable in variables]
        swapped = recorder.end_step(int(step), old, new, identities, site(), made_at.get(id(optimiser), ()))
        recorder.stop_if_done()
        return _chosen(swapped, new)

    def assign(values: Sequence[Any]) -> None:
        for variable, value in zip(variables, values, strict=True) if recorder.swaps else ():
            variable.assign(value)

    tensors = [
        tf.convert_to_tensor(tensor) for tensor in (*(grads[position] for position in stepped), *variables)
    ]
    step, *used = _host(before, tensors, [tf.constant(0), *tensors])
    assign(used[count:])
    gradients = dict(zip(stepped, used, strict=False))
    result = original(optimiser, [gradients.get(position) for position in range(len(grads))], everything)
    new = [tf.convert_to_tensor(variable) for variable in variables]
    assign(_host(after, [step, *used[count:], *new], new))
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
        return original(*args, **{name: value for name, value in kwargs.items() if name != "jit_compile"})

    wrap(tf, "function", without_xla)
    _serve(recorder, tf.random, "tf.random", TENSORFLOW)
    _serve(recorder, tf.random.Generator, "tf.random.Generator", KERAS)


def _serve(recorder: Recorder, owner: Any, title: str, table: dict[str, Any]) -> None:
    def serve(name: str, original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        real = original(*args, **kwargs)
        if not serves(recorder):
            return real
        if name not in table:
            _note_unserved(recorder, f"{title}.{name}")
            return real
        given = inspect.signature(original).bind(*args, **kwargs).arguments
        named = {
            key: given[key] for key in inspect.signature(table[name]).parameters if given.get(key) is not None
        }
        site = _site()

        def draw(real: Array, *parameters: Array) -> list[Any]:
            # TensorFlow shows no state. The real values stand for it, unless they may repeat by chance.
            state = zlib.crc32(real.tobytes()), zlib.adler32(real.tobytes())
            stream = Stream(recorder, state if len(np.unique(real)) > 2 else "", site())
            return [table[name](stream, np.asarray(real), **dict(zip(named, parameters, strict=True)))]

        # A mean and a deviation may carry gradients, so they are applied in the graph.
        mean, deviation = named.pop("mean", 0), named.pop("stddev", 1)
        values = tf.stop_gradient(_host(draw, [real, *named.values()], [real])[0])
        return values * tf.cast(deviation, real.dtype) + tf.cast(mean, real.dtype)

    for name in (*table, *UNSERVED):
        wrap(owner, name, functools.partial(serve, name))


def _note_unserved(recorder: Recorder, function: str) -> None:
    site = _site()

    def note() -> list[int]:
        recorder.unserved(function, site())
        return [0]

    _host(note, [], [tf.constant(0)])
