"""What the probes of every algorithm share."""

import itertools
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Protocol, TypeVar

import numpy as np

from rlparity.harness.layout import output_layer, shared_weights
from rlparity.harness.networks import Weights, network_of
from rlparity.records import Array, Record, Shapes

JITTER = 0.05  # random biases, and targets unlike the online networks
COMPARED_ENTRIES = 512  # of each tensor


class Stepped(Protocol):
    @property
    def after(self) -> Weights: ...


U = TypeVar("U", bound=Stepped)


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
    restarts = all(np.array_equal(first[name], second[name]) for name in first)
    return by_probe if restarts else [list(itertools.chain(*by_probe))]


def comparable(results: Iterable[tuple[str, Array, Array]]) -> Record:
    """From (place, values, budgets), seed after seed, to a sample of each place as (2, seeds, entries)."""
    samples: dict[str, list[Array]] = defaultdict(list)
    for place, values, budgets in results:
        entries = np.random.default_rng(0).permutation(values.size)[:COMPARED_ENTRIES]
        samples[place].append(np.reshape([values, budgets], (2, -1))[:, entries])
    tensors = {}
    for place, pairs in samples.items():
        fewest = min(pair.shape[1] for pair in pairs)  # the seeds' batches differ in size
        tensors[place] = np.stack([pair[:, :fewest] for pair in pairs], axis=1)
    return Record(tensors=tensors)
