"""Which layer's output each layer's input was made from.

In the provoked updates every output is replaced with noise of its own, which marks it. Whatever is computed
from an output goes up and down with that mark, through any activation, scale, clip or normalisation.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import scipy.stats

from rlparity.scripts.probe.storage import Array
from rlparity.scripts.trace import Call, load

WIDE = 8  # outputs from which on chance correlations average out
# Marked values correlate by 0.85 or more with what is made of them. Unmarked ones also correlate by nature.
MARKED_WIDE, MARKED_NARROW, UNMARKED = 0.45, 0.6, 0.8
COLUMNS_TRIED, ROWS_TRIED = 32, 128


@dataclass(frozen=True)
class Edge:
    source: int  # the position of an earlier call in the update
    start: int  # the first input column that it fills


def find_edges(updates: Sequence[Sequence[Call]]) -> list[list[Edge]]:
    """For each call of some updates that all make the same calls."""
    marked = [all(call.provoked for call in calls) for calls in zip(*updates, strict=True)]
    rows = [[call.rows for call in calls] for calls in zip(*updates, strict=True)]
    outputs = [
        _standardised(np.tanh(_pooled(calls, "output")[:, :COLUMNS_TRIED]))
        for calls in zip(*updates, strict=True)
    ]
    widths = [call.shape[1] for call in updates[0]]
    edges = []
    for position, calls in enumerate(zip(*updates, strict=True)):
        ranks = _standardised(scipy.stats.rankdata(_pooled(calls, "input"), axis=0))
        found = [
            (source, start, score)
            for source in range(position)
            if rows[source] == rows[position]
            for start, score in _matches(outputs[source], widths[source], ranks)
            if score
            > (UNMARKED if not marked[source] else MARKED_WIDE if widths[source] >= WIDE else MARKED_NARROW)
        ]
        # Hidden units also follow the action that they were computed from, so the widest source counts first.
        best = max((score for *_, score in found), default=0)
        found.sort(key=lambda match: (-widths[match[0]], match[2] < 0.8 * best, -match[0], -match[2]))
        filled, chosen = np.zeros(ranks.shape[1], bool), []
        for source, start, _ in found:
            if not filled[start : start + widths[source]].any():
                filled[start : start + widths[source]] = True
                chosen.append(Edge(source, start))
        edges.append(sorted(chosen, key=lambda edge: edge.start))
    return edges


def _pooled(calls: Sequence[Call], field: str) -> Array:
    arrays = [load(getattr(call, field)) for call in calls]
    pooled: Array = np.concatenate([array[:: -(-len(array) // ROWS_TRIED)] for array in arrays], dtype=float)
    return np.nan_to_num(pooled)


def _standardised(columns: Array) -> Array:
    centred = columns - columns.mean(axis=0)
    standardised: Array = centred / (np.linalg.norm(centred, axis=0) + 1e-12)
    return standardised


def _matches(output: Array, width: int, ranks: Array) -> Iterator[tuple[int, float]]:
    """The place in the input that correlates best with the output, column by column."""
    starts = np.arange(ranks.shape[1] - width + 1)
    if starts.size:
        columns = np.arange(output.shape[1])[:, None]
        correlations = (output.T @ ranks)[columns, starts + columns]
        alive = np.maximum((np.abs(correlations) > 1e-9).sum(axis=0), output.shape[1] / 4)
        scores = correlations.sum(axis=0) / alive
        yield int(scores.argmax()), float(scores.max())
