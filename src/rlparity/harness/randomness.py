"""Does a learner's update draw random numbers, as TD3's and SAC's do?"""

import dataclasses
from typing import Any

import numpy as np

from rlparity.harness.guard import Guard
from rlparity.harness.probes import BaseProber, Probed
from rlparity.records import Array

SAME_STEPS = {"float64": 1e-9, "float32": 5e-5}  # as a share of their mean size


def draws_random_numbers(prober: BaseProber[Any, Any], example: Probed) -> bool:
    def steps(learner: Guard[Any], batch: Any) -> Array:
        """Three updates, each from the same weights and on the same batch."""
        rows = []
        for _ in range(3):
            learner.load_weights(example.before)
            learner.update(batch)
            rows.append([(new - example.before[name]).ravel() for name, new in learner.get_weights().items()])
        return np.array(list(map(np.concatenate, rows)))

    # All are built first, so that a global generator is not seeded again between their updates.
    spec, batch = prober.spec, example.batch
    learner, reseeded, reordered = [
        prober.guard(prober.learner_class, dataclasses.replace(spec, seed=spec.seed + shift))
        for shift in (0, 1, 0)
    ]
    usual = steps(learner, batch)
    rounding = SAME_STEPS[spec.dtype] * np.abs(usual).mean()
    if np.abs(usual - steps(reseeded, batch)).mean() > rounding:
        return True
    # With a fixed seed, noise still makes the steps zigzag, and lands on other rows in another order.
    # A delayed actor does only the first, and dropped rows only the second.
    first, second = np.diff(usual, axis=0)
    zigzags = (first * second < -(rounding**2)).mean() > 0.01
    backwards = dataclasses.replace(batch, **{name: rows[::-1] for name, rows in vars(batch).items()})
    return bool(zigzags and np.abs(usual - steps(reordered, backwards)).mean() > rounding)
