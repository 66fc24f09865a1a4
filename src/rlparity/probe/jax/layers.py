"""Taps the layers of Flax, in Linen and in NNX. The two give their layers the same attributes."""

import functools
import inspect
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from .. import layers
from ..hooks import wrap
from ..layers import Layer
from ..randomness import Stream
from ..recorder import Recorder
from ..sites import Traced, here
from ..storage import Array
from .taps import WEIGHTS_SEEN, note_unserved, on_host, path_names

# By the name of the class that defines `__call__`. A subclass with its own may compute anything.
DENSE, CONVOLUTIONS = ("Dense", "Linear"), ("_Conv", "Conv")
CELLS = {"GRUCell": "GRU", "LSTMCell": "LSTM", "OptimizedLSTMCell": "LSTM"}
UNDERSTOOD = (*DENSE, *CONVOLUTIONS, *CELLS, "LayerNorm", "BatchNorm", "Embed", "Dropout")
NAMES = {"scale": "gain", "embedding": "table", "mean": layers.STATISTICS[0], "var": layers.STATISTICS[1]}


def tap_linen(recorder: Recorder, linen: Any) -> None:
    def intercept(method: Callable[..., Any], args: Any, kwargs: Any, context: Any) -> Any:
        module = context.module
        if context.method_name != "__call__" or recorder.paused or module.scope is None:
            return method(*args, **kwargs)
        if module.is_initializing():
            with recorder.pause():
                return method(*args, **kwargs)
        variables = linen.meta.unbox(module.variables)
        weights = {**variables.get("params", {}), **variables.get("batch_stats", {})}
        return _call(recorder, module, weights, method, args, kwargs)

    # It stays open for the rest of the process.
    linen.rlparity_interceptor = linen.intercept_methods(intercept)
    linen.rlparity_interceptor.__enter__()


def tap_nnx(recorder: Recorder, nnx: Any) -> None:
    def weights_of(module: Any) -> dict[str, Any]:
        return {
            name: weights_of(value) if isinstance(value, nnx.Module) else value[...]
            for name, value in vars(module).items()
            if isinstance(value, (nnx.Param, nnx.BatchStat, nnx.Linear))
        }

    def call(original: Callable[..., Any], module: Any, /, *args: Any, **kwargs: Any) -> Any:
        if recorder.paused:
            return original(module, *args, **kwargs)
        return _call(recorder, module, weights_of(module), functools.partial(original, module), args, kwargs)

    for cls in {cls for cls in vars(nnx).values() if isinstance(cls, type) and issubclass(cls, nnx.Module)}:
        if "__call__" in vars(cls):
            wrap(cls, "__call__", call)


def _call(
    recorder: Recorder,
    module: Any,
    weights: Mapping[str, Any],
    method: Callable[..., Any],
    args: Any,
    kwargs: Any,
) -> Any:
    cls = next(base for base in type(module).__mro__ if "__call__" in vars(base))
    built_in = cls.__module__.startswith("flax.")
    if not (built_in and cls.__name__ in UNDERSTOOD and getattr(module, "shared_weights", True)):
        shapes = [value.shape for value in weights.values() if hasattr(value, "shape")]
        recorder.other_layer(type(module).__name__, shapes, built_in)
        return method(*args, **kwargs)
    signature = inspect.signature(vars(cls)["__call__"])
    given = dict(list(signature.bind(module, *args, **kwargs).arguments.items())[1:])
    name = "x" if "x" in given else "inputs"
    input = jnp.asarray(given.pop(name))

    def compute(input: Any, **replaced: Any) -> Any:
        with recorder.pause():
            return method(**given | {name: input} | replaced)

    if cls.__name__ == "Dropout":
        return _dropout(recorder, module, input, compute(input))
    leaves = [(path_names(path), leaf) for path, leaf in jax.tree_util.tree_leaves_with_path(dict(weights))]
    recorder.devices.add(jax.default_backend())
    WEIGHTS_SEEN.update((path[-1], leaf.shape) for path, leaf in leaves)
    named = {_name(path): leaf for path, leaf in leaves}
    if cls.__name__ in DENSE:
        return _tap_dense(recorder, input, named, compute(input))
    if cls.__name__ in CELLS:
        state, structure = jax.tree.flatten(given["carry"])

        def step(input: Any, *state: Any) -> Sequence[Any]:
            carry, output = compute(input, carry=jax.tree.unflatten(structure, state[::-1]))
            return [output, *jax.tree.leaves(carry)[::-1]]

        # An LSTM's hidden state comes before its cell, as in the other frameworks.
        output, *state = _tap(recorder, Layer(CELLS[cls.__name__]), [input, *state[::-1]], named, step)
        return jax.tree.unflatten(structure, state[::-1]), output
    layer = _describe(cls.__name__, module, input, named, given)
    if layer.settings.get("momentum") is not None:
        named = {name: weight for name, weight in named.items() if name not in layers.STATISTICS}
    if named.keys() <= set(layers.STATISTICS):
        return compute(input)
    return _tap(recorder, layer, [input], named, lambda input: [compute(input)])[0]


