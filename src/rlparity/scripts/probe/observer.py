"""Records a run: its first updates in full, a few provoked ones, and then enough to see its schedules."""

import zlib
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from .recorder import DenseCall, Recorder
from .sites import Site
from .storage import Array, sketch

PROVOKED_UPDATES, MOST_PROVOKED_UPDATES = 5, 20
PROVOKED_ACTIONS = 32
# Noise in place of every layer's output takes some rows, but not all, into each clip and saturation.
SMALLEST_NOISE, LARGEST_NOISE, LARGEST_ACTING_NOISE = 0.3, 300.0, 5.0
MOST_UPDATES = 2000
BURSTS = 3  # groups of updates with steps between them: two whole ones show a schedule
RECENT_UPDATES = 10
INLINE_VALUES, STORED_VALUES = 32, 1 << 16
_default_rng = np.random.default_rng


@dataclass
class _Caller:
    """A line that calls a layer, and how often the weights there have changed."""

    weights: bytes
    update: int
    moves: int = 0


class Observer(Recorder):
    swaps = False

    def __init__(self, job: dict[str, Any]) -> None:
        super().__init__(job)
        self._phase = "plain"
        self._gradients: dict[int, Sequence[Array | None]] = {}
        self._tensors: dict[object, int] = {}
        self._steps: Counter[int] = Counter()
        self._provoked_steps: Counter[int] = Counter()
        self._optimisers: list[tuple[Array, Array]] = []  # the weights before and after each one's last step
        self._bursts: set[int] = set()
        self._provoked_actions: set[int] = set()
        self._callers: dict[tuple[Any, ...], _Caller] = {}
        self._occurrences: Counter[tuple[Any, ...]] = Counter()
        self._detailed_calls: set[int] = set()

    @property
    def detailed(self) -> bool:
        return self._phase != "watching"

    def dense(self, call: DenseCall) -> tuple[int, Array | None]:
        index, rows = self.count("call"), len(call.output)
        acting = rows <= self.environments
        shape = (call.input.shape[1], call.output.shape[1])
        noisy = self._provoke(call, acting)
        fields: dict[str, Any] = {}
        if self.detailed or acting:
            output = call.output if noisy is None else noisy
            fields = {"input": self.writer.store(call.input), "output": self.writer.store(output)}
            self._detailed_calls.add(index)
        if self.updates and not acting:
            self._watch((call.site, shape), call.sketch.tobytes())
        self.write(
            "call",
            index=index,
            shape=shape,
            rows=rows,
            dtype=call.dtype,
            sketch=self.writer.store(call.sketch),
            provoked=noisy is not None,
            identity=call.identity,
            site=self.site(call.site),
            made_at=self.site(call.made_at),
            **fields,
        )
        return index, noisy

    def backward(
        self, call: int, gradient: Array, input: Array, kernel: Array, site: Site
    ) -> list[Array] | None:
        if call not in self._detailed_calls:
            return None
        # The provocation may overflow an exponential. That is no fault, and must not reach the weights.
        overflowed = self._phase != "plain" and self.job["provoke"] and not np.isfinite(gradient).all()
        if overflowed:
            gradient = np.zeros_like(gradient)
        stored = self.writer.store(gradient)
        self.write("gradient", call=call, gradient=stored, overflowed=overflowed, site=self.site(site))
        return [gradient, input, kernel] if overflowed else None

    def begin_step(self, gradients: Sequence[Array | None]) -> tuple[int, Sequence[Array | None]]:
        index = self.count("step")
        self._gradients[index] = [g if g is None or not self.detailed else g.copy() for g in gradients]
        return index, [None] * len(gradients)

    def end_step(
        self,
        step: int,
        old: Sequence[Array],
        new: Sequence[Array],
        identities: Sequence[int] | None,
        site: Site,
        made_at: Site,
    ) -> Sequence[Array | None]:
        names = identities or self._follow_by_value(old, new)
        store, tensors = self.writer.store, []
        for position, gradient in enumerate(self._gradients.pop(step)):
            if gradient is None:
                continue
            tensor = self._tensors.setdefault(names[position], len(self._tensors))
            self._steps[tensor] += 1
            self._provoked_steps[tensor] += self._phase == "provoked"
            before, after = old[position], new[position]
            entry = {"tensor": tensor, "position": position, "shape": after.shape}
            entry["sketches"] = store(np.stack([sketch(before), sketch(after)]))
            if self.detailed:
                entry |= {"old": store(before), "gradient": store(gradient), "new": store(after)}
            tensors.append(entry)
        self.write("step", index=step, tensors=tensors, site=self.site(site), made_at=self.site(made_at))
        self.updates = max(self._steps.values(), default=0)
        self._bursts.add(self.tick)
        self._occurrences.clear()
        self._advance()
        self.report_progress()
        return [None] * len(new)

    def acted(self, action: Array) -> None:
        self._occurrences.clear()

    def _drawn(self, index: int, values: Array, details: dict[str, Any]) -> Array:
        details["site"] = self.site(details["site"])
        if values.size <= INLINE_VALUES:
            details["values"] = values.tolist()
        elif self.detailed and values.size <= STORED_VALUES:
            details["stored"] = self.writer.store(values)
        self.write("draw", index=index, size=values.size, **details)
        return values

    def stop_if_done(self) -> None:
        if self.tick >= self.job["steps"]:
            self.finish("step limit")
        if self._phase != "watching":
            return
        seen_enough = (
            len(self._bursts) >= BURSTS
            and (len(self._provoked_actions) >= PROVOKED_ACTIONS or not self.job["provoke"])
            and all(
                caller.moves >= 2
                for caller in self._callers.values()
                if caller.update >= self.updates - RECENT_UPDATES
            )
        )
        if seen_enough or not self.job["watch"] or not self.tick or self.updates >= MOST_UPDATES:
            self.finish("stopped")

    def _advance(self) -> None:
        # An update ends where the next one begins, so each phase runs one step into the next.
        beyond = self.updates - self.job["updates"] - 1
        if self._phase == "plain" and beyond >= 0:
            self._phase = "provoked" if self.job["provoke"] else "watching"
            self.write("plain updates done")
        elif self._phase == "provoked" and beyond >= PROVOKED_UPDATES:
            all_had_turns = min(self._provoked_steps.values()) >= 2  # a delayed network too
            if all_had_turns or beyond >= MOST_PROVOKED_UPDATES:
                self._phase = "watching"

    def _provoke(self, call: DenseCall, acting: bool) -> Array | None:
        output = call.output
        if self._phase == "plain" or not self.job["provoke"]:
            return None
        if acting and (self.tick in self._provoked_actions or len(self._provoked_actions) < PROVOKED_ACTIONS):
            self._provoked_actions.add(self.tick)
            sizes = np.geomspace(SMALLEST_NOISE, LARGEST_ACTING_NOISE, 8)[[self.tick % 8]]
        elif not acting and self._phase == "provoked":
            sizes = np.geomspace(SMALLEST_NOISE, LARGEST_NOISE, len(output))
        else:
            return None
        # A layer must still give one output for one input: a script may count on that.
        noise = _default_rng(zlib.crc32(output.tobytes())).standard_normal(output.shape)
        noisy: Array = sizes[:, None] * noise
        return noisy.astype(output.dtype)

    def _watch(self, line: tuple[Any, ...], weights: bytes) -> None:
        self._occurrences[line] += 1
        caller = self._callers.setdefault((*line, self._occurrences[line]), _Caller(weights, self.updates))
        caller.moves += caller.weights != weights
        caller.weights, caller.update = weights, self.updates

    def _follow_by_value(self, old: Sequence[Array], new: Sequence[Array]) -> list[object]:
        """JAX's weights are values. A step belongs to the optimiser whose last step left these weights."""
        before, after = (np.concatenate([sketch(tensor) for tensor in tensors]) for tensors in (old, new))
        alike = [i for i, (_, last) in enumerate(self._optimisers) if last.shape == before.shape]
        alike.sort(
            key=lambda i: (np.linalg.norm(self._optimisers[i][1] - before), self._steps[self._tensors[i, 0]])
        )
        distance = np.linalg.norm(self._optimisers[alike[0]][1] - before) if alike else np.inf
        # A twin that starts as a copy is one step behind; weights that the script changed by hand are near.
        is_twin = distance > 0 and any(np.array_equal(self._optimisers[i][0], before) for i in alike)
        if is_twin or distance > np.linalg.norm(before) / 2:
            alike = [len(self._optimisers)]
            self._optimisers.append((before, after))
        self._optimisers[alike[0]] = (before, after)
        return [(alike[0], position) for position in range(len(old))]
