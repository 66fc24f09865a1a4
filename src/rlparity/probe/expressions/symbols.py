"""Follows the expressions of a script whose Python only builds a graph, which a `Session` runs later.

While the graph is built, its tensors are objects without values. When it runs, each of their nodes is copied
with the value that its tensor had in that run.
"""

from collections.abc import Callable, Mapping
from typing import Any

from . import values
from .graph import Graph, Mark, Open, Operand


class GraphWithSymbols(Graph):
    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        self._symbols: dict[int, tuple[Any, str]] = {}  # by node: the tensor, and the kind of its expression
        self._running: Mark | None = None  # where the tap that is under way was built
        self._fired: dict[str, Mark] = {}

    def _computed(self, opened: Open, value: Any, operands: list[Operand]) -> list[Operand]:
        count, computed = len(self._nodes), super()._computed(opened, value, operands)
        if type(value).__name__ == "SymbolicTensor" and len(self._nodes) > count:
            is_cut = self._expressions[opened.expression].kind == "cut"
            self._symbols[len(self._nodes) - 1] = value, "cut" if is_cut else opened.kind
        return computed

    def symbols(self) -> list[Any]:
        return [tensor for tensor, _ in self._symbols.values()]

    def is_at_a_moment(self) -> bool:
        return self._is_recording() and self._is_eager

    def tap_built(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """Returns a tap's function, such that its marks are those of the call in which it is being built."""
        calls = self._open_calls()
        if not calls:
            return function
        calls[-1].kind = "drawn" if function.__name__ == "draw" else "given"
        built = self._mark_at(calls)

        def run(*arrays: Any) -> Any:
            self._running = built
            try:
                return function(*arrays)
            finally:
                self._running = None

        return run

    def mark(self, kind: str, index: int) -> None:
        if self._running is None:
            super().mark(kind, index)
        elif self._is_eager:
            self._fired[f"{kind} {index}"] = self._running

    def ran(self, fed: Mapping[int, Any], fetched: Mapping[int, Any]) -> None:
        """Both have values by the id of their tensor."""
        copies: dict[int, int] = {}
        callers = tuple(opened.expression for opened in self._open_calls())

        def copied(node: int) -> int:
            built, (tensor, kind) = self._nodes[node], self._symbols.get(node, (None, "passed"))
            if built.shape is not None or node in copies:
                return copies.get(node, node)
            array = values.as_array(fed.get(id(tensor), fetched.get(id(tensor))))
            if id(tensor) in fed:
                known = None if array is None else self._known.get(values.key_of(array))
                copies[node] = self._add(built.expression, "passed", array, []) if known is None else known
                return copies[node]
            has_run = kind != "given" and (tensor is None or id(tensor) in fetched)
            operands = [Operand(copied(one), name, None) for one, name in built.operands if has_run]
            copies[node] = own = self._add(
                built.expression, "passed" if array is None else kind, array, operands
            )
            self._nodes[own] = self._nodes[own]._replace(callers=callers + built.callers)
            if array is not None:
                self._known[values.key_of(array)] = own
            return copies[node]

        for node, (tensor, _) in self._symbols.items():
            if id(tensor) in fetched:
                copied(node)
        for place, mark in self._fired.items():
            self._marks[place] = mark | {"operands": [*map(copied, mark["operands"])]}
        self._fired.clear()
