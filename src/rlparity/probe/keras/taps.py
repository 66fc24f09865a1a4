"""Taps Keras: its layers, its optimisers and its random numbers."""

import functools
import importlib
import random
import sys
from collections.abc import Callable
from typing import Any

from ..callbacks import DISTRIBUTIONS, Callbacks
from ..hooks import wrap
from ..recorder import Recorder
from ..sites import Site, here
from .layers import Layers


def _callbacks(recorder: Recorder, framework: str) -> Callbacks:
    module = importlib.import_module(f"..{framework}.callbacks", __package__)
    callbacks: Callbacks = module.callbacks_of(recorder)
    return callbacks


def _unshuffled(original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Shuffling would part a batch's rows from those that its targets were computed for."""
    return original(*args, **kwargs | {"shuffle": False})


def tap_keras(recorder: Recorder, keras: Any) -> None:
    if (backend := keras.backend.backend()) not in ("tensorflow", "torch", "jax"):
        return
    random.seed(0)  # Keras's initialisers take their seeds from here, and a script may set none
    callbacks, made_at = _callbacks(recorder, backend), dict[int, Site]()

    def note_site(original: Callable[..., None], made: Any, /, *args: Any, **kwargs: Any) -> None:
        made_at[id(made)] = here()
        original(made, *args, **kwargs)

    def as_tensor(value: Any) -> Any:
        return keras.ops.convert_to_tensor(value.value if isinstance(value, keras.Variable) else value)

    def apply(original: Callable[..., Any], made: Any, /, grads: Any, trainable_variables: Any = None) -> Any:
        variables = made._trainable_variables if trainable_variables is None else list(trainable_variables)
        if not made.built:  # it makes variables of its own, which are no part of the step
            made.build(variables)
            made.built = True
        return callbacks.step(
            grads,
            variables,
            made_at.get(id(made), ()),
            as_tensor,
            lambda gradients: original(made, gradients, variables),
            made.variables,
        )

    def for_shapes_only(original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        with recorder.pause():
            return original(*args, **kwargs)

    wrap(keras.Model, "fit", _unshuffled)
    for name, served in DISTRIBUTIONS.items():
        if hasattr(keras.random, name):
            wrap(keras.random, name, functools.partial(callbacks.serve, f"keras.random.{name}", served))
    if recorder.job["compiles"]:
        return
    Layers(callbacks, as_tensor, keras.ops.matmul).install(keras)
    wrap(sys.modules["keras.src.backend"], "compute_output_spec", for_shapes_only)
    wrap(keras.optimizers.Optimizer, "__init__", note_site)
    wrap(keras.optimizers.Optimizer, "apply", apply)


def tap_tf_keras(recorder: Recorder, keras: Any) -> None:
    import tensorflow as tf

    from ..tensorflow.callbacks import callbacks_of
    from ..tensorflow.taps import tap_optimiser

    random.seed(0)
    for model in (keras.Model, sys.modules["tf_keras.src.engine.training_v1"].Model):
        wrap(model, "fit", _unshuffled)
    if not recorder.job["compiles"]:
        Layers(callbacks_of(recorder), tf.convert_to_tensor, tf.matmul).install(keras)
        for cls in (keras.optimizers.Optimizer, keras.optimizers.legacy.Optimizer):
            tap_optimiser(callbacks_of(recorder), cls)
