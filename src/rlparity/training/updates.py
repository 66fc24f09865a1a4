"""A trace in its own time: which environment trains, and which events make up each update."""

import bisect
import itertools
import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from rlparity.probe.sites import Site
from rlparity.probe.storage import Array
from rlparity.tracing.trace import Call, Draw, Environment, Gradient, Step, TensorStep, Trace
from rlparity.training.joining import joined

Line = tuple[Site, tuple[int, int], int]  # a call's site, shape and turn: the same in every update


@dataclass(eq=False)
class Update:
    """Optimiser steps that step no weight twice, with the calls on a batch and the draws that led to them."""

    number: int  # from 1
    clock: int  # the steps of the training environments before it
    steps: list[Step]
    calls: list[Call] = field(default_factory=list)
    draws: list[Draw] = field(default_factory=list)
    provoked: bool = False

    @property
    def detailed(self) -> bool:
        tensors = [tensor for step in self.steps for tensor in step.tensors.values()]
        return all(call.input for call in self.calls) and all(tensor.new for tensor in tensors)

    @property
    def overflowed(self) -> bool:
        return any(gradient.overflowed for call in self.calls for gradient in call.gradients)

    @cached_property
    def lines(self) -> list[Line]:
        return list(lines_of(self.calls))


def lines_of(calls: Sequence[Call]) -> Iterator[Line]:
    turns: Counter[tuple[Site, tuple[int, int]]] = Counter()
    for call in calls:
        turns[call.site, call.shape] += 1
        yield call.site, call.shape, turns[call.site, call.shape]


class Versions:
    """The sketches of one trained tensor over time."""

    def __init__(self, steps: Sequence[tuple[Step, TensorStep]]) -> None:
        self.steps, self.shape = steps, steps[0][1].shape
        self._orders = [step.order for step, _ in steps]
        sketches = np.array([tensor.sketches.load() for _, tensor in steps], float)
        self.rounding = float(np.finfo(steps[0][1].sketches.dtype).eps)
        # What the next step starts from, as a script may change weights between steps.
        self.sketches = np.concatenate([sketches[:, 0], sketches[-1:, 1]])
        self.moved = bool((sketches[:, 0] != sketches[:, 1]).any())

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def count(self, order: int) -> int:
        """Of the steps before an event."""
        return bisect.bisect(self._orders, order)

    def at(self, order: int, back: int = 0) -> Array:
        sketch: Array = self.sketches[max(self.count(order) - back, 0)]
        return sketch


class Timeline:
    def __init__(self, trace: Trace, only_acts: bool = False) -> None:
        """Where a script `only_acts`, the calls that lead to each action stand for an update."""
        self.trace, self.only_acts = trace, only_acts
        self.training = _training_environments(trace)
        self._ticks = np.sort(np.concatenate([env.steps["tick"] for env in self.training]))
        self.updates = self._split()
        self.acting_calls = [call for call in trace.calls if self._is_acting(call)]
        self._add_events()
        for tick, group in itertools.groupby(trace.calls if only_acts else (), lambda call: call.tick):
            calls = list(group)
            self.updates.append(
                Update(len(self.updates) + 1, self.clock(tick), [], calls, [], calls[0].provoked)
            )
        by_tensor = defaultdict(list)
        for step in trace.steps:
            for tensor in step.tensors.values():
                by_tensor[tensor.tensor].append((step, tensor))
        self.versions = {tensor: Versions(steps) for tensor, steps in by_tensor.items()}

    def clock(self, tick: int) -> int:
        return int(np.searchsorted(self._ticks, tick))

    def _split(self) -> list[Update]:
        updates: list[Update] = []
        for step in self.trace.steps:
            last = updates[-1].steps if updates else []
            if (
                not last
                or last[0].tick != step.tick
                or any(step.tensors.keys() & other.tensors.keys() for other in last)
            ):
                updates.append(Update(len(updates) + 1, self.clock(step.tick), []))
            updates[-1].steps.append(step)
        return updates

    @cached_property
    def _last_steps(self) -> dict[int, int]:
        return {step.tick: step.order for step in self.trace.steps}

    @cached_property
    def _trains_on_batches(self) -> bool:
        return any(call.rows > len(self.training) for call in self.trace.calls if call.gradients)

    def _is_acting(self, call: Call) -> bool:
        """A call with at most a row for each environment chooses their actions, unless an update is due."""
        is_before_a_step = call.order < self._last_steps.get(call.tick, -1)
        if self.only_acts or not self._trains_on_batches:
            return not is_before_a_step
        return call.rows <= len(self.training) and not (call.gradients and is_before_a_step)

    def _add_events(self) -> None:
        """A call belongs to the update that follows it, or else to the one that takes its gradient."""
        ends = [update.steps[-1].order for update in self.updates]

        def update_after(event: Call | Draw | Gradient, tick: int | None) -> Update | None:
            if (position := bisect.bisect(ends, event.order)) == len(ends):
                return None
            return self.updates[position] if tick in (None, self.updates[position].steps[0].tick) else None

        for call in self.trace.calls:
            update = None if self._is_acting(call) else update_after(call, call.tick)
            if update is None and call.gradients:
                update = update_after(call.gradients[0], None)
            if update:
                update.calls.append(call)
        for draw in self.trace.draws:
            if update := update_after(draw, draw.tick):
                update.draws.append(draw)
        provoked = False
        for update in self.updates:
            update.provoked = provoked = provoked or any(call.provoked for call in update.calls)
            if update.detailed:
                update.calls = joined(update.calls, len(self.training))


def _training_environments(trace: Trace) -> list[Environment]:
    """The one that is most often stepped just before an update, and those that the same line steps."""
    ticks = np.unique([step.tick - 1 for step in trace.steps])
    stepped = [env for env in trace.environments if len(env.steps)]
    leader = max(
        stepped, key=lambda env: np.isin(env.steps["tick"], ticks).sum() if trace.steps else len(env.steps)
    )
    return [
        env
        for env in stepped
        if env.steps["site"][0] == leader.steps["site"][0] and env.sizes == leader.sizes
    ]
