"""DDPG's probes, chosen so that every term of the update shows, and the search for what explains them."""

import dataclasses
import functools
import itertools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import TypeVar, cast

import numpy as np

from rlparity.algorithms.ddpg.contract import (
    NETWORKS,
    Batch,
    DdpgGuard,
    Spec,
    Update,
    find_action_layer,
    first_mismatch,
)
from rlparity.algorithms.ddpg.variants import (
    USUAL_BOUNDS,
    WARM_UP,
    Conventions,
    GradientFollower,
    Loss,
    Variant,
    candidates_for,
    polyak_step,
)
from rlparity.algorithms.networks import Weights, gradients_at, network_of, pick, select, some_entries
from rlparity.algorithms.probes import Diagnosis, Explained, Prober, by_optimiser, probe_weights
from rlparity.core.presets import DdpgConfig
from rlparity.core.records import Array
from rlparity.explain import rounding
from rlparity.explain.optimiser import Gradients, OptimiserState
from rlparity.explain.search import Case, Search

L = TypeVar("L", bound=Loss)

SHORTEST_WAIT, LONGEST_WAIT = 2_000, 10_000  # updates, for a network to move; between them, a run's length
WARM_UP_UPDATES = 300

LOSS_FIELDS = tuple(field.name for field in dataclasses.fields(Loss))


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

    def budget(self, name: str, predicted: Array, rate: float) -> Array:
        """`rate` is the network's learning rate, or a target's tau."""
        before = self.before[name]
        if name.startswith("target_"):
            online = self.after[name.removeprefix("target_")]
            return rounding.average_budget(before, predicted, online, rate, self.dtype)
        rate = np.abs(predicted - before) if self.probe is NULL else rate
        return rounding.step_budget(before, predicted, rate, self.dtype)

    def score(self, name: str, predicted: Array, rate: float) -> float:
        error = self.after[name] - predicted
        score = rounding.score(error, self.budget(name, predicted, rate), self.dtype)
        if self.probe is NULL and np.array_equal(predicted, self.before[name]):
            # Standing still involves no rounding, and in float32 a small decay's step is a single ulp.
            return max(score, rounding.score(error, rounding.any_change(predicted, self.dtype), self.dtype))
        return score


class DdpgProber(Prober[Spec, ProbeUpdate]):
    guard = DdpgGuard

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
                    rate = self.reference.rate(network_of(name).removeprefix("target_"))
                    scale = np.abs(after - before) if probe is NULL else rate
                    yield f"{update}, {name}", after, rounding.step_budget(before, after, scale, update.dtype)

    def long_run(self, updates: int) -> Iterator[ProbeUpdate]:
        probe = Probe("long", updates, {}, 1.0)
        return self._run(self._start(probe), probe, self.spec.seed)

    def _unclipped(self, probe: Probe) -> bool:
        """Bounds far from a probe's values would turn its small errors into large ones."""
        low, high = self.reference.target_clip or USUAL_BOUNDS
        return not low <= probe.value <= high

    def _start(self, probe: Probe) -> DdpgGuard:
        spec = dataclasses.replace(self.spec, target_clip=None) if self._unclipped(probe) else self.spec
        return DdpgGuard(self.learner_class, spec)

    def _run(self, learner: DdpgGuard, probe: Probe, seed: int) -> Iterator[ProbeUpdate]:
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


