"""A script's layers and networks, and the passes that its updates make through them."""

import itertools
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal, TypeVar

import numpy as np

from rlparity.scripts.flow import Edge, find_edges
from rlparity.scripts.probe.storage import KERNEL_SKETCH, Array
from rlparity.scripts.trace import Call, load
from rlparity.scripts.updates import Line, Timeline, Update, Versions

Node = TypeVar("Node")
# What a pass is for: the loss that trains it, a TD target, the loss of a network that feeds another, or none.
Role = Literal["value", "target", "policy", "other"]
ROLES: tuple[Role, ...] = ("target", "value", "policy", "other")
NEAR = 0.5  # independent kernels are 1.4 of their norm apart


@dataclass(eq=False)
class Layer:
    first_call: Call
    kernel: Versions | None  # None if it is never trained
    bias: Versions | None = None
    parents: list[tuple["Layer", int]] = field(default_factory=list)  # each with the first column that it fills
    network: "Network" = field(init=False)

    @property
    def shape(self) -> tuple[int, int]:
        return self.first_call.shape

    @property
    def has_bias(self) -> bool:
        return self.first_call.sketch.size > kernel_sketch(self.first_call).size

    @property
    def tensors(self) -> dict[str, Versions]:
        return {name: tensor for name, tensor in (("kernel", self.kernel), ("bias", self.bias)) if tensor}

    @property
    def name(self) -> str:
        return f"layer {self.network.layers.index(self) + 1} of {self.network.name}"

    def distance(self, call: Call) -> float:
        """Of the call's kernel from this layer's, as it is at that time or was at the start."""
        own = [self.kernel.at(call.order), self.kernel.sketches[0]] if self.kernel else [kernel_sketch(self.first_call)]
        return min(float(np.linalg.norm(kernel_sketch(call) - one) / (np.linalg.norm(one) + 1e-30)) for one in own)

    def is_online(self, call: Call, back: int = 0) -> bool:
        return not self.kernel or np.array_equal(kernel_sketch(call), self.kernel.at(call.order, back))


@dataclass(eq=False)
class Network:
    layers: list[Layer]
    name: str = ""

    @cached_property
    def heads(self) -> list[Layer]:
        parents = {parent for layer in self.layers for parent, _ in layer.parents}
        return [layer for layer in self.layers if layer not in parents]

    @property
    def tensors(self) -> list[Versions]:
        return [tensor for layer in self.layers for tensor in layer.tensors.values()]

    def place(self, layer: Layer) -> Any:
        """The shapes before and after a layer: the same for its twin in another script, whatever its name."""

        def before(layer: Layer) -> Any:
            return layer.shape, layer.has_bias, sorted(before(parent) for parent, _ in layer.parents)

        def after(layer: Layer) -> Any:
            children = [child for child in self.layers if any(parent is layer for parent, _ in child.parents)]
            return layer.shape, sorted(map(after, children))

        return before(layer), after(layer)

    def describe(self) -> str:
        pieces = []
        for previous, layer in zip([None, *self.layers], self.layers, strict=False):
            follows = previous and [parent for parent, _ in layer.parents] == [previous]
            if not (previous and follows and previous.shape[1] == layer.shape[0]):
                pieces.append(f"{', ' if previous else ''}{layer.shape[0]}")
            pieces.append(f" → {layer.shape[1]}{'' if layer.has_bias else ' (no bias)'}")
        return "".join(pieces)


@dataclass(eq=False)
class Use:
    """A call, with its layer and the calls that its input was made from."""

    call: Call
    line: Line
    layer: Layer
    sources: list[tuple["Use", int]]
    within: "Pass" = field(init=False)

    @cached_property
    def batch_columns(self) -> Array:
        """Those of the input that come from no layer."""
        free = np.ones(self.call.shape[0], bool)
        for source, start in self.sources:
            free[start : start + source.call.shape[1]] = False
        return np.flatnonzero(free)


