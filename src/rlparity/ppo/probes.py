"""A few updates on made-up weights, rollouts and batches, chosen so that every term shows."""

import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import cast

import numpy as np

from rlparity import budget
from rlparity.harness.layout import output_layer, shapes_of
from rlparity.harness.networks import Weights, network_of
from rlparity.harness.probes import BaseProber, by_optimiser, probe_weights
from rlparity.ppo.config import PpoConfig
from rlparity.ppo.contract import ESTIMATES, LOG_STD, LOSSES, NETWORKS, OUTPUTS, Batch, Rollout, Spec
from rlparity.ppo.guard import GuardedLearner
from rlparity.records import Array

ENVS_PER_TASK = 4
SCHEDULE_UPDATES = 12  # the probes walk nearly a whole schedule, in which one update off is plain to see
LOG_RATIOS = 0.8  # spread within plus and minus this, so on either side of any usual clip range
DECIMALS = 3  # of what a batch takes from its learner, so that two learners get the same batch


@dataclass(frozen=True)
class Probe:
    name: str
    updates: int
    outputs: float  # a factor for the networks' output layers
    errors: float  # the size of rewards, advantages and value errors
    # Small ratios keep a gradient small where advantages are normalised again. If every gradient were
    # clipped, Adam's epsilon could not be told from the limit.
    ratios: float = 1.0


# Output layers of zeros pass no gradient on, so nothing but weight decay can move the layers below.
NULL = Probe("null", 1, 0.0, 1e-3, 1e-3)
PLAIN = Probe("plain", 3, 1.0, 0.3)
# From small gradients to large, so that what Adam remembers of one probe cannot drown the next.
PROBES = (NULL, Probe("tiny", 3, 1e-3, 1e-3, 1e-3), PLAIN, Probe("wide", 3, 1.0, 20.0))


@dataclass(frozen=True)
class ProbeUpdate:
    probe: Probe
    number: int  # from 1, within its probe
    dtype: str
    before: Weights
    rollout: Rollout
    batch: Batch
    returned: Mapping[str, Array]  # the outputs, estimates and losses
    after: Weights

    def __str__(self) -> str:
        return f"update {self.number} of the {self.probe.name} probe"

    def budget(self, name: str, predicted: Array, rate: float) -> Array:
        if name in self.returned:
            return budget.direct_budget(predicted)
        before = self.before[name]
        moves = (output_layer(shapes_of(self.before), network_of(name)), LOG_STD)
        still = self.probe is NULL and not name.startswith(moves)
        return budget.step_budget(
            before, predicted, np.abs(predicted - before) if still else rate, self.dtype
        )

    def score(self, name: str, predicted: Array, rate: float) -> float:
        if name in self.returned:
            return budget.direct_score(self.returned[name], predicted)
        return budget.score(self.after[name] - predicted, self.budget(name, predicted, rate), self.dtype)


class Prober(BaseProber[Spec, ProbeUpdate]):
    guard = GuardedLearner

    def chained(self, seed: int) -> Sequence[Sequence[ProbeUpdate]]:
        learner = self._start()
        *by_probe, again = (list(self._run(learner, probe, seed)) for probe in (*PROBES, NULL))
        return by_optimiser(by_probe, again)

    def separate(self, seed: int) -> Iterator[tuple[str, Array, Array]]:
        for update in (update for probe in PROBES for update in self._run(self._start(), probe, seed)):
            for name, values in {**update.returned, **update.after}.items():
                yield f"{update}, {name}", values, update.budget(name, values, self.reference.learning_rate)

    def _start(self) -> GuardedLearner:
        spec = dataclasses.replace(self.spec, total_updates=SCHEDULE_UPDATES)
        return GuardedLearner(self.learner_class, spec)

    def _run(self, learner: GuardedLearner, probe: Probe, seed: int) -> Iterator[ProbeUpdate]:
        rng, spec = np.random.default_rng([seed, *probe.name.encode()]), learner.spec
        before, config = _weights(learner, probe, rng), cast(PpoConfig, self.config)
        learner.load_weights(before)
        for number in range(1, probe.updates + 1):
            rows = self.rows(seed, rng, spec.tasks)
            envs = config.envs if self.trains else ENVS_PER_TASK * spec.tasks
            steps = config.rollout_steps if self.trains else len(rows) // envs
            # Small rewards would leave normalised advantages to rounding and to the guard under their spread.
            rollout = random_rollout(spec, (steps, envs), max(probe.errors, 1), rng)
            batch = random_batch(learner, rows, probe, rng)
            returned = [*learner.evaluate(*rollout.rows), *learner.advantages(rollout)]
            named = dict(
                zip((*OUTPUTS, *ESTIMATES, *LOSSES), [*returned, *learner.update(batch)], strict=True)
            )
            after = learner.get_weights()
            yield ProbeUpdate(probe, number, spec.dtype, before, rollout, batch, named, after)
            before = after


