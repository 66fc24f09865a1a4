"""The passes that a script's updates make through its networks, and what each pass is for."""

import itertools
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal, TypeVar

import numpy as np

from rlparity.probe.storage import Array
from rlparity.tracing.trace import Call, load
from rlparity.training.experience import AVERAGES, is_image, summarised
from rlparity.training.flow import Edge, Link, find_edges
from rlparity.training.layers import Layer, Network, identify_layers
from rlparity.training.updates import Line, Timeline, Update, Versions

FEWEST_ROWS = 96  # from which the flow is found
Node = TypeVar("Node")
# What a pass is for: the loss that trains it, a TD target, the loss of a network that feeds another, or none.
Role = Literal["value", "target", "policy", "other"]
COMPARED_ROLES: tuple[Role, ...] = ("policy", "value", "target")
Weights = Literal["online", "previous", "target"]  # the previous ones are from before the last step


@dataclass(eq=False)
class Use:
    """A call, with its layer and the calls that its input was made from."""

    call: Call
    line: Line
    layer: Layer
    sources: list[tuple["Use", Link]]
    within: "Pass" = field(init=False)

    @cached_property
    def batch_columns(self) -> Array:
        """Those of the input that come from no layer."""
        free = np.ones(self.call.shape[0], bool)
        for _, link in self.sources:
            free[link.columns] = False
        return np.flatnonzero(free)

    @property
    def takes_frames(self) -> bool:
        return is_image(self.call.design.input_shape) and not self.sources


@dataclass(eq=False)
class Pass:
    """One batch through one network."""

    update: Update
    uses: list[Use]
    role: Role = "other"
    weights: Weights = "online"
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
        return re.sub("^(the )?", r"\1target ", self.network.name) if target else self.network.name

    @cached_property
    def batch_columns(self) -> list[tuple[Layer, int]]:
        return [
            (use.layer, int(column))
            for use in self.uses
            for column in (range(AVERAGES) if use.takes_frames else use.batch_columns)
        ]

    @cached_property
    def batch(self) -> Array:
        parts = [
            summarised(
                load(use.call.input)[:, use.batch_columns], use.call.design.input_shape * use.takes_frames
            )
            for use in self.uses
            if use.batch_columns.size
        ]
        return np.hstack([np.zeros((self.rows, 0)), *parts])


