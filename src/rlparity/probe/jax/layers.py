"""Taps the layers of Flax, in Linen and in NNX. The two give their layers the same attributes."""

import functools
import inspect
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp

from .. import layers
from ..hooks import wrap
from ..layers import Layer, whole
from ..recorder import Recorder
from .callbacks import callbacks_of
from .taps import WEIGHTS_SEEN, path_names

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

    def tapped(layer: Layer, inputs: Sequence[Any], compute: Callable[..., Sequence[Any]]) -> Sequence[Any]:
        return callbacks.call(
            layer, inputs, [(weight, whole(name)) for name, weight in named.items()], compute
        )

    callbacks = callbacks_of(recorder)
    if cls.__name__ == "Dropout":
        if (output := compute(input)) is input:
            return output
        if module.broadcast_dims:
            return callbacks.unserved("dropout along whole axes", output)
        return callbacks.dropout(input, module.rate)
    leaves = [(path_names(path), leaf) for path, leaf in jax.tree_util.tree_leaves_with_path(dict(weights))]
    recorder.devices.add(jax.default_backend())
    WEIGHTS_SEEN.update((path[-1], leaf.shape) for path, leaf in leaves)
    named = {_name(path): leaf for path, leaf in leaves}
    if cls.__name__ in DENSE:
        dtype, input = compute(input).dtype, input.astype(jnp.result_type(input, named["kernel"]))
        return callbacks.dense(
            layers.DENSE,
            input,
            [(named[name], whole(name)) for name in sorted(named, reverse=True)],
            lambda input, kernel: (
                input.astype(dtype) @ kernel.astype(dtype) + jnp.asarray(named.get("bias", 0), dtype)
            ),
        )
    if cls.__name__ in CELLS:
        state, structure = jax.tree.flatten(given["carry"])

        def step(input: Any, *state: Any) -> Sequence[Any]:
            carry, output = compute(input, carry=jax.tree.unflatten(structure, state[::-1]))
            return [output, *jax.tree.leaves(carry)[::-1]]

        # An LSTM's hidden state comes before its cell, as in the other frameworks.
        output, *state = tapped(Layer(CELLS[cls.__name__]), [input, *state[::-1]], step)
        return jax.tree.unflatten(structure, state[::-1]), output
    layer = _describe(cls.__name__, module, input, named, given)
    if layer.settings.get("momentum") is not None:
        named = {name: weight for name, weight in named.items() if name not in layers.STATISTICS}
    if named.keys() <= set(layers.STATISTICS):
        return compute(input)
    return tapped(layer, [input], lambda input: [compute(input)])[0]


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