def _weights(learner: GuardedLearner, probe: Probe, rng: np.random.Generator) -> Weights:
    shapes, spec = learner.shapes(), learner.spec
    weights = probe_weights(shapes, dict.fromkeys(NETWORKS, probe.outputs), 0.0, rng, spec.dtype)
    bias = f"{output_layer(shapes, 'actor')}bias"
    if spec.policy == "categorical" and bias in weights:
        # Near equal chances the entropy's gradient is all rounding, which Adam would blow up.
        weights[bias] = _rounded(weights[bias] + np.linspace(-0.5, 0.5, weights[bias].size), spec)
    return weights


def random_rollout(spec: Spec, shape: tuple[int, int], rewards: float, rng: np.random.Generator) -> Rollout:
    """Episodes end in both ways, in the middle of the rollout and on its last step."""
    steps, envs = shape
    terminated, truncated = np.zeros((2, steps, envs))
    terminated[2 % steps, ::4] = terminated[-1, 1::4] = terminated[-3 % steps, 3::4] = 1
    truncated[3 % steps, 1::4] = truncated[-1, 2::4] = truncated[-3 % steps, ::4] = 1
    truncated[63::64] = 1  # rounding builds up along an episode
    truncated *= 1 - terminated  # in a short rollout they coincide
    observations, finals = _rounded(rng.standard_normal((2, steps + 1, envs, spec.obs_dim)), spec)
    return Rollout(
        observations=observations[:-1],
        actions=random_actions(spec, (steps, envs), rng),
        rewards=_rounded(rewards * rng.uniform(-1, 1, (steps, envs)), spec),
        next_observations=np.where((terminated + truncated)[..., None], finals[1:], observations[1:]),
        terminated=terminated,
        truncated=truncated,
        tasks=np.arange(envs) % spec.tasks,
    )


def random_batch(learner: GuardedLearner, inputs: Array, probe: Probe, rng: np.random.Generator) -> Batch:
    """Around the learner's own outputs, so that the clips bind on some rows and not on others."""
    spec, errors, rows = learner.spec, probe.errors, len(inputs)
    observations = _rounded(rng.standard_normal((rows, spec.obs_dim))[inputs], spec)
    actions = random_actions(spec, (rows,), rng)
    values, log_probs, _ = (part.round(DECIMALS) for part in learner.evaluate(observations, actions))

    def spread(size: float) -> Array:
        return rng.permutation(np.linspace(-size, size, rows))

    columns = (
        log_probs + spread(LOG_RATIOS) - np.log(probe.ratios),
        values + spread(errors),
        spread(errors) + errors / 4,
        values + spread(errors) + errors / 4,
    )
    old_log_probs, old_values, advantages, returns = _rounded(np.array(columns), spec)
    return Batch(
        observations, actions, old_log_probs, old_values, advantages, returns, np.arange(rows) % spec.tasks
    )


def random_actions(spec: Spec, shape: tuple[int, ...], rng: np.random.Generator) -> Array:
    if spec.policy == "categorical":
        return rng.integers(spec.action_dim, size=shape)
    return _rounded(rng.standard_normal((*shape, spec.action_dim)), spec)


def _rounded(values: Array, spec: Spec) -> Array:
    return values.astype(spec.dtype).astype(np.float64)
