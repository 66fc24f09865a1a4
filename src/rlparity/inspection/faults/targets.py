"""Faults of target networks."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from rlparity.formulas.measured import Measured
from rlparity.formulas.targets import Start, Target
from rlparity.inspection.faults.training import changed_between_steps
from rlparity.inspection.findings import Difference, Gap, Outcome, fault, listed
from rlparity.inspection.where import target_sites
from rlparity.probe.layers import STATISTICS
from rlparity.training.passes import uses_of


def _targets(side: Measured) -> Iterator[tuple[Target, Callable[[str, str], Difference]]]:
    """A fixed network of a trained one's shape is a target only if a TD target is seen to be made of it."""
    bootstraps = any(side.value_losses.values())
    for network, target in side.targets.items():
        learns = any(tensor.moved and len(tensor.steps) > 1 for tensor in network.tensors)
        if learns and (target.moves or bootstraps):
            yield (
                target,
                partial(fault, "targets", f"the target of {network.name}", where=target_sites(side, target)),
            )


def starts(side: Measured) -> Iterator[Outcome]:
    for target, report in _targets(side):
        if target.start is Start.UNRELATED:
            yield report("target-init", f"starts it {target.start}")


def moves(side: Measured) -> Iterator[Outcome]:
    """A target may wait for thousands of updates, so one that stands still needs another that does not."""
    another_moved = any(len(target.moves) > 1 for target in side.targets.values())
    for target, report in _targets(side):
        if not target.moves and _is_pulled_back(side, target):
            yield report("target-frozen", "never moves it, and moves the online network towards it instead")
        elif target.moves and target.frozen:
            yield report("target-frozen", f"never moves {listed(target.frozen)}")
        elif another_moved and not target.moves:
            yield report(
                "target-frozen", f"has not moved it in {target.uses:,} updates, while another target moves"
            )
    for network, target in side.targets.items():
        if not (another_moved or target.moves):
            yield Gap(
                "targets",
                f"The target of {network.name} had not moved after {target.uses:,} updates. "
                "If it is meant to, give it a shorter period, so that this can be checked.",
            )


def _is_pulled_back(side: Measured, target: Target) -> bool:
    """A target that stands still has the first weights. An average with its arguments swapped goes there."""
    changes = changed_between_steps(side, target.first_pass.network)
    cosines = []
    for first, left, found in changes:
        moved = (found != left).any(axis=1)
        move, way = (found - left)[moved], (first - left)[moved]
        cosines.append(np.vdot(move, way) / (np.linalg.norm(move) * np.linalg.norm(way) or 1))
    return bool(cosines) and bool(np.median(cosines) > 0.99)


def statistics(side: Measured) -> Iterator[Outcome]:
    for target, report in _targets(side):
        trained = uses_of(
            side.model.all_passes("value", target.first_pass.network)
            or side.model.all_passes("policy", target.first_pass.network)
        )
        # A batch norm that trains on its running statistics does not change them either.
        collects = any(
            use.layer.design.kind == "batch norm" and STATISTICS[0] not in use.call.sketches
            for use in trained
        )
        if collects and target.moves and target.moves_statistics is False:
            yield report("target-statistics", "never moves the statistics of its batch norms")
