"""Taps torch: `F.linear`, which every dense layer calls, the optimisers, and the random numbers."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch.optim.optimizer import register_optimizer_step_post_hook, register_optimizer_step_pre_hook

from .hooks import wrap
from .randomness import Stream, serves
from .recorder import DenseCall, Recorder
from .sites import Site, here
from .storage import Array, sketch


def _array(tensor: torch.Tensor) -> Array:
    tensor = tensor.detach().cpu()
    return (tensor.float() if tensor.is_floating_point() and tensor.element_size() < 4 else tensor).numpy()


def _rows(tensor: torch.Tensor) -> Array:
    return _array(tensor).reshape(-1, tensor.shape[-1])


def _weights(tensor: torch.Tensor) -> Array:
    """torch stores a kernel as `(outputs, inputs)`."""
    return _array(tensor).T if tensor.ndim == 2 else _array(tensor)


def _like(tensor: torch.Tensor, values: Any) -> torch.Tensor:
    return torch.from_numpy(np.array(values, order="C")).to(tensor).reshape(tensor.shape)


def _assign(tensor: torch.Tensor, values: Array | None) -> None:
    if values is not None:
        tensor.data.copy_(_like(tensor, values.T if tensor.ndim == 2 else values))


def tap_torch(recorder: Recorder, _: Any) -> None:
    torch.manual_seed(0)  # so that a script without a seed repeats itself
    made_at: dict[int, Site] = {}

    def note_site(original: Callable[..., None], made: Any, /, *args: Any, **kwargs: Any) -> None:
        original(made, *args, **kwargs)
        made_at[id(getattr(made, "weight", made))] = here()

    wrap(torch.nn.Linear, "__init__", note_site)
    wrap(torch.optim.Optimizer, "__init__", note_site)
    _tap_layers(recorder, made_at)
    _tap_optimisers(recorder, made_at)
    _serve_random_numbers(recorder)


def _tap_layers(recorder: Recorder, made_at: dict[int, Site]) -> None:
    linear = torch.nn.functional.linear

    def forward(
        input: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor | None
    ) -> tuple[int, torch.Tensor]:
        output = linear(input, weight, bias)
        sketches = [sketch(_weights(tensor)) for tensor in (weight, bias) if tensor is not None]
        dtype = str(output.dtype).removeprefix("torch.")
        call = DenseCall(
            _rows(input),
            _rows(output),
            np.concatenate(sketches),
            dtype,
            here(),
            weight.data_ptr(),
            made_at.get(id(weight), ()),
        )
        index, swapped = recorder.dense(call)
        return index, output.detach().clone() if swapped is None else _like(output, swapped).clone()

    class Dense(torch.autograd.Function):
        @staticmethod
        def forward(
            context: Any, input: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor | None
        ) -> torch.Tensor:
            context.save_for_backward(input, weight)
            context.index, output = forward(input, weight, bias)
            return output

        @staticmethod
        def backward(context: Any, *gradients: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
            (gradient,), (input, weight) = gradients, context.saved_tensors
            if swapped := recorder.backward(
                context.index, _rows(gradient), _rows(input), _weights(weight), here()
            ):
                gradient, input, weight = map(_like, (gradient, input, weight), (*swapped[:2], swapped[2].T))
            rows, needed = gradient.reshape(-1, gradient.shape[-1]).to(weight.dtype), context.needs_input_grad
            return (
                (rows @ weight).reshape(input.shape) if needed[0] else None,
                rows.T @ input.reshape(-1, input.shape[-1]).to(weight.dtype) if needed[1] else None,
                rows.sum(0) if needed[2] else None,
            )

    def tapped(_: Any, input: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor | None = None) -> Any:
        # Under torch.func's transforms a tensor has no values to read.
        if (
            recorder.paused
            or weight.ndim != 2
            or not input.numel()
            or torch._C._are_functorch_transforms_active()
        ):
            return linear(input, weight, bias)
        return Dense.apply(input, weight, bias)  # type: ignore[no-untyped-call]

    wrap(torch.nn.functional, "linear", tapped)


def _tap_optimisers(recorder: Recorder, made_at: dict[int, Site]) -> None:
    begun: list[tuple[int, list[Array]] | None] = []  # a stack: one optimiser's `step` may call another's

    def parameters(optimiser: torch.optim.Optimizer) -> list[torch.Tensor]:
        return [parameter for group in optimiser.param_groups for parameter in group["params"]]

    def before(optimiser: torch.optim.Optimizer, *_: Any) -> None:
        if begun or recorder.paused:
            begun.append(None)
            return
        tensors = parameters(optimiser)
        step, gradients = recorder.begin_step(
            [t.grad if t.grad is None else _weights(t.grad.to_dense()) for t in tensors]
        )
        weights = recorder.weights_before(step, [_weights(tensor) for tensor in tensors])
        for tensor, gradient, weight in zip(tensors, gradients, weights, strict=True):
            _assign(tensor, weight)
            if tensor.grad is not None:
                _assign(tensor.grad, gradient)
        begun.append((step, [_weights(tensor).copy("K") for tensor in tensors]))

    def after(optimiser: torch.optim.Optimizer, *_: Any) -> None:
        if (started := begun.pop()) is None:
            return
        tensors = parameters(optimiser)
        new, identities = [_weights(tensor) for tensor in tensors], [id(tensor) for tensor in tensors]
        swapped = recorder.end_step(*started, new, identities, here(), made_at.get(id(optimiser), ()))
        for tensor, weight in zip(tensors, swapped, strict=True):
            _assign(tensor, weight)
        recorder.stop_if_done()

    register_optimizer_step_pre_hook(before)
    register_optimizer_step_post_hook(after)


def _plain(value: Any) -> Any:
    return _array(value) if isinstance(value, torch.Tensor) else value


def _randint(
    stream: Stream, shape: Any, *bounds: Any, low: int = 0, high: int | None = None, **_: Any
) -> Any:
    numbers = [int(bound) for bound in bounds if np.ndim(bound) == 0] + ([] if high is None else [high])
    low, high = [low, *numbers][-2:]
    return stream.integers(low, high, shape)


def _uniform(stream: Stream, shape: Any, _: Array, low: float = 0.0, to: float = 1.0, **named: Any) -> Any:
    return stream.uniform(named.get("from", low), to, shape)


def _normal(stream: Stream, shape: Any, _: Array, mean: float = 0.0, std: float = 1.0, **__: Any) -> Any:
    return stream.normal(mean, std, shape)


def _multinomial(
    stream: Stream, shape: Any, input: Array, num_samples: int, replacement: bool = False, **_: Any
) -> Any:
    if replacement or num_samples == 1:
        return stream.categories(input.astype(np.float64), num_samples)
    return [stream.indices(len(row), num_samples, False, row) for row in np.atleast_2d(input)]


# Each takes the stream, the result's shape and the call's arguments.
FUNCTIONS: dict[str, Callable[..., Any]] = {
    **dict.fromkeys(["randn", "randn_like"], lambda stream, shape, *_, **__: stream.normal(size=shape)),
    **dict.fromkeys(["rand", "rand_like"], lambda stream, shape, *_, **__: stream.uniform(size=shape)),
    "randint": _randint,
    "randint_like": _randint,
    "normal": lambda stream, shape, mean=0.0, std=1.0, *_, **__: stream.normal(mean, std, shape),
    "randperm": lambda stream, shape, *_, **__: stream.order(shape[0]),
    "multinomial": _multinomial,
    "bernoulli": lambda stream, shape, input, p=None, **_: (
        stream.uniform(size=shape) < (input if p is None else p)
    ),
}
METHODS: dict[str, Callable[..., Any]] = {
    "multinomial": FUNCTIONS["multinomial"],
    "normal_": _normal,
    "uniform_": _uniform,
}
UNSERVED_METHODS = (
    "bernoulli",
    "bernoulli_",
    "random_",
    "exponential_",
    "log_normal_",
    "cauchy_",
    "geometric_",
)


def _serve_random_numbers(recorder: Recorder) -> None:
    def serve(served: Callable[..., Any], original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        real = original(*args, **kwargs)
        if serves(recorder):
            with recorder.pause():
                state = torch.rand(
                    (), dtype=torch.float64, generator=kwargs.get("generator"), device=real.device
                )
            named = {name: _plain(value) for name, value in kwargs.items()}
            real.data.copy_(
                _like(
                    real,
                    served(Stream(recorder, state.item()), tuple(real.shape), *map(_plain, args), **named),
                )
            )
        return real

    def unserved(name: str, original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        if serves(recorder):
            recorder.unserved(f"torch's {name}")
        return original(*args, **kwargs)

    def dropout(
        original: Callable[..., Any], input: Any, p: float = 0.5, training: bool = True, inplace: bool = False
    ) -> Any:
        if training and p and not recorder.paused:
            recorder.unserved("dropout")
        return original(input, p, training, inplace)

    for owner, table in ((torch, FUNCTIONS), (torch.Tensor, METHODS)):
        for name, served in table.items():
            wrap(owner, name, functools.partial(serve, served))
    for name in UNSERVED_METHODS:
        wrap(torch.Tensor, name, functools.partial(unserved, name))
    for name in ("poisson", "_standard_gamma", "_sample_dirichlet"):
        wrap(torch, name, functools.partial(unserved, name))
    wrap(torch.nn.functional, "gumbel_softmax", functools.partial(unserved, "gumbel_softmax"))
    wrap(torch.nn.functional, "dropout", dropout)