@dataclass(eq=False)
class Pass:
    """One batch through one network."""

    update: Update
    uses: list[Use]
    role: Role = "other"
    weights: Literal["online", "previous", "target"] = "online"
    fed_by: list["Pass"] = field(default_factory=list)
    feeds: list["Pass"] = field(default_factory=list)

    @property
    def network(self) -> Network:
        return self.uses[0].layer.network

    @property
    def rows(self) -> int:
        return self.uses[0].call.rows

    @property
    def heads(self) -> list[Use]:
        return [use for use in self.uses if use.layer in self.network.heads]

    @property
    def differentiated(self) -> bool:
        return any(use.call.differentiated for use in self.uses[::-1])

    @property
    def name(self) -> str:
        target = self.role == "target" and self.weights != "online"
        return self.network.name.replace("the ", "the target ") if target and "the " in self.network.name else f"{'target ' * target}{self.network.name}"

    @cached_property
    def batch_columns(self) -> list[tuple[Layer, int]]:
        return [(use.layer, int(column)) for use in self.uses for column in use.batch_columns]

    @cached_property
    def batch(self) -> Array:
        parts = [load(use.call.input)[:, use.batch_columns] for use in self.uses if use.batch_columns.size]
        return np.hstack([np.zeros((self.rows, 0)), *parts])


class Model:
    def __init__(self, timeline: Timeline) -> None:
        self.timeline = timeline
        # The updates that were recorded in full.
        self.window = [u for u in itertools.takewhile(lambda update: update.detailed, timeline.updates) if u.calls]
        edges = _edges(self.window)
        self.calls_at: dict[Line, list[tuple[Update, Call]]] = defaultdict(list)
        for update in timeline.updates:
            for line, call in zip(update.lines, update.calls, strict=True):
                self.calls_at[line].append((update, call))
        self.layer_at = _identify_layers(timeline, self.calls_at, self.window, edges)
        uses = {update: self._uses(update, edges[update]) for update in self.window}
        self.layers = list(dict.fromkeys(use.layer for group in uses.values() for use in group))
        self.networks = self._join([use for group in uses.values() for use in group])
        self.passes = {update: self._passes(update, group) for update, group in uses.items()}
        self._name_networks()

    @cached_property
    def untapped(self) -> list[Versions]:
        """Trained tensors that belong to no dense layer of the updates that were recorded in full."""
        tapped = [tensor for network in self.networks for tensor in network.tensors]
        return [tensor for tensor in self.timeline.versions.values() if tensor not in tapped]

    def all_passes(self, role: Role, network: Network | None = None) -> list[Pass]:
        passes = (one for update, group in self.passes.items() if not update.overflowed for one in group)
        return [one for one in passes if one.role == role and network in (None, one.network)]

    def _uses(self, update: Update, edges: Sequence[Sequence[Edge]]) -> list[Use]:
        uses: list[Use] = []
        for call, line, incoming in zip(update.calls, update.lines, edges, strict=True):
            uses.append(Use(call, line, self.layer_at[line], [(uses[edge.source], edge.start) for edge in incoming]))
        return uses

    def _join(self, uses: Sequence[Use]) -> list[Network]:
        """A layer's parents feed it every time. An actor feeds a critic only at times, so they stay apart."""
        for layer in self.layers:
            own = [use for use in uses if use.layer is layer]
            own = [use for use in own if use.call.provoked] or own
            always = set.intersection(*({(source.layer, start) for source, start in use.sources} for use in own))
            layer.parents = sorted(always, key=lambda parent: parent[1])
        links = [(layer, parent) for layer in self.layers for parent, _ in layer.parents]
        networks = [Network(layers) for layers in _components(self.layers, links)]
        for network in networks:
            for layer in network.layers:
                layer.network = network
        return networks

    def _passes(self, update: Update, uses: Sequence[Use]) -> list[Pass]:
        links = [(use, source) for use in uses for source, _ in use.sources]
        inner = [(use, source) for use, source in links if any(source.layer is parent for parent, _ in use.layer.parents)]
        passes = [Pass(update, group) for group in _components(uses, inner)]
        for one in passes:
            one.weights = self._weights_at(tuple(use.line for use in one.uses))
            for use in one.uses:
                use.within = one
        for use, source in links:
            if use.within is not source.within:
                use.within.fed_by.append(source.within)
                source.within.feeds.append(use.within)
        _assign_roles(passes)
        return passes

    def _weights_at(self, lines: tuple[Line, ...]) -> Any:
        """A fresh copy equals the online weights for a while, so this looks at the whole run."""
        known = vars(self).setdefault("_known_weights", {})
        if lines not in known:
            calls = [(self.layer_at[line], call) for line in lines for _, call in self.calls_at[line]]
            backs = [back for back in (0, 1) if all(layer.is_online(call, back) for layer, call in calls)]
            known[lines] = ("online", "previous")[backs[0]] if backs else "target"
        return known[lines]

    def _name_networks(self) -> None:
        passes = [one for group in self.passes.values() for one in group]
        discrete = self.timeline.training[0].choices is not None
        kinds = {
            network: "actor" if any(one.feeds for one in own) else "critic" if any(one.fed_by for one in own) else "Q network" if discrete else "network"
            for network in self.networks
            for own in [[one for one in passes if one.network is network]]
        }  # fmt: skip
        trained = Counter(one.network for one in passes if one.differentiated and one.role != "target")
        self.networks.sort(key=lambda network: (kinds[network], -trained[network]))
        for kind, group in itertools.groupby(self.networks, kinds.get):
            alike = list(group)
            for number, network in enumerate(alike, 1):
                network.name = f"the {kind}" if len(alike) == 1 else f"{kind} {number}"


