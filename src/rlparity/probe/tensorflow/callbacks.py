"""Calls into the probe from TensorFlow, eagerly or when a graph runs."""

import contextlib
import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from ..callbacks import Callbacks
from ..recorder import Recorder
from ..sites import Site, Traced, here, users_frames
from ..storage import Array
from .sessions import Sessions, is_for_a_session


def _widened(tensor: Any) -> Any:
    return tf.float32 if tensor.dtype.is_floating and tensor.dtype.size < 4 else tensor.dtype.base_dtype


class TensorFlowCallbacks(Callbacks):
    def __init__(self, recorder: Recorder) -> None:
        super().__init__(recorder)
        self.sessions = Sessions(recorder)

    def site(self) -> Callable[[], Site]:
        if tf.executing_eagerly():
            return here
        if is_for_a_session():
            site = here()
            return lambda: here() + site
        # An operation's traceback leads back from the code that AutoGraph generated to the user's lines.
        return Traced(users_frames((frame.filename, frame.lineno) for frame in tf.constant(0).op.traceback))

    def on_host(
        self,
        function: Callable[..., Sequence[Any]],
        values: Sequence[Any],
        returned: Sequence[int],
        per_row: Sequence[int] = (),
    ) -> list[Any]:
        @functools.wraps(function, assigned=["__name__"])
        def typed(*given: Array) -> list[Array]:
            arrays = [*map(np.asarray, given)]
            pairs = zip(function(*arrays), returned, strict=True)
            return [np.asarray(new, arrays[n].dtype).reshape(arrays[n].shape) for new, n in pairs]

        tensors = [*map(tf.convert_to_tensor, values)]
        inputs = [tf.cast(tensor, _widened(tensor)) for tensor in tensors]
        if tf.executing_eagerly():
            arrays = typed(*(tensor.numpy() for tensor in inputs))
            return [
                tf.cast(tf.constant(new), tensors[n].dtype) for new, n in zip(arrays, returned, strict=True)
            ]
        call = self.sessions.call_back if is_for_a_session() else _call_back
        results = call(typed, inputs, [inputs[n].dtype for n in returned])
        for result, n in zip(results, returned, strict=True):
            result.set_shape(tensors[n].shape)
        return [
            tf.stop_gradient(tf.cast(new, tensors[n].dtype)) for new, n in zip(results, returned, strict=True)
        ]

    def replaced(self, own: Any, new: Any) -> Any:
        if not own.dtype.is_floating:
            return new
        return new + tf.where(tf.math.is_finite(own), own - tf.stop_gradient(own), tf.zeros_like(own))

    def with_gradient(self, index: Any, output: Any, backward: Callable[[Any, Any], Any]) -> Any:
        def watched(output: Any) -> tuple[Any, Any]:
            return tf.identity(output), lambda gradient: backward(index, gradient)

        return tf.custom_gradient(watched)(output)

    def cast(self, value: Any, like: Any) -> Any:
        return tf.cast(value, like.dtype)

    def device(self, tensor: Any) -> str:
        """A graph places a tensor only when it runs."""
        if not (placed := tf.DeviceSpec.from_string(tensor.device).device_type):
            return "gpu" if tf.config.get_visible_devices("GPU") else "cpu"
        return str(placed).lower()

    def keeps_its_variables(self) -> bool:
        return not is_for_a_session()

    def after(self, results: Sequence[Any]) -> contextlib.AbstractContextManager[Any]:
        return (
            tf.control_dependencies([tf.group(results)]) if is_for_a_session() else contextlib.nullcontext()
        )

    def finished(self, result: Any, effects: Sequence[Any]) -> Any:
        if not is_for_a_session():
            return result
        with self.after(effects):
            return tf.no_op() if isinstance(result, tf.Operation) else tf.identity(result)


def _call_back(function: Callable[..., Any], inputs: Sequence[Any], dtypes: Sequence[Any]) -> list[Any]:
    return list(tf.nest.flatten(tf.numpy_function(lambda *arrays: function(*arrays), inputs, dtypes)))


callbacks_of = functools.cache(TensorFlowCallbacks)
