"""The source lines at which `inspect` reports each part of a script's training."""

from rlparity.formulas.measured import Measured
from rlparity.formulas.targets import Target
from rlparity.inspection.findings import between
from rlparity.probe.sites import Site
from rlparity.training.layers import Layer, Network
from rlparity.training.passes import Pass, Use


def backward_site(use: Use) -> Site:
    return use.call.gradients[0].site if use.call.gradients else use.call.site


def batch_sites(side: Measured, one: Pass | None = None) -> Site:
    """From the sampling to the first network that the batch goes into."""
    one = one or next(iter(side.batches.anchors.values()))
    draws = [draw.site for draw in one.update.draws if draw.kind not in ("normal", "dropout")]
    stepped = side.trace.sites[side.experience.site[0]]
    return between(
        draws[0] if draws else stepped, one.uses[0].call.site, *(site[-1:] for site in draws), stepped[-1:]
    )


def loss_sites(side: Measured, one: Pass) -> Site:
    """From the last network of the TD target, or the last that the loss calls, to the backward pass."""
    passes = side.model.passes[one.update]
    before = [other for other in passes if other.role == "target"] if one.role == "value" else one.feeds
    last = (before or [one])[-1].uses[-1].call.site
    head = (one.feeds or [one])[0].uses[-1]
    sites = between(last, backward_site(head))
    return (
        *sites[:2],
        *(line for line in between(head.call.site, backward_site(head))[:1] if line not in sites[:2]),
    )


def step_sites(side: Measured, network: Network) -> Site:
    """From the backward pass to the optimiser's step."""
    step = side.steps(network)[0]
    backward = [
        gradient.site
        for call in side.trace.calls
        for gradient in call.gradients
        if gradient.order < step.order
    ]
    return between(backward[-1] if backward else (), step.site, step.made_at)


def training_sites(side: Measured, layer: Layer) -> Site:
    """From a layer's call to the step that trains it, or that might have."""
    step = (side.steps(layer.network) or side.trace.steps)[0]
    return between(layer.first_call.site, step.site, step.made_at)


def target_sites(side: Measured, target: Target) -> Site:
    """From the online network's step to the target's next use."""
    steps = side.steps(target.first_pass.network)
    return between(steps[0].site, target.first_pass.uses[0].call.site)