def _name(path: Sequence[str]) -> str:
    if gate := re.fullmatch("([ih])([rznifgo])_?", path[0]):
        return layers.gate_name(f"{'input' if gate[1] == 'i' else 'recurrent'} {path[1]}", gate[2])
    return NAMES.get(path[0], " ".join(path))


def _describe(
    cls: str, module: Any, input: Any, weights: Mapping[str, Any], given: Mapping[str, Any]
) -> Layer:
    if cls in CONVOLUTIONS:
        kernel = weights["kernel"].shape[:-2]
        size = input.shape[-1 - len(kernel) : -1]
        return layers.convolution(size, kernel, module.strides, module.padding, module.kernel_dilation)
    if cls == "BatchNorm":
        running = given.get("use_running_average")
        running = module.use_running_average if running is None else running
        return layers.batch_norm(input.ndim, module.epsilon, None if running else 1 - module.momentum)
    return layers.embedding(input.ndim) if cls == "Embed" else layers.layer_norm(input.ndim, module.epsilon)


def _dropout(recorder: Recorder, module: Any, input: Any, output: Any) -> Any:
    if output is input:
        return output
    if module.broadcast_dims:
        note_unserved(recorder, "dropout along whole axes")
        return output
    site, rate = Traced(here()), module.rate

    def draw(like: Array) -> list[Array]:
        return [Stream(recorder, "", site()).kept(rate, like.shape)]

    # Under `vmap`, rows get a mask each, and stacked networks share one as separate networks would.
    return input * on_host(draw, [input], [0], [0] * (input.ndim == 1))[0]


@jax.custom_jvp
def _replaced(own: Any, new: Any) -> Any:
    """Gives `new`, through which every derivative still reaches `own`."""
    return new


_replaced.defjvp(lambda values, tangents: (_replaced(*values), tangents[0]))


def _watched(recorder: Recorder, layer: Layer, index: Any, output: Any) -> Any:
    def backward(index: Any, gradient: Any) -> tuple[Any, ...]:
        site = Traced(here())

        def observe(index: Array, gradient: Array) -> list[Array]:
            return [recorder.backward(int(index), layer, gradient, site())]

        return None, _replaced(gradient, on_host(observe, [index, gradient], [1], [1])[0])

    if not recorder.watches_gradients:
        return output
    watched = jax.custom_vjp(lambda index, output: output)
    watched.defvjp(lambda index, output: (output, index), backward)
    return watched(index, output)


def _tap(
    recorder: Recorder,
    layer: Layer,
    inputs: Sequence[Any],
    weights: Mapping[str, Any],
    compute: Callable[..., Sequence[Any]],
) -> list[Any]:
    site, count = Traced(here()), len(inputs)

    def begin(_: Array, *arrays: Array) -> list[Any]:
        index, swapped = recorder.begin_call(layer, arrays[:count])
        return [index, *swapped]

    # A weight goes along, so that stacked networks are called one by one.
    values = [np.int32(-1), *inputs, next(iter(weights.values())).ravel()[0]]
    index, *swapped = on_host(begin, values, range(1 + count), range(1, 1 + count))
    outputs = compute(*map(_replaced, inputs, swapped))
    dtype, positions = str(outputs[0].dtype), range(1, 1 + len(outputs))

    def end(index: Array, *arrays: Array) -> list[Array]:
        named = dict(zip(weights, arrays[len(positions) :], strict=True))
        return recorder.end_call(int(index), layer, arrays[: len(positions)], named, dtype, site())

    swapped = on_host(end, [index, *outputs, *weights.values()], positions, positions)
    output, *state = map(_replaced, outputs, swapped)
    return [_watched(recorder, layer, index, output), *state]


def _tap_dense(recorder: Recorder, input: Any, weights: Mapping[str, Any], output: Any) -> Any:
    """It is the commonest layer, and so makes do with one call to the host."""
    site, dtype = Traced(here()), str(output.dtype)
    names = sorted(weights, reverse=True)  # the kernel first
    returned = range(4 if recorder.takes_operands else 2)

    def observe(_: Array, output: Array, input: Array, *tensors: Array) -> Sequence[Any]:
        named = dict(zip(names, tensors, strict=True))
        return recorder.dense_call(layers.DENSE, input, output, named, dtype, site())[: len(returned)]

    input = input.astype(jnp.result_type(input, weights["kernel"]))
    values = [np.int32(-1), output, input, *(weights[name] for name in names)]
    index, swapped, *operands = on_host(observe, values, returned, (1, 2))
    if operands:
        input, kernel = map(_replaced, (input, weights["kernel"]), operands)
        output = (input @ kernel + weights.get("bias", 0)).astype(output.dtype)
    return _watched(recorder, layers.DENSE, index, _replaced(output, swapped))