class DdpgDiagnosis(Diagnosis[DdpgProber, ProbeUpdate, Conventions]):
    parts, unexplained = NETWORKS, "no known cause reproduces the steps of {}"

    def mismatch(self) -> str | None:
        return first_mismatch(self.shapes, self.prober.reference)

    def has_reference(self) -> bool:
        spec = self.prober.reference
        return find_action_layer(self.shapes, spec.obs_dim, spec.action_dim) is not None

    def reference(self, prober: DdpgProber, part: str) -> Conventions:
        return Conventions.reference(prober.reference, part)

    def predict(
        self, part: str, conventions: Conventions, trace: Iterable[ProbeUpdate]
    ) -> Iterator[tuple[ProbeUpdate, Weights]]:
        variant = None
        for update in trace:
            variant = variant or Variant(part, update.as_probed(conventions))
            yield update, variant.follow(dataclasses.replace(update, passes={}))  # too large to keep

    def explain(self, part: str, earlier: Conventions | None) -> Explained[Conventions]:
        """Ten updates cannot tell a frozen network from one that waits, so that one is watched for longer."""
        was, moving = self.reference(self.prober, part), [update.moves(part) for update in self.updates]
        is_idle = not any(update.moves(network) for update in self.updates for network in NETWORKS)
        waits = not all(moving) if part.startswith("target_") else not any(moving)
        moves = self._first_moves(part) if waits and not is_idle else []
        case = Case(
            was,
            [] if is_idle else candidates_for(part, was, [update.count for update in moves]),
            SampledSteps(part, list(filter(None, [*self.by_seed[0], moves])), was.rate).residuals,
            lambda conventions: self.median_score(part, conventions, moves),
            self.prober.spec.dtype,
            Conventions.without_bend,
        )
        found = Search(case).run()
        if found and "learning-rate" in found.causes and self._warms_up(part, found.conventions):
            candidates = (WARM_UP if own.cause == "learning-rate" else own for own in found.candidates)
            found = dataclasses.replace(found, candidates=tuple(candidates))
        return case, found

    def _first_moves(self, network: str) -> list[ProbeUpdate]:
        """Up to three, which show a period."""
        config = cast(DdpgConfig | None, self.prober.config)
        wait = min(
            max(config.cycles * config.updates_per_cycle if config else 0, SHORTEST_WAIT), LONGEST_WAIT
        )
        moves: list[ProbeUpdate] = []
        for update in self.prober.long_run(3 * wait):
            moves += [update] if update.moves(network) else []
            if len(moves) == 3 or update.count >= wait * (len(moves) + 1):
                break
        return moves

    def _warms_up(self, network: str, conventions: Conventions) -> bool:
        """Whether a rate that starts wrong is the reference's later on."""
        later = dataclasses.replace(conventions, rate=self.prober.reference.rate(network))
        scores = self.score([self.prober.long_run(WARM_UP_UPDATES)], {network: later})
        updates = itertools.groupby(scores, lambda score: score.update)
        return any(all(score.value <= 1 for score in own) for _, own in itertools.islice(updates, 10, None))


class SampledSteps:
    def __init__(self, network: str, traces: Sequence[Sequence[ProbeUpdate]], rate: float) -> None:
        self._network, self._traces = network, traces
        self._updates = [update for trace in traces for update in trace]
        self._entries = some_entries(select(traces[0][0].before, network))
        observed, budgets = [], []
        for update in self._updates:
            observed.append(pick(update.after, self._entries))
            whole = {name: update.budget(name, update.after[name], rate) for name in self._entries}
            budgets.append(pick(whole, self._entries))
        self._observed, self._budgets = np.concatenate(observed), np.concatenate(budgets)
        self._gradients = functools.lru_cache(maxsize=256)(self._compute_gradients)

    def residuals(self, conventions: Conventions) -> Array:
        predicted = []
        if self._network.startswith("target_"):
            predicted += [polyak_step(update, self._entries, conventions) for update in self._updates]
        else:
            loss = Loss(**{name: getattr(conventions, name) for name in LOSS_FIELDS})
            for given in self._gradients(loss):
                predicted.append(OptimiserState(conventions).step(given).ravel())
        residuals: Array = (np.concatenate(predicted) - self._observed) / self._budgets
        return residuals

    def _compute_gradients(self, loss: Loss) -> list[Gradients]:
        """Of each trace, with all of its steps."""
        followers = [GradientFollower(self._network, trace[0].as_probed(loss)) for trace in self._traces]
        return [
            Gradients.joined([gradients_at(self._entries, own.before, follower.at(own)) for own in trace])
            for trace, follower in zip(self._traces, followers, strict=True)
        ]
