"""One form for the layers of every framework: values as tables, channels last, and kernels inputs first."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from .sites import Site
from .storage import Array

STATISTICS = ("running mean", "running variance")
GATES = {"r": "reset", "z": "update", "n": "new", "i": "input", "f": "forget", "g": "cell", "o": "output"}

# From a tensor as its framework stores it to the weights that it holds, as named views of it.
Layout = Callable[[Array], dict[str, Array]]


@dataclass(frozen=True)
class Rows:
    """How an array becomes a table with a row for each sample."""

    axes: int = 1  # the last ones, which make up a row
    channels_first: bool = False

    def _view(self, array: Array) -> Array:
        return np.moveaxis(array, -self.axes, -1) if self.channels_first else array

    def row_shape(self, array: Array) -> tuple[int, ...]:
        return self._view(array).shape[array.ndim - self.axes :]

    def table(self, array: Array) -> Array:
        return self._view(array).reshape(-1, math.prod(self.row_shape(array)))

    def restored(self, table: Array, like: Array) -> Array:
        array = table.reshape(self._view(like).shape)
        return np.moveaxis(array, -1, -self.axes) if self.channels_first else array


@dataclass(frozen=True)
class Layer:
    """What is known of a layer before it runs. Its output is taken before any activation."""

    kind: str
    input: Rows = Rows()
    output: Rows = Rows()
    settings: dict[str, Any] = field(default_factory=dict)
    identity: int | None = None  # where the framework has objects for layers
    made_at: Site = ()
    frozen: bool = False  # the script has told its framework not to train it


DENSE = Layer("dense")


def tanh_around(value: Any, change: Any) -> Any:
    """Gives `value`, with the derivatives that tanh has there. `change` is zero, and has the input's."""
    slope = (1 - value) * (1 + value)
    return value + slope * change - value * slope * change * change


def convolution(
    size: Sequence[int],
    kernel: Sequence[int],
    stride: Any,
    padding: Any,
    dilation: Any,
    channels_first: bool = False,
) -> Layer:
    """`size` and `kernel` have only the image's axes. Padding is spelt out, as "same" may be uneven."""
    strides, dilations = (np.broadcast_to(value or 1, len(kernel)) for value in (stride, dilation))
    if isinstance(padding, str):
        reach = dilations * (np.array(kernel) - 1) + 1
        total = ((-(-np.array(size) // strides) - 1) * strides + reach - size).clip(min=0)
        sides = {"valid": 0 * total, "same": np.column_stack([total // 2, total - total // 2])}
        padding = sides.get(padding.lower(), padding.lower())
    if not isinstance(padding, str):
        padding = [
            np.broadcast_to(one, 2).tolist() for one in ([padding] if np.isscalar(padding) else padding)
        ]
        padding = np.broadcast_to(padding, (len(kernel), 2)).tolist()
    rows = Rows(len(kernel) + 1, channels_first)
    settings = {"stride": strides.tolist(), "padding": padding, "dilation": dilations.tolist()}
    return Layer("convolution", rows, rows, settings)


def layer_norm(dimensions: int, epsilon: float) -> Layer:
    rows = Rows(3 if dimensions == 4 else 1)
    return Layer("layer norm", rows, rows, {"epsilon": float(epsilon)})


def batch_norm(
    dimensions: int,
    epsilon: float,
    momentum: float | None,
    unbiased: bool = False,
    channels_first: bool = False,
) -> Layer:
    """`momentum` is the batch's share in the running statistics, or None if the call only reads those."""
    rows = Rows(max(dimensions - 1, 1), channels_first)
    settings: dict[str, Any] = {"epsilon": float(epsilon), "statistics": "running"}
    if momentum is not None:
        settings |= {"statistics": "the batch's", "momentum": round(float(momentum), 9)}
        settings["divisor of the running variance"] = "n - 1" if unbiased else "n"
    return Layer("batch norm", rows, rows, settings)


def embedding(dimensions: int) -> Layer:
    axes = max(dimensions - 1, 0)
    return Layer("embedding", Rows(axes), Rows(axes + 1))


def whole(name: str) -> Layout:
    return lambda array: {name: array}


def gate_name(weight: str, gate: str) -> str:
    return f"{weight} of the {GATES[gate]} gate"


def by_gate(weight: str, gates: str, array: Array) -> dict[str, Array]:
    """Frameworks join the gates of a recurrent layer in different orders."""
    parts = np.split(array, len(gates), axis=-1)
    return {gate_name(weight, gate): part for gate, part in zip(gates, parts, strict=True)}


def stacked(layout: Layout) -> Layout:
    """For networks that `vmap` runs side by side."""
    return lambda array: {
        f"{name} {member}": view
        for member in range(len(array))
        for name, view in layout(array[member, ...]).items()
    }


class Tensors:
    """An optimiser's tensors, of which each may hold several weights."""

    def __init__(self, layouts: Sequence[Layout | None]) -> None:
        self._layouts = [layout or whole("") for layout in layouts]

    def split(self, arrays: Sequence[Array]) -> list[Array]:
        return [
            view
            for array, layout in zip(arrays, self._layouts, strict=False)
            for view in layout(array).values()
        ]

    def identities(self, tensors: Sequence[Any], arrays: Sequence[Array]) -> list[object]:
        triples = zip(tensors, arrays, self._layouts, strict=True)
        return [(id(tensor), name) for tensor, array, layout in triples for name in layout(array)]

    def joined(self, arrays: Sequence[Array], swapped: Sequence[Array | None]) -> list[Array]:
        """The arrays, with those of their weights replaced that are not None."""
        if all(new is None for new in swapped):
            return list(arrays)
        copies = [np.array(array) for array in arrays]
        for view, new in zip(self.split(copies), swapped, strict=True):
            if new is not None:
                view[...] = new
        return copies
