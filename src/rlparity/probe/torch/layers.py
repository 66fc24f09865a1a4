"""Taps torch's layers, mostly at the functions that they call."""

import dataclasses
import functools
import re
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch

from .. import layers
from ..hooks import wrap
from ..layers import DENSE, Layer, Layout, whole
from ..randomness import Stream
from ..recorder import Recorder
from ..sites import Site, caller, here, owner
from ..storage import Array

Tensor = torch.Tensor
Weights = Sequence[tuple[Tensor | None, Layout]]


def as_array(tensor: Tensor) -> Array:
    tensor = tensor.detach().cpu()
    return (tensor.float() if tensor.is_floating_point() and tensor.element_size() < 4 else tensor).numpy()


def like(tensor: Tensor, values: Any) -> Tensor:
    """Returns a new tensor, which shares no memory with `values`."""
    return torch.from_numpy(np.array(values, order="C").reshape(tensor.shape)).to(tensor)


def _kernel(array: Array) -> dict[str, Array]:
    """torch stores one as `(outputs, inputs, ...)`."""
    return {"kernel": array.transpose(*range(2, array.ndim), 1, 0)}


def _gates(parameter: str, gates: str) -> Layout:
    """From a name such as `weight_ih_l1_reverse`."""
    what, side, *depth = parameter.split("_")
    name = f"{'input' if side == 'ih' else 'recurrent'} {what.replace('weight', 'kernel')}"
    name += re.sub("^ l0$", "", " ".join(["", *depth]))
    return lambda array: layers.by_gate(name, gates, array.T)


def _transformed() -> bool:
    """Under torch.func's transforms a tensor has no values to read."""
    return torch._C._are_functorch_transforms_active()


class _Swap(torch.autograd.Function):
    """Gives `values` in place of a tensor, which gets the gradient that `on_gradient` makes of theirs."""

    @staticmethod
    def forward(context: Any, tensor: Tensor, values: Array, on_gradient: Any) -> Tensor:
        context.on_gradient = on_gradient
        return like(tensor, values)

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor, None, None]:
        return context.on_gradient(gradients[0]) if context.on_gradient else gradients[0], None, None


def _replaced(tensor: Tensor, own: Array, new: Array) -> Tensor:
    """Gives new values in a tensor's place, through which every derivative still reaches it."""
    return tensor if new is own else _Swap.apply(tensor, new, None)  # type: ignore[no-untyped-call]


class _Stacked(torch.autograd.Function):
    """A dense layer under `vmap`, which becomes a call for each of the stacked networks."""

    @staticmethod
    def setup_context(*_: Any, **__: Any) -> None:
        pass

    @staticmethod
    def vmap(info: Any, axes: Any, *arguments: Any) -> tuple[Tensor, int]:
        taps, *tensors = arguments
        if axes[2:] == (None, None):
            return taps.dense(None, tensors[0].movedim(axes[1], 0), *tensors[1:]), 0
        for tensor, axis, layout in zip(tensors[1:], axes[2:], (_kernel, whole("bias")), strict=True):
            if axis == 0:
                taps.remember(tensor, layers.stacked(layout))
        members = [
            [
                tensor if axis is None else tensor.select(axis, n)
                for tensor, axis in zip(tensors, axes[1:], strict=True)
            ]
            for n in range(info.batch_size)
        ]
        return torch.stack([taps.dense(None, *member) for member in members]), 0


