"""A script's layers and networks, and which layer each of its calls belongs to."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from rlparity.probe.storage import Array
from rlparity.tracing.trace import Call, Design, load
from rlparity.training.flow import Edge, Link
from rlparity.training.updates import Line, Timeline, Update, Versions

RECURRENT = ("GRU", "LSTM")
NEAR = 0.5  # independent kernels are 1.4 of their norm apart


@dataclass(eq=False, repr=False)
class Layer:
    first_call: Call
    tensors: dict[str, Versions] = field(default_factory=dict)  # those of its weights that are trained
    parents: list[tuple["Layer", Link]] = field(default_factory=list)
    network: "Network" = field(init=False)

    @property
    def design(self) -> Design:
        return self.first_call.design

    @property
    def shape(self) -> tuple[int, int]:
        return self.first_call.shape

    @property
    def kernel(self) -> Versions | None:
        """Or, in a layer without one, the weight that tells it best from others."""
        return self.tensors.get(next(iter(self.design.trainable)))

    @property
    def name(self) -> str:
        kind = "" if self.design.kind == "dense" else f" ({self.design.kind})"
        return f"layer {self.network.layers.index(self) + 1}{kind} of {self.network.name}"

    def part(self) -> list[Any]:
        """Returns its kind, and the numbers that tell it from others of that kind."""
        design = self.design
        if design.kind == "convolution":
            *window, _, channels = design.weights["kernel"]
            return [design.kind, channels, *window]
        biases = sum("bias" in name for name in design.trainable)
        return [design.kind, biases] if "norm" in design.kind else [design.kind, self.shape[1], biases]

    def describe(self) -> str:
        return _describe_part(*self.part())

    def distance(self, call: Call) -> float:
        """Of the call's kernel from this layer's, as it is at that time or was at the start."""
        own = (
            [self.kernel.at(call.order), self.kernel.sketches[0]]
            if self.kernel
            else [kernel_sketch(self.first_call)]
        )
        return min(
            float(np.linalg.norm(kernel_sketch(call) - one) / (np.linalg.norm(one) + 1e-30)) for one in own
        )

    def kernel_at(self, call: Call) -> Array | None:
        """A dense layer's in full, if the call had the online one."""
        back = next((back for back in (0, 1) if self.is_online(call, back)), None)
        if self.kernel is None or back is None or self.design.kind != "dense":
            return None
        count, steps = self.kernel.count(call.order), self.kernel.steps
        stored = steps[count - back - 1][1].new if count > back else steps[0][1].old
        return stored.load() if stored else None

    def is_online(self, call: Call, back: int = 0) -> bool:
        return not self.kernel or np.array_equal(kernel_sketch(call), self.kernel.at(call.order, back))


@dataclass(eq=False)
class Network:
    """A parameter that is trained alone, as SAC's log α is, counts as a network without layers."""

    layers: list[Layer]
    name: str = ""
    parameters: list[Versions] = field(default_factory=list)  # outside any layer, such as log σ

    @cached_property
    def heads(self) -> list[Layer]:
        parents = {parent for layer in self.layers for parent, _ in layer.parents}
        return [layer for layer in self.layers if layer not in parents]

    @property
    def tensors(self) -> list[Versions]:
        return [*(tensor for layer in self.layers for tensor in layer.tensors.values()), *self.parameters]

    def place(self, layer: Layer) -> Any:
        """The shapes before and after a layer: the same for its twin in another script, whatever its name."""

        def before(layer: Layer) -> Any:
            return layer.design.form, sorted(before(parent) for parent, _ in layer.parents)

        def after(layer: Layer) -> Any:
            children = [child for child in self.layers if any(parent is layer for parent, _ in child.parents)]
            return layer.shape, sorted(map(after, children))

        return before(layer), after(layer)

    def parts(self) -> list[list[Any]]:
        """Lists its layers and parameters, with an input before each layer that does not follow the last."""
        parts = []
        for previous, layer in zip([None, *self.layers], self.layers, strict=False):
            follows = previous and [parent for parent, _ in layer.parents] == [previous]
            if not (previous and follows and previous.shape[1] == layer.shape[0]):
                parts.append(["input", *(layer.design.input_shape or [1])])
            parts.append(layer.part())
        return parts + [["parameter", tensor.size] for tensor in self.parameters]

    def describe(self) -> str:
        joints = {"input": ", ", "parameter": ", "}
        return "".join(
            joints.get(part[0], " → ") + _describe_part(*part) for part in self.parts()
        ).removeprefix(", ")


def _describe_part(kind: str, *numbers: int) -> str:
    if kind == "input":
        return " × ".join(map(str, numbers))
    if kind == "convolution":
        return f"{numbers[0]} convolutions of {_describe_part('input', *numbers[1:])}"
    if kind in RECURRENT:
        return f"{kind} of {numbers[0]} with {numbers[1]} biases"
    if kind in ("embedding", "parameter"):
        return f"embedding of {numbers[0]}" if kind == "embedding" else f"a parameter of size {numbers[0]}"
    return (str(numbers[0]) if kind == "dense" else kind) + ("" if numbers[-1] else " (no bias)")


def kernel_sketch(call: Call) -> Array:
    return call.sketches[next(iter(call.design.trainable))]


