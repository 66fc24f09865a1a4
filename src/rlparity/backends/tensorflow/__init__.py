"""What the TensorFlow learners share."""

from collections.abc import Mapping
from typing import Any

import keras
import numpy as np
import tensorflow as tf


class ReferenceAdam(keras.optimizers.Adam):  # type: ignore[misc]
    """Keras's Adam, made to take the step of the Adam paper's Algorithm 1, as torch does.

    Keras divides by sqrt(v) + epsilon and folds the bias correction into the step size, so its
    epsilon counts 1 / sqrt(1 - beta_2^t) times: 32 times on the first update. Scaling epsilon by
    that root before each step cancels this exactly.
    """

    def __init__(self, learning_rate: Any, dtype: str) -> None:
        """`learning_rate` is a number or a schedule."""
        # Keras would round a Python float to float32 even for float64 weights; a typed value is kept.
        typed = np.dtype(dtype).type
        rate = learning_rate if callable(learning_rate) else lambda: tf.constant(learning_rate, dtype)
        super().__init__(rate, beta_1=typed(0.9), beta_2=typed(0.999))

    def update_step(self, gradient: tf.Tensor, variable: tf.Variable, learning_rate: tf.Tensor) -> None:
        step = tf.cast(self.iterations + 1, variable.dtype)
        self.epsilon = 1e-8 * tf.sqrt(1 - tf.pow(self.beta_2, step))
        super().update_step(gradient, variable, learning_rate)


def mlp(
    sizes: tuple[int, ...], output: str | None, dtype: str, rng: np.random.Generator, hidden: str = "relu"
) -> keras.Model:
    activations = [hidden] * (len(sizes) - 2) + [output]
    layers = [
        # One seed for all layers would give equal-shaped ones the same kernel.
        keras.layers.Dense(
            units,
            activation,
            kernel_initializer=keras.initializers.GlorotUniform(int(rng.integers(2**31))),
            dtype=dtype,
        )
        for units, activation in zip(sizes[1:], activations, strict=True)
    ]
    return keras.Sequential([keras.Input(sizes[:1], dtype=dtype), *layers])


class OnDevice:
    devices = ("cpu", "cuda")  # TensorFlow takes the GPU whenever its worker may see one

    @staticmethod
    def cannot_honour(settings: Mapping[str, Any]) -> dict[str, str]:
        if settings["device"] == "cpu" or tf.config.list_physical_devices("GPU"):
            return {}
        return {"device": 'TensorFlow finds no GPU; it needs one, and: pip install "tensorflow[and-cuda]"'}
