"""Taps torch's layers, mostly at the functions that they call."""

import dataclasses
import functools
import itertools
import re
from collections.abc import Callable, Sequence
from typing import Any

import torch

from .. import layers
from ..arrays import of_torch as as_array
from ..hooks import wrap
from ..layers import DENSE, Layer, Layout, whole
from ..products import Products
from ..randomness import Stream
from ..recorder import Recorder
from ..sites import Site, caller, here, owner
from ..storage import Array
from .callbacks import callbacks_of, key_of, like, swapped

Tensor = torch.Tensor
Weights = Sequence[tuple[Tensor | None, Layout]]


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
        self._callbacks = callbacks_of(recorder)
        self._products = Products(self._callbacks, self._tap_sums)
        self._made_at: dict[int, Site] = {}

    def install(self) -> None:
        functional, nn = torch.nn.functional, torch.nn
        wrap(functional, "linear", self.dense)
        for holder, name in ((Tensor, "__matmul__"), *itertools.product((torch, Tensor), ("matmul", "mm"))):
            wrap(holder, name, self._product)
        wrap(torch, "addmm", self._product_and_sum)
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
        self._callbacks.layouts[key_of(tensor)] = layout

    def layout(self, tensor: Tensor) -> Layout | None:
        return self._callbacks.layouts.get(key_of(tensor))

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
        first = weights[0][0]
        if self.recorder.paused or first is None or not inputs[0].numel() or _transformed():
            return compute(*inputs, first) if layer.kind == "dense" else compute(*inputs)
        present = [(tensor, layout) for tensor, layout in weights if tensor is not None]
        return self._callbacks.call(self._located(layer, first), inputs, present, compute)

    def _located(self, layer: Layer, weight: Tensor) -> Layer:
        made_at = self._made_at.get(id(weight), ())
        return dataclasses.replace(
            layer, identity=weight.data_ptr(), made_at=made_at, frozen=not weight.requires_grad
        )

    def _product(self, original: Callable[..., Any], /, *args: Any, **options: Any) -> Any:
        kernel: Any = args[1] if len(args) == 2 and not options else None
        parameter = kernel if getattr(kernel, "_base", None) is None else kernel._base
        if not isinstance(parameter, torch.nn.Parameter) or parameter.ndim != 2 or self.recorder.paused:
            return original(*args, **options)
        is_transposed = kernel is not parameter
        is_a_part = is_transposed and (kernel.shape, kernel.stride()) != (
            parameter.T.shape,
            parameter.T.stride(),
        )
        if is_a_part or not args[0].numel() or _transformed() or owner(caller()) == "torch":
            return original(*args)
        return self._products.product(
            self._located(DENSE, parameter),
            args[0],
            (parameter, _kernel if is_transposed else whole("kernel")),
            lambda input, weight: original(input, weight.T if is_transposed else weight),
        )

    def _tap_sums(self) -> None:
        def add(original: Callable[..., Any], /, *args: Any, **options: Any) -> Any:
            if len(args) != 2 or options:
                return original(*args, **options)
            return self._products.sum(args, lambda bias: isinstance(bias, torch.nn.Parameter), original)

        for holder, name in ((torch, "add"), *((Tensor, name) for name in ("add", "__add__", "__iadd__"))):
            wrap(holder, name, add)

    def _product_and_sum(self, original: Callable[..., Any], /, *args: Any, **options: Any) -> Any:
        is_plain = len(args) == 3 and not options and isinstance(args[0], torch.nn.Parameter)
        return (
            args[1] @ args[2] + args[0]
            if is_plain and not self.recorder.paused
            else original(*args, **options)
        )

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
            input = swapped(input, own, self.recorder.last_digits("log", own, own, here()))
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