def identify_layers(timeline: Timeline, edges: Mapping[Update, list[list[Edge]]]) -> dict[Line, Layer]:
    """By their weights: an online layer is called with a trained tensor, and its target with one near it."""
    if timeline.only_acts:
        layers: dict[object, Layer] = {}
        return {
            line: layers.setdefault(
                (call.design.form, call.identity or line, call.sketch.tobytes()), Layer(call)
            )
            for update in edges
            for line, call in zip(update.lines, update.calls, strict=True)
        }
    lines = _Lines(timeline, edges)
    lines.assign_online_layers()
    lines.assign_the_rest()
    return lines.layer_at


class _Lines:
    """The lines that call a layer in the updates that were recorded in full."""

    def __init__(self, timeline: Timeline, edges: Mapping[Update, list[list[Edge]]]) -> None:
        self._timeline, self._window = timeline, sorted(edges, key=lambda update: update.number)
        self._sources: dict[Line, list[Line]] = {}
        self._calls: dict[Line, list[Call]] = defaultdict(list)
        for update in self._window:
            for line, call, incoming in zip(update.lines, update.calls, edges[update], strict=True):
                self._sources.setdefault(line, [update.lines[edge.source] for edge in incoming])
                self._calls[line].append(call)
        self.layer_at: dict[Line, Layer] = {}

    def assign_online_layers(self) -> None:
        trained: dict[Versions, Layer] = {}
        for line, calls in sorted(self._calls.items(), key=lambda item: not item[1][0].gradients):
            first, *others = calls[0].design.trainable
            if kernels := _tensors_holding(self._timeline, calls, first):
                lines = Counter(layer.kernel for layer in self.layer_at.values())
                kernel = min(kernels, key=lines.__getitem__)  # twins that are equal take turns
                if kernel not in trained:
                    taken = [tensor for layer in trained.values() for tensor in layer.tensors.values()]
                    trained[kernel] = layer = Layer(calls[0], {first: kernel})
                    for name in others:
                        holding = _tensors_holding(self._timeline, calls, name)
                        if free := [one for one in holding if one not in (*taken, *layer.tensors.values())]:
                            layer.tensors[name] = free[0] if len(kernels) > 1 else _nearest(free, kernel)
                self.layer_at[line] = trained[kernel]

    def assign_the_rest(self) -> None:
        """Each is the target of a known layer, or else a layer that is never trained."""
        waiting = {line: self._trains(line) for line in self._calls if line not in self.layer_at}
        for line in sorted(waiting, key=lambda line: not waiting[line]):
            self.layer_at[line] = self._online_layer(line, waiting[line]) or Layer(self._calls[line][0])

    def _online_layer(self, line: Line, trains: bool) -> Layer | None:
        first, last = self._calls[line][0], self._calls[line][-1]
        known = self.layer_at.items()
        targets = Counter(layer for other, layer in known if not layer.is_online(self._calls[other][-1]))
        alike = [
            layer for layer in dict.fromkeys(self.layer_at.values()) if layer.design.form == first.design.form
        ]
        fitting = [layer for layer in alike if self._has_the_sources_of(line, layer)]

        def rank(layer: Layer) -> tuple[float, bool, int, float]:
            return round(layer.distance(first), 2), layer not in fitting, targets[layer], layer.distance(last)

        if near := [layer for layer in alike if layer.distance(first) < NEAR]:
            return min(near, key=rank)
        # A target that did not start as a copy is far from every layer.
        return None if trains else min(fitting, key=lambda layer: targets[layer], default=None)

    def _has_the_sources_of(self, line: Line, layer: Layer) -> bool:
        parents = self._parents(line)
        takes_the_batch = sum(parent.shape[1] for parent in parents if parent) < layer.shape[0]
        return any(
            self._parents(other) <= parents and (self._sources[other] or takes_the_batch)
            for other, known in self.layer_at.items()
            if known is layer
        )

    def _parents(self, line: Line) -> set[Layer | None]:
        return {self.layer_at.get(source) for source in self._sources[line]}

    def _trains(self, line: Line) -> bool:
        """Whether a loss depends on it other than through a TD target, which is on other observations."""
        call = self._calls[line][0]
        if not call.differentiated:
            return False
        update = next(update for update in self._window if call in update.calls)
        own_loss = all(other.gradients[0].site != call.gradients[0].site for other in _rivals(call, update))
        return own_loss or _shares_input(call, update)


def _rivals(call: Call, update: Update) -> list[Call]:
    return [
        other
        for other in update.calls
        if other.shape == call.shape and other is not call and other.differentiated
    ]


def _shares_input(call: Call, update: Update) -> bool:
    """Whether its pass starts from the same rows as another that has a gradient."""
    position = update.calls.index(call)
    while position and update.calls[position - 1].shape[1] == update.calls[position].shape[0]:
        position -= 1
    first = update.calls[position]
    return any(np.array_equal(load(other.input), load(first.input)) for other in _rivals(first, update))


def _tensors_holding(timeline: Timeline, calls: Sequence[Call], name: str) -> list[Versions]:
    """Trained tensors that had the values of this weight at every call, or had them one step earlier."""

    def holds(tensor: Versions, back: int) -> bool:
        return all(np.array_equal(call.sketches[name], tensor.at(call.order, back)) for call in calls)

    alike = [tensor for tensor in timeline.versions.values() if tensor.shape == calls[0].design.weights[name]]
    return [tensor for tensor in alike if holds(tensor, 0) or holds(tensor, 1)]


def _nearest(tensors: Sequence[Versions], kernel: Versions) -> Versions:
    """Biases that are still zero all fit, so the one beside the kernel in its optimiser counts."""
    step, own = kernel.steps[0]
    return min(
        tensors,
        key=lambda tensor: (tensor.steps[0][0] is not step, abs(tensor.steps[0][1].position - own.position)),
    )
