"""What the names and shapes of a learner's weights say about its actor and critic."""

from rlparity.ddpg.contract import Spec, weight_shapes
from rlparity.harness.layout import first_difference, layer_widths
from rlparity.records import Shapes


def first_misfit(shapes: Shapes, spec: Spec, action_layer: int = 0) -> str | None:
    """The first way in which `shapes` are not those of the reference networks."""
    return first_difference(shapes, weight_shapes(spec, action_layer))


def find_action_layer(shapes: Shapes, spec: Spec) -> int | None:
    """Where actions enter the critic; None unless all networks are plain ones that the oracle can run."""
    actor, critic = (layer_widths(shapes, network) for network in ("actor", "critic"))
    if actor[-1:] != [spec.action_dim] or critic[-1:] != [1]:
        return None
    for layer in range(len(critic)):
        if shapes == weight_shapes(spec, layer, {"actor": actor[:-1], "critic": critic[:-1]}):
            return layer
    return None
