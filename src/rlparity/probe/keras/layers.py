"""Taps the layers of Keras 3, before any activation that is fused into them."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf

from .. import layers
from ..hooks import wrap
from ..layers import Layer, Layout, Rows, whole
from ..randomness import Stream
from ..recorder import Recorder
from ..sites import Site, here
from ..storage import Array
from .host import note_unserved, on_host, site_of_operation

Weights = Sequence[tuple[Any, Layout]]


def _gate_biases(gates: str, array: Array) -> dict[str, Array]:
    if array.ndim == 1:
        return layers.by_gate("recurrent bias", gates, array)
    return layers.by_gate("input bias", gates, array[0]) | layers.by_gate("recurrent bias", gates, array[1])


def _cell_weights(cell: Any, gates: str) -> Weights:
    return [
        (cell.kernel, functools.partial(layers.by_gate, "input kernel", gates)),
        (cell.recurrent_kernel, functools.partial(layers.by_gate, "recurrent kernel", gates)),
        (cell.bias, functools.partial(_gate_biases, gates)),
    ]


def _replaced(own: Any, new: Any) -> Any:
    """Gives `new`, through which every derivative still reaches `own`."""
    if not own.dtype.is_floating:
        return new
    return tf.stop_gradient(new) + tf.where(
        tf.math.is_finite(own), own - tf.stop_gradient(own), tf.zeros_like(own)
    )


class Layers:
    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self.layouts: dict[int, Layout] = {}
        self._made_at: dict[int, Site] = {}

    def install(self, keras: Any) -> None:
        taps: dict[str, Callable[..., Any]] = {
            "Dense": self._dense,
            **dict.fromkeys(["Conv1D", "Conv2D", "Conv3D"], self._convolution),
            "LayerNormalization": self._layer_norm,
            "BatchNormalization": self._batch_norm,
            "Embedding": self._embedding,
            "Dropout": self._dropout,
        }
        for kind, gates in (("GRU", "zrn"), ("LSTM", "ifgo")):
            taps[kind] = functools.partial(self._sequence, kind, gates)
            taps[f"{kind}Cell"] = functools.partial(self._cell, kind, gates)
        for name, tap in taps.items():
            wrap(getattr(keras.layers, name), "__init__", self._note_site)
            wrap(getattr(keras.layers, name), "call", functools.partial(self._unless_paused, tap))
        understood = tuple(getattr(keras.layers, name) for name in taps)

        def note_other_layer(original: Callable[..., Any], layer: Any, /, *args: Any, **kwargs: Any) -> Any:
            result = original(layer, *args, **kwargs)
            if not isinstance(layer, understood):
                shapes = [tuple(variable.shape) for variable in layer._trainable_variables]
                self._recorder.other_layer(
                    type(layer).__name__, shapes, type(layer).__module__.startswith("keras.")
                )
            return result

        wrap(keras.layers.Layer, "__call__", note_other_layer)

    def _note_site(self, original: Callable[..., None], made: Any, /, *args: Any, **kwargs: Any) -> None:
        self._made_at[id(made)] = here()
        original(made, *args, **kwargs)

    def _unless_paused(
        self, tap: Callable[..., Any], original: Callable[..., Any], /, *args: Any, **kwargs: Any
    ) -> Any:
        return original(*args, **kwargs) if self._recorder.paused else tap(original, *args, **kwargs)

    def _located(self, layer: Layer, made: Any) -> Layer:
        for variable in made.weights[:1]:
            self._recorder.devices.add(tf.DeviceSpec.from_string(variable.value.device).device_type.lower())
        return dataclasses.replace(
            layer, identity=id(made), made_at=self._made_at.get(id(made), ()), frozen=not made.trainable
        )

    def _call(
        self,
        made: Any,
        layer: Layer,
        inputs: Sequence[Any],
        weights: Weights,
        compute: Callable[..., Sequence[Any]],
    ) -> Sequence[Any]:
        recorder, layer, site = self._recorder, self._located(layer, made), site_of_operation()
        if weights[0][0] is None:
            return compute(*inputs)
        variables, layouts = zip(*(pair for pair in weights if pair[0] is not None), strict=True)
        self.layouts |= dict(zip(map(id, variables), layouts, strict=True))

        def begin(*arrays: Array) -> list[Any]:
            index, swapped = recorder.begin_call(layer, arrays) if arrays[0].size else (-1, list(arrays))
            return [index, *swapped]

        index, *swapped = on_host(begin, inputs, [tf.constant(0), *inputs])
        with recorder.pause():
            outputs = compute(*map(_replaced, inputs, swapped))
        count = len(outputs)

        def end(index: Array, *arrays: Array) -> Sequence[Array]:
            if index < 0:
                return arrays[:count]
            pairs = zip(layouts, arrays[count:], strict=True)
            named = {name: view for layout, array in pairs for name, view in layout(array).items()}
            return recorder.end_call(int(index), layer, arrays[:count], named, made.compute_dtype, site())

        output, *state = map(_replaced, outputs, on_host(end, [index, *outputs, *variables], outputs))
        return [self._watched(index, layer, output), *state]

    def _watched(self, index: Any, layer: Layer, output: Any) -> Any:
        @tf.custom_gradient  # type: ignore[untyped-decorator]
        def watched(output: Any) -> tuple[Any, Any]:
            def backward(gradient: Any) -> Any:
                site, gradient = site_of_operation(), tf.convert_to_tensor(gradient)

                def observe(index: Array, gradient: Array) -> list[Array]:
                    return [self._recorder.backward(int(index), layer, gradient, site())]

                return _replaced(gradient, on_host(observe, [index, gradient], [gradient])[0])

            return tf.identity(output), backward

        return watched(output) if self._recorder.watches_gradients else output

    def _dense(self, original: Callable[..., Any], made: Any, inputs: Any, training: Any = None) -> Any:
        """It is the commonest layer, and so makes do with one call to the host."""
        recorder, layer, site = self._recorder, self._located(layers.DENSE, made), site_of_operation()
        tensors = [tf.convert_to_tensor(one) for one in (inputs, made.kernel, made.bias) if one is not None]
        input, kernel, *bias = (tf.cast(tensor, made.compute_dtype) for tensor in tensors)

        def compute(input: Any, kernel: Any) -> Any:
            product = tf.matmul(input, kernel) if input.shape.rank == 2 else tf.tensordot(input, kernel, 1)
            return product + bias[0] if bias else product

        def observe(output: Array, input: Array, *weights: Array) -> Sequence[Any]:
            named = dict(zip(("kernel", "bias"), weights, strict=False))
            return recorder.dense_call(layer, input, output, named, made.compute_dtype, site())[
                : len(returned)
            ]

        output = compute(input, kernel)
        returned = [tf.constant(0), output, *([input, kernel] if recorder.takes_operands else [])]
        index, swapped, *operands = on_host(observe, [output, input, kernel, *bias], returned)
        if operands:
            output = compute(*map(_replaced, (input, kernel), operands))
        output = self._watched(index, layer, _replaced(output, swapped))
        return output if made.activation is None else made.activation(output)

    def _convolution(self, original: Callable[..., Any], made: Any, inputs: Any) -> Any:
        channels_first, activation = made.data_format == "channels_first", made.activation
        size = inputs.shape[2:] if channels_first else inputs.shape[1:-1]
        layer = layers.convolution(
            size, made.kernel_size, made.strides, made.padding, made.dilation_rate, channels_first
        )
        weights = [(made.kernel, whole("kernel")), (made.bias, whole("bias"))]
        made.activation = None
        try:
            (output,) = self._call(made, layer, [inputs], weights, lambda inputs: [original(made, inputs)])
        finally:
            made.activation = activation
        return output if activation is None else activation(output)

    def _layer_norm(self, original: Callable[..., Any], made: Any, inputs: Any) -> Any:
        layer = layers.layer_norm(len(inputs.shape), made.epsilon)
        weights = [(made.gamma, whole("gain")), (made.beta, whole("bias"))]
        return self._call(made, layer, [inputs], weights, lambda inputs: [original(made, inputs)])[0]

    def _batch_norm(
        self, original: Callable[..., Any], made: Any, inputs: Any, training: Any = None, mask: Any = None
    ) -> Any:
        momentum = 1 - made.momentum if training and made.trainable else None
        layer = layers.batch_norm(len(inputs.shape), made.epsilon, momentum, channels_first=made.axis == 1)
        weights = [(made.gamma, whole("gain")), (made.beta, whole("bias"))]
        if momentum is None:
            weights += zip(
                (made.moving_mean, made.moving_variance), map(whole, layers.STATISTICS), strict=True
            )
        return self._call(
            made, layer, [inputs], weights, lambda inputs: [original(made, inputs, training, mask)]
        )[0]

    def _embedding(self, original: Callable[..., Any], made: Any, inputs: Any) -> Any:
        layer, weights = layers.embedding(len(inputs.shape)), [(made.embeddings, whole("table"))]
        return self._call(made, layer, [inputs], weights, lambda inputs: [original(made, inputs)])[0]

    def _sequence(
        self,
        kind: str,
        gates: str,
        original: Callable[..., Any],
        made: Any,
        sequences: Any,
        initial_state: Any = None,
        **options: Any,
    ) -> Any:
        def compute(sequences: Any, *state: Any) -> Any:
            return tf.nest.flatten(original(made, sequences, initial_state=list(state) or None, **options))

        self._note_dropout(made.cell, kind, options)
        inputs = [sequences, *([] if initial_state is None else tf.nest.flatten(initial_state))]
        layer = Layer(kind, Rows(1 if made.return_sequences else 2))
        outputs = self._call(made, layer, inputs, _cell_weights(made.cell, gates), compute)
        return tuple(outputs) if made.return_state else outputs[0]

    def _cell(
        self,
        kind: str,
        gates: str,
        original: Callable[..., Any],
        made: Any,
        inputs: Any,
        states: Any,
        **options: Any,
    ) -> Any:
        def compute(inputs: Any, *state: Any) -> Any:
            return tf.nest.flatten(original(made, inputs, tf.nest.pack_sequence_as(states, state), **options))

        self._note_dropout(made, kind, options)
        given = [inputs, *tf.nest.flatten(states)]
        output, *state = self._call(made, Layer(kind), given, _cell_weights(made, gates), compute)
        return output, state if tf.nest.is_nested(states) else state[0]

    def _note_dropout(self, cell: Any, kind: str, options: dict[str, Any]) -> None:
        if options.get("training") and (cell.dropout or cell.recurrent_dropout):
            note_unserved(self._recorder, f"the dropout inside a {kind}")

    def _dropout(self, original: Callable[..., Any], made: Any, inputs: Any, training: bool = False) -> Any:
        if not (training and made.rate):
            return original(made, inputs, training)
        if made.noise_shape:
            note_unserved(self._recorder, "dropout along whole axes")
            return original(made, inputs, training)
        site = site_of_operation()

        def draw(inputs: Array) -> list[Array]:
            return [Stream(self._recorder, "", site()).kept(made.rate, inputs.shape)]

        return inputs * tf.stop_gradient(on_host(draw, [inputs], [inputs])[0])
