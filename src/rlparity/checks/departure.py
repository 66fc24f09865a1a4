"""The first update in which a recorded learner does what the reference beside it does not."""

from collections.abc import Collection, Iterator

import numpy as np

from rlparity.checks.parting import EMPTY, Gap, Precision, earliest, first_gap
from rlparity.records import Departure, Record, Signal

# Correct float64 code stays below 1e-14, and constants rounded to float32 below this.
RESIDUAL_TOLERANCE = 1e-8
# In float32 a flipped ReLU puts the oracle's Adam moments off until they have decayed, which takes fewer.
LASTING_UPDATES = 150
RATIO_TOLERANCE = 1e-3  # rounding moves single entries of a step, but not their median
SCHEDULE_UPDATES = 50
SCHEDULE_SPREAD = 0.1  # another rate scales all entries alike; other faults scale them unevenly
UNEXPLAINED = "this rung cannot say why; `structure` and `update` name the causes that show at once"
SCHEDULE = "lr-schedule"


def update_departures(record: Record, precision: Precision, allowed: Collection[str]) -> Iterator[Departure]:
    gap = update_gap(record, precision, allowed)
    # Where a schedule is allowed, the reference has followed it: what is left is something else.
    if gap and SCHEDULE not in allowed and (fit := schedule_fit(record, gap)):
        yield Departure(SCHEDULE, fit, str(gap))
    elif gap:
        yield gap.as_unexplained(UNEXPLAINED, precision.dtype)
    elif SCHEDULE in record.adopted:  # still reported, so that one that has gone is noticed
        yield Departure(SCHEDULE, "the learning rate changes during training")


def update_gap(record: Record, precision: Precision, allowed: Collection[str] = ()) -> Gap | None:
    if Signal.RESIDUAL not in record.streams:
        return None
    direct = record.streams.get(Signal.DIRECT_SCORE, EMPTY)
    direct_gap = first_gap(Signal.WEIGHTS, direct.values, direct, 1, "{:.2g} times the rounding budget")
    if precision.dtype == "float64":
        residuals = record.streams[Signal.RESIDUAL]
        return earliest(
            direct_gap, first_gap(Signal.WEIGHTS, residuals.values, residuals, RESIDUAL_TOLERANCE)
        )
    scores, ratios = record.streams[Signal.SCORE], record.streams[Signal.STEP_RATIO]
    # Each update's smallest score among it and those that follow; a run's last few prove nothing.
    padded = np.pad(scores.values, ((0, LASTING_UPDATES - 1), (0, 0)))
    lasting = np.lib.stride_tricks.sliding_window_view(padded, LASTING_UPDATES, axis=0).min(axis=2)
    off_ratio = np.abs(ratios.values - 1)
    if SCHEDULE in allowed:
        off_ratio[1:] = -ratios.values[1:]  # any rate will do, but no step backwards
    return earliest(
        direct_gap,
        first_gap(Signal.WEIGHTS, lasting, scores, 1, f"over budget {LASTING_UPDATES} times in a row"),
        first_gap(Signal.WEIGHTS, off_ratio, ratios, RATIO_TOLERANCE, "the step's size is off by {:.2%}"),
    )


def schedule_fit(record: Record, gap: Gap) -> str | None:
    """Says how the rate changes, if the steps start right and are then the oracle's times one factor."""
    if gap.signal != Signal.WEIGHTS or gap.number == 1:
        return None
    ratios, spreads = record.streams[Signal.STEP_RATIO], record.streams[Signal.STEP_SPREAD]
    network = gap.column.partition("/")[0]
    if network not in ratios.columns:
        return None
    ratio, spread = (stream.values[:, ratios.columns.index(network)] for stream in (ratios, spreads))
    off = np.abs(ratio - 1) > RATIO_TOLERANCE
    if off[0] or not off.any() or ratio.min() < 0:
        return None
    if ratio[start := int(off.argmax())] == 0:  # updates that are skipped look the same
        return None
    departure = np.median(np.abs(ratio[start : start + SCHEDULE_UPDATES] - 1))
    unevenness = np.percentile(spread[min(start, gap.number - 1) : start + SCHEDULE_UPDATES], 90)
    if not unevenness < SCHEDULE_SPREAD * departure:
        return None
    return (
        f"the {network}'s learning rate starts right, but is {ratio[start]:.4g} times that at update "
        f"{start + 1:,} and {ratio[-1]:.4g} times at update {len(ratio):,}"
    )
