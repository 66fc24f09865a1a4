"""Records a run: its first updates in full, a few provoked ones, and then enough to see its schedules."""

import zlib
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from .environments.episodes import Episodes
from .recorder import LayerCall, Recorder
from .sites import Site
from .storage import Array, Stored, sketch, weights_sketch
from .trained import Trained

PROVOKED_UPDATES, MOST_PROVOKED_UPDATES = 5, 64
PROVOKED_ACTIONS, PROVOKED_ROWS = 32, 48
# Noise in place of every layer's output takes some rows, but not all, into each clip and saturation.
SMALLEST_NOISE, LARGEST_NOISE, GENTLE_NOISE = 0.3, 300.0, 5.0
MOST_UPDATES, MOST_PATIENT_UPDATES = 2000, 3000  # a DQN may first move its target after 2,500
MOST_RANDOM_STEPS = 20_000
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


class _Gradient(NamedTuple):
    sketch: Array
    norm: float
    stored: Stored | None


class Observer(Recorder):
    swaps, reads_optimisers = False, True

    def __init__(self, job: dict[str, Any]) -> None:
        super().__init__(job)
        self._phase = "plain"
        self._begun: dict[int, dict[str, Any]] = {}  # calls that have had only their input
        self._designs: dict[str, int] = {}
        self._kept: dict[object, dict[str, Stored]] = {}
        self._gradients: dict[int, Sequence[_Gradient]] = {}
        self._memories: dict[int, dict[str, Any]] = {}  # of the optimisers, by step
        self._trained = Trained()
        self._provoked_steps: Counter[int] = Counter()
        self._bursts: set[int] = set()
        self._provoked_actions: set[int] = set()
        self._callers: dict[tuple[Any, ...], _Caller] = {}
        self._occurrences: Counter[tuple[Any, ...]] = Counter()
        self._trains_while_acting = False
        self._clock_of_training = 0
        self._provoked_rows: Counter[int] = Counter()  # that got a gradient, by the width of their layer
        self._detailed_calls: set[int] = set()
        self._frozen: set[bytes] = set()  # weights of the policy that are not meant to move, nor their copies

    @property
    def _detailed(self) -> bool:
        """Whether values and gradients are still of interest."""
        return self._phase in ("plain", "provoked")

    @property
    def _skips_updates(self) -> bool:
        """Says whether the record is yet to begin, or only waits for the policy to act."""
        return not self.skipping.is_over or self._phase == "waiting"

    def _is_acting(self, table: Array) -> bool:
        return len(table) <= self.environments or self.job["keep_weights"]

    def _inputs(
        self, index: int, table: Array, row_shape: tuple[int, ...], state: Sequence[Array]
    ) -> Sequence[Array | None]:
        if self.skipping.steps_left > 0 or (self._skips_updates and not self._is_acting(table)):
            return [None] * (1 + len(state))
        fields: dict[str, Any] = {"rows": len(table), "input_shape": row_shape}
        if self._detailed or self._is_acting(table):
            self._detailed_calls.add(index)
            fields |= {"input": self.writer.store(table), "state": self._store_state(state)}
        self._begun[index] = fields
        return [None] * (1 + len(state))

    def _outputs(
        self, index: int, table: Array, state: Sequence[Array], call: LayerCall
    ) -> Sequence[Array | None]:
        if index not in self._begun:
            return [None] * (1 + len(state))
        fields, store, acting = self._begun.pop(index), self.writer.store, self._is_acting(table)
        noisy, weights = self._provoke(table, acting), weights_sketch(call.weights)
        if index in self._detailed_calls:
            fields |= {
                "output": store(table if noisy is None else noisy),
                "next_state": self._store_state(state),
            }
        if self.updates and not acting:
            self._watch((call.site, call.row_shape), weights.tobytes())
        elif acting and call.layer.frozen:
            self._frozen.add(weights.tobytes())
        design = {
            "kind": call.layer.kind,
            "input_shape": fields.pop("input_shape"),
            "output_shape": call.row_shape,
            "weights": {name: call.weights[name].shape for name in sorted(call.weights)},
            "settings": call.layer.settings,
            "dtype": call.dtype,
        }
        if (key := repr(design)) not in self._designs:
            self._designs[key] = len(self._designs)
            self.write("design", **design)
        if self.job["keep_weights"]:
            if (kept := (key, call.layer.identity, weights.tobytes())) not in self._kept:
                self._kept[kept] = {name: store(tensor) for name, tensor in call.weights.items()}
            fields["weights"] = self._kept[kept]
        self.write(
            "call",
            index=index,
            design=self._designs[key],
            sketch=store(weights),
            provoked=noisy is not None,
            identity=call.layer.identity,
            frozen=call.layer.frozen,
            site=self.site(call.site),
            made_at=self.site(call.layer.made_at),
            **fields,
        )
        return [noisy, *[None] * len(state)]

    def _store_state(self, state: Sequence[Array]) -> list[Stored]:
        return [self.writer.store(part.ravel()) for part in state]

    def _overflowed(self, gradient: Array) -> bool:
        """The provocation may overflow an exponential. That is no fault, and must not reach the weights."""
        return self._phase != "plain" and self.job["provoke"] and not np.isfinite(gradient).all()

    def _gradient(self, index: int, table: Array, site: Site) -> Array | None:
        if index not in self._detailed_calls:
            return None
        self._trains_while_acting |= self._is_acting(table)
        self._provoked_rows[table.shape[1]] += len(table) * (self._phase == "provoked")
        if overflowed := self._overflowed(table):
            table = np.zeros_like(table)
        stored = self.writer.store(table)
        self.write("gradient", call=index, gradient=stored, overflowed=overflowed, site=self.site(site))
        return table if overflowed else None

    def begin_step(self, gradients: Sequence[Array]) -> tuple[int, Sequence[Array | None]]:
        if self.job["keep_weights"]:
            self.finish("stopped")
        index, self._clock_of_training = self.count("step"), self.clock
        if self._skips_updates:
            return index, [None] * len(gradients)
        swapped = [np.zeros_like(g) if self._detailed and self._overflowed(g) else None for g in gradients]
        self._gradients[index] = [
            self._describe_gradient(own if new is None else new)
            for own, new in zip(gradients, swapped, strict=True)
        ]
        return index, swapped

    def optimiser_state(self, step: int, arrays: Sequence[Array]) -> None:
        if self._detailed and step in self._gradients:
            counts = [int(array) for array in arrays if array.dtype.kind in "iu" and not array.ndim]
            has_moments = any(array.any() for array in arrays if array.ndim)
            self._memories[step] = {"count": max(counts, default=None), "has_moments": has_moments}

    def _describe_gradient(self, gradient: Array) -> _Gradient:
        stored = self.writer.store(gradient) if self._detailed else None
        return _Gradient(sketch(gradient), float(np.sqrt(np.square(gradient, dtype=float).sum())), stored)

    def end_step(
        self,
        step: int,
        old: Sequence[Array],
        new: Sequence[Array],
        identities: Sequence[object] | None,
        site: Site,
        made_at: Site,
    ) -> Sequence[Array | None]:
        if step not in self._gradients:
            self.skipping.trained(new)
            return [None] * len(new)
        numbers = self._trained.step(old, new, identities)
        store, tensors = self.writer.store, []
        gradients = self._gradients.pop(step)
        for position, (tensor, gradient) in enumerate(zip(numbers, gradients, strict=True)):
            self._provoked_steps[tensor] += self._phase == "provoked"
            before, after = old[position], new[position]
            entry = {"tensor": tensor, "position": position, "shape": after.shape, "norm": gradient.norm}
            entry["sketches"] = store(np.stack([sketch(before), sketch(after), gradient.sketch]))
            if gradient.stored:
                entry |= {"old": store(before), "gradient": gradient.stored, "new": store(after)}
            tensors.append(entry)
        if self._phase == "plain" and not np.isfinite([gradient.norm for gradient in gradients]).all():
            self.job["watch"] = False  # no target will move again
        sites = {"site": self.site(site), "made_at": self.site(made_at)}
        self.write("step", index=step, tensors=tensors, **sites, **self._memories.pop(step, {}))
        self.updates = self._trained.updates
        self._bursts.add(self.tick)
        self._occurrences.clear()
        self._advance()
        self.report_progress()
        return [None] * len(new)

    def acted(self, env: Episodes, action: Array) -> None:
        self._occurrences.clear()
        if self._phase == "waiting" and env.steps < self._clock_of_training:  # an evaluation
            self._provoked_actions.discard(self.tick)

    def _drawn(self, index: int, values: Array, details: dict[str, Any]) -> Array:
        if self.skipping.steps_left > 0 or (self._phase == "waiting" and values.size > INLINE_VALUES):
            return values
        details["site"] = self.site(details["site"])
        if values.size <= INLINE_VALUES:
            details["values"] = values.tolist()
        elif self._detailed and values.size <= STORED_VALUES and details["kind"] != "dropout":
            details["stored"] = self.writer.store(values)
        self.write("draw", index=index, size=values.size, **details)
        return values

    def stop_if_done(self) -> None:
        if self.skipping.is_over and self.tick - self.first_tick >= self.job["steps"]:
            self.finish("step limit")
        if self._detailed:
            return
        has_schedules = len(self._bursts) >= BURSTS and all(
            caller.moves >= 2 or (not caller.moves and caller.weights in self._frozen)
            for caller in self._callers.values()
            if caller.update >= self.updates - RECENT_UPDATES
        )
        has_actions = len(self._provoked_actions) >= PROVOKED_ACTIONS or not self.job["provoke"]
        if self._phase == "waiting":
            is_late = self._clock_of_training >= MOST_RANDOM_STEPS
        else:
            is_late = self.updates >= (MOST_PATIENT_UPDATES if self.job["patient"] else MOST_UPDATES)
        if (has_schedules and has_actions) or is_late or not self.job["watch"] or not self.tick:
            self.finish("stopped")
        if has_schedules and self.job["patient"] and not self._provoked_actions:
            self._phase = "waiting"

    def _advance(self) -> None:
        # An update ends where the next one begins, so each phase runs one step into the next.
        beyond = self.updates - self.job["updates"] - 1
        if self._phase == "plain" and beyond >= 0:
            self._phase = "provoked" if self.job["provoke"] else "watching"
            self.write("plain updates done")
        elif self._phase == "provoked" and beyond >= PROVOKED_UPDATES:
            all_had_turns = min(self._provoked_steps.values()) >= 2  # a delayed network too
            has_rows = min(self._provoked_rows.values(), default=PROVOKED_ROWS) >= PROVOKED_ROWS
            if (all_had_turns and has_rows) or beyond >= MOST_PROVOKED_UPDATES:
                self._phase = "watching"
        self.watches_gradients = self._detailed or self._trains_while_acting

    def _provoke(self, output: Array, acting: bool) -> Array | None:
        # A script that only acts may end at any time, so plain and provoked steps take turns.
        is_due = self.clock % 2 if self.job["keep_weights"] else self._phase != "plain"
        if not (is_due and self.job["provoke"]):
            return None
        has_room = len(self._provoked_actions) < PROVOKED_ACTIONS or self.tick in self._provoked_actions
        if acting and (has_room or (self._trains_while_acting and self._phase == "provoked")):
            self._provoked_actions.add(self.tick)
            sizes = np.geomspace(SMALLEST_NOISE, GENTLE_NOISE, 8)[[len(self._provoked_actions) % 8]]
        elif not acting and self._phase == "provoked":
            sizes = np.geomspace(
                SMALLEST_NOISE, GENTLE_NOISE if self.job["gentle"] else LARGEST_NOISE, len(output)
            )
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
