"""Where a difference in a loss is reported, for every kind of loss."""

from collections.abc import Sequence
from functools import partial

from rlparity.scripts.findings import Difference, between
from rlparity.scripts.measured import Measured
from rlparity.scripts.passes import Pass, Use
from rlparity.scripts.probe.sites import Site
from rlparity.scripts.stages.comparison import Comparison, Seen, backward_site

Report = partial[Difference]


def _loss_sites(side: Measured, one: Pass) -> Site:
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


def loss_report(
    comparison: Comparison, passes: Sequence[Pass], seen: Sequence[Seen], pairs: Sequence[tuple[Use, Use]]
) -> Report:
    where = (_loss_sites(comparison.a, passes[0]), _loss_sites(comparison.b, passes[1]))
    fields = comparison.extent(seen, [ours.within.update for ours, _ in pairs])
    layers = tuple(one.uses[-1].layer.name for one in passes)
    return partial(
        Difference, "loss", f"the loss of {passes[0].network.name}", where=where, layers=layers, **fields
    )
