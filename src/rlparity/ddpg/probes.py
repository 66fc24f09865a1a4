"""A few updates on made-up weights and batches, chosen so that every term of the update shows."""

import dataclasses
import functools
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from rlparity import budget
from rlparity.ddpg.contract import NETWORKS, Batch, Spec, Update
from rlparity.ddpg.conventions import Loss
from rlparity.ddpg.guard import GuardedLearner
from rlparity.harness.networks import network_of, select
from rlparity.harness.probes import BaseProber, by_optimiser, probe_weights
from rlparity.records import Array

L = TypeVar("L", bound=Loss)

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
    unclipped: bool  # whether the probe took the bounds off the targets

    def __str__(self) -> str:
        return f"update {self.number} of the {self.probe.name} probe"

    def as_probed(self, loss: L) -> L:
        return dataclasses.replace(loss, clip_low=-np.inf, clip_high=np.inf) if self.unclipped else loss

    def moves(self, network: str) -> bool:
        return any((old != self.after[name]).any() for name, old in select(self.before, network).items())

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


class Prober(BaseProber[Spec, ProbeUpdate]):
    guard = GuardedLearner

    def chained(self, seed: int) -> Sequence[Sequence[ProbeUpdate]]:
        traces: list[Sequence[ProbeUpdate]] = []
        for _, group in itertools.groupby(probes_for(self.reference), self._unclipped):
            probes = list(group)
            learner = self._start(probes[0])
            *by_probe, again = (list(self._run(learner, probe, seed)) for probe in [*probes, probes[0]])
            traces += by_optimiser(by_probe, again)
        return traces

    def separate(self, seed: int) -> Iterator[tuple[str, Array, Array]]:
        for probe in probes_for(self.reference):
            for update in self._run(self._start(probe), probe, seed):
                for name, after in update.after.items():
                    before = update.before[name]
                    # A target's too, since it inherits the rounding of its online network's steps.
                    rate = self.reference.pace(network_of(name).removeprefix("target_"))
                    scale = np.abs(after - before) if probe is NULL else rate
                    yield f"{update}, {name}", after, budget.step_budget(before, after, scale, update.dtype)

    def long_run(self, updates: int) -> Iterator[ProbeUpdate]:
        probe = Probe("long", updates, {}, 1.0)
        return self._run(self._start(probe), probe, self.spec.seed)

    def _unclipped(self, probe: Probe) -> bool:
        """Bounds far from a probe's values would turn its small errors into large ones."""
        low, high = self.reference.target_clip or USUAL_BOUNDS
        return not low <= probe.value <= high

    def _start(self, probe: Probe) -> GuardedLearner:
        spec = dataclasses.replace(self.spec, target_clip=None) if self._unclipped(probe) else self.spec
        return GuardedLearner(self.learner_class, spec)

    def _run(self, learner: GuardedLearner, probe: Probe, seed: int) -> Iterator[ProbeUpdate]:
        rng, dtype = np.random.default_rng([seed, *probe.name.encode()]), self.spec.dtype
        before = probe_weights(learner.shapes(), probe.outputs, probe.value, rng, dtype)
        learner.load_weights(before)
        made = functools.partial(ProbeUpdate, probe=probe, dtype=dtype, unclipped=self._unclipped(probe))
        for number in range(1, probe.updates + 1):
            learner.update(batch := random_batch(self.spec, self.rows(seed, rng), probe.rewards, rng))
            yield made(before, batch, after := learner.get_weights(), learner.updates, number=number)
            before = after


def random_batch(spec: Spec, rows: Array, rewards: float, rng: np.random.Generator) -> Batch:
    size = len(rows)
    columns = (
        rng.standard_normal((size, spec.obs_dim))[rows],
        rng.uniform(-1, 1, (size, spec.action_dim))[rows],
        rewards * rng.permutation(np.linspace(-1, 1, size)),
        rng.standard_normal((size, spec.obs_dim)),
        np.arange(size) % 4 == 0,
    )
    return Batch(*(column.astype(spec.dtype).astype(np.float64) for column in columns))
