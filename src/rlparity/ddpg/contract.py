"""What a DDPG learner is given and what it must offer (docs/learners.md)."""

from dataclasses import dataclass
from typing import Protocol

from rlparity.records import Array

Weights = dict[str, Array]  # "actor/0/kernel": (in, out), "actor/0/bias": (out,), ...

NETWORKS = ("critic", "actor", "target_critic", "target_actor")  # in the order of an update
DEFAULT_DTYPES = ("float32", "float64")


@dataclass(frozen=True)
class Spec:
    obs_dim: int
    action_dim: int
    hidden_sizes: tuple[int, ...]
    actor_lr: float
    critic_lr: float
    discount: float
    tau: float
    action_l2: float
    target_clip: tuple[float, float] | None
    dtype: str
    seed: int


@dataclass(frozen=True)
class Batch:
    observations: Array
    actions: Array
    rewards: Array
    next_observations: Array
    terminals: Array


class Learner(Protocol):
    def get_weights(self) -> Weights: ...

    def set_weights(self, weights: Weights) -> None: ...

    def act(self, observations: Array) -> Array: ...

    def update(self, batch: Batch) -> object: ...


def layer_sizes(spec: Spec, network: str) -> tuple[int, ...]:
    """The widths of a network, from its input to its output."""
    if network.endswith("actor"):
        return (spec.obs_dim, *spec.hidden_sizes, spec.action_dim)
    return (spec.obs_dim + spec.action_dim, *spec.hidden_sizes, 1)


def weight_shapes(spec: Spec) -> dict[str, tuple[int, ...]]:
    shapes: dict[str, tuple[int, ...]] = {}
    for network in NETWORKS:
        sizes = layer_sizes(spec, network)
        for layer in range(len(sizes) - 1):
            shapes[f"{network}/{layer}/kernel"] = sizes[layer : layer + 2]
            shapes[f"{network}/{layer}/bias"] = (sizes[layer + 1],)
    return shapes


def select(weights: Weights, network: str) -> Weights:
    return {name: tensor for name, tensor in weights.items() if name.startswith(f"{network}/")}
