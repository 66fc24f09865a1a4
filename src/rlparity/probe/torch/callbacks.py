"""Calls into the probe from torch, which runs eagerly. A value that stays as it is costs no copy."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch

from ..arrays import numbers, of_torch
from ..callbacks import Callbacks, Weights, dtype_of, named
from ..layers import Layer
from ..sites import Site, here
from ..storage import Array

Tensor = torch.Tensor


def like(tensor: Tensor, values: Any) -> Tensor:
    """Returns a new tensor, which shares no memory with `values`."""
    return torch.from_numpy(np.array(values, order="C").reshape(tensor.shape)).to(tensor)


def key_of(tensor: Tensor) -> object:
    """It is the same for a parameter and for what is detached from it."""
    return tensor.data_ptr(), tensor.shape


class _Swap(torch.autograd.Function):
    """Gives `values` in place of a tensor, which gets the gradient that `on_gradient` makes of theirs."""

    @staticmethod
    def forward(context: Any, tensor: Tensor, values: Array, on_gradient: Any) -> Tensor:
        context.on_gradient = on_gradient
        return like(tensor, values)

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor, None, None]:
        return context.on_gradient(gradients[0]) if context.on_gradient else gradients[0], None, None


_swap: Callable[..., Tensor] = _Swap.apply


def swapped(tensor: Tensor, own: Array, new: Array) -> Tensor:
    """Gives new values in a tensor's place, through which every derivative still reaches it."""
    return tensor if new is own else _swap(tensor, new, None)


class TorchCallbacks(Callbacks):
    def site(self) -> Callable[[], Site]:
        return here

    def on_host(
        self,
        function: Callable[..., Sequence[Any]],
        values: Sequence[Any],
        returned: Sequence[int],
        per_row: Sequence[int] = (),
    ) -> list[Any]:
        pairs = zip(function(*map(numbers, values)), returned, strict=True)
        return [like(values[n], new) if isinstance(values[n], Tensor) else new for new, n in pairs]

    def replaced(self, own: Any, new: Any) -> Any:
        return _swap(own, of_torch(new), None)

    def with_gradient(self, index: Any, output: Any, backward: Callable[[Any, Any], Any]) -> Any:
        return _swap(output, of_torch(output), functools.partial(backward, index))

    def cast(self, value: Any, like: Any) -> Any:
        return torch.as_tensor(value).to(like)

    def device(self, tensor: Any) -> str:
        return str(tensor.device.type)

    def call(
        self, layer: Layer, inputs: Sequence[Any], weights: Weights, compute: Callable[..., Sequence[Any]]
    ) -> Sequence[Any]:
        recorder, (tensors, layouts) = self.recorder, zip(*weights, strict=True)
        recorder.devices.add(self.device(tensors[0]))
        self.layouts.update(zip(map(key_of, tensors), layouts, strict=True))
        own, arrays = [*map(of_torch, inputs)], [*map(of_torch, tensors)]
        index, new = recorder.begin_call(layer, own)
        inputs, by_name = [*map(swapped, inputs, own, new)], named(layouts, arrays)
        if layer.kind == "dense":
            stored = arrays[0]
            if (kernel := recorder.kernel(index, by_name)) is not by_name["kernel"]:
                layouts[0](stored := stored.copy())["kernel"][...] = kernel
            inputs.append(swapped(tensors[0], arrays[0], stored))
        with recorder.pause():
            outputs = compute(*inputs)
        own = [*map(of_torch, outputs)]
        new = recorder.end_call(index, layer, own, by_name, dtype_of(outputs[0]), here())
        if not recorder.watches_gradients:
            return [*map(swapped, outputs, own, new)]

        def on_gradient(gradient: Tensor) -> Tensor:
            values = of_torch(gradient)
            return swapped(gradient, values, recorder.backward(index, layer, values, here()))

        pairs = enumerate(zip(outputs, new, strict=True))
        return [_swap(*pair, None if position else on_gradient) for position, pair in pairs]

    def dense(self, layer: Layer, input: Any, weights: Weights, compute: Callable[[Any, Any], Any]) -> Any:
        return self.call(layer, [input], weights, lambda *operands: [compute(*operands)])[0]


callbacks_of = functools.cache(TorchCallbacks)