class Model:
    def __init__(self, timeline: Timeline) -> None:
        self.timeline = timeline
        # The updates that were recorded in full.
        self.window = [
            u for u in itertools.takewhile(lambda update: update.detailed, timeline.updates) if u.calls
        ]
        edges = _edges(self.window)
        self.calls_at: dict[Line, list[tuple[Update, Call]]] = defaultdict(list)
        for update in timeline.updates:
            for line, call in zip(update.lines, update.calls, strict=True):
                self.calls_at[line].append((update, call))
        self.layer_at = identify_layers(timeline, edges)
        uses = {update: self._uses(update, edges[update]) for update in self.window}
        self.layers = list(dict.fromkeys(use.layer for group in uses.values() for use in group))
        self.networks = self._join([use for group in uses.values() for use in group])
        self._known_weights: dict[tuple[Line, ...], Weights] = {}
        self.passes = {update: self._passes(update, group) for update, group in uses.items()}
        self.parameters: list[Network] = []  # that are trained alone

    @cached_property
    def _loose(self) -> list[Versions]:
        """Trained tensors that belong to no layer of the updates that were recorded in full."""
        tapped = [tensor for layer in self.layers for tensor in layer.tensors.values()]
        return [tensor for tensor in self.timeline.versions.values() if tensor not in tapped]

    @cached_property
    def untapped(self) -> list[Versions]:
        """Those that are no plain parameter: a matrix, a part of a layer, or one that starts late."""
        unknown = [
            shape for layer in self.timeline.trace.other_layers if layer.built_in for shape in layer.shapes
        ]
        idle = [
            shape
            for layer in self.layers
            for name, shape in layer.design.trainable.items()
            if name not in layer.tensors
        ]
        return [
            tensor
            for tensor in self._loose
            if is_matrix(tensor.shape) or tensor.shape in (*unknown, *idle) or not tensor.steps[0][1].new
        ]

    @cached_property
    def on_policy(self) -> bool:
        """Whether it trains on values that were worked out beforehand, with no pass for a TD target."""

        def ends_a_rollout(one: Pass) -> bool:
            most = max(other.rows for other in self.passes[one.update])
            return one.weights == "online" and one.rows <= len(self.timeline.training) < most

        roles = [{one.role for one in group if not ends_a_rollout(one)} for group in self.passes.values()]
        return not self.all_passes("policy") and any("value" in own and "target" not in own for own in roles)

    def all_passes(self, role: Role, network: Network | None = None) -> list[Pass]:
        passes = (one for update, group in self.passes.items() if not update.overflowed for one in group)
        return [one for one in passes if one.role == role and network in (None, one.network)]

    def _uses(self, update: Update, edges: Sequence[Sequence[Edge]]) -> list[Use]:
        uses: list[Use] = []
        for call, line, incoming in zip(update.calls, update.lines, edges, strict=True):
            uses.append(
                Use(call, line, self.layer_at[line], [(uses[edge.source], edge.link) for edge in incoming])
            )
        return uses

    def _join(self, uses: Sequence[Use]) -> list[Network]:
        """A layer's parents feed it every time. An actor feeds a critic only at times, so they stay apart."""
        for layer in self.layers:
            own = [use for use in uses if use.layer is layer]
            own = [use for use in own if use.call.provoked] or own
            always = set.intersection(
                *({(source.layer, link) for source, link in use.sources} for use in own)
            )
            layer.parents = sorted(always, key=lambda parent: parent[1].start)
        links = [(layer, parent) for layer in self.layers for parent, _ in layer.parents]
        networks = [Network(layers) for layers in _components(self.layers, links)]
        for network in networks:
            for layer in network.layers:
                layer.network = network
        return networks

    def _passes(self, update: Update, uses: Sequence[Use]) -> list[Pass]:
        links = [(use, source) for use in uses for source, _ in use.sources]
        inner = [
            (use, source)
            for use, source in links
            if any(source.layer is parent for parent, _ in use.layer.parents)
        ]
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

    def _weights_at(self, lines: tuple[Line, ...]) -> Weights:
        """A fresh copy equals the online weights for a while, so this looks at the whole run."""
        known = self._known_weights
        if lines not in known:
            calls = [(self.layer_at[line], call) for line in lines for _, call in self.calls_at[line]]
            backs = [back for back in (0, 1) if all(layer.is_online(call, back) for layer, call in calls)]
            known[lines] = "online" if 0 in backs else "previous" if backs else "target"
        return known[lines]

    def name_networks(self, policy_head: Layer | None) -> None:
        """Also gives each parameter to the network that it is stepped with."""
        passes = [one for group in self.passes.values() for one in group]
        discrete = self.timeline.training[0].choices is not None

        def kind_of(network: Network) -> str:
            own = [one for one in passes if one.network is network]
            if self.on_policy or self.timeline.only_acts:
                is_value = [head.shape[1] for head in network.heads] == [1]
                return "actor" if policy_head in network.layers else "critic" if is_value else "network"
            if any(one.feeds for one in own):
                return "actor"
            return "critic" if any(one.fed_by for one in own) else "Q network" if discrete else "network"

        def lacks_a_spread(network: Network) -> bool:
            widths = [head.shape[1] for head in network.heads]
            return kinds[network] == "actor" and widths == [1] and not network.parameters

        kinds = {network: kind_of(network) for network in self.networks}
        trained = Counter(one.network for one in passes if one.differentiated and one.role != "target")
        self.networks.sort(key=lambda network: (kinds[network], -trained[network]))
        for tensor in (tensor for tensor in self._loose if tensor not in self.untapped):
            stepped = [
                one
                for one in self.networks
                if any(tensor.steps[0][0] is own.steps[0][0] for own in one.tensors)
            ]
            # SAC's log α is no part of the actor, even where the two share an optimiser. But an actor that
            # gives only the mean of one action has a single number as its log σ.
            if stepped and (tensor.size > 1 or self.on_policy or lacks_a_spread(stepped[0])):
                stepped[0].parameters.append(tensor)
            else:
                self.parameters.append(Network([], parameters=[tensor]))
        kinds |= dict.fromkeys(self.parameters, "lone parameter")
        for kind, group in itertools.groupby([*self.networks, *self.parameters], kinds.get):
            alike = list(group)
            for number, network in enumerate(alike, 1):
                network.name = f"the {kind}" if len(alike) == 1 else f"{kind} {number}"


