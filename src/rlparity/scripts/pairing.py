"""Which of b's layers, passes, steps and actions stand for a's, and the record that b is run against."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from rlparity.scripts.acting import Choice
from rlparity.scripts.batches import CONSTANT, UNKNOWN
from rlparity.scripts.layers import Layer, Network
from rlparity.scripts.measured import Measured
from rlparity.scripts.passes import Pass, Use, same_rows
from rlparity.scripts.probe.storage import Array, Stored, Writer
from rlparity.scripts.trace import Call, Draw, Step, TensorStep
from rlparity.scripts.updates import Update


@dataclass(frozen=True, eq=False)
class StepPair:
    layer: Layer  # b's
    name: str  # "kernel" or "bias"
    update: Update  # a's
    steps: tuple[Step, Step]
    entries: tuple[TensorStep, TensorStep]

    @property
    def place(self) -> str:
        return f"step {self.steps[1].index} {self.entries[1].position}"


class Pairing:
    """Every pair is `(a's, b's)`."""

    def __init__(self, a: Measured, b: Measured) -> None:
        self.a, self.b = a, b
        self.networks: list[tuple[Network, Network]] = []
        self.twin: dict[Layer, Layer] = {}  # a's, for each of b's
        free = list(b.model.networks)
        for ours in a.model.networks:
            if theirs := next((network for network in free if _places(network) == _places(ours)), None):
                free.remove(theirs)
                self.networks.append((ours, theirs))
                self.twin |= dict(zip(_in_order(theirs), _in_order(ours), strict=True))
        self.same_networks = len(self.networks) == len(a.model.networks) == len(b.model.networks)

    @cached_property
    def comparable_networks(self) -> list[tuple[Network, Network]]:
        """Where the layers cannot be paired, networks with the same role can still be set side by side."""
        if self.same_networks:
            return self.networks
        return [
            (ours, theirs)
            for ours in self.a.model.networks
            for theirs in self.b.model.networks
            if ours.name == theirs.name
        ]

    @cached_property
    def passes(self) -> list[tuple[Pass, Pass]]:
        """The k-th training of a network stands for the other side's k-th, whenever each of them is made."""
        pairs: list[tuple[Pass, Pass]] = []
        for roles in (("value", "target", "other"), ("policy",)):
            units = [
                [
                    [one for one in group if one.role in roles]
                    for group in side.model.passes.values()
                    if any(one.role == roles[0] for one in group)
                ]
                for side in (self.a, self.b)
            ]
            for ours, theirs in zip(*units, strict=False):
                pairs += self._match(ours, theirs)
        return pairs

    def _match(self, ours: Sequence[Pass], theirs: Sequence[Pass]) -> Iterator[tuple[Pass, Pass]]:
        def alike(one: Pass, other: Pass) -> bool:
            return {self.twin.get(use.layer) for use in other.uses} == {
                use.layer for use in one.uses
            } and len(one.uses) == len(other.uses)

        free, waiting = list(ours), list(theirs)
        for same_weights in (True, False):
            for other in list(waiting):
                candidates = (one for one in free if one.role == other.role and alike(one, other))
                if one := next(
                    (one for one in candidates if one.weights == other.weights or not same_weights), None
                ):
                    free.remove(one)
                    waiting.remove(other)
                    yield one, other
        # A script may compute its values a second time, without a gradient, and use them.
        for other in waiting:
            trained = [
                pair for pair in itertools.product(ours, theirs) if pair[0].role == pair[1].role == "value"
            ]
            repeated = [
                one
                for one, own in trained
                if own.network is other.network
                and alike(one, own)
                and alike(one, other)
                and same_rows(other, own)
                and same_rows(own, other)
            ]
            if other.role == "other" and repeated:
                yield repeated[0], other

    @cached_property
    def uses(self) -> list[tuple[Use, Use]]:
        return [
            (next(use for use in ours.uses if use.layer is self.twin[other.layer]), other)
            for ours, theirs in self.passes
            for other in theirs.uses
        ]

    @cached_property
    def steps(self) -> list[StepPair]:
        pairs = {}
        for ours, theirs in self.uses:
            if ours.within.role == theirs.within.role == "value" or (
                ours.within.role == "policy" and ours.within.feeds
            ):
                for name in ours.layer.tensors.keys() & theirs.layer.tensors.keys():
                    found = [
                        [
                            entry
                            for entry in use.layer.tensors[name].steps
                            if entry[0] in use.within.update.steps
                        ]
                        for use in (ours, theirs)
                    ]
                    if all(found):
                        (step, entry), (other_step, other_entry) = found[0][0], found[1][0]
                        pairs[other_entry] = StepPair(
                            theirs.layer, name, ours.within.update, (step, other_step), (entry, other_entry)
                        )
        return sorted(pairs.values(), key=lambda pair: (pair.steps[1].order, pair.entries[1].position))

    @cached_property
    def choices(self) -> list[tuple[Choice, Choice]]:
        """Steps that both sides made from the same observation."""
        observations = [
            side.experience.observation[np.argsort(side.experience.tick)] for side in (self.a, self.b)
        ]
        count = min(map(len, observations))
        if observations[0].shape[1] != observations[1].shape[1]:
            return []
        same = (observations[0][:count] == observations[1][:count]).all(axis=1)
        return list(itertools.compress(zip(self.a.acting.choices, self.b.acting.choices, strict=False), same))

    @cached_property
    def compared_choices(self) -> list[tuple[Choice, Choice]]:
        """Those up to the last update that is compared, or to the last provoked action."""
        last = max((theirs.update.steps[-1].tick for _, theirs in self.passes), default=0)
        ends = [
            theirs.tick for ours, theirs in self.choices if any(call.provoked for call in ours.calls.values())
        ]
        return [pair for pair in self.choices if pair[1].tick <= max(last, *ends[-1:], 0)]

    @cached_property
    def acting_calls(self) -> list[tuple[Layer, Call, Call]]:
        pairs = {
            call: (layer, ours.calls[self.twin[layer]], call)
            for ours, theirs in self.compared_choices
            for layer, call in theirs.calls.items()
            if self.twin.get(layer) in ours.calls and ours.calls[self.twin[layer]].rows == call.rows
        }
        return list(pairs.values())

    @cached_property
    def orders(self) -> dict[Layer, Array]:
        """For layers whose inputs are concatenated in another order: a's column for each of b's."""
        orders = {}
        for theirs, ours in self.twin.items():
            tags = [
                self._tags(self.a, ours, ours.parents),
                self._tags(self.b, theirs, [(self.twin[parent], start) for parent, start in theirs.parents]),
            ]
            if tags[0] != tags[1] and sorted(tags[0]) == sorted(tags[1]) and (0, UNKNOWN) not in tags[0]:
                order = np.empty(len(tags[0]), int)
                order[sorted(range(len(order)), key=tags[1].__getitem__)] = sorted(
                    range(len(order)), key=tags[0].__getitem__
                )
                orders[theirs] = order
        return orders

    def _tags(
        self, side: Measured, layer: Layer, parents: Sequence[tuple[Layer, int]]
    ) -> list[tuple[int, int]]:
        labels, layouts = self.labels(side), side.batches.layouts
        tags = [
            (0, int(labels[layouts[layer, j]]) if (layer, j) in layouts and labels.size else UNKNOWN)
            for j in range(layer.shape[0])
        ]
        for parent, start in parents:
            tags[start : start + parent.shape[1]] = [
                (1 + self.a.model.layers.index(parent), j) for j in range(parent.shape[1])
            ]
        return tags

    def labels(self, side: Measured) -> Array:
        """A side's labels, with one name for columns of the observation that can hardly be told apart."""
        labels = side.batches.labels
        return np.array([self._alike.get(label, label) for label in labels.tolist()], int)

    @cached_property
    def _alike(self) -> dict[int, int]:
        states = self.a.experience.states[:: len(self.a.experience.states) // 2000 + 1]
        with np.errstate(all="ignore"):
            close = np.abs(np.atleast_2d(np.corrcoef(states.T))) > 0.9999
        return {
            j: CONSTANT if np.ptp(states[:, j]) < 1e-4 else int(close[j].argmax())
            for j in range(states.shape[1])
        }

    def record(self, folder: Path) -> tuple[dict[str, Stored], list[str]]:
        """The value that b is to have at each of its places, and the places whose values were provoked."""
        writer, expected, provoked = Writer(folder), {}, []

        def arranged(
            stored: Stored | Array | None, columns: Array | None = None, rows: Array | None = None
        ) -> Stored:
            assert stored is not None
            if isinstance(stored, Stored) and columns is None and rows is None:
                return stored
            array = stored.load() if isinstance(stored, Stored) else stored
            array = array if columns is None else array[:, columns]
            return writer.store(
                array
                if rows is None
                else np.where(rows[:, None] < 0, np.nan, array[rows]).astype(array.dtype)
            )

        kernels: dict[bytes, Stored] = {}
        for ours, theirs in self.uses:
            place, order = f"call {theirs.call.index}", self.orders.get(theirs.layer)
            rows = self.row_map(ours.within, theirs.within)
            if rows is None and ours.call.rows != theirs.call.rows:
                continue
            provoked += [place] * ours.within.update.provoked
            expected[f"{place}/output"] = arranged(ours.call.output, rows=rows)
            expected[f"{place}/input"] = arranged(ours.call.input, order, rows)
            gradients = [
                [gradient for gradient in use.call.gradients if use.call.differentiated]
                for use in (ours, theirs)
            ]
            if len(gradients[0]) == len(gradients[1]):
                expected |= {
                    f"{place}/gradient {n}": arranged(gradient.values, rows=rows)
                    for n, gradient in enumerate(gradients[0])
                }
            if gradients[1] and (kernel := Measured.kernel(ours.layer, ours.call)) is not None:
                if (key := ours.call.sketch.tobytes()) not in kernels:
                    kernels[key] = arranged(kernel, rows=order)
                expected[f"{place}/kernel"] = kernels[key]
        for pair in self.steps:
            order = self.orders.get(pair.layer) if pair.name == "kernel" else None
            provoked += [pair.place] * pair.update.provoked
            expected |= {
                f"{pair.place}/{name}": arranged(getattr(pair.entries[0], name), rows=order)
                for name in ("old", "gradient", "new")
            }
        for layer, call, other in self.acting_calls:
            expected[f"call {other.index}/input"] = arranged(call.input, self.orders.get(layer))
            expected[f"call {other.index}/output"] = arranged(call.output)
        # Where the actor is trained at other updates, the later pairs, which are the critics', must hold.
        draws = [
            pair for one, other in self.passes[::-1] for pair in _noises(one.update.draws, other.update.draws)
        ]
        for choice, other_choice in self.compared_choices:
            draws += _noises(choice.draws, other_choice.draws)
            if self.both_by_policy(choice, other_choice):
                expected[f"tick {other_choice.tick}/action"] = arranged(choice.action)
            elif (
                choice.random_draw
                and other_choice.random_draw
                and choice.random_draw.size == other_choice.random_draw.size
            ):
                draws.append((choice.random_draw, other_choice.random_draw))
        for other_draw, draw in {other: own for own, other in draws}.items():
            if draw.values is not None and not np.array_equal(draw.values, np.asarray(other_draw.values)):
                expected[f"draw {other_draw.index}/values"] = arranged(draw.values)
        writer.close()
        return expected, provoked

    def both_by_policy(self, ours: Choice, theirs: Choice) -> bool:
        return bool(ours.calls and theirs.calls) and not (ours.random_draw or theirs.random_draw)

    def row_map(self, ours: Pass, theirs: Pass) -> Array | None:
        """Where a side leaves rows out: a's row for each of b's, or -1."""
        own, other = self.a.batches.rows_of(ours), self.b.batches.rows_of(theirs)
        if own is None or other is None or np.array_equal(own, other):
            return None
        return np.where(np.isin(other, own), np.searchsorted(own, other).clip(max=len(own) - 1), -1)


def _places(network: Network) -> list[object]:
    return sorted(network.place(layer) for layer in network.layers)


def _in_order(network: Network) -> list[Layer]:
    """Layers whose places are alike, such as two equal heads, are paired in the order of their calls."""
    return sorted(network.layers, key=network.place)


def _noises(ours: Sequence[Draw], theirs: Sequence[Draw]) -> Iterator[tuple[Draw, Draw]]:
    for size in {draw.size for draw in theirs if draw.kind == "normal"}:
        yield from zip(
            *(
                [draw for draw in draws if draw.kind == "normal" and draw.size == size]
                for draws in (ours, theirs)
            ),
            strict=False,
        )
