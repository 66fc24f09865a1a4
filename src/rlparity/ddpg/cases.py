"""A sample of one network's entries in its probes, on which a fit is quick."""

import dataclasses
import functools
from collections.abc import Sequence

import numpy as np

from rlparity.ddpg.conventions import Conventions, Loss
from rlparity.ddpg.gradients import Gradients
from rlparity.ddpg.probes import ProbeUpdate
from rlparity.ddpg.variant import polyak_step
from rlparity.harness.networks import select
from rlparity.harness.optimiser import Optimiser, Pull, pick, some_entries
from rlparity.records import Array

LOSS_FIELDS = tuple(field.name for field in dataclasses.fields(Loss))


class SampledSteps:
    def __init__(self, network: str, traces: Sequence[Sequence[ProbeUpdate]], pace: float) -> None:
        self._network, self._traces = network, traces
        self._updates = [update for trace in traces for update in trace]
        self._entries = some_entries(select(traces[0][0].before, network))
        observed, budgets = [], []
        for update in self._updates:
            observed.append(pick(update.after, self._entries))
            whole = {name: update.budget(name, update.after[name], pace) for name in self._entries}
            budgets.append(pick(whole, self._entries))
        self._observed, self._budgets = np.concatenate(observed), np.concatenate(budgets)
        self._pulls = functools.lru_cache(maxsize=256)(self._compute_pulls)

    def residuals(self, conventions: Conventions) -> Array:
        predicted = []
        if self._network.startswith("target_"):
            predicted += [polyak_step(update, self._entries, conventions) for update in self._updates]
        else:
            loss = Loss(**{name: getattr(conventions, name) for name in LOSS_FIELDS})
            for pulls in self._pulls(loss):
                predicted += map(Optimiser(conventions).step, pulls)
        residuals: Array = (np.concatenate(predicted) - self._observed) / self._budgets
        return residuals

    def _compute_pulls(self, loss: Loss) -> list[list[Pull]]:
        followers = [Gradients(self._network, trace[0].as_probed(loss)) for trace in self._traces]
        return [
            [Pull.on(self._entries, update.before, gradients.at(update)) for update in trace]
            for trace, gradients in zip(self._traces, followers, strict=True)
        ]
