"""Runs a script against a record: compares each value with the record's, and goes on with the record's."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from .environments.episodes import Episodes
from .recorder import LayerCall, Recorder
from .sites import Site
from .storage import Array, Stored, differing, weights_sketch

# Provoked values span three orders of magnitude, so sums of them lose a digit.
PROVOKED_SLACK = 10


class Lockstep(Recorder):
    """The job's `expected` names each value by its place in the script's own observed run."""

    swaps = True

    def __init__(self, job: dict[str, Any]) -> None:
        super().__init__(job)
        self._expected: dict[str, list[Any]] = job["expected"]
        self._unseen = {key for key in self._expected if not key.startswith("call -")}  # which joins others
        self._provoked = set(job["provoked"])
        self._backward_passes: Counter[int] = Counter()
        self._last_step = -1
        self.before_finishing.append(lambda: self.write("unseen", places=sorted(self._unseen)[:1]))

    def _inputs(
        self, index: int, table: Array, row_shape: tuple[int, ...], state: Sequence[Array]
    ) -> Sequence[Array | None]:
        place = f"call {index}"
        return [
            self._compare(place, "input", table),
            *(self._compare(place, f"state {n}", part.ravel()) for n, part in enumerate(state)),
        ]

    def _outputs(
        self, index: int, table: Array, state: Sequence[Array], call: LayerCall
    ) -> Sequence[Array | None]:
        """A layer that had the record's input and weights must give its output too."""
        place, own = f"call {index}", weights_sketch(call.weights)
        weights = self._load(place, "weights", own)
        if weights is not None and not np.array_equal(weights.astype(own.dtype), own):
            self.write("other weights", place=place)
            weights = None
        take = self._swap if weights is None or place in self._provoked else self._compare
        return [
            take(place, "output", table),
            *(take(place, f"next state {n}", part.ravel()) for n, part in enumerate(state)),
        ]

    def _gradient(self, index: int, table: Array, site: Site) -> Array | None:
        self._backward_passes[index] += 1
        return self._compare(f"call {index}", f"gradient {self._backward_passes[index] - 1}", table)

    def kernel(self, index: int, weights: dict[str, Array]) -> Array:
        swapped = self._swap(f"call {index}", "kernel", weights["kernel"])
        return weights["kernel"] if swapped is None else swapped

    def begin_step(self, gradients: Sequence[Array]) -> tuple[int, Sequence[Array | None]]:
        index = self.count("step")
        # A small tensor's gradient may be what is left of a sum of large terms.
        floor = max((float(np.nan_to_num(np.abs(g).max(initial=0))) for g in gradients), default=0) / 10
        return index, [
            self._compare(f"step {index} {position}", "gradient", gradient, floor=floor)
            for position, gradient in enumerate(gradients)
        ]

    def weights_before(self, step: int, weights: Sequence[Array]) -> Sequence[Array | None]:
        return [self._compare(f"step {step} {position}", "old", own) for position, own in enumerate(weights)]

    def end_step(
        self,
        step: int,
        old: Sequence[Array],
        new: Sequence[Array],
        identities: Sequence[object] | None,
        site: Site,
        made_at: Site,
    ) -> Sequence[Array | None]:
        self._last_step = max(step, self._last_step)
        self.report_progress()
        return [
            self._compare(f"step {step} {position}", "new", after, before)
            for position, (before, after) in enumerate(zip(old, new, strict=True))
        ]

    def acted(self, env: Episodes, action: Array) -> None:
        self._compare(f"tick {self.tick}", "action", action)

    def _drawn(self, index: int, values: Array, details: dict[str, Any]) -> Array:
        swapped = self._swap(f"draw {index}", "values", values)
        return values if swapped is None else swapped

    def stop_if_done(self) -> None:
        if self.tick > self.job["last_tick"] or (
            not self._unseen and self._last_step >= self.job["last_step"]
        ):
            self.finish("stopped")

    def _swap(self, place: str, field: str, own: Array) -> Array | None:
        expected = self._load(place, field, own)
        return None if expected is None else _filled(expected, own)

    def _compare(
        self, place: str, field: str, own: Array, before: Array | None = None, floor: float = 0
    ) -> Array | None:
        expected = self._load(place, field, own)
        if expected is None:
            return None
        tolerance = self.job["tolerance"] * (PROVOKED_SLACK if place in self._provoked else 1)
        wrong = differing(own, expected, tolerance, field, before, floor)
        if wrong.any():
            self.write(
                "mismatch",
                place=place,
                field=field,
                own=self.writer.store(own),
                wrong=self.writer.store(wrong),
            )
        return _filled(expected, own)

    def _load(self, place: str, field: str, own: Array) -> Array | None:
        key = f"{place}/{field}"
        if key not in self._expected:
            return None
        expected = Stored(*self._expected[key]).load()
        if expected.size != own.size:
            self._unseen = {key}
            self.finish("stopped")
        self._unseen.discard(key)
        return expected.reshape(own.shape)  # a parameter may be (n,) on one side and (1, n) on the other


def _filled(expected: Array, own: Array) -> Array | None:
    """An equal value stays as it is, since what is computed from a copy may be rounded otherwise."""
    if np.array_equal(expected, own):
        return None
    missing = np.isnan(expected)
    return (np.where(missing, own, expected) if missing.any() else expected).astype(own.dtype, copy=False)
