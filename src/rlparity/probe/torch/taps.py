"""Taps torch: its layers, its optimisers and its random numbers."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch.optim.optimizer import register_optimizer_step_post_hook, register_optimizer_step_pre_hook

from ..arrays import of_torch as as_array
from ..hooks import wrap
from ..layers import Tensors
from ..randomness import Stream, serves
from ..recorder import Recorder
from ..sites import Site, caller, here, owner
from ..storage import Array
from .callbacks import like
from .layers import Layers
from .places import Places, as_left
from .script import run_as_python


def tap_torch(recorder: Recorder, _: Any) -> None:
    torch.manual_seed(0)  # so that a script without a seed repeats itself
    if recorder.job["other_numbers"]:  # an exported graph draws from torch's own generator
        recorder.before_first_step.append(torch.seed)
    if torch.cuda.is_available():
        torch.use_deterministic_algorithms(True, warn_only=True)
    _serve_random_numbers(recorder)
    if recorder.job["compiles"]:
        return

    def note_compiler(original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        if owner(caller()) == "user" or caller() == torch.nn.modules.module.__file__:
            recorder.turn_off("torch.compile")
        return original(*args, **kwargs)

    def note_tf32() -> None:
        if "cuda" in recorder.devices and torch.backends.cuda.matmul.allow_tf32:
            recorder.turn_off("TF32")

    wrap(torch, "compile", note_compiler)
    recorder.before_finishing.append(note_tf32)
    run_as_python(recorder)
    layers = Layers(recorder)
    layers.install()
    _tap_optimisers(recorder, layers)


def _assign(split: Tensors, tensors: Sequence[torch.Tensor], swapped: Sequence[Array | None]) -> None:
    if any(new is not None for new in swapped):
        for tensor, new in zip(tensors, split.joined([*map(as_array, tensors)], swapped), strict=True):
            tensor.data.copy_(like(tensor, new))


def _tap_optimisers(recorder: Recorder, layers: Layers) -> None:
    # A stack: one optimiser's `step` may call another's.
    begun: list[tuple[int, list[Array], list[torch.Tensor], Tensors] | None] = []
    made_at: dict[int, Site] = {}
    places = Places()

    def note_site(original: Callable[..., None], made: Any, /, *args: Any, **kwargs: Any) -> None:
        original(made, *args, **kwargs)
        made_at[id(made)] = here()

    def before(optimiser: torch.optim.Optimizer, args: Any, kwargs: Any) -> Any:
        """Returns the arguments to go on with. A closure gives the gradients only once it is called."""
        begun.append(None)
        if len(begun) > 1 or recorder.paused:
            return None
        closure = kwargs.get("closure", args[1] if len(args) > 1 else None)
        if not callable(closure):
            return begin(optimiser)

        def with_begin() -> Any:
            loss = closure()
            if begun[0] is None:
                begin(optimiser)
            return loss

        return args[:1], kwargs | {"closure": with_begin}

    def begin(optimiser: torch.optim.Optimizer) -> None:
        tensors = [one for group in optimiser.param_groups for one in group["params"] if one.grad is not None]
        gradients, split = [one.grad.to_dense() for one in tensors], Tensors([*map(layers.layout, tensors)])
        step, swapped = recorder.begin_step(split.split([*map(as_array, gradients)]))
        if recorder.reads_optimisers:
            kept = [entry for tensor in tensors for entry in optimiser.state.get(tensor, {}).items()]
            state = [int(value) if name == "step" else _plain(value) for name, value in kept]
            recorder.optimiser_state(step, [np.asarray(value) for value in state if value is not None])
        _assign(split, gradients, swapped)
        _assign(split, tensors, recorder.weights_before(step, split.split([*map(as_array, tensors)])))
        begun[0] = step, split.split([as_array(tensor).copy() for tensor in tensors]), tensors, split

    def after(optimiser: torch.optim.Optimizer, *_: Any) -> None:
        if (started := begun.pop()) is None:
            return
        step, old, tensors, split = started
        new, site = [*map(as_array, tensors)], made_at.get(id(optimiser), ())
        identities = split.identities(tensors, new)
        held = places.of(tensors)

        def read() -> list[Array]:
            left = [as_array(now) for one in tensors if (now := as_left(one, held)) is not None]
            if [array.shape for array in left] != [array.shape for array in new]:
                return [np.zeros(0)] * len(identities)  # which is not the size of any, so none is compared
            return split.split(left)

        recorder.can_read(identities, read)
        _assign(split, tensors, recorder.end_step(step, old, split.split(new), identities, here(), site))
        recorder.stop_if_done()

    wrap(torch.optim.Optimizer, "__init__", note_site)
    register_optimizer_step_pre_hook(before)
    register_optimizer_step_post_hook(after)


def _plain(value: Any) -> Any:
    return as_array(value) if isinstance(value, torch.Tensor) else value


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
                like(
                    real,
                    served(Stream(recorder, state.item()), tuple(real.shape), *map(_plain, args), **named),
                )
            )
        return real

    def unserved(name: str, original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        if serves(recorder):
            recorder.unserved(f"torch's {name}")
        return original(*args, **kwargs)

    if recorder.job["compiles"]:  # the compiler must step round the probe
        serve = torch.compiler.disable(serve)  # type: ignore[no-untyped-call]
    for holder, table in ((torch, FUNCTIONS), (torch.Tensor, METHODS)):
        for name, served in table.items():
            wrap(holder, name, functools.partial(serve, served))
    for name in UNSERVED_METHODS:
        wrap(torch.Tensor, name, functools.partial(unserved, name), needed=False)
    for name in ("poisson", "_standard_gamma", "_sample_dirichlet"):
        wrap(torch, name, functools.partial(unserved, name), needed=False)
    for name in ("gumbel_softmax", "dropout1d", "dropout2d", "dropout3d", "alpha_dropout"):
        wrap(torch.nn.functional, name, functools.partial(unserved, name), needed=False)
