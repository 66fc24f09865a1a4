"""Records how far each step of a learner's optimisers is from the oracle's."""

import functools
from collections.abc import Callable, Mapping

import numpy as np

from rlparity import budget
from rlparity.harness.networks import Weights, network_of, select
from rlparity.records import Array, Signal, Tracer

TRAINED = ("critic", "actor")
CLEAR_STEP = 0.01  # of the learning rate: the ratio of smaller steps is mostly rounding
CLEAR_ULPS = 1000  # as is that of steps which span fewer representable numbers
OTHER_RATE = 1e-5  # beyond constants rounded to float32


class StepLog:
    """`pace` gives a network's learning rate."""

    def __init__(
        self, tracer: Tracer, dtype: str, pace: Callable[[str], float], follows_schedule: bool
    ) -> None:
        self._tracer, self._dtype, self._pace, self._follows_schedule = tracer, dtype, pace, follows_schedule
        self._updates = 0
        self.adopted: tuple[str, ...] = ()

    def add(self, before: Weights, after: Weights, predicted: Weights) -> None:
        ratios, spreads, predicted = {}, {}, dict(predicted)
        for network in TRAINED:
            ratios[network], spreads[network] = self._ratio(
                select(before, network), after, predicted, network
            )
            # Not on the first update: a rate that starts wrong is no schedule.
            if self._follows_schedule and self._updates:
                if abs(ratios[network] - 1) > OTHER_RATE:
                    self.adopted = ("lr-schedule",)
                for name, tensor in select(before, network).items():
                    predicted[name] = tensor + ratios[network] * (predicted[name] - tensor)
        self._updates += 1
        self._tracer.add_named(Signal.STEP_RATIO, ratios)
        self._tracer.add_named(Signal.STEP_SPREAD, spreads)
        errors = {name: np.abs(after[name] - tensor) for name, tensor in predicted.items()}
        self._tracer.add_named(Signal.RESIDUAL, {name: error.max() for name, error in errors.items()})
        if self._dtype == "float32":
            scores = {}
            for name in (name for name in errors if network_of(name) in TRAINED):
                allowed = budget.step_budget(
                    before[name], predicted[name], self._pace(network_of(name)), "float32"
                )
                scores[name] = budget.score(errors[name], allowed, "float32")
            self._tracer.add_named(Signal.SCORE, scores)

    def _ratio(
        self, before: Weights, after: Weights, predicted: Weights, network: str
    ) -> tuple[float, float]:
        start, actual, expected = (
            np.concatenate([weights[name].ravel() for name in before])
            for weights in (before, after, predicted)
        )
        rounding = CLEAR_ULPS * np.spacing(np.abs(start).astype(self._dtype))
        clear = np.abs(expected - start) > np.maximum(CLEAR_STEP * self._pace(network), rounding)
        if not clear.any():
            return 1.0, 0.0
        low, middle, high = np.percentile((actual - start)[clear] / (expected - start)[clear], [25, 50, 75])
        return middle, high - low


def trace_update(tracer: Tracer, batch: Mapping[str, Array], after: Weights) -> None:
    """For comparing two sides. `batch` has the columns that the loop made, not the learner."""
    tracer.add_named(Signal.BATCH, _fingerprints(batch))
    tracer.add_named(Signal.WEIGHTS, _fingerprints(after))


def _fingerprints(tensors: Mapping[str, Array]) -> dict[str, float]:
    """One number for a tensor: two fingerprints differ by about the tensors' root mean square difference."""
    return {name: float(_projection(tensor.size) @ tensor.ravel()) for name, tensor in tensors.items()}


@functools.cache
def _projection(size: int) -> Array:
    projection: Array = np.random.default_rng(0).standard_normal(size) / np.sqrt(size)
    return projection
