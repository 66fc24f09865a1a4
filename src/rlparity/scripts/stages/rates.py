"""An on-policy script changes its learning rate between rollouts, after the updates in lockstep."""

import itertools
from functools import partial

import numpy as np

from rlparity.scripts.layers import Network
from rlparity.scripts.measured import Measured
from rlparity.scripts.stages.comparison import each

SAME_RATE = 3e-4  # the share by which two measured rates may differ


def rates_by_rollout(side: Measured, network: Network) -> list[float]:
    """Until one changes within a rollout. That may follow the data, which is each side's own by then."""
    by_rollout: dict[int, list[float]] = {}
    for step, rate in side.rates(network).items():
        by_rollout.setdefault(step.tick, []).extend([rate] * bool(np.isfinite(rate)))
    steady = itertools.takewhile(
        lambda rates: rates and np.ptp(rates) <= 10 * SAME_RATE * rates[0], by_rollout.values()
    )
    return [float(np.median(rates)) for rates in steady]


def schedule_difference(ours: list[float], theirs: list[float]) -> tuple[str, str] | None:
    own, other = np.array(list(zip(ours, theirs, strict=False))).T
    same = partial(np.allclose, rtol=SAME_RATE, atol=0)
    explanation = each(
        lambda rates: f"has rates of {', '.join(f'{rate:.4g}' for rate in rates[:3])} in its first rollouts",
        own,
        other,
    )
    if (
        not same(own, other)
        and not same(own, own[0])
        and (same(own[1:], other[:-1]) or same(own[:-1], other[1:]))
    ):
        return "schedule-offset", explanation
    return None if same(own / own[0], other / other[0]) else ("lr-schedule", explanation)
