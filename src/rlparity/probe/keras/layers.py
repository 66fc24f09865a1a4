"""Taps the layers of Keras, before any activation that is fused into them."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from .. import layers
from ..callbacks import Callbacks, Weights, identity_of
from ..hooks import wrap
from ..layers import Layer, Rows, whole
from ..sites import Site, here
from ..storage import Array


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


def _flat(value: Any) -> list[Any]:
    if isinstance(value, list | tuple):
        return [leaf for part in value for leaf in _flat(part)]
    return [] if value is None else [value]


class Layers:
    def __init__(
        self, callbacks: Callbacks, as_tensor: Callable[[Any], Any], matmul: Callable[..., Any]
    ) -> None:
        self._callbacks, self._recorder = callbacks, callbacks.recorder
        self._as_tensor, self._matmul = as_tensor, matmul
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
                own = vars(layer).get("_trainable_variables") or vars(layer).get("_trainable_weights", ())
                built_in = type(layer).__module__.startswith(f"{keras.__name__}.")
                self._recorder.other_layer(type(layer).__name__, [tuple(one.shape) for one in own], built_in)
            return result

        wrap(keras.layers.Layer, "__call__", note_other_layer)

    def _note_site(self, original: Callable[..., None], made: Any, /, *args: Any, **kwargs: Any) -> None:
        self._made_at[id(made)] = here()
        original(made, *args, **kwargs)

    def _unless_paused(
        self, tap: Callable[..., Any], original: Callable[..., Any], /, *args: Any, **kwargs: Any
    ) -> Any:
        # In a graph, a placeholder may say whether it trains.
        is_undecided = hasattr(kwargs.get("training"), "graph")
        return (
            original(*args, **kwargs)
            if self._recorder.paused or is_undecided
            else tap(original, *args, **kwargs)
        )

    def _located(self, made: Any, layer: Layer, weights: Weights) -> tuple[Layer, Weights]:
        """Returns the layer with where it was made, and the values of those weights that it has."""
        present = [(variable, layout) for variable, layout in weights if variable is not None]
        self._callbacks.layouts |= {identity_of(variable): layout for variable, layout in present}
        tensors = [(self._as_tensor(variable), layout) for variable, layout in present]
        self._recorder.devices.add(self._callbacks.device(tensors[0][0]))
        made_at = self._made_at.get(id(made), ())
        # In a graph, several layers may be made for one variable.
        identity = identity_of(present[0][0])
        return dataclasses.replace(
            layer, identity=identity, made_at=made_at, frozen=not made.trainable
        ), tensors

    def _call(
        self,
        made: Any,
        layer: Layer,
        inputs: Sequence[Any],
        weights: Weights,
        compute: Callable[..., Sequence[Any]],
    ) -> Sequence[Any]:
        if weights[0][0] is None:
            with self._recorder.pause():
                return compute(*inputs)
        layer, tensors = self._located(made, layer, weights)
        return self._callbacks.call(layer, [*map(self._as_tensor, inputs)], tensors, compute)

    def _dense(self, original: Callable[..., Any], made: Any, inputs: Any, training: Any = None) -> Any:
        weights = [(made.kernel, whole("kernel")), (made.bias, whole("bias"))]
        layer, tensors = self._located(made, layers.DENSE, weights)

        def compute(input: Any, kernel: Any) -> Any:
            product = self._matmul(input, kernel)
            return product if made.bias is None else product + tensors[1][0]

        input = self._callbacks.cast(self._as_tensor(inputs), tensors[0][0])
        output = self._callbacks.dense(layer, input, tensors, compute)
        return output if made.activation is None else made.activation(output)

    def _convolution(self, original: Callable[..., Any], made: Any, inputs: Any) -> Any:
        channels_first, activation = made.data_format == "channels_first", made.activation
        size = tuple(inputs.shape[2:] if channels_first else inputs.shape[1:-1])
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
        layer = layers.batch_norm(
            len(inputs.shape),
            made.epsilon,
            momentum,
            channels_first=np.ravel(made.axis)[0] == 1 < len(inputs.shape) - 1,
        )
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
            return _flat(original(made, sequences, initial_state=list(state) or None, **options))

        self._note_dropout(made.cell, kind, options)
        inputs = _flat([sequences, initial_state])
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
            return _flat(original(made, inputs, list(state) if is_nested else state[0], **options))

        self._note_dropout(made, kind, options)
        given, is_nested = _flat([inputs, states]), isinstance(states, list | tuple)
        output, *state = self._call(made, Layer(kind), given, _cell_weights(made, gates), compute)
        return output, state if is_nested else state[0]

    def _note_dropout(self, cell: Any, kind: str, options: dict[str, Any]) -> None:
        if options.get("training") and (cell.dropout or cell.recurrent_dropout):
            self._callbacks.unserved(f"the dropout inside a {kind}", 0)

    def _dropout(self, original: Callable[..., Any], made: Any, inputs: Any, training: bool = False) -> Any:
        if not (training and made.rate):
            return original(made, inputs, training)
        if made.noise_shape:
            return self._callbacks.unserved("dropout along whole axes", original(made, inputs, training))
        return self._callbacks.dropout(inputs, made.rate)
