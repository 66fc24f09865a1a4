"""Where a recorded learner first does what the oracle beside it does not."""

from collections.abc import Collection, Sequence

import numpy as np

from rlparity.checks.parting import EMPTY, Gap, Precision, earliest, first_gap
from rlparity.records import Array, Record, Signal

# Correct float64 code stays below 1e-14, and constants rounded to float32 below this.
RESIDUAL_TOLERANCE = 1e-8
# In float32 a flipped ReLU puts the oracle's Adam moments off until they have decayed, which takes fewer.
LASTING_UPDATES = 150
RATIO_TOLERANCE = 1e-3  # rounding moves single entries of a step, but not their median
SCHEDULE_UPDATES = 50
SCHEDULE_SPREAD = 0.1  # another rate scales all entries alike; other faults scale them unevenly
SMALLEST_SCALE = 1e-3  # an output that ignores the actor is not a scaled one


def output_gap(record: Record, other: Signal, tolerance: float) -> Gap | None:
    """The first of the policy's outputs that is unlike `other`."""
    outputs = record.streams[Signal.POLICY_OUTPUT]
    return first_gap(
        Signal.POLICY_OUTPUT, np.abs(outputs.values - record.streams[other].values), outputs, tolerance
    )


def first_departure(record: Record, precision: Precision, allowed: Collection[str] = ()) -> Gap | None:
    """The first action or update that is not the oracle's. An allowed cause excuses the actions."""
    actions = output_gap(record, Signal.ORACLE_OUTPUT, precision.action_error)
    if actions and (
        "noisy-evaluation" in allowed or ("action-scale" in allowed and affine_fit([record], precision))
    ):
        actions = None
    return earliest(actions, update_gap(record, precision, allowed))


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
    if "lr-schedule" in allowed:
        off_ratio[1:] = 0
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
    start = int(off.argmax())
    departure = np.median(np.abs(ratio[start : start + SCHEDULE_UPDATES] - 1))
    unevenness = np.percentile(spread[min(start, gap.number - 1) : start + SCHEDULE_UPDATES], 90)
    if not unevenness < SCHEDULE_SPREAD * departure:
        return None
    return (
        f"the {network}'s learning rate starts right, but is {ratio[start]:.4g} times that at update "
        f"{start + 1:,} and {ratio[-1]:.4g} times at update {len(ratio):,}"
    )


def affine_fit(records: Sequence[Record], precision: Precision) -> str | None:
    """Says how the outputs are a scaled and shifted oracle's, if one fit holds for every set of weights."""
    outputs, expected = (
        np.vstack([record.streams[signal].values for record in records])
        for signal in (Signal.POLICY_OUTPUT, Signal.ORACLE_OUTPUT)
    )
    fits = [
        np.linalg.lstsq(np.column_stack([column, np.ones_like(column)]), output)[0]
        for column, output in zip(expected.T, outputs.T, strict=True)
    ]
    scales, shifts = np.transpose(fits)
    # A learner may hold its scale in float32, and then round the product to it, whatever its dtype.
    tolerance = max(precision.action_error, 4 * float(np.finfo(np.float32).eps)) * max(
        np.abs(outputs).max(), 1
    )
    error = np.abs(expected * scales + shifts - outputs).max()
    plain_error = np.abs(expected - outputs).max()
    if error > tolerance or plain_error <= 2 * tolerance or np.abs(scales).min() < SMALLEST_SCALE:
        return None
    return f"act returns the actor's output times {_show(scales)} plus {_show(shifts)}"


def _show(values: Array) -> str:
    shown = [f"{value + 0.0:g}" for value in values.round(5)]
    return shown[0] if len(set(shown)) == 1 else f"[{', '.join(shown)}]"
