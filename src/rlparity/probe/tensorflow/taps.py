"""Taps TensorFlow itself: products with variables, the optimisers of `compat.v1`, and random numbers."""

import dataclasses
import functools
import inspect
import traceback
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.python.ops import gen_math_ops, gen_nn_ops, math_grad, ref_variable, resource_variable_ops

from .. import layers
from ..callbacks import DISTRIBUTIONS
from ..hooks import wrap
from ..layers import DENSE, Layer, tanh_around, whole
from ..products import AWAITS_A_BIAS, Products, flat_bias
from ..recorder import Recorder
from ..sites import Site, here
from .callbacks import TensorFlowCallbacks, callbacks_of

READ_FROM = "_rlparity_variable"  # an attribute of a tensor
UNNAMED = {"name": None}  # for an operation that is built more than once


def tap_tensorflow(recorder: Recorder, _: Any) -> None:
    def without_xla(original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        """XLA cannot call back into Python. The function is still traced, and runs as a graph."""
        if not recorder.job["compiles"] and kwargs.pop("jit_compile", None):
            recorder.turn_off("jit_compile")
        return original(*args, **kwargs)

    wrap(tf, "function", without_xla)
    callbacks = callbacks_of(recorder)
    callbacks.sessions.install()
    if recorder.job["origins"]:
        recorder.run_eagerly.append(tf.config.run_functions_eagerly)
        wrap(type(tf.function(lambda: None)), "__call__", _with_tensors)
    _serve_random_numbers(callbacks)
    if recorder.job["compiles"]:
        return
    _Operations(callbacks).install()
    tap_optimiser(callbacks, tf.compat.v1.train.Optimizer)
    if recorder.squashed_size:
        _tap_squashing(callbacks)


def _with_tensors(original: Callable[..., Any], function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """A traced function gets tensors in place of NumPy's arrays, and may count on that when run eagerly."""
    args, kwargs = tf.nest.map_structure(
        lambda leaf: tf.constant(leaf) if isinstance(leaf, np.ndarray) else leaf, (args, kwargs)
    )
    return original(function, *args, **kwargs)


def _variable_of(value: Any) -> Any:
    return value if isinstance(value, tf.Variable) else getattr(value, READ_FROM, None)


def _is_in_a_gradient() -> bool:
    """Gradients are made of products with variables too."""
    return any(frame.f_code.co_filename == math_grad.__file__ for frame, _ in traceback.walk_stack(None))


class _Operations:
    def __init__(self, callbacks: TensorFlowCallbacks) -> None:
        self._callbacks, self._products = callbacks, Products(callbacks, self._tap_sums)
        self._made_at: dict[int, Site] = {}

    def install(self) -> None:
        for cls in (resource_variable_ops.BaseResourceVariable, ref_variable.RefVariable):
            wrap(cls, "__init__", self._note_site)
            wrap(cls, "value", _note_variable)
        for name in ("mat_mul", "batch_mat_mul_v2"):
            wrap(gen_math_ops, name, self._matrix_product)
        wrap(gen_nn_ops, "conv2d", self._convolution)

    def _tap_sums(self) -> None:
        for module, name in ((gen_math_ops, "add"), (gen_math_ops, "add_v2"), (gen_nn_ops, "bias_add")):
            wrap(module, name, self._sum)
        for module in (tf, tf.math, tf.compat.v1, tf.compat.v1.math):
            wrap(module, "add", self._sum)

    def _note_site(self, original: Callable[..., None], variable: Any, /, *args: Any, **kwargs: Any) -> None:
        self._made_at[id(variable)] = here()
        original(variable, *args, **kwargs)

    def _product(
        self, layer: Layer, input: Any, variable: Any, kernel: Any, compute: Callable[..., Any]
    ) -> Any:
        self._callbacks.recorder.devices.add(self._callbacks.device(variable))
        made_at = self._made_at.get(id(variable), ())
        layer = dataclasses.replace(
            layer, identity=id(variable), made_at=made_at, frozen=not variable.trainable
        )
        input, kernel = tf.convert_to_tensor(input, kernel.dtype.base_dtype), tf.convert_to_tensor(kernel)
        return self._products.product(layer, input, (kernel, whole("kernel")), compute)

    def _matrix_product(self, original: Callable[..., Any], /, *args: Any, **options: Any) -> Any:
        variable = _variable_of(args[1]) if len(args) == 2 and not self._callbacks.recorder.paused else None
        is_plain = variable is not None and not (options.get("transpose_a") or options.get("adj_x"))
        if not is_plain or args[1].shape.rank != 2 or _is_in_a_gradient():
            return original(*args, **options)
        input, kernel = args
        if options.pop("transpose_b", False) or options.pop("adj_y", False):
            self._callbacks.layouts[id(variable)] = lambda array: {"kernel": array.T}
            kernel = tf.transpose(kernel)
        return self._product(DENSE, input, variable, kernel, functools.partial(original, **options | UNNAMED))

    def _convolution(self, original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        options = dict(inspect.signature(original).bind(*args, **kwargs).arguments)
        input, kernel = options.pop("input"), options.pop("filter")
        is_plain = options.get("data_format", "NHWC") == "NHWC" and options["padding"] != "EXPLICIT"
        if self._callbacks.recorder.paused or not is_plain or _variable_of(kernel) is None:
            return original(*args, **kwargs)
        layer = layers.convolution(
            tuple(input.shape[1:3]),
            tuple(kernel.shape[:2]),
            options["strides"][1:3],
            options["padding"],
            (options.get("dilations") or [1] * 4)[1:3],
        )
        return self._product(
            layer, input, _variable_of(kernel), kernel, functools.partial(original, **options | UNNAMED)
        )

    def _sum(self, original: Callable[..., Any], /, *args: Any, **options: Any) -> Any:
        def is_variable(bias: Any) -> bool:
            if (variable := _variable_of(bias)) is not None:
                self._callbacks.layouts[id(variable)] = flat_bias
            return variable is not None

        if len(args) != 2 or not any(hasattr(operand, AWAITS_A_BIAS) for operand in args):
            return original(*args, **options)
        return self._products.sum(args, is_variable, functools.partial(original, **options | UNNAMED))


def _note_variable(original: Callable[..., Any], variable: Any, /) -> Any:
    tensor = original(variable)
    setattr(tensor, READ_FROM, variable)
    return tensor


def tap_optimiser(callbacks: TensorFlowCallbacks, cls: Any) -> None:
    made_at: dict[int, Site] = {}

    def note_site(original: Callable[..., None], made: Any, /, *args: Any, **kwargs: Any) -> None:
        made_at[id(made)] = here()
        original(made, *args, **kwargs)

    def apply(
        original: Callable[..., Any], made: Any, /, grads_and_vars: Any, *args: Any, **kwargs: Any
    ) -> Any:
        pairs = list(grads_and_vars)
        variables = [variable for _, variable in pairs]
        return callbacks.step(
            [gradient for gradient, _ in pairs],
            variables,
            made_at.get(id(made), ()),
            lambda variable: variable.read_value(),
            lambda gradients: original(made, list(zip(gradients, variables, strict=True)), *args, **kwargs),
        )

    wrap(cls, "__init__", note_site)
    wrap(cls, "apply_gradients", apply)


def _tap_squashing(callbacks: TensorFlowCallbacks) -> None:
    recorder = callbacks.recorder

    def rounded(kind: str, values: Any, input: Any) -> Any:
        site = callbacks.site()
        return callbacks.on_host(
            lambda *own: [recorder.last_digits(kind, own[0], own[1], site())], [values, input], [0]
        )[0]

    def tanh(original: Callable[..., Any], x: Any, name: Any = None) -> Any:
        if not recorder.is_squashed(getattr(x, "shape", ())):
            return original(x, name)
        return tanh_around(rounded("tanh", original(x, name), x), x - tf.stop_gradient(x))

    def log(original: Callable[..., Any], x: Any, name: Any = None) -> Any:
        if recorder.is_squashed(getattr(x, "shape", ())):
            x = rounded("log", x, x) + (x - tf.stop_gradient(x))
        return original(x, name)

    old = tf.compat.v1
    for module in (tf, tf.math, tf.nn, old, old.math, old.nn):
        wrap(module, "tanh", tanh)
    for module in (tf.math, old, old.math):
        wrap(module, "log", log)


def _serve_random_numbers(callbacks: TensorFlowCallbacks) -> None:
    old = tf.compat.v1
    for holder in dict.fromkeys(
        [tf.random, tf.random.Generator, tf.compat.v2.random, old.random, old, tf.nn, old.nn]
    ):
        for name, served in DISTRIBUTIONS.items():
            for full in filter(
                functools.partial(hasattr, holder), (name, f"stateless_{name}", f"random_{name}")
            ):
                wrap(holder, full, functools.partial(callbacks.serve, f"TensorFlow's {full}", served))
