"""Where two recorded trajectories part, and whether rounding can account for it."""

from dataclasses import dataclass

import numpy as np

from rlparity import budget
from rlparity.records import Array, Departure, Record, Signal, Stream

COMPARED = (Signal.OBSERVATION, Signal.ACTION, Signal.REWARD, Signal.SUCCESS, Signal.BATCH, Signal.WEIGHTS)
# A simulator is not continuous: of two states this far apart, one may touch a contact or a joint
# limit that the other misses. FetchReach has leapt from 2e-8 to 3e-3 in one step.
DISTINCT_STATES = 1e-10
EMPTY = Stream(np.zeros((0, 0)), np.zeros(0, dtype=int), ())


@dataclass(frozen=True)
class Precision:
    dtype: str
    action_error: float  # between one action and the oracle's for the same input
    parted: float  # two trajectories count as parted beyond this gap
    jump: float  # chaos grows a gap by less than this factor in one event


PRECISIONS = {
    # `parted` lies above float32's spacing, because tasks round their actions to float32.
    "float64": Precision("float64", budget.ACTION_ERROR["float64"], parted=1e-6, jump=1e6),
    "float32": Precision("float32", budget.ACTION_ERROR["float32"], parted=2e-4, jump=1e3),
}


@dataclass(frozen=True)
class Gap:
    signal: Signal
    number: int  # from 1, within its signal
    column: str
    size: float  # infinite where the two sides' events do not correspond
    clock: int
    mean: float  # of all the stream's differences
    wording: str = "a difference of {:.2g}"

    def __str__(self) -> str:
        if np.isinf(self.size):
            return (
                f"{self.signal} {self.number:,}, which the other side lacks or has in another shape or order"
            )
        return f"{self.signal} {self.number:,}, {self.column}: {self.wording.format(self.size)}"

    def as_unexplained(self, explanation: str, dtype: str) -> Departure:
        extent = budget.extent(f"{self.signal} {self.number:,}, {self.column}", self.mean, dtype)
        return Departure(None, explanation, str(self), extent=extent)


@dataclass(frozen=True)
class Parting:
    gap: Gap | None  # the first beyond `Precision.parted`
    largest_before: float
    sudden: bool


def first_gap(
    signal: Signal, sizes: Array, stream: Stream, tolerance: float, wording: str = Gap.wording
) -> Gap | None:
    """`sizes` has the shape of the stream's values. A NaN is beyond every tolerance."""
    beyond = np.argwhere(~(sizes <= tolerance))
    if not len(beyond):
        return None
    row, column = beyond[0]
    name = stream.columns[column] if stream.columns else f"entry {column}"
    mean = float(np.nan_to_num(sizes, posinf=1).mean())
    return Gap(signal, int(row) + 1, name, float(sizes[row, column]), int(stream.clock[row]), mean, wording)


def earliest(*gaps: Gap | None) -> Gap | None:
    return min(filter(None, gaps), key=lambda gap: gap.clock, default=None)


def find_parting(a: Record, b: Record, precision: Precision) -> Parting:
    compared = {
        signal: _gaps(a.streams.get(signal, EMPTY), b.streams.get(signal, EMPTY)) for signal in COMPARED
    }
    gap = earliest(
        *(first_gap(signal, gaps.values, gaps, precision.parted) for signal, gaps in compared.items())
    )
    end = gap.clock if gap else np.inf
    before = {
        signal: float(gaps.values[gaps.clock < end].max(initial=0)) for signal, gaps in compared.items()
    }
    return Parting(gap, max(before.values()), sudden=gap is not None and _is_sudden(gap, before, precision))


def gaps_by_event(a: Record, b: Record, signal: Signal) -> Array:
    """The largest difference between the sides in each event that both have."""
    sizes: Array = _gaps(a.streams.get(signal, EMPTY), b.streams.get(signal, EMPTY)).values.max(
        axis=1, initial=0
    )
    return sizes[np.isfinite(sizes)]


def _is_sudden(gap: Gap, before: dict[Signal, float], precision: Precision) -> bool:
    if gap.signal == Signal.OBSERVATION and np.isfinite(gap.size) and before[gap.signal] > DISTINCT_STATES:
        return False
    return not gap.size <= precision.jump * max(*before.values(), float(np.finfo(precision.dtype).eps))


def _gaps(a: Stream, b: Stream) -> Stream:
    """Differences, relative above 1; infinite for events that have no counterpart."""
    shorter, longer = sorted((a, b), key=lambda stream: len(stream.clock))
    shared = len(shorter.clock)
    sizes, clock = np.full(longer.values.shape, np.inf), longer.clock.copy()
    clock[:shared] = np.minimum(clock[:shared], shorter.clock)
    if shorter.values.shape[1] == longer.values.shape[1]:
        differences = np.abs(longer.values[:shared] - shorter.values) / np.maximum(np.abs(shorter.values), 1)
        sizes[:shared] = np.where((longer.clock[:shared] == shorter.clock)[:, None], differences, np.inf)
    return Stream(sizes, clock, longer.columns)
