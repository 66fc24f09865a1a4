"""What the probes of every algorithm share."""

import dataclasses
import itertools
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Generic, Protocol, Self, TypeVar

import numpy as np

from rlparity.config import Config
from rlparity.harness.guard import Guard, S, offered_dtypes
from rlparity.harness.layout import output_layer, shared_weights
from rlparity.harness.networks import Weights, network_of
from rlparity.records import Array, Record, Shapes

PROBE_SEEDS = 3  # in float32 a single seed fails now and then on correct code
JITTER = 0.05  # random biases, and targets unlike the online networks
COMPARED_ENTRIES = 512  # of each tensor
# In float32, each distinct input is a chance for rounding to flip a ReLU. So large batches repeat a few.
DISTINCT_INPUTS = 8


class Probed(Protocol):
    @property
    def before(self) -> Weights: ...
    @property
    def batch(self) -> Any: ...
    @property
    def after(self) -> Weights: ...
    def score(self, name: str, predicted: Array, pace: float, /) -> float: ...


U = TypeVar("U", bound=Probed)


@dataclass(frozen=True)
class BaseProber(Generic[S, U]):
    guard: ClassVar[type[Guard[Any]]]
    learner_class: type[Any]
    spec: S
    reference: S
    batch_size: int = 32
    config: Config | None = None
    trains: bool = False  # whether the probes have the config's shapes

    def chained(self, seed: int) -> Sequence[Sequence[U]]:
        """Runs of consecutive updates of one optimiser. Probes share a learner, as one may compile slowly."""
        raise NotImplementedError

    def separate(self, seed: int) -> Iterator[tuple[str, Array, Array]]:
        """Each probe on a learner of its own. Yields places, with their values and budgets."""
        raise NotImplementedError

    def seeds(self, count: int = PROBE_SEEDS) -> range:
        return range(PROBE_SEEDS * self.spec.seed, PROBE_SEEDS * self.spec.seed + count)

    def in_dtype(self, dtype: str) -> Self:
        spec, reference = (dataclasses.replace(own, dtype=dtype) for own in (self.spec, self.reference))
        return dataclasses.replace(self, spec=spec, reference=reference)

    def in_finest_dtype(self) -> Self:
        """As the `update` rung probes, so that a fit finds the same values."""
        return self.in_dtype(offered_dtypes(self.learner_class)[-1])

    def as_trained(self) -> Self:
        assert self.config is not None
        prober = self.in_dtype(offered_dtypes(self.learner_class)[0])
        return dataclasses.replace(prober, batch_size=self.config.batch_size, trains=True)

    def rows(self, seed: int, rng: np.random.Generator, tasks: int = 1) -> Array:
        """For each row of a batch, the row whose inputs it has."""
        if self.trains:
            return rng.integers(min(DISTINCT_INPUTS, self.batch_size), size=self.batch_size)
        # Sizes differ between seeds: at any one size, a summed loss takes the steps of a smaller epsilon.
        return np.arange(tasks * (self.batch_size + 4 * (seed % PROBE_SEEDS)))

    def comparable(self) -> Record:
        """For comparing two learners: a sample of each place, as (values and budgets, seeds, entries)."""
        samples: dict[str, list[Array]] = defaultdict(list)
        prober = self.as_trained() if self.spec.dtype == "float32" else self
        for place, values, budgets in itertools.chain.from_iterable(map(prober.separate, self.seeds())):
            entries = np.random.default_rng(0).permutation(values.size)[:COMPARED_ENTRIES]
            samples[place].append(np.reshape([values, budgets], (2, -1))[:, entries])
        tensors = {}
        for place, pairs in samples.items():
            fewest = min(pair.shape[1] for pair in pairs)  # the seeds' batches differ in size
            tensors[place] = np.stack([pair[:, :fewest] for pair in pairs], axis=1)
        return Record(tensors=tensors)


def probe_weights(
    shapes: Shapes, outputs: Mapping[str, float], value: float, rng: np.random.Generator, dtype: str
) -> Weights:
    """`outputs` holds factors for networks' output layers; those of critics are also shifted by `value`."""
    weights = shared_weights(shapes, int(rng.integers(2**31)), JITTER, dtype)
    for name, tensor in weights.items():
        network = network_of(name)
        if network in outputs and name.startswith(output_layer(shapes, network)):
            shift = value if network.endswith("critic") and name.endswith("bias") else 0.0
            weights[name] = (outputs[network] * tensor + shift).astype(dtype).astype(np.float64)
    return weights


def by_optimiser(by_probe: Sequence[list[U]], again: Sequence[U]) -> Sequence[list[U]]:
    """If the first probe gave the same `again`, set_weights starts the optimisers afresh."""
    first, second = by_probe[0][0].after, again[0].after
    restarts = all(np.array_equal(first[name], second[name]) for name in first if "target_" not in name)
    return by_probe if restarts else [list(itertools.chain(*by_probe))]
