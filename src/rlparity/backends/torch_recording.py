"""Records the kernels that a torch function launches, and repeats them on new inputs, as a CUDA graph would.

On small networks, modules, autograd and the optimiser spend as long choosing kernels as those take to run.
`torch.compile` saves as much, but needs a C++ compiler and most of a minute for each network.
"""

import contextlib
import copy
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

    A number that it reads from Python keeps its recorded value.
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
            first = copy.copy(result)
            self._recordings[shapes] = inputs, recorder.launchers(output), result
            return first
        inputs, launches, result = self._recordings[shapes]
        for recorded, array in zip(inputs, arrays, strict=True):
            recorded[...] = array
        for launch in launches:
            launch()
        return copy.copy(result)


@dataclass(frozen=True)
class _Kernel:
    operator: Any
    args: Sequence[Any]
    keywords: dict[str, Any]
    result: Any

    @property
    def in_place(self) -> bool:
        return bool(self.operator._schema.is_mutable)

    def launcher(self) -> Callable[[], Any]:
        """Finding it may overwrite `result`."""
        operator, args, keywords, result = self.operator, self.args, self.keywords, self.result
        # torch's function of the same name, where there is one, is much quicker to call than the operator.
        function = getattr(torch, operator.overloadpacket.__name__, operator)
        if self.in_place:
            return functools.partial(function, *args, **keywords)
        for writer, keyword in [(function, "out"), *_writing_overloads(operator)]:
            with contextlib.suppress(TypeError, RuntimeError):  # it takes no such arguments
                (launch := functools.partial(writer, *args, **keywords, **{keyword: result}))()
                return launch
        return lambda: result.copy_(operator(*args, **keywords))


class _Recorder(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._kernels: list[_Kernel] = []

    def __torch_dispatch__(
        self, operator: Any, _types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        result = operator(*args, **(kwargs := kwargs or {}))
        # A view goes on showing its tensor, which is refilled in place.
        if operator.is_view or operator.namespace == "profiler":
            return result
        kernel = _Kernel(
            operator, _bare(args), {key: _bare(part) for key, part in kwargs.items()}, _bare(result)
        )
        if not (kernel.in_place or isinstance(result, Tensor)):
            raise TypeError(f"{operator} cannot be repeated, as its result is not one tensor")
        if operator is torch.ops.aten.ones_like.default:  # begins a backward pass, and needs no loss
            kernel = _Kernel(torch.ops.aten.fill_.Scalar, [kernel.result, 1], {}, None)
        self._kernels.append(kernel)
        return result

    def launchers(self, output: Tensor | None) -> list[Callable[[], Any]]:
        """Leaves out what nothing reads, such as the value of a loss."""
        wanted, needed = set(_storages([output])), []
        for kernel in reversed(self._kernels):
            if kernel.in_place or wanted.issuperset(_storages([kernel.result])):
                wanted.update(_storages([*kernel.args, *kernel.keywords.values()]))
                needed.append(kernel)
        return [kernel.launcher() for kernel in reversed(needed)]


def _writing_overloads(operator: Any) -> Iterator[tuple[Any, str]]:
    """The same operation into a given tensor, and its keyword for that tensor."""
    wanted = [(argument.name, argument.type) for argument in operator._schema.arguments]
    for name in operator.overloadpacket.overloads():
        overload = getattr(operator.overloadpacket, name)
        *given, last = overload._schema.arguments or [None]
        if last and last.is_out and [(argument.name, argument.type) for argument in given] == wanted:
            yield overload, last.name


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
