"""When a script updates and moves its targets, and how its learning rate changes between rollouts."""

import itertools
from collections import Counter
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from rlparity.formulas.entries import Worded
from rlparity.formulas.measured import Measured
from rlparity.formulas.optimiser import rates
from rlparity.formulas.targets import Target
from rlparity.inspection.findings import listed
from rlparity.training.layers import Network

SAME_RATE = 3e-4  # the share by which two measured rates may differ


def stepping_updates(side: Measured, network: Network) -> list[int]:
    """Of the updates that step it. The last update may have been cut short."""
    steps = {step for tensor in network.tensors for step, _ in tensor.steps}
    return [update.number for update in side.timeline.updates[:-1] if steps.intersection(update.steps)]


def describe_schedule(side: Measured) -> Worded:
    bursts = Counter(update.clock for update in side.timeline.updates)
    clocks, sizes = list(bursts), list(bursts.values())[:-1] or list(bursts.values())
    text, values = f"first after {clocks[0]:,} steps", dict[str, Any](first=clocks[0], delayed=[])
    if len(clocks) > 1:
        values |= {"times": _span(sizes), "every": _span(np.diff(clocks))}
        times = "once" if values["times"] == (1, 1) else f"{_worded(values['times'])} times"
        every = "after each step" if values["every"] == (1, 1) else f"every {_worded(values['every'])} steps"
        text += f", {times} {every}"
    for network in (*side.model.networks, *side.model.parameters):
        numbers = stepping_updates(side, network)
        if len(numbers) > 1 and ((period := _span(np.diff(numbers))) != (1, 1) or numbers[0] != 1):
            text += f"; {network.name} every {_worded(period)} updates, from update {numbers[0]}"
            values["delayed"].append([network.name.removeprefix("the "), period, numbers[0]])
    return Worded(text, **values)


def _span(values: ArrayLike) -> tuple[int, int]:
    return int(np.min(values)), int(np.max(values))


def _worded(span: tuple[int, int]) -> str:
    return " to ".join(f"{end:,}" for end in dict.fromkeys(span))


def describe_period(side: Measured, target: Target) -> Worded:
    numbers = [move.number - 1 for move in target.moves]
    gaps = set(np.diff(numbers).tolist())
    if len(gaps) != 1:
        text = f"after {'updates' if len(numbers) > 1 else 'update'} {listed(map(str, numbers[:4]))}"
        return Worded(f"{text} and so on" if len(numbers) > 4 else text, after=numbers[:4])
    period, spans = gaps.pop(), set(np.diff([move.clock for move in target.moves]).tolist())
    if period == 1:
        return Worded("after every update", every=1)
    steps = spans.pop() if len(spans) == 1 else None
    in_steps = "" if steps is None else f" ({steps:,} steps)"
    text = f"every {period:,} updates{in_steps}, first after update {numbers[0]:,}"
    return Worded(text, every=period, steps=steps, first=numbers[0])


def rates_by_rollout(side: Measured, network: Network) -> list[float]:
    """Until one changes within a rollout. That may follow the data, which is each side's own by then."""
    by_rollout: dict[int, list[float]] = {}
    for step, rate in rates(side, network, side.optimisers[network]).items():
        known = by_rollout.setdefault(step.tick, [])
        if np.isfinite(rate):
            known.append(rate)
    steady = itertools.takewhile(
        lambda own: own and np.ptp(own) <= 10 * SAME_RATE * own[0], by_rollout.values()
    )
    return [float(np.median(own)) for own in steady]
