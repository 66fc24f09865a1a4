"""Records the kernels that a torch function launches, and repeats them on new inputs, as a CUDA graph would.

On small networks, modules, autograd and the optimiser spend as long choosing kernels as those take to run.
`torch.compile` saves as much, but needs a C++ compiler and most of a minute for each network.
"""

import functools
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode

from rlparity.records import Array


class Repeated:
    """`function` must launch the same kernels whenever its inputs have the same shapes.

    A number that it reads from Python keeps its recorded value. A result holds until the next call.
    """

    def __init__(self, function: Callable[..., Tensor | None]) -> None:
        self._function = function
        self._recordings: dict[tuple[Any, ...], tuple[list[Array], list[Callable[[], Any]], Any]] = {}

    def __call__(self, *arrays: Array) -> Any:
        shapes = tuple([array.shape for array in arrays])
        if shapes not in self._recordings:
            inputs = [array.copy() for array in arrays]
            with _Recorder() as recorder:
                output = self._function(*map(torch.from_numpy, inputs))
            result = None if output is None else output.detach().numpy()
            self._recordings[shapes] = inputs, recorder.needed_for(output), result
            return result
        inputs, launches, result = self._recordings[shapes]
        for recorded, array in zip(inputs, arrays, strict=True):
            recorded[...] = array
        for launch in launches:
            launch()
        return result


@dataclass(frozen=True)
class _Kernel:
    launch: Callable[[], Any]
    reads: set[int]
    fills: int | None  # None for one that changes tensors in place


class _Recorder(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._kernels: list[_Kernel] = []

    def __torch_dispatch__(
        self, operator: Any, _types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        result = operator(*args, **(kwargs := kwargs or {}))
        # A view goes on showing its tensor, which is refilled in place.
        if not (operator.is_view or operator.namespace == "profiler"):
            keywords = {name: _bare(value) for name, value in kwargs.items()}
            self._kernels.append(_kernel(operator, _bare(args), keywords, _bare(result)))
        return result

    def needed_for(self, output: Tensor | None) -> list[Callable[[], Any]]:
        """Leaves out what nothing reads, such as the value of a loss."""
        wanted, launches = set(_storages([output])), []
        for kernel in reversed(self._kernels):
            if kernel.fills is None or kernel.fills in wanted:
                wanted |= kernel.reads
                launches.append(kernel.launch)
        return launches[::-1]


def _kernel(operator: Any, args: Sequence[Any], keywords: dict[str, Any], result: Any) -> _Kernel:
    reads = set(_storages([*args, *keywords.values()]))
    if operator._schema.is_mutable:
        return _Kernel(functools.partial(operator, *args, **keywords), reads, None)
    if not isinstance(result, Tensor):
        raise TypeError(f"{operator} cannot be repeated, as its result is not one tensor")
    (storage,) = _storages([result])
    if operator is torch.ops.aten.ones_like.default:  # how a backward pass begins: it reads only a shape
        return _Kernel(functools.partial(result.fill_, 1), set(), storage)
    if writer := _writing_overload(operator):
        overload, keyword = writer
        return _Kernel(functools.partial(overload, *args, **keywords, **{keyword: result}), reads, storage)
    return _Kernel(lambda: result.copy_(operator(*args, **keywords)), reads, storage)


@functools.cache
def _writing_overload(operator: Any) -> tuple[Any, str] | None:
    """The same operation into a given tensor, and its keyword for that tensor."""
    wanted = [(argument.name, argument.type) for argument in operator._schema.arguments]
    for name in operator.overloadpacket.overloads():
        overload = getattr(operator.overloadpacket, name)
        *given, last = overload._schema.arguments or [None]
        if last and last.is_out and [(argument.name, argument.type) for argument in given] == wanted:
            return overload, last.name
    return None


def _bare(value: Any) -> Any:
    """The same memory, outside autograd."""
    if isinstance(value, list | tuple):
        return [_bare(part) for part in value]
    return value.detach() if isinstance(value, Tensor) else value


def _storages(values: Iterable[Any]) -> Iterator[int]:
    for value in values:
        if isinstance(value, Tensor):
            yield value.untyped_storage().data_ptr()
        elif isinstance(value, list):
            yield from _storages(value)
