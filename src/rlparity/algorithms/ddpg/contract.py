"""What a DDPG learner is given and what it must offer (docs/learners.md)."""

import itertools
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field

from rlparity.algorithms.guard import Guard
from rlparity.algorithms.networks import Weights, first_difference, layer_widths
from rlparity.core.records import Array, Shapes

NETWORKS = ("critic", "actor", "target_critic", "target_actor")  # in the order of an update
METHODS = ("get_weights", "set_weights", "act", "update")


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

    def rate(self, network: str) -> float:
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


def weight_shapes(spec: Spec, action_layer: int = 0) -> Shapes:
    """The reference's, unless actions enter the critic later."""
    widths = {"actor": (*spec.hidden_sizes, spec.action_dim), "critic": (*spec.hidden_sizes, 1)}
    return _plain_shapes(spec.obs_dim, widths, action_layer)


def _plain_shapes(obs_dim: int, widths: Mapping[str, Sequence[int]], action_layer: int) -> Shapes:
    shapes: Shapes = {}
    for network in NETWORKS:
        online = network.removeprefix("target_")
        for layer, (inputs, outputs) in enumerate(itertools.pairwise((obs_dim, *widths[online]))):
            actions = widths["actor"][-1] if (online, layer) == ("critic", action_layer) else 0
            shapes[f"{network}/{layer}/kernel"] = (inputs + actions, outputs)
            shapes[f"{network}/{layer}/bias"] = (outputs,)
    return shapes


def first_mismatch(shapes: Shapes, spec: Spec, action_layer: int = 0) -> str | None:
    """The first way in which `shapes` are not those of the reference networks."""
    return first_difference(shapes, weight_shapes(spec, action_layer))


def find_action_layer(shapes: Shapes, obs_dim: int, action_dim: int) -> int | None:
    """Where actions enter the critic; None unless all networks are plain ones that the reference can run."""
    widths = {network: layer_widths(shapes, network) for network in ("actor", "critic")}
    if widths["actor"][-1:] != [action_dim] or widths["critic"][-1:] != [1]:
        return None
    layers = range(len(widths["critic"]))
    return next((layer for layer in layers if shapes == _plain_shapes(obs_dim, widths, layer)), None)


class DdpgGuard(Guard[Spec]):
    networks, methods = NETWORKS, METHODS