def kernel_sketch(call: Call) -> Array:
    return call.sketch[: min(KERNEL_SKETCH, call.shape[0] * call.shape[1])]


def _components(nodes: Sequence[Node], links: Iterable[tuple[Node, Node]]) -> list[list[Node]]:
    group = {node: number for number, node in enumerate(nodes)}
    for pair in links:
        kept, merged = sorted(group[node] for node in pair)
        group = {node: kept if number == merged else number for node, number in group.items()}
    return [[node for node in nodes if group[node] == number] for number in sorted(set(group.values()))]


def _edges(window: Sequence[Update]) -> dict[Update, list[list[Edge]]]:
    """An update that was not provoked takes its edges from a provoked one that makes the same calls."""
    alike: dict[tuple[Line, ...], list[Update]] = defaultdict(list)
    for update in window:
        alike[tuple(update.lines)].append(update)
    marked = {lines: [u for u in group if all(call.provoked for call in u.calls)] for lines, group in alike.items()}
    known: dict[Line, list[tuple[Line, int]]] = {}
    edges = {}
    for lines in sorted(alike, key=lambda lines: not marked[lines]):
        found = find_edges([update.calls for update in (marked[lines] or alike[lines])[:3]])
        for position, line in enumerate(lines):
            if marked[lines]:
                known[line] = [(lines[edge.source], edge.start) for edge in found[position]]
            elif line in known and all(source in lines[:position] for source, _ in known[line]):
                found[position] = [Edge(lines.index(source), start) for source, start in known[line]]
        edges |= dict.fromkeys(alike[lines], found)
    return edges


def _identify_layers(
    timeline: Timeline,
    calls_at: dict[Line, list[tuple[Update, Call]]],
    window: Sequence[Update],
    edges: dict[Update, list[list[Edge]]],
) -> dict[Line, Layer]:
    """By their weights: an online layer is called with a trained tensor, and its target with one near it."""
    sources: dict[Line, list[Line]] = {}
    for update in window:
        for line, incoming in zip(update.lines, edges[update], strict=True):
            sources.setdefault(line, [update.lines[edge.source] for edge in incoming])
    calls = {line: [call for update, call in calls_at[line] if update in edges] for line in sources}
    layer_at: dict[Line, Layer] = {}
    trained: dict[Versions, Layer] = {}
    for line in sorted(sources, key=lambda line: not calls[line][0].gradients):
        tensors = [
            tensor
            for tensor in timeline.versions.values()
            if tensor.shape == line[1] and any(all(np.array_equal(kernel_sketch(call), tensor.at(call.order, back)) for call in calls[line]) for back in (0, 1))
        ]
        if tensors:
            tensor = min(tensors, key=lambda tensor: tensor in trained)  # twins may be equal
            layer_at[line] = trained.setdefault(tensor, Layer(calls[line][0], tensor, _bias(timeline, tensor, calls[line])))

    layers = list(trained.values())
    for line in sorted(sources.keys() - layer_at.keys(), key=lambda line: (not _trains(line, calls, window), calls[line][0].order)):
        first, last = calls[line][0], calls[line][-1]
        parents = {layer_at.get(source) for source in sources[line]}
        used = Counter(layer for other, layer in layer_at.items() if not layer.is_online(calls[other][-1]))

        def follows(layer: Layer, parents: set[Layer | None] = parents) -> bool:
            return any(known is layer and {layer_at.get(source) for source in sources[other]} <= parents and (bool(sources[other]) or _is_first(layer, parents)) for other, known in layer_at.items())

        alike = [layer for layer in layers if layer.shape == line[1]]
        near = [layer for layer in alike if layer.distance(first) < NEAR]
        # A target that did not start as a copy is far from every layer.
        candidates = near or ([] if _trains(line, calls, window) else [layer for layer in alike if follows(layer)])
        if not candidates:
            layers.append(Layer(first, None))
        layer_at[line] = min(
            candidates or layers[-1:],
            key=lambda layer: (round(layer.distance(first), 2) if near else 0, not follows(layer), used[layer], layer.distance(last) if near else 0),
        )
    return layer_at


