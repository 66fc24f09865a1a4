"""Do the scripts make their updates at the same steps?"""

from collections import Counter
from collections.abc import Iterator

import numpy as np
from numpy.typing import ArrayLike

from rlparity.scripts.findings import Difference, Gap, Outcome, between
from rlparity.scripts.layers import Network
from rlparity.scripts.measured import Measured
from rlparity.scripts.stages.comparison import Comparison, each


def compare(comparison: Comparison) -> Iterator[Outcome]:
    a, b = comparison.sides
    # Other episodes, or more environments, shift the updates of a schedule that is the same.
    shifted = (
        comparison.has_found("episode-length")
        or len(a.timeline.training) != len(b.timeline.training)
        or not b.experience.environment.fed
    )
    if not same_schedule(a, b) and shifted:
        yield Gap(
            "schedule",
            "The scripts play different episodes, so the times of their updates could not be compared.",
        )
    elif not same_schedule(a, b):
        sites = [
            between(
                side.trace.sites[side.experience.site[0]],
                side.trace.steps[0].site,
                *(step.site for update in side.timeline.updates[:8] for step in update.steps),
            )
            for side in (a, b)
        ]
        yield Difference(
            "schedule",
            "the times of the updates",
            "update-schedule",
            each(lambda side: f"updates {describe_schedule(side)}", a, b),
            (sites[0], sites[1]),
        )


def _numbers(side: Measured, network: Network) -> list[int]:
    """Of the updates that step it. The last update may have been cut short."""
    steps = {step for tensor in network.tensors for step, _ in tensor.steps}
    return [update.number for update in side.timeline.updates[:-1] if steps.intersection(update.steps)]


def same_schedule(a: Measured, b: Measured) -> bool:
    count = min(len(side.timeline.updates) for side in (a, b))
    if [update.clock for update in a.timeline.updates[:count]] != [
        update.clock for update in b.timeline.updates[:count]
    ]:
        return False
    theirs = {
        network.name: network for network in (*b.model.networks, *b.model.parameters) if network.tensors
    }
    pairs = [
        (ours, theirs[ours.name])
        for ours in (*a.model.networks, *a.model.parameters)
        if ours.tensors and ours.name in theirs
    ]
    return all(
        [n for n in _numbers(a, ours) if n < count] == [n for n in _numbers(b, other) if n < count]
        for ours, other in pairs
    )


def describe_schedule(side: Measured) -> str:
    bursts = Counter(update.clock for update in side.timeline.updates)
    clocks, sizes = list(bursts), list(bursts.values())[:-1] or list(bursts.values())
    text = f"first after {clocks[0]:,} steps"
    if len(clocks) > 1:
        gaps = np.diff(clocks)
        every = "after each step" if set(gaps) == {1} else f"every {_span(gaps)} steps"
        text += f", {'once' if set(sizes) == {1} else f'{_span(sizes)} times'} {every}"
    for network in (*side.model.networks, *side.model.parameters):
        numbers = _numbers(side, network)
        if len(numbers) > 1 and (set(np.diff(numbers)) != {1} or numbers[0] != 1):
            text += f"; {network.name} every {_span(np.diff(numbers))} updates, from update {numbers[0]}"
    return text


def _span(values: ArrayLike) -> str:
    low, high = np.min(values), np.max(values)
    return f"{low:,}" if low == high else f"{low:,} to {high:,}"
