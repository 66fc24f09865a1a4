"""Which of b's layers, passes, steps and actions stand for a's."""

import itertools
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from rlparity.explain.gradients import BY_GLOBAL_NORM
from rlparity.formulas.actions.acting import Choice
from rlparity.formulas.measured import Measured
from rlparity.probe.storage import Array
from rlparity.tracing.trace import Call, Step, TensorStep, load
from rlparity.training.batches import CONSTANT, UNKNOWN
from rlparity.training.flow import Link
from rlparity.training.layers import RECURRENT, Layer, Network
from rlparity.training.passes import Pass, Use, same_rows
from rlparity.training.updates import Update, Versions

SAME_WEIGHTS = 1e-6  # relative, which allows for a checkpoint in float32


@dataclass(frozen=True, eq=False)
class StepPair:
    network: Network  # b's
    layer: Layer | None  # None for a parameter
    name: str
    update: Update  # a's
    steps: tuple[Step, Step]
    entries: tuple[TensorStep, TensorStep]

    @property
    def place(self) -> str:
        return f"step {self.steps[1].index} {self.entries[1].position}"

    @property
    def title(self) -> str:
        return f"the {self.name} of {self.layer.name}" if self.layer else parameter_name(self.network)


def parameter_name(network: Network) -> str:
    return f"the parameter of {network.name}" if network.layers else network.name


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
                self.twin |= dict(zip(_in_order(b, theirs), _in_order(a, ours), strict=True))
        self.same_networks = len(self.networks) == len(a.model.networks) == len(b.model.networks)
        if a.timeline.only_acts:  # one script may also work out a value, which it has no use for
            self.same_networks |= b.acting.head in self.twin
        lone = list(zip(a.model.parameters, b.model.parameters, strict=False))
        self.lone_parameters = [pair for pair in lone if _sizes(pair[0]) == _sizes(pair[1])]
        self.same_parameters = len(self.lone_parameters) == len(a.model.parameters) == len(
            b.model.parameters
        ) and all(_sizes(ours) == _sizes(theirs) for ours, theirs in self.networks)

    @cached_property
    def parameters(self) -> list[tuple[Network, Versions, Versions]]:
        """With b's network."""
        return [
            (theirs, own, other)
            for ours, theirs in (*self.networks, *self.lone_parameters)
            if _sizes(ours) == _sizes(theirs)
            for own, other in zip(
                *(sorted(one.parameters, key=lambda t: t.size) for one in (ours, theirs)), strict=True
            )
        ]

    @cached_property
    def parameters_start_alike(self) -> bool:
        return all(np.allclose(ours.sketches[0], theirs.sketches[0]) for _, ours, theirs in self.parameters)

    @cached_property
    def other_starts(self) -> list[StepPair]:
        """These are the first steps of the tensors that do not start from the very same values."""
        firsts = {pair.entries[1].tensor: pair for pair in self.steps[::-1]}
        differing = []
        for pair in list(firsts.values())[::-1]:
            a, b = (load(entry.old) for entry in pair.entries)
            if pair.name == "kernel" and pair.layer in self.orders:
                a = a[self.orders[pair.layer]]
            if not np.allclose(a.ravel(), b.ravel(), rtol=SAME_WEIGHTS, atol=0):
                differing.append(pair)
        return differing

    @property
    def starts_alike(self) -> bool:
        """Both scripts have loaded the same weights, or drawn them from one seed."""
        return bool(self.steps) and not self.other_starts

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
        for role in ("value", "policy"):
            for ours, theirs in zip(_trainings(self.a, role), _trainings(self.b, role), strict=False):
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
        """Where a pass calls a layer more than once, the calls are paired in their order."""
        pairs = []
        for a, b in self.passes:
            turns: Counter[Layer] = Counter()
            for use in b.uses:
                twins = [own for own in a.uses if own.layer is self.twin[use.layer]]
                pairs.append((twins[min(turns[use.layer], len(twins) - 1)], use))
                turns[use.layer] += 1
        return pairs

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
                            theirs.layer.network,
                            theirs.layer,
                            name,
                            ours.within.update,
                            (step, other_step),
                            (entry, other_entry),
                        )
        # The k-th step stands for the k-th where no pass shows a tensor's training.
        paired = {(pair.layer, pair.name) for pair in pairs.values()}
        others: list[tuple[Network, Layer | None, str, Versions, Versions]] = [
            (layer.network, layer, name, twin.tensors[name], tensor)
            for layer, twin in self.twin.items()
            for name, tensor in layer.tensors.items()
            if name in twin.tensors and (layer, name) not in paired
        ]
        others += [(network, None, "parameter", own, other) for network, own, other in self.parameters]
        updates = {
            step: update for side in (self.a, self.b) for update in side.model.window for step in update.steps
        }
        for network, layer, name, own, other in others:
            for (step, entry), (other_step, other_entry) in zip(own.steps, other.steps, strict=False):
                if step in updates and other_step in updates:
                    pairs[other_entry] = StepPair(
                        network, layer, name, updates[step], (step, other_step), (entry, other_entry)
                    )
        return sorted(pairs.values(), key=lambda pair: (pair.steps[1].order, pair.entries[1].position))

    @cached_property
    def choices(self) -> list[tuple[Choice, Choice]]:
        """Steps that both sides made from the same observation."""
        observations = [side.experience.observation[side.experience.by_clock] for side in (self.a, self.b)]
        count = min(map(len, observations))
        if observations[0].shape[1] != observations[1].shape[1]:
            return []
        same = (observations[0][:count] == observations[1][:count]).all(axis=1)
        return list(itertools.compress(zip(self.a.acting.choices, self.b.acting.choices, strict=False), same))

    @cached_property
    def compared_choices(self) -> list[tuple[Choice, Choice]]:
        """Those up to the last update that is compared, or to the last provoked action."""
        if self.a.timeline.only_acts:
            return self.choices
        last = max((theirs.update.steps[-1].tick for _, theirs in self.passes), default=0)
        ends = [
            theirs.tick for ours, theirs in self.choices if any(call.provoked for call in ours.calls.values())
        ]
        return [pair for pair in self.choices if pair[1].tick <= max(last, *ends[-1:], 0)]

    def same_parameters_at(self, ours: Choice, theirs: Choice) -> bool:
        """In lockstep a parameter such as log σ is a's only while its steps are."""
        orders = [max(call.order for call in choice.calls.values()) for choice in (ours, theirs)]
        for network, own, other in self.parameters:
            counts, swapped = (
                {own.count(orders[0]), other.count(orders[1])},
                self._swapped_steps[other.steps[0][1].tensor],
            )
            agree = (
                len(counts) == 1 and max(counts) <= swapped and (counts != {0} or self.parameters_start_alike)
            )
            if network.layers and not agree:
                return False
        return True

    @cached_property
    def _swapped_steps(self) -> Counter[int]:
        return Counter(pair.entries[1].tensor for pair in self.steps)

    @cached_property
    def aside_calls(self) -> list[tuple[Layer, Call, Call]]:
        """Between two actions. They are paired from the end, as a rollout's last value comes last."""
        last, compared = self.b.model.window[-1].clock, {b for _, b in self.compared_choices}
        later = {clock for clock, choice in enumerate(self.b.acting.choices) if choice in compared}
        return [
            (layer, call, other)
            for clock, calls in self.b.acting.asides.items()
            for layer, made in calls.items()
            if (clock <= last or clock in later) and layer in self.twin
            for call, other in zip(
                self.a.acting.asides.get(clock, {}).get(self.twin[layer], [])[::-1], made[::-1], strict=False
            )
            if call.rows == other.rows
        ]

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
    def acts_on_sequences(self) -> bool:
        """Then the calls of a recurrent layer while acting look like those on a batch, and are not paired."""
        recurrent = {layer for layer in self.twin if layer.design.kind in RECURRENT}
        return bool(recurrent and self.acting_calls) and recurrent.isdisjoint(
            layer for layer, *_ in self.acting_calls
        )

    @cached_property
    def orders(self) -> dict[Layer, Array]:
        """For layers whose inputs are concatenated in another order: a's column for each of b's."""
        orders = {}
        for theirs, ours in self.twin.items():
            if theirs.design.kind != "dense":
                continue
            tags = [
                self._tags(self.a, ours, ours.parents),
                self._tags(self.b, theirs, [(self.twin[parent], link) for parent, link in theirs.parents]),
            ]
            if tags[0] != tags[1] and sorted(tags[0]) == sorted(tags[1]) and (0, UNKNOWN) not in tags[0]:
                order = np.empty(len(tags[0]), int)
                order[sorted(range(len(order)), key=tags[1].__getitem__)] = sorted(
                    range(len(order)), key=tags[0].__getitem__
                )
                orders[theirs] = order
        return orders

    def _tags(
        self, side: Measured, layer: Layer, parents: Sequence[tuple[Layer, Link]]
    ) -> list[tuple[int, int]]:
        labels, layouts = self.labels(side), side.batches.layouts
        tags = [
            (0, int(labels[layouts[layer, j]]) if (layer, j) in layouts and labels.size else UNKNOWN)
            for j in range(layer.shape[0])
        ]
        for parent, link in parents:
            for j, column in enumerate(link.columns.tolist()):
                tags[column] = (1 + self.a.model.layers.index(parent), j)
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

    @cached_property
    def calls(self) -> dict[Layer, list[tuple[Call, Call, Pass | None]]]:
        """These are the calls of each of b's layers that is not dense, with a's pass unless they act."""
        calls: dict[Layer, list[tuple[Call, Call, Pass | None]]] = {}
        for a, b in self.uses:
            calls.setdefault(b.layer, []).append((a.call, b.call, a.within))
        for layer, call_a, call_b in self.acting_calls:
            calls.setdefault(layer, []).append((call_a, call_b, None))
        return {layer: made for layer, made in calls.items() if layer.design.kind != "dense"}

    @cached_property
    def disagreements(self) -> list[tuple[Choice, Choice]]:
        """At these steps one side surely took a random action, and the other surely did not."""
        return [
            (a, b)
            for a, b in self.choices
            if (self.a.acting.is_random(a) and b.calls and not b.random_draw)
            or (self.b.acting.is_random(b) and a.calls and not a.random_draw)
        ]

    @cached_property
    def shares_rollouts(self) -> bool:
        """Says whether lockstep can make b's advantages and old probabilities of a's values throughout."""
        a, b, last = self.a, self.b, self.b.model.window[-1].clock
        asides = [
            made for clock, calls in b.acting.asides.items() if clock <= last for made in calls.values()
        ]
        batched = [[len(side.model.all_passes(role)) for role in ("target", "other")] for side in (a, b)]
        return (
            {call for *_, call in self.aside_calls}.issuperset(itertools.chain(*asides))
            and batched[0] == batched[1]
            and self.parameters_start_alike
            and a.timeline.updates[0].clock == b.timeline.updates[0].clock
        )

    @cached_property
    def clip_before_b(self) -> float | None:
        """If a clips by the global norm inside its optimiser and b before it, this is b's threshold."""
        for a, b in self.networks if not (self.a.run.job.endings or self.a.timeline.only_acts) else ():
            before = self.b.assemblies[b]
            if before and before.formula.clipping == BY_GLOBAL_NORM:
                inside = self.a.optimisers[a]
                if inside and inside.formula.clipping == BY_GLOBAL_NORM and self.a is not self.b:
                    return before.formula.threshold
        return None

    @property
    def squashed_size(self) -> int:
        """This is the size of an action that is drawn and then squashed, as in SAC, or else zero."""
        return self.a.experience.action.shape[1] if self.a.stochastic and not self.a.on_policy else 0

    def both_by_policy(self, ours: Choice, theirs: Choice) -> bool:
        return bool(ours.calls and theirs.calls) and not (ours.random_draw or theirs.random_draw)

    def row_map(self, ours: Pass, theirs: Pass) -> Array | None:
        """Where a side leaves rows out: a's row for each of b's, or -1."""
        own, other = self.a.batches.rows_of(ours), self.b.batches.rows_of(theirs)
        if own is None or other is None or np.array_equal(own, other):
            return None
        return np.where(np.isin(other, own), np.searchsorted(own, other).clip(max=len(own) - 1), -1)


def _trainings(side: Measured, role: str) -> Iterator[list[Pass]]:
    """A pass that trains nothing goes with its update's values, or with its policy where there are none."""
    for group in side.model.passes.values():
        roles = {one.role for one in group}
        host = "value" if "value" in roles else "policy"
        if role in roles:
            yield [one for one in group if role == (one.role if one.role == "policy" else host)]


def _places(network: Network) -> list[object]:
    return sorted(network.place(layer) for layer in network.layers)


def _sizes(network: Network) -> list[int]:
    return sorted(tensor.size for tensor in network.parameters)


def _in_order(side: Measured, network: Network) -> list[Layer]:
    """Of layers whose places are alike, the policy's head comes first, and the others as they are called."""
    head = side.gaussian and side.gaussian.head
    return sorted(network.layers, key=lambda layer: (network.place(layer), layer is not head))