class Layers:
    def __init__(self, recorder: Recorder) -> None:
        self.recorder, self.linear = recorder, torch.nn.functional.linear
        self._layouts: dict[object, Layout] = {}
        self._made_at: dict[int, Site] = {}

    def install(self) -> None:
        functional, nn = torch.nn.functional, torch.nn
        wrap(functional, "linear", self.dense)
        for name in ("conv1d", "conv2d", "conv3d"):
            wrap(functional, name, self._convolution)
        for name in ("layer_norm", "batch_norm", "embedding", "dropout"):
            wrap(functional, name, getattr(self, f"_{name}"))
        for kind, gates in (("GRU", "rzn"), ("LSTM", "ifgo")):
            for name in (kind, f"{kind}Cell"):
                wrap(getattr(nn, name), "forward", functools.partial(self._recurrent, kind, gates))
        for holder in (torch, Tensor) if self.recorder.squashed_size else ():
            wrap(holder, "tanh", self._tanh)
            wrap(holder, "log", self._log)
        nn.modules.module.register_module_parameter_registration_hook(self._note_site)
        nn.modules.module.register_module_forward_hook(self._note_other_layer)

    def remember(self, tensor: Tensor, layout: Layout) -> None:
        self._layouts[tensor.data_ptr(), tensor.shape] = layout

    def layout(self, tensor: Tensor) -> Layout | None:
        return self._layouts.get((tensor.data_ptr(), tensor.shape))

    def located(self, layer: Layer, weight: Tensor) -> Layer:
        return dataclasses.replace(
            layer,
            identity=weight.data_ptr(),
            made_at=self._made_at.get(id(weight), ()),
            frozen=not weight.requires_grad,
        )

    def _named(self, weights: Weights) -> dict[str, Array]:
        named: dict[str, Array] = {}
        for tensor, layout in weights:
            if tensor is not None:
                self.remember(tensor, layout)
                named |= layout(as_array(tensor))
        return named

    def _note_site(self, module: torch.nn.Module, name: str, parameter: Tensor) -> None:
        self._made_at[id(parameter)] = here()

    def _note_other_layer(self, module: torch.nn.Module, *_: Any) -> None:
        if module._parameters and not _transformed():
            own = [tensor for tensor in module._parameters.values() if tensor is not None]
            shapes = [tuple(tensor.shape) for tensor in own if not self.layout(tensor)]
            built_in = owner(type(module).forward.__code__.co_filename) == "torch" if shapes else False
            self.recorder.other_layer(type(module).__name__, shapes, built_in)

    def _call(
        self,
        layer: Layer,
        inputs: Sequence[Tensor],
        weights: Weights,
        compute: Callable[..., Sequence[Tensor]],
    ) -> Sequence[Tensor]:
        recorder, first = self.recorder, weights[0][0]
        if recorder.paused or first is None or not inputs[0].numel() or _transformed():
            return compute(*inputs)
        recorder.devices.add(first.device.type)
        layer, own = self.located(layer, first), [*map(as_array, inputs)]
        index, swapped = recorder.begin_call(layer, own)
        inputs = [*map(_replaced, inputs, own, swapped)]
        named = self._named(weights)
        if layer.kind == "dense":
            kernel = recorder.kernel(index, named)
            inputs.append(first if kernel is named["kernel"] else _replaced(first, kernel, kernel.T))
        with recorder.pause():
            outputs = compute(*inputs)
        own, dtype = [*map(as_array, outputs)], str(outputs[0].dtype).removeprefix("torch.")
        swapped = recorder.end_call(index, layer, own, named, dtype, here())
        if not recorder.watches_gradients:
            return [*map(_replaced, outputs, own, swapped)]

        def on_gradient(gradient: Tensor) -> Tensor:
            values = as_array(gradient)
            return _replaced(gradient, values, recorder.backward(index, layer, values, here()))

        swap: Callable[..., Tensor] = _Swap.apply
        pairs = enumerate(zip(outputs, swapped, strict=True))
        return [swap(*pair, None if position else on_gradient) for position, pair in pairs]

    def dense(self, _: Any, input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Any:
        if self.recorder.paused or weight.ndim != 2 or not input.numel():
            return self.linear(input, weight, bias)
        if not _transformed():
            weights = [(weight, _kernel), (bias, whole("bias"))]
            return self._call(
                DENSE, [input], weights, lambda input, weight: [self.linear(input, weight, bias)]
            )[0]
        functorch: Any = torch._C._functorch
        if functorch.peek_interpreter_stack().key().name == "Vmap" and any(
            map(functorch.is_batchedtensor, (input, weight))
        ):
            return _Stacked.apply(self, input, weight, bias)  # type: ignore[no-untyped-call]
        return self.linear(input, weight, bias)

    def _tanh(self, original: Callable[..., Tensor], input: Tensor, **options: Any) -> Tensor:
        output = original(input, **options)
        if self.recorder.is_squashed(input.shape) and not _transformed():
            # torch works the gradient out from the output, and so from the new one.
            rounded = self.recorder.last_digits("tanh", as_array(output), as_array(input), here())
            output.data.copy_(like(output, rounded))
        return output

    def _log(self, original: Callable[..., Tensor], input: Tensor, **options: Any) -> Tensor:
        if self.recorder.is_squashed(input.shape) and owner(caller()) == "user" and not _transformed():
            own = as_array(input)
            input = _replaced(input, own, self.recorder.last_digits("log", own, own, here()))
        return original(input, **options)

    def _convolution(
        self,
        original: Callable[..., Tensor],
        input: Tensor,
        weight: Tensor,
        bias: Tensor | None = None,
        stride: Any = 1,
        padding: Any = 0,
        dilation: Any = 1,
        groups: int = 1,
    ) -> Tensor:
        size = input.shape[2 - weight.ndim :]
        return self._call(
            layers.convolution(size, weight.shape[2:], stride, padding, dilation, channels_first=True),
            [input],
            [(weight, _kernel), (bias, whole("bias"))],
            lambda input: [original(input, weight, bias, stride, padding, dilation, groups)],
        )[0]

    def _layer_norm(
        self,
        original: Callable[..., Tensor],
        input: Tensor,
        normalized_shape: Any,
        weight: Tensor | None = None,
        bias: Tensor | None = None,
        eps: float = 1e-5,
    ) -> Tensor:
        return self._call(
            layers.layer_norm(input.ndim, eps),
            [input],
            [(weight, whole("gain")), (bias, whole("bias"))],
            lambda input: [original(input, normalized_shape, weight, bias, eps)],
        )[0]

    def _batch_norm(
        self,
        original: Callable[..., Tensor],
        input: Tensor,
        running_mean: Tensor | None,
        running_var: Tensor | None,
        weight: Tensor | None = None,
        bias: Tensor | None = None,
        training: bool = False,
        momentum: float = 0.1,
        eps: float = 1e-5,
    ) -> Tensor:
        statistics = zip((running_mean, running_var), map(whole, layers.STATISTICS), strict=True)
        return self._call(
            layers.batch_norm(
                input.ndim, eps, momentum if training else None, unbiased=True, channels_first=True
            ),
            [input],
            [(weight, whole("gain")), (bias, whole("bias")), *(() if training else statistics)],
            lambda input: [original(input, running_mean, running_var, weight, bias, training, momentum, eps)],
        )[0]

    def _embedding(
        self, original: Callable[..., Tensor], input: Tensor, weight: Tensor, *args: Any, **kwargs: Any
    ) -> Tensor:
        return self._call(
            layers.embedding(input.ndim),
            [input],
            [(weight, whole("table"))],
            lambda input: [original(input, weight, *args, **kwargs)],
        )[0]

    def _recurrent(
        self, kind: str, gates: str, original: Callable[..., Any], module: Any, input: Any, hx: Any = None
    ) -> Any:
        if not isinstance(input, Tensor) or getattr(module, "proj_size", False):  # packed, or projected
            return original(module, input, hx)
        if module.training and getattr(module, "dropout", False) and not self.recorder.paused:
            self.recorder.unserved(f"the dropout inside a {kind}")
        structure = []

        def compute(input: Tensor, *state: Tensor) -> Sequence[Tensor]:
            result = original(module, input, state if len(state) > 1 else hx if hx is None else state[0])
            outputs, spec = torch.utils._pytree.tree_flatten(result)
            structure.append(spec)
            return outputs

        inputs = [input, *([] if hx is None else torch.utils._pytree.tree_leaves(hx))]
        weights = [(tensor, _gates(name, gates)) for name, tensor in module.named_parameters()]
        return torch.utils._pytree.tree_unflatten(
            self._call(Layer(kind), inputs, weights, compute), structure[0]
        )

    def _dropout(
        self,
        original: Callable[..., Tensor],
        input: Tensor,
        p: float = 0.5,
        training: bool = True,
        inplace: bool = False,
    ) -> Tensor:
        if self.recorder.paused or not (training and p):
            return original(input, p, training, inplace)
        # Drawn with the channels last, as the other frameworks have them.
        moved = input.movedim(1, -1) if input.ndim == 4 else input
        factors = torch.tensor(
            Stream(self.recorder, "").kept(p, tuple(moved.shape)), dtype=input.dtype, device=input.device
        )
        factors = factors.movedim(-1, 1) if input.ndim == 4 else factors
        return input.mul_(factors) if inplace else input * factors
