"""Builds the graph of the values that the user's code computes, in which each has an edge to its operands.

An expression under way has an entry on a stack. Above it lie the values of its parts, and those that the
functions which it called have returned. When it ends, they become the operands of its own value. A value is
known again by its content, so it keeps its history through calls, containers and conversions. An array that
is assigned to is known by its memory instead, and has all that was stored in it as operands.
"""

import builtins
import threading
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ..storage import Array
from . import values
from .rewriting import PREFIX, Expression, rewrite_when_loaded

if TYPE_CHECKING:
    from ..recorder import Recorder

MOST_OPERANDS, MOST_RESULTS = 256, 16  # parts of a container
NEAREST = 32  # entries of the stack, among which a parameter's argument is looked for
LARGEST_READ_BACK = 1 << 14  # a larger array that is assigned to is a buffer, and only passes values on
Mark = dict[str, list[int]]


class _Node(NamedTuple):
    expression: int
    kind: str
    clock: int
    callers: tuple[int, ...]
    shape: tuple[int, ...] | None  # None for an object
    operands: list[tuple[int, str]]


class Operand(NamedTuple):
    node: int | None  # None for a container, whose parts are looked up only if they are needed
    name: str
    key: Any  # or the container


@dataclass
class Open:
    expression: int
    position: int
    kind: str = "computed"


@dataclass
class _Binding:
    expression: int
    operands: list[Operand]
    found: dict[object, int]


@dataclass
class _Filled:
    memory: Any  # which is kept, so that no other array gets its id
    stored: list[tuple[int, str]] = field(default_factory=list)
    node: int | None = None


