"""One network's probes, as a case for the search."""

import dataclasses
import functools
from collections.abc import Sequence
from statistics import median
from typing import TypeVar

import numpy as np

from rlparity.ddpg.conventions import Conventions, Loss
from rlparity.ddpg.gradients import Gradients
from rlparity.ddpg.probes import Trace
from rlparity.ddpg.suspects import suspects_for
from rlparity.ddpg.variant import Variant, polyak_step
from rlparity.harness.fitting import Case
from rlparity.harness.networks import select
from rlparity.harness.optimiser import Optimiser, Pull, pick, some_entries
from rlparity.records import Array

LOSS_FIELDS = tuple(field.name for field in dataclasses.fields(Loss))

L = TypeVar("L", bound=Loss)


def case_of(network: str, was: Conventions, by_seed: Sequence[Sequence[Trace]]) -> Case[Conventions]:
    return Case(
        was,
        suspects_for(network, was),
        _Sample(network, by_seed[0]).residuals,
        lambda conventions: median(_whole_score(network, conventions, traces) for traces in by_seed),
        by_seed[0][0].reference.dtype,
        Conventions.without_bend,
    )


def _whole_score(network: str, conventions: Conventions, traces: Sequence[Trace]) -> float:
    """Over every entry, by the rule that the rung itself uses."""
    scores: list[float] = []
    for trace in traces:
        variant = Variant(network, _as_probed(conventions, trace))
        for update in trace.updates:
            scores += (update.score(*item, conventions.pace) for item in variant.follow(update).items())
    return float(np.max(scores))


def _as_probed(loss: L, trace: Trace) -> L:
    return dataclasses.replace(loss, clip_low=-np.inf, clip_high=np.inf) if trace.unclipped else loss


class _Sample:
    def __init__(self, network: str, traces: Sequence[Trace]) -> None:
        self._network, self._traces = network, traces
        self._entries = some_entries(select(traces[0].updates[0].before, network))
        observed, budgets = [], []
        for trace in traces:
            pace = trace.reference.pace(network)
            for update in trace.updates:
                observed.append(pick(update.after, self._entries))
                whole = {name: update.budget(name, update.after[name], pace) for name in self._entries}
                budgets.append(pick(whole, self._entries))
        self._observed, self._budgets = np.concatenate(observed), np.concatenate(budgets)
        self._pulls = functools.lru_cache(maxsize=256)(self._compute_pulls)

    def residuals(self, conventions: Conventions) -> Array:
        predicted = []
        if self._network.startswith("target_"):
            updates = (update for trace in self._traces for update in trace.updates)
            predicted += [polyak_step(update, self._entries, conventions) for update in updates]
        else:
            loss = Loss(**{name: getattr(conventions, name) for name in LOSS_FIELDS})
            for pulls in self._pulls(loss):
                predicted += map(Optimiser(conventions).step, pulls)
        residuals: Array = (np.concatenate(predicted) - self._observed) / self._budgets
        return residuals

    def _compute_pulls(self, loss: Loss) -> list[list[Pull]]:
        followers = [Gradients(self._network, _as_probed(loss, trace)) for trace in self._traces]
        return [
            [Pull.on(self._entries, update.before, gradients.at(update)) for update in trace.updates]
            for trace, gradients in zip(self._traces, followers, strict=True)
        ]
