"""Gives each call of b the output of a's call on the same input and weights, which only removes rounding.

A call without such a partner keeps its own output, so b may arrange its calls as it likes. If that output is
wrong, an action or an optimiser's step will show it.
"""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ..recorder import LayerCall
from ..sites import Site
from ..storage import Array, Stored
from . import fingerprints
from .channel import Message
from .fingerprints import is_close, largest
from .window import Window


class Input(NamedTuple):
    table: Array
    rows: list[Array]  # its fingerprints, for each order in which a may lay out the columns
    state: Array


class Unmatched(NamedTuple):
    """A call of b that had no partner, with the call of a that came nearest."""

    differs: str  # "input" or "weights"
    site: Site
    partner: Message


class Partners:
    def __init__(self, plan: dict[str, Any], window: Window, tolerance: float) -> None:
        self._window, self._tolerance = window, tolerance
        self._starts: dict[str, dict[str, Any]] = plan["starts"]
        self._projections: dict[int, list[Array]] = {}
        self._orders = [np.array(order) for order in plan["orders"]]
        # The two sides start from other weights. That gap closes at a layer's first step, but it only shrinks
        # in a target, which is a value that the probe cannot reach.
        self._gaps: dict[tuple[str, int], dict[tuple[int, int], Array]] = defaultdict(dict)
        self.unmatched: list[Unmatched] = []

    def input(self, table: Array, state: Sequence[Array]) -> Input:
        width = table.shape[1]
        if width not in self._projections:
            plain = fingerprints.projection(width)
            self._projections[width] = [
                plain,
                *(plain[order] for order in self._orders if len(order) == width),
            ]
        rows = [table @ projection for projection in self._projections[width]]
        return Input(table, rows, np.array([np.abs(part).sum() for part in state], float))

    def start_of(self, weights: dict[str, Array]) -> dict[str, Array]:
        """Returns a's first weights for a dense layer that still has b's first, and otherwise nothing."""
        start = self._starts.get(str(fingerprints.digest_of(weights)), {})
        return {name: Stored(*stored).load() for name, stored in start.get("weights", {}).items()}

    def outputs(
        self, given: Input, table: Array, state: Sequence[Array], call: LayerCall, evaluating: bool
    ) -> Sequence[Array | None]:
        form, digest = (
            f"{call.layer.kind} {given.table.shape[1]} {table.shape[1]}",
            fingerprints.digest_of(call.weights),
        )
        weights, same_weights, same_input = fingerprints.of_weights(call.weights), [], []
        for partner in self._window.calls_of(form, evaluating):
            rows, sizes, expected, output, *next_state = partner.arrays
            has_input = any(is_close(own, rows, self._tolerance) for own in given.rows)
            has_input &= given.state.shape != sizes.shape or is_close(given.state, sizes, self._tolerance)
            if not self._has_weights(form, digest, weights, partner):
                same_input += [partner] * has_input
            elif not has_input:
                same_weights.append(partner)
            elif not is_close(weights, expected, self._tolerance / 10) or self._agrees(table, output):
                partner.fields["taken"] = True
                fits = [part.shape for part in state] == [part.shape for part in next_state]
                return [
                    output.astype(table.dtype, copy=False),
                    *(next_state if fits else [None] * len(state)),
                ]
        if call.layer.kind == "dense" and (start := self.start_of(call.weights)):
            table = (given.table @ start["kernel"] + start.get("bias", 0)).astype(table.dtype)
        output, is_whole = self._by_rows(given, table, same_weights)
        if not is_whole and "none" not in call.weights and (nearest := [*same_input, *same_weights]):
            free = [partner for partner in nearest if "taken" not in partner.fields] or nearest
            self.unmatched.append(
                Unmatched("weights" if free[0] in same_input else "input", call.site, free[0])
            )
        return [output, *[None] * len(state)]

    def _agrees(self, own: Array, expected: Array) -> bool:
        """An output near zero may be what is left of larger terms."""
        return is_close(own, expected, self._tolerance, floor=1.0)

    def _has_weights(self, form: str, digest: int, own: Array, partner: Message) -> bool:
        expected = partner.arrays[2]
        if own.shape != expected.shape:
            return False
        gap, limit, gaps = own - expected, self._tolerance * largest(expected), self._gaps[form, len(own)]
        if partner["digest"] in self._starts.get(str(digest), {}).get("digests", ()):
            gaps.setdefault((digest, partner["digest"]), gap / (np.linalg.norm(gap) or 1))
            return True
        return largest(gap) <= limit or any(
            largest(gap - (gap @ first) * first) <= limit for first in gaps.values()
        )

    def _by_rows(self, given: Input, table: Array, partners: Sequence[Message]) -> tuple[Array, bool]:
        """Serves a call that joins a's calls, or takes a part of one. Says whether it found every row."""
        if not partners or given.state.size:
            return table, False
        rows, outputs = (np.concatenate([partner.arrays[n] for partner in partners]) for n in (0, 3))
        order = np.argsort(rows[:, 0])
        table, found = table.copy(), np.zeros(len(table), bool)
        for own in given.rows:
            above = np.searchsorted(rows[order, 0], own[:, 0])
            for nearest in (order[(above - 1).clip(min=0)], order[above.clip(max=len(order) - 1)]):
                same = np.abs(rows[nearest] - own).max(axis=1) <= self._tolerance * largest(rows) / 10
                table[same], found = outputs[nearest[same]], found | same
        return table, bool(found.all())
