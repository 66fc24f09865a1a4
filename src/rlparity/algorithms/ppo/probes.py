"""PPO's probes, chosen so that every term of the update shows, and the search for what explains them."""

import dataclasses
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import cast

import numpy as np

from rlparity.algorithms.networks import (
    Weights,
    first_difference,
    network_of,
    output_layer,
    pick,
    shapes_of,
    shared_weights,
    some_entries,
)
from rlparity.algorithms.ppo.contract import (
    ESTIMATES,
    LOG_STD,
    LOSSES,
    NETWORKS,
    OUTPUTS,
    Batch,
    PpoGuard,
    Rollout,
    Spec,
    make_envs,
    weight_shapes,
)
from rlparity.algorithms.ppo.loop import PpoLoop, prepare
from rlparity.algorithms.ppo.reference import Evaluation, Objective, Reference, estimate
from rlparity.algorithms.ppo.variants import Conventions, Loss, candidates_for
from rlparity.algorithms.probes import JITTER, Diagnosis, Explained, Prober, by_optimiser, probe_weights
from rlparity.core.findings import Departure
from rlparity.core.presets import PpoConfig
from rlparity.core.records import Array
from rlparity.explain import rounding
from rlparity.explain.search import Case, Search

ENVS_PER_TASK = 4
SCHEDULE_UPDATES = 12  # the probes walk nearly a whole schedule, in which one update off is plain to see
LOG_RATIOS = 0.8  # spread within plus and minus this, so on either side of any usual clip range
DECIMALS = 3  # of what a batch takes from its learner, so that two learners get the same batch

RETURNED = {"outputs": OUTPUTS, "advantages": ESTIMATES, "losses": LOSSES}
LOSS_FIELDS = tuple(field.name for field in dataclasses.fields(Loss))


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
            return rounding.direct_budget(predicted)
        before = self.before[name]
        moves = (output_layer(shapes_of(self.before), network_of(name)), LOG_STD)
        still = self.probe is NULL and not name.startswith(moves)
        return rounding.step_budget(
            before, predicted, np.abs(predicted - before) if still else rate, self.dtype
        )

    def score(self, name: str, predicted: Array, rate: float) -> float:
        if name in self.returned:
            return rounding.direct_score(self.returned[name], predicted)
        return rounding.score(self.after[name] - predicted, self.budget(name, predicted, rate), self.dtype)


class PpoProber(Prober[Spec, ProbeUpdate]):
    guard = PpoGuard

    def chained(self, seed: int) -> Sequence[Sequence[ProbeUpdate]]:
        learner = self._start()
        *by_probe, again = (list(self._run(learner, probe, seed)) for probe in (*PROBES, NULL))
        return by_optimiser(by_probe, again)

    def separate(self, seed: int) -> Iterator[tuple[str, Array, Array]]:
        for update in (update for probe in PROBES for update in self._run(self._start(), probe, seed)):
            for name, values in {**update.returned, **update.after}.items():
                yield f"{update}, {name}", values, update.budget(name, values, self.reference.learning_rate)

    def _start(self) -> PpoGuard:
        spec = dataclasses.replace(self.spec, total_updates=SCHEDULE_UPDATES)
        return PpoGuard(self.learner_class, spec)

    def _run(self, learner: PpoGuard, probe: Probe, seed: int) -> Iterator[ProbeUpdate]:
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


def _weights(learner: PpoGuard, probe: Probe, rng: np.random.Generator) -> Weights:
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


def random_batch(learner: PpoGuard, inputs: Array, probe: Probe, rng: np.random.Generator) -> Batch:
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


Traces = Sequence[Sequence[ProbeUpdate]]  # each holds consecutive updates of one optimiser


