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
        self._orders = [np.array(order) for order in plan["orders"]]
        # The two sides start from other weights. That gap closes at a layer's first step, but it only shrinks
        # in a target, which is a value that the probe cannot reach.
        self._gaps: dict[tuple[str, int], dict[tuple[int, int], list[Array]]] = defaultdict(dict)
        self.unmatched: list[Unmatched] = []

    def _orders_for(self, kind: str, table: Array) -> list[Array | None]:
        return [None, *(order for order in self._orders if kind == "dense" and len(order) == table.shape[1])]

    def input(self, table: Array, state: Sequence[Array]) -> Input:
        rows = [fingerprints.of_rows(table, order) for order in self._orders_for("dense", table)]
        return Input(table, rows, fingerprints.of_state(state))

    def start_of(self, weights: dict[str, Array]) -> dict[str, Array]:
        """Returns a's first weights for a dense layer that still has b's first, and otherwise nothing."""
        start = self._starts.get(str(fingerprints.digest_of(weights)), {})
        return {name: Stored(*stored).load() for name, stored in start.get("weights", {}).items()}

    def outputs(
        self, given: Input, table: Array, state: Sequence[Array], call: LayerCall, evaluating: bool
    ) -> Sequence[Array | None]:
        form = fingerprints.form_of(call.layer.kind, given.table.shape[1], table.shape[1])
        digest = fingerprints.digest_of(call.weights)
        orders = self._orders_for(call.layer.kind, given.table)
        weights = [fingerprints.of_weights(call.weights, order) for order in orders]
        same_weights: list[Message] = []
        same_input: list[Message] = []
        for partner in self._window.calls_of(form, evaluating):
            rows, sizes, _, output, *next_state = partner.arrays
            has_input = any(is_close(own, rows, self._tolerance) for own in given.rows)
            if sizes.size and sizes.shape == given.state.shape:
                has_input &= is_close(given.state, sizes, self._tolerance)
            has_weights = self._has_weights(form, digest, weights, partner)
            # The very same weights must give the same output. One near zero may be left of larger terms.
            if has_input and has_weights and digest == partner["digest"] and str(digest) not in self._starts:
                has_weights = is_close(table, output, self._tolerance, floor=1.0)
            if has_input and has_weights:
                partner.fields["taken"] = True
                fits = [part.shape for part in state] == [part.shape for part in next_state]
                return [
                    output.astype(table.dtype, copy=False),
                    *(next_state if fits else [None] * len(state)),
                ]
            if has_input or has_weights:
                (same_input if has_input else same_weights).append(partner)
        if call.layer.kind == "dense" and (start := self.start_of(call.weights)):
            table = (given.table @ start["kernel"] + start.get("bias", 0)).astype(table.dtype)
        output, is_whole = self._by_rows(given, table, same_weights)
        if not is_whole and "none" not in call.weights and (nearest := [*same_input, *same_weights]):
            free = [partner for partner in nearest if "taken" not in partner.fields] or nearest
            self.unmatched.append(
                Unmatched("weights" if free[0] in same_input else "input", call.site, free[0])
            )
        return [output, *[None] * len(state)]

    def _has_weights(self, form: str, digest: int, weights: Sequence[Array], partner: Message) -> bool:
        expected = partner.arrays[2]
        if weights[0].shape != expected.shape:
            return False
        gaps, firsts = [own - expected for own in weights], self._gaps[form, len(expected)]
        if partner["digest"] in self._starts.get(str(digest), {}).get("digests", ()):
            firsts.setdefault((digest, partner["digest"]), [gap / (np.linalg.norm(gap) or 1) for gap in gaps])
            return True
        limit = self._tolerance * largest(expected)
        return any(largest(gap) <= limit for gap in gaps) or any(
            largest(gap - (gap @ first) * first) <= limit
            for by_order in firsts.values()
            for gap, first in zip(gaps, by_order, strict=True)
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