def _is_first(layer: Layer, parents: set[Layer | None]) -> bool:
    return sum(parent.shape[1] for parent in parents if parent) < layer.shape[0]


def _trains(line: Line, calls: dict[Line, list[Call]], window: Sequence[Update]) -> bool:
    """Whether a loss depends on this call other than through a TD target, which is on other observations."""
    call = calls[line][0]
    if not call.differentiated:
        return False
    update = next(update for update in window if call in update.calls)
    rivals = [other for other in update.calls if other.shape == call.shape and other is not call and other.differentiated]
    return all(other.gradients[0].site != call.gradients[0].site for other in rivals) or _shares_input(call, update)


def _shares_input(call: Call, update: Update) -> bool:
    """Whether its pass starts from the same rows as another that has a gradient."""
    position = update.calls.index(call)
    while position and update.calls[position - 1].shape[1] == update.calls[position].shape[0]:
        position -= 1
    first = update.calls[position]
    others = [other for other in update.calls if other is not first and other.shape == first.shape and other.differentiated]
    return any(np.array_equal(load(other.input), load(first.input)) for other in others)


def _bias(timeline: Timeline, kernel: Versions, calls: Sequence[Call]) -> Versions | None:
    size, (step, own) = kernel_sketch(calls[0]).size, kernel.steps[0]
    candidates = [
        tensor
        for tensor in timeline.versions.values()
        if tensor.shape == kernel.shape[1:] and any(all(np.array_equal(call.sketch[size:], tensor.at(call.order, back)) for call in calls) for back in (0, 1))
    ]
    return min(candidates, key=lambda tensor: (tensor.steps[0][0] is not step, abs(tensor.steps[0][1].position - own.position)), default=None)


def same_rows(one: Pass, other: Pass) -> bool:
    """Whether each column that `one` takes from the batch is also one of `other`'s."""
    columns = {column.tobytes() for column in other.batch.T.astype(np.float32)}
    return all(column.tobytes() in columns for column in one.batch.T.astype(np.float32))


def _assign_roles(passes: Sequence[Pass]) -> None:
    alone = [one for one in passes if one.differentiated and not (one.fed_by or one.feeds) and one.weights != "target"]
    # The gradient that leaks into a TD target is the value's own, discounted.
    anchor = max(alone, key=lambda one: float(np.abs(one.uses[-1].call.gradient()).sum()), default=None)
    backward = {gradient.site for use in anchor.uses for gradient in use.call.gradients} if anchor else set()
    for chain in _components(passes, [(one, other) for one in passes for other in one.feeds]):
        on_the_batch = anchor is not None and all(same_rows(one, anchor) for one in chain)
        sites = {gradient.site for one in chain if one.differentiated for use in one.uses for gradient in use.call.gradients}
        role: Role
        if len(chain) > 1 and sites and (sites - backward or (on_the_batch and chain[0].weights != "target")):
            role = "policy"
        elif len(chain) == 1 and chain[0] in alone and (on_the_batch or sites - backward):
            role = "value"
        else:
            role = "other" if on_the_batch and all(one.weights == "online" for one in chain) else "target"
        for one in chain:
            one.role = role


def uses_of(passes: Iterable[Pass]) -> Iterator[Use]:
    return (use for one in passes for use in one.uses)