class PpoDiagnosis(Diagnosis[PpoProber, ProbeUpdate, Conventions]):
    parts, shares_conventions = (*RETURNED, "step"), True

    def mismatch(self) -> str | None:
        return first_difference(self.shapes, weight_shapes(self.prober.reference))

    def has_reference(self) -> bool:
        return self.shapes == weight_shapes(self.prober.reference)

    def reference(self, prober: PpoProber, part: str) -> Conventions:
        return dataclasses.replace(Conventions.reference(prober.reference), total_updates=SCHEDULE_UPDATES)

    def predict(
        self, part: str, conventions: Conventions, trace: Iterable[ProbeUpdate]
    ) -> Iterator[tuple[ProbeUpdate, Weights]]:
        reference = Reference(conventions)
        for update in trace:
            if part == "step":
                gradient = Objective(update.before, update.batch, conventions).gradient()
                yield update, reference.step(update.before, gradient)
            else:
                yield update, dict(zip(RETURNED[part], _returned(part, conventions, update), strict=True))

    def explain(self, part: str, earlier: Conventions | None) -> Explained[Conventions]:
        """A part's search starts from what the earlier ones found, which shows in it too."""
        was, score = earlier or self.reference(self.prober, part), partial(self.median_score, part)
        steps, dtype = part == "step", self.prober.spec.dtype
        residuals = _Steps(self.by_seed[0], was).residuals if steps else partial(self._residuals, part)
        case = Case(was, candidates_for(part, was), residuals, score, dtype if steps else "float64")
        return case, Search(case).run()

    def _residuals(self, part: str, rules: Conventions) -> Array:
        return np.concatenate(
            [
                ((tensor - update.returned[name]) / update.budget(name, update.returned[name], 0)).ravel()
                for update, predicted in self.predict(part, rules, self.updates)
                for name, tensor in predicted.items()
            ]
        )


def _returned(part: str, rules: Conventions, update: ProbeUpdate) -> Sequence[Array]:
    if part == "outputs":
        return Evaluation(update.before, *update.rollout.rows, rules).outputs
    if part == "advantages":
        return estimate(update.before, update.rollout, rules)
    return Objective(update.before, update.batch, rules).losses


class _Steps:
    """A sample of the weights' entries, for quick fits."""

    def __init__(self, traces: Traces, was: Conventions) -> None:
        self._traces, self._entries = traces, some_entries(traces[0][0].before)
        updates = [update for trace in traces for update in trace]
        self._observed = np.concatenate([pick(update.after, self._entries) for update in updates])
        budgets = (
            {name: at.budget(name, after, was.rate) for name, after in at.after.items()} for at in updates
        )
        self._budgets = np.concatenate([pick(own, self._entries) for own in budgets])
        self._gradients = lru_cache(maxsize=8)(self._compute_gradients)

    def residuals(self, rules: Conventions) -> Array:
        loss, predicted = Loss(**{name: getattr(rules, name) for name in LOSS_FIELDS}), []
        for trace, gradients in zip(self._traces, self._gradients(loss), strict=True):
            reference = Reference(rules)
            for update, gradient in zip(trace, gradients, strict=True):
                predicted.append(reference.step_entries(self._entries, update.before, gradient))
        residuals: Array = (np.concatenate(predicted) - self._observed) / self._budgets
        return residuals

    def _compute_gradients(self, loss: Loss) -> list[list[Weights]]:
        return [[Objective(at.before, at.batch, loss).gradient() for at in trace] for trace in self._traces]


def find_leak(learner: PpoGuard, config: PpoConfig) -> Departure | None:
    """Is each task's loss that of its own transitions alone? Without a reference, this finds any leak."""
    spec = learner.spec
    old, new = (shared_weights(learner.shapes(), spec.seed, size, spec.dtype) for size in (0, JITTER))
    learner.load_weights(old)
    rollout = PpoLoop(learner, make_envs(config, config.envs), config).collect()

    def losses(own: Rollout) -> Sequence[Array]:
        """Under a policy that has moved on: while every ratio is 1, the policy loss is zero."""
        learner.load_weights(old)
        rows = prepare(learner, own)
        learner.load_weights(new)
        return learner.update(rows)

    together = losses(rollout)
    for task, value in enumerate(config.task_values):
        for name, mixed, alone in zip(LOSSES, together, losses(rollout.of_task(task)), strict=True):
            if rounding.direct_score(mixed[task], alone[task]) > 1:
                explanation = (
                    f"the {name} of task {task} ({config.task_parameter} = {value:g}) is {mixed[task]:.6g} "
                    f"beside the other tasks, but {alone[task]:.6g} on its own transitions alone"
                )
                return Departure("task-leak", explanation, f"task {task}, {name}")
    return None
