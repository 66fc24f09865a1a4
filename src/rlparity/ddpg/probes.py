"""A few updates on made-up weights and batches, chosen so that every term of the update shows."""

import dataclasses
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from rlparity import budget
from rlparity.ddpg.contract import NETWORKS, Batch, Spec, Update
from rlparity.ddpg.guard import GuardedLearner
from rlparity.harness.diagnosis import PROBE_SEEDS
from rlparity.harness.probes import by_optimiser, probe_weights
from rlparity.records import Array

BATCH_SIZE = 32
USUAL_BOUNDS = (-50.0, 0.0)  # where a learner would clip targets though the config does not


@dataclass(frozen=True)
class Probe:
    name: str
    updates: int
    outputs: dict[str, float]  # factors for the networks' output layers
    rewards: float  # spread within plus and minus this
    value: float = 0.0  # the critics' output bias


# No gradient at all, so nothing but weight decay can move the online networks.
NULL = Probe("null", 1, dict.fromkeys(NETWORKS, 0.0), 0.0)


def probes_for(reference: Spec) -> list[Probe]:
    """From small gradients to large, so that what Adam remembers of one probe cannot drown the next."""
    low, high = reference.target_clip or USUAL_BOUNDS
    return [
        NULL,
        # Gradients near Adam's epsilon, where the scale of a loss stops cancelling.
        Probe("tiny", 3, dict.fromkeys(NETWORKS, 1e-3), 1e-3),
        Probe("plain", 3, {}, 1.0),
        # Large errors and gradients, and targets beyond both bounds.
        Probe("wide", 3, {"critic": 10, "target_critic": 10}, 0.8 * (high - low), (low + high) / 2),
    ]


@dataclass(frozen=True, kw_only=True)
class ProbeUpdate(Update):
    probe: Probe
    number: int  # from 1, within its probe
    dtype: str

    def __str__(self) -> str:
        return f"update {self.number} of the {self.probe.name} probe"

    def budget(self, name: str, predicted: Array, pace: float) -> Array:
        """`pace` is the network's learning rate, or a target's tau."""
        before = self.before[name]
        if name.startswith("target_"):
            online = self.after[name.removeprefix("target_")]
            return budget.average_budget(before, predicted, online, pace, self.dtype)
        rate = np.abs(predicted - before) if self.probe is NULL else pace
        return budget.step_budget(before, predicted, rate, self.dtype)

    def score(self, name: str, predicted: Array, pace: float) -> float:
        error = self.after[name] - predicted
        score = budget.score(error, self.budget(name, predicted, pace), self.dtype)
        if self.probe is NULL and np.array_equal(predicted, self.before[name]):
            # Standing still involves no rounding, and in float32 a small decay's step is a single ulp.
            return max(score, budget.score(error, budget.any_change(predicted, self.dtype), self.dtype))
        return score


@dataclass(frozen=True)
class Trace:
    """Consecutive updates of one optimiser, from its first."""

    reference: Spec
    unclipped: bool  # whether the probes took the bounds off the targets
    updates: Sequence[ProbeUpdate]


@dataclass(frozen=True)
class Prober:
    learner_class: type[Any]
    spec: Spec
    reference: Spec
    batch_size: int = BATCH_SIZE

    def chained(self, seed: int) -> Iterator[Trace]:
        """Probes share a learner where they can, since building and compiling one may take seconds."""
        for unclipped, group in itertools.groupby(probes_for(self.reference), self._unclipped):
            learner, reference = self._start(unclipped)
            probes = list(group)
            by_probe = [self._run(learner, probe, seed) for probe in probes]
            for updates in by_optimiser(by_probe, again=self._run(learner, probes[0], seed)):
                yield Trace(reference, unclipped, updates)

    def separate(self, seed: int) -> Iterator[ProbeUpdate]:
        """Each probe on a learner of its own."""
        for probe in probes_for(self.reference):
            yield from self._run(self._start(self._unclipped(probe))[0], probe, seed)

    def _unclipped(self, probe: Probe) -> bool:
        """Bounds far from a probe's values would turn its small errors into large ones."""
        low, high = self.reference.target_clip or USUAL_BOUNDS
        return not low <= probe.value <= high

    def _start(self, unclipped: bool) -> tuple[GuardedLearner, Spec]:
        spec, reference = (
            dataclasses.replace(spec, target_clip=None) if unclipped else spec
            for spec in (self.spec, self.reference)
        )
        return GuardedLearner(self.learner_class, spec), reference

    def _run(self, learner: GuardedLearner, probe: Probe, seed: int) -> list[ProbeUpdate]:
        rng = np.random.default_rng([seed, *probe.name.encode()])
        before = probe_weights(learner.shapes(), probe.outputs, probe.value, rng, self.spec.dtype)
        learner.load_weights(before)
        # Sizes differ between seeds: at any one size, a summed loss takes the steps of a smaller epsilon.
        size = self.batch_size + 4 * (seed % PROBE_SEEDS)
        updates = []
        for number in range(1, probe.updates + 1):
            batch = random_batch(self.spec, size, probe.rewards, rng)
            learner.update(batch)
            after = learner.get_weights()
            updates.append(
                ProbeUpdate(before, batch, after, probe=probe, number=number, dtype=self.spec.dtype)
            )
            before = after
        return updates


def random_batch(spec: Spec, size: int, rewards: float, rng: np.random.Generator) -> Batch:
    columns = (
        rng.standard_normal((size, spec.obs_dim)),
        rng.uniform(-1, 1, (size, spec.action_dim)),
        rewards * rng.permutation(np.linspace(-1, 1, size)),
        rng.standard_normal((size, spec.obs_dim)),
        np.arange(size) % 4 == 0,
    )
    return Batch(*(column.astype(spec.dtype).astype(np.float64) for column in columns))
