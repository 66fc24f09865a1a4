"""Holds a learner's probes to the oracle, and says why they differ."""

import dataclasses
import functools
from collections.abc import Iterator, Sequence
from statistics import median

import numpy as np

from rlparity.harness.diagnosis import Diagnosis, Scores, probe_seeds
from rlparity.harness.fitting import Case
from rlparity.harness.layout import shapes_of
from rlparity.harness.networks import Weights
from rlparity.harness.optimiser import pick, some_entries
from rlparity.harness.search import Explanation
from rlparity.ppo.advantages import estimate
from rlparity.ppo.contract import ESTIMATES, LOSSES, OUTPUTS, weight_shapes
from rlparity.ppo.conventions import Conventions, Loss
from rlparity.ppo.oracle import Evaluation, Objective, Oracle
from rlparity.ppo.probes import Prober, ProbeUpdate
from rlparity.ppo.suspects import suspects_for
from rlparity.records import Array

RETURNED = {"outputs": OUTPUTS, "advantages": ESTIMATES, "losses": LOSSES}
LOSS_FIELDS = tuple(field.name for field in dataclasses.fields(Loss))

Traces = Sequence[Sequence[ProbeUpdate]]  # each holds consecutive updates of one optimiser


class Examination(Diagnosis[Conventions]):
    parts = (*RETURNED, "step")

    def __init__(self, prober: Prober) -> None:
        self._reference = Conventions.reference(prober.reference)
        self._by_seed: list[Traces] = []
        self.scores = []
        for seed in probe_seeds(prober.spec.seed):
            self._by_seed.append(prober.chained(seed))
            self.shapes = shapes_of(self._by_seed[0][0][0].before)
            if self.shapes == weight_shapes(prober.reference):
                self.scores.append(_scores(self.parts, self._reference, self._by_seed[-1]))
            if not self.departs:
                break

    def part_of(self, tensor: str) -> str:
        return next((part for part, names in RETURNED.items() if tensor in names), "step")

    def case(self, part: str, earlier: Sequence[Explanation[Conventions]]) -> Case[Conventions]:
        """A part's search starts from what the earlier ones found, which shows in it too."""
        was, first = earlier[-1].conventions if earlier else self._reference, self._by_seed[0]

        def score(rules: Conventions) -> float:
            by_seed = (_scores([part], rules, traces).values() for traces in self._by_seed)
            return median(max(max(tensors.values()) for tensors in scores) for scores in by_seed)

        if part == "step":
            return Case(was, suspects_for(part, was), _Steps(first, was).residuals, score, first[0][0].dtype)
        return Case(
            was, suspects_for(part, was), functools.partial(_residuals, part, first), score, "float64"
        )


def _predictions(part: str, rules: Conventions, traces: Traces) -> Iterator[tuple[ProbeUpdate, Weights]]:
    for trace in traces:
        oracle = Oracle(rules)
        for update in trace:
            weights, batch = update.before, update.batch
            if part == "step":
                yield update, oracle.step(weights, Objective(weights, batch, rules).gradient())
            else:
                yield update, dict(zip(RETURNED[part], _returned(part, rules, update), strict=True))


def _returned(part: str, rules: Conventions, update: ProbeUpdate) -> Sequence[Array]:
    if part == "outputs":
        return Evaluation(update.before, update.batch.observations, update.batch.actions, rules).outputs
    if part == "advantages":
        return estimate(update.before, update.rollout, rules)
    return Objective(update.before, update.batch, rules).losses


def _scores(parts: Sequence[str], rules: Conventions, traces: Traces) -> Scores:
    scores: Scores = {}
    for part in parts:
        for update, predicted in _predictions(part, rules, traces):
            own = {name: update.score(name, tensor, rules.pace) for name, tensor in predicted.items()}
            scores.setdefault(str(update), {}).update(own)
    return scores


def _residuals(part: str, traces: Traces, rules: Conventions) -> Array:
    return np.concatenate(
        [
            ((tensor - update.returned[name]) / update.budget(name, update.returned[name], 0)).ravel()
            for update, predicted in _predictions(part, rules, traces)
            for name, tensor in predicted.items()
        ]
    )


class _Steps:
    """A sample of the weights' entries, for quick fits."""

    def __init__(self, traces: Traces, was: Conventions) -> None:
        self._traces, self._entries = traces, some_entries(traces[0][0].before)
        updates = [update for trace in traces for update in trace]
        self._observed = np.concatenate([pick(update.after, self._entries) for update in updates])
        budgets = (
            {name: at.budget(name, after, was.pace) for name, after in at.after.items()} for at in updates
        )
        self._budgets = np.concatenate([pick(own, self._entries) for own in budgets])
        self._gradients = functools.lru_cache(maxsize=8)(self._compute_gradients)

    def residuals(self, rules: Conventions) -> Array:
        loss, predicted = Loss(**{name: getattr(rules, name) for name in LOSS_FIELDS}), []
        for trace, gradients in zip(self._traces, self._gradients(loss), strict=True):
            oracle = Oracle(rules)
            for update, gradient in zip(trace, gradients, strict=True):
                predicted.append(oracle.step_entries(self._entries, update.before, gradient))
        residuals: Array = (np.concatenate(predicted) - self._observed) / self._budgets
        return residuals

    def _compute_gradients(self, loss: Loss) -> list[list[Weights]]:
        return [[Objective(at.before, at.batch, loss).gradient() for at in trace] for trace in self._traces]
