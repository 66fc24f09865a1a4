"""What a DDPG learner is given and what it must offer (docs/learners.md)."""

import itertools
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from rlparity.harness.networks import Weights
from rlparity.records import Array, Shapes

NETWORKS = ("critic", "actor", "target_critic", "target_actor")  # in the order of an update
METHODS = ("get_weights", "set_weights", "act", "update")
LONGEST_STACK = 40  # batches that the shared loop samples, and hands over, at once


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
    device: str = "cpu"

    def pace(self, network: str) -> float:
        """A network's learning rate, or a target's tau."""
        return {"actor": self.actor_lr, "critic": self.critic_lr}.get(network, self.tau)


@dataclass(frozen=True)
class Batch:
    observations: Array
    actions: Array
    rewards: Array
    next_observations: Array
    terminals: Array


def columns(batch: Batch) -> tuple[Array, ...]:
    return batch.observations, batch.actions, batch.rewards, batch.next_observations, batch.terminals


def unstack(batches: Batch) -> Iterator[Batch]:
    """From arrays with a leading axis that counts batches."""
    return itertools.starmap(Batch, zip(*columns(batches), strict=True))


@dataclass(frozen=True)
class Update:
    """One update as a learner made it."""

    before: Weights
    batch: Batch
    after: Weights
    count: int = 0  # of the learner's updates, with this one
    # Forward passes, which a search for the cause needs hundreds of times.
    passes: dict[Hashable, tuple[list[Array], list[Array]]] = field(default_factory=dict)


def layer_sizes(spec: Spec, network: str) -> tuple[int, ...]:
    """The widths of a network, from its input to its output."""
    if network.endswith("actor"):
        return (spec.obs_dim, *spec.hidden_sizes, spec.action_dim)
    return (spec.obs_dim + spec.action_dim, *spec.hidden_sizes, 1)


def weight_shapes(
    spec: Spec, action_layer: int = 0, hidden: Mapping[str, Sequence[int]] | None = None
) -> Shapes:
    """The reference's, unless actions enter the critic later or a network has `hidden` sizes of its own."""
    shapes: Shapes = {}
    for network in NETWORKS:
        online = network.removeprefix("target_")
        widths = hidden[online] if hidden else spec.hidden_sizes
        sizes = (spec.obs_dim, *widths, spec.action_dim if online == "actor" else 1)
        for layer in range(len(sizes) - 1):
            actions = spec.action_dim if (online, layer) == ("critic", action_layer) else 0
            shapes[f"{network}/{layer}/kernel"] = (sizes[layer] + actions, sizes[layer + 1])
            shapes[f"{network}/{layer}/bias"] = (sizes[layer + 1],)
    return shapes