class Graph:
    def __init__(self, recorder: "Recorder", plan: dict[str, Any]) -> None:
        self._recorder, self._first_tick = recorder, plan["first_tick"]
        self._moments = {tuple(moment) for moment in plan["moments"]}
        self._last_moment = max(self._moments)
        self._thread, self._is_eager = threading.get_ident(), False
        self._expressions: list[Expression] = []
        self._nodes: list[_Node] = []
        self._fingerprints: dict[int, list[float]] = {}
        self._stack: list[Open | Operand] = []
        self._known: dict[object, int] = {}
        self._telling: set[int] = set()
        self._literals: dict[int, Operand] = {}
        self._by_name: dict[str, _Binding] = {}
        self._by_expression: dict[int, _Binding] = {}
        self._filled: dict[int, _Filled] = {}
        self._loss: list[int] = []
        self._marks: dict[str, Mark] = {}
        vars(builtins).update(
            {PREFIX + name: getattr(self, name) for name in ("begin", "end", "load", "statement")}
        )
        rewrite_when_loaded(plan["roots"], self._expressions)
        recorder.before_finishing.insert(0, self._write)

    def _is_recording(self) -> bool:
        recorder = self._recorder
        if recorder.paused or recorder.ending or threading.get_ident() != self._thread:
            return False
        moment = recorder.moment()
        if moment > self._last_moment:
            recorder.finish("stopped")
        if (is_eager := moment in self._moments and bool(recorder.resets)) != self._is_eager:
            self._is_eager = is_eager
            for run_eagerly in recorder.run_eagerly:
                run_eagerly(is_eager)
        return moment[0] >= self._first_tick or not recorder.resets

    def begin(self, expression: int) -> Open | None:
        if not self._is_recording():
            return None
        self._stack.append(opened := Open(expression, len(self._stack)))
        return opened

    def _close(self, opened: Open) -> list[Operand]:
        """An exception or a generator may have left other expressions open above it."""
        operands = [entry for entry in self._stack[opened.position :] if isinstance(entry, Operand)]
        del self._stack[opened.position :]
        return operands

    def load(self, expression: int, value: Any) -> Any:
        if self._is_recording():
            with self._recorder.pause():  # looking at a value may run more of the user's code
                self._stack += self._loaded(expression, value, [])
        return value

    def end(self, opened: Open | None, value: Any) -> Any:
        if opened is not None:
            with self._recorder.pause():
                self._end(opened, value)
        return value

    def _end(self, opened: Open, value: Any) -> None:
        operands, kind = self._close(opened), self._expressions[opened.expression].kind
        if kind == "load":
            self._stack += self._loaded(opened.expression, value, operands)
        elif isinstance(value, values.CONTAINERS) and any(one.key is value for one in operands):
            self._stack.append(Operand(None, "", value))
        else:
            for weight in values.weights_in(value):
                self._add(opened.expression, "passed", values.as_array(weight), operands)
            for part in values.leaves(value, MOST_RESULTS):
                self._stack += self._computed(opened, part, operands)

    def statement(self, opened: Open | None, value: Any, *targets: Any) -> Any:
        if opened is not None:
            with self._recorder.pause():
                self._bind(opened, value, targets)
        return value

    def _bind(self, opened: Open, value: Any, targets: Sequence[Any]) -> None:
        operands, expression = self._close(opened), self._expressions[opened.expression]
        is_changed = expression.kind == "change"
        found = {} if is_changed else {one.key: one.node for one in operands if one.node is not None}
        binding = self._by_expression[opened.expression] = _Binding(opened.expression, operands, found)
        self._by_name.update(dict.fromkeys(expression.names, binding))
        for target in () if is_changed and expression.names else targets:
            if (array := values.as_array(target)) is not None:
                self._store(opened.expression, target, array, value, operands)

    def _store(self, expression: int, target: Any, array: Array, value: Any, operands: list[Operand]) -> None:
        memory = values.memory_of(target)
        if id(memory) not in self._filled:
            before = self._known.get(values.key_of(array))
            self._filled[id(memory)] = _Filled(memory, node=before if before in self._telling else None)
        # In a function such as a buffer's `add`, it is the caller who chooses what is stored.
        sources, callers = {one.key for one in operands if one.node is not None} - {None}, self._open_calls()
        if callers and any(
            one.node is not None and one.key in sources for one in self._operands_of(callers[-1])
        ):
            expression = callers[-1].expression
        node = self._add(expression, "stored", values.as_array(value), operands)
        self._filled[id(memory)].stored.append((node, ""))

    def _read_back(self, expression: int, value: Any, array: Array) -> int | None:
        filled = self._filled.get(id(values.memory_of(value)))
        if filled is None or (array.size < np.prod(filled.memory.shape) and self._is_telling(array)):
            return None
        if filled.stored:
            earlier = [] if filled.node is None else [(filled.node, "")]
            content = array if array.size <= LARGEST_READ_BACK else None
            filled.node = self._add(expression, "passed", content, [])
            self._nodes[filled.node].operands.extend([*earlier, *filled.stored])
            filled.stored = []
        return filled.node

    def _is_telling(self, array: Array) -> bool:
        return self._known.get(values.key_of(array)) in self._telling

    def _loaded(self, number: int, value: Any, holders: Sequence[Operand], name: str = "") -> list[Operand]:
        """Finds the node of a value that a name or an attribute holds, or the container called `name`."""
        if number in self._literals and not name:
            self._known[self._literals[number].key] = self._literals[number].node or 0
            return [self._literals[number]]
        expression = self._expressions[number]
        is_a_part, name = bool(name), name or "".join(expression.names[:1])
        if isinstance(value, values.CONTAINERS):
            return [Operand(None, name, value)]
        array = values.as_array(value)
        if array is None:
            known = self._known.get((type(value), id(value)))
            return [] if known is None else [Operand(known, name, (type(value), id(value)))]
        key = values.key_of(array)
        if expression.kind == "literal":
            node = self._add(number, "literal", array, [])
            self._literals[number] = Operand(node, name, key)
        elif (read := self._read_back(number, value, array)) is not None:
            return [Operand(read, name, None)]
        elif (found := self._source(None if is_a_part else expression, name, key, array)) is not None:
            node = found
        else:
            node = self._add(number, "passed", array, holders)
        self._known[key] = node
        return [Operand(node, name, key)]

    def _source(self, load: Expression | None, name: str, key: object, array: Array) -> int | None:
        """`load` is None for a part of a container, which may have been passed as one of `*args`."""
        known, binding = self._known.get(key), self._by_name.get(name)
        if known in self._telling:
            return known
        if load is None or load.is_parameter:
            for entry in reversed(self._stack[-NEAREST:]):
                if isinstance(entry, Operand) and entry.node is not None and entry.key == key:
                    return entry.node
            default = self._by_expression.get(load.default if load and load.default else -1)
            if default and key in default.found:
                return default.found[key]
        if binding and key in binding.found:
            return binding.found[key]
        if binding is None or load is None or (load.is_parameter and known is not None):
            return known
        # It was unpacked, iterated over or changed in place, so no expression had it as its value.
        kind = "computed" if self._expressions[binding.expression].kind == "change" else "passed"
        binding.found[key] = self._add(binding.expression, kind, array, binding.operands)
        return binding.found[key]

    def _computed(self, opened: Open, value: Any, operands: list[Operand]) -> list[Operand]:
        number, array = opened.expression, values.as_array(value)
        if array is None:
            if not values.is_an_object(value):
                return []
            identity = type(value), id(value)
            if not any(one.node is not None and one.key == identity for one in operands):
                self._known[identity] = self._add(number, "passed", None, operands)
            return [Operand(self._known[identity], "", identity)]
        key, kind = values.key_of(array), self._expressions[number].kind
        if kind in ("call", "subscript") and opened.kind == "computed":
            same = [one for one in operands if one.node is not None and one.key == key]
            if same and (array.size > 1 or kind == "call"):
                return same[-1:]
            if self._is_telling(array):
                return [Operand(self._known[key], "", key)]
            if id(value) in self._filled:
                return [Operand(self._read_back(number, value, array), "", None)]
        if type(value) is int:  # a length or an index, which the parts of a container say nothing about
            operands = [one for one in operands if one.node is not None]
        kind = "cut" if kind == "cut" else opened.kind
        if kind == "computed" and (members := values.members_of(value)):
            operands = [Operand(self._add(number, kind, member, operands), "", None) for member in members]
            kind = "passed"
        self._known[key] = node = self._add(number, kind, array, operands)
        if array.size == 1 and values.may_be_a_loss(value):
            self._loss = [node]
        return [Operand(node, "", key)]

    def _add(self, expression: int, kind: str, array: Array | None, operands: Sequence[Operand]) -> int:
        edges = [] if kind == "given" else self._edges(expression, operands)
        callers = tuple(opened.expression for opened in self._open_calls())
        clock = self._recorder.clock if self._recorder.resets else -1
        self._nodes.append(
            _Node(expression, kind, clock, callers, None if array is None else array.shape, edges)
        )
        node = len(self._nodes) - 1
        if array is not None and (entries := values.fingerprint(array)):
            self._fingerprints[node] = entries
            if kind != "literal" and values.is_telling(array.size, entries):
                self._telling.add(node)
        return node

    def _edges(self, expression: int, operands: Sequence[Operand]) -> list[tuple[int, str]]:
        found = []
        for operand in operands:
            if operand.node is not None:
                found.append(operand)
                continue
            for part in values.leaves(operand.key, MOST_OPERANDS):
                found += self._loaded(expression, part, [], operand.name or "...")
        return list({one.node: one.name for one in found if one.node is not None}.items())

    def _open_calls(self) -> list[Open]:
        opened = (entry for entry in self._stack if isinstance(entry, Open))
        return [entry for entry in opened if self._expressions[entry.expression].kind == "call"]

    def _operands_of(self, call: Open) -> list[Operand]:
        entries = self._stack[call.position + 1 :]
        end = next((n for n, entry in enumerate(entries) if isinstance(entry, Open)), len(entries))
        return [entry for entry in entries[:end] if isinstance(entry, Operand)]

    def mark(self, kind: str, index: int) -> None:
        """A tap has fired inside the innermost call. A layer, a step and an environment give a's values."""
        calls = self._open_calls()
        if not calls:
            return
        if kind != "gradient" and calls[-1].kind != "given":
            calls[-1].kind = "drawn" if kind == "draw" else "given"
        if not self._is_eager or threading.get_ident() != self._thread:
            return
        mark = self._marks[f"{kind} {index}"] = self._mark_at(calls)
        if kind == "step":
            mark["operands"] = self._loss

    def _mark_at(self, calls: Sequence[Open]) -> Mark:
        with self._recorder.pause():
            tests = [test for call in calls for test in self._expressions[call.expression].conditions]
            bindings = [self._by_expression[test] for test in tests if test in self._by_expression]
            return {
                "operands": [
                    node for node, _ in self._edges(calls[-1].expression, self._operands_of(calls[-1]))
                ],
                "conditions": [one.node for own in bindings for one in own.operands if one.node is not None],
            }

    def _write(self) -> None:
        table = np.full((len(self._nodes), values.RANKS + 1), np.nan)
        for node, entries in self._fingerprints.items():
            table[node] = np.nan_to_num(np.array(entries, float), nan=np.inf, posinf=np.inf, neginf=-np.inf)
        self._recorder.write(
            "graph",
            expressions=[(one.file, *one.span) for one in self._expressions],
            nodes=self._nodes,
            fingerprints=self._recorder.writer.store(table),
            marks=self._marks,
        )
