"""A script's target networks: how they start, and how and when they move."""

from dataclasses import dataclass
from enum import StrEnum

import numpy as np

from rlparity.explain.fits import Fit
from rlparity.explain.targets import Averaging, History, fit_averaging
from rlparity.formulas.observed import Observed
from rlparity.probe.layers import STATISTICS
from rlparity.probe.storage import Array
from rlparity.training.layers import Network
from rlparity.training.passes import Pass
from rlparity.training.updates import Update

# Between two independent draws the cosine is about one over the root of their size.
RELATED, FEWEST_ENTRIES = 0.5, 32


class Start(StrEnum):
    COPY = "as a copy"
    LAGGING = "a little behind the online network"  # as one that was loaded does
    UNRELATED = "with other weights than the online network's"


@dataclass(frozen=True)
class Target:
    """A target network over the whole run."""

    first_pass: Pass
    start: Start
    moves: list[Update]  # the first to use it after each move
    previous_uses: list[Update]  # the last before each move
    frozen: list[str]  # its tensors that stay as they are, while the online ones change
    averaging: Fit[Averaging] | None
    sketches: set[bytes]
    uses: int
    moves_statistics: bool | None = None  # those of its batch norms, if it reads any


def targets(side: Observed) -> dict[Network, Target]:
    found = {}
    for one in side.model.all_passes("target"):
        if one.network not in found and one.network.tensors and is_a_copy(one):
            found[one.network] = _target(side, one)
    return found


def is_a_copy(one: Pass) -> bool:
    """A copy that is refreshed after every step has the online values, but is another object."""
    return one.weights != "online" or any(
        use.call.identity != use.layer.first_call.identity for use in one.uses
    )


def _target(side: Observed, first: Pass) -> Target:
    calls = [dict(side.model.calls_at[use.line]) for use in first.uses]
    updates = [update for update in calls[0] if all(update in by_update for by_update in calls)]
    columns, names = [], []
    for use, by_update in zip(first.uses, calls, strict=True):
        own = [by_update[update] for update in updates]
        for name, tensor in use.layer.tensors.items():
            if tensor.moved:
                target = np.array([call.sketches[name] for call in own])
                online = np.array([tensor.at(call.order) for call in own])
                # A delayed network has not always made a step since its target was last used.
                stepped = np.diff([tensor.count(call.order) for call in own], prepend=-1) > 0
                earlier = np.array([tensor.at(call.order, 1) for call in own])
                columns.append((target, online, np.where(stepped[:, None], earlier, online)))
                names += [f"the {name} of layer {first.network.layers.index(use.layer) + 1}"] * target.shape[
                    1
                ]
    if not columns:
        return Target(first, Start.COPY, [], [], [], None, set(), len(updates))
    arrays = [np.hstack(part) for part in zip(*columns, strict=True)]
    finite = max(np.isfinite(np.hstack(arrays)).all(axis=1).cumprod().sum(), 1)
    target, online, earlier = (array[:finite] for array in arrays)
    history = History(target, online, earlier, first.network.tensors[0].rounding)
    changes, entries = history.changes(), np.array(names)
    learns = (history.online != history.online[0]).any(axis=0)
    frozen = [
        name
        for name in dict.fromkeys(names)
        if learns[entries == name].any()
        and not (history.target != history.target[0])[:, entries == name].any()
    ]
    moves = np.flatnonzero(changes.any(axis=1))
    start = history.earlier[0] if first.update.number == 1 else history.online[0]
    statistics = [
        {call.sketches[name].tobytes() for call in by_update.values() if name in call.sketches}
        for use, by_update in zip(first.uses, calls, strict=True)
        for name in STATISTICS[:1]
        if name in use.call.sketches
    ]
    is_copy = any(
        np.abs(history.target[0] - online).max() <= 1e-4 * np.abs(online).max()
        for online in (start, history.online[0], _initial(first))
    )
    lags = all(_are_related(own[0], online[0]) for own, online, _ in columns)
    return Target(
        first,
        Start.COPY if is_copy else Start.LAGGING if lags else Start.UNRELATED,
        [updates[move + 1] for move in moves],
        [updates[move] for move in moves],
        frozen,
        fit_averaging(history, ~np.isin(entries, frozen)),
        {call.sketch.tobytes() for by_update in calls for call in by_update.values()},
        len(updates),
        any(len(values) > 1 for values in statistics) if statistics else None,
    )


def _are_related(target: Array, online: Array) -> bool:
    lengths = np.linalg.norm(target), np.linalg.norm(online)
    if target.size < FEWEST_ENTRIES or not any(lengths):
        return True
    return bool(min(lengths) > RELATED * max(lengths) and target @ online > RELATED * np.prod(lengths))


def _initial(one: Pass) -> Array:
    return np.concatenate(
        [tensor.sketches[0] for use in one.uses for tensor in use.layer.tensors.values() if tensor.moved]
    )