def is_matrix(shape: Sequence[int]) -> bool:
    return sum(size > 1 for size in shape) > 1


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
    marked = {
        lines: [u for u in group if all(call.provoked for call in u.calls)] for lines, group in alike.items()
    }
    known: dict[Line, list[tuple[Line, Link]]] = {}
    edges: dict[Update, list[list[Edge]]] = {}
    for lines in sorted(alike, key=lambda lines: not marked[lines]):
        group = marked[lines] or alike[lines]
        found = find_edges(
            [update.calls for update in group[: max(3, FEWEST_ROWS // group[0].calls[0].rows)]]
        )
        for position, line in enumerate(lines):
            if marked[lines]:
                known[line] = [(lines[edge.source], edge.link) for edge in found[position]]
            elif line in known and all(source in lines[:position] for source, _ in known[line]):
                found[position] = [Edge(lines.index(source), link) for source, link in known[line]]
        edges |= dict.fromkeys(alike[lines], found)
    return edges


def same_rows(one: Pass, other: Pass) -> bool:
    """Whether each column that `one` takes from the batch is also one of `other`'s."""
    columns = {column.tobytes() for column in other.batch.T.astype(np.float32)}
    return all(column.tobytes() in columns for column in one.batch.T.astype(np.float32))


def _assign_roles(passes: Sequence[Pass]) -> None:
    alone = [
        one
        for one in passes
        if one.differentiated and not (one.fed_by or one.feeds) and one.weights != "target"
    ]
    # The gradient that leaks into a TD target is the value's own, discounted.
    anchor = max(alone, key=lambda one: float(np.abs(one.uses[-1].call.gradient()).sum()), default=None)
    backward = {gradient.site for use in anchor.uses for gradient in use.call.gradients} if anchor else set()
    for chain in _components(passes, [(one, other) for one in passes for other in one.feeds]):
        on_the_batch = anchor is not None and all(same_rows(one, anchor) for one in chain)
        sites = {
            gradient.site
            for one in chain
            if one.differentiated
            for use in one.uses
            for gradient in use.call.gradients
        }
        role: Role
        if len(chain) > 1 and sites and (sites - backward or (on_the_batch and chain[0].weights != "target")):
            role = "policy"
        elif len(chain) == 1 and chain[0] in alone and (on_the_batch or sites - backward):
            role = "value"
        else:
            is_aside = on_the_batch and all(one.weights == "online" for one in chain)
            role = "other" if is_aside or anchor is None else "target"
        for one in chain:
            one.role = role
    # A recurrent network falls into parts on other rows than the batch's, and a clip may silence every row.
    trained = {one.network for one in passes if one.role in ("value", "policy")}
    for one in passes:
        is_in_a_loss = any(use.call.gradients for use in one.uses) and not (one.fed_by or one.feeds)
        if is_in_a_loss and one.weights != "target" and one.network not in trained:
            one.role = "value"


def uses_of(passes: Iterable[Pass]) -> Iterator[Use]:
    return (use for one in passes for use in one.uses)


def linked(use: Use, parent: Layer) -> tuple[Array, Array]:
    """A parent's output, and the columns of the input that were made of it."""
    source, link = next((source, link) for source, link in use.sources if source.layer is parent)
    return load(source.call.output)[:, : link.width].astype(float), load(use.call.input)[
        :, link.columns
    ].astype(float)


def gradient_at_action(one: Pass) -> Array | None:
    """What the critics send back to an actor's action, and the size of the terms of that sum."""
    parts = []
    for use in uses_of(dict.fromkeys(one.feeds)):
        for link in (link for source, link in use.sources if source.within is one):
            if (kernel := use.layer.kernel_at(use.call)) is None:
                return None
            gradient, kernel = use.call.gradient(), kernel[link.columns]
            parts.append([gradient @ kernel.T, np.abs(gradient) @ np.abs(kernel).T])
    return np.asarray(np.sum(parts, axis=0))
