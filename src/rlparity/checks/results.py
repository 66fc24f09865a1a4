"""What a rung concludes."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, Self

from rlparity.baselines.formats import Metric
from rlparity.checks.comparison import Side
from rlparity.records import Array, Departure, Extent, Run, Stop
from rlparity.stats.band import BandFit
from rlparity.stats.equivalence import Outcome, Verdict

Status = Literal["passed", "failed", "inconclusive", "skipped"]


@dataclass(frozen=True)
class Finding:
    """A failure. `cause` stays None unless the evidence shows it: a wrong cause is worse than none."""

    side: Literal["a", "b", "both"]
    cause: str | None
    message: str
    against_baseline: bool = False  # as opposed to a difference between the sides
    first_at: str | None = None
    explanation: str | None = None  # of the cause, or of why there is none
    remaining_score: float | None = None  # of the oracle with the cause adopted
    extent: Extent | None = None
    hides: str | None = None  # what cannot be compared while it is there

    @classmethod
    def of(cls, side: Literal["a", "b", "both"], message: str, departure: Departure) -> Self:
        return cls(side, message=message, **vars(departure))

    def is_allowed(self, sides: Sequence[Side]) -> bool:
        return all(self.cause in side.allowed for side in sides if self.side in (side.label, "both"))

    @property
    def text(self) -> str:
        """All of it in one line."""
        place = self.first_at and f"First at {self.first_at}"
        cause = self.explanation and f"Cause: {self.cause or 'unexplained'}: {self.explanation}"
        return ". ".join(filter(None, [self.message, place, cause]))


@dataclass(frozen=True)
class Chart:
    """Numbers worth a picture: a row for each event, and perhaps several columns."""

    title: str
    unit: str
    lines: Mapping[str, Array]  # by side, or "both" for the gap between them
    limit: float | None = None  # given for errors, which are drawn on a logarithmic scale
    events: str = ""
    ticks: Sequence[str] = ()  # names for the events


@dataclass(frozen=True)
class SideRuns:
    side: Side
    runs: Sequence[Run]
    stops: Mapping[int, Stop]  # by seed, for the runs that did not finish
    band: BandFit | None = None


@dataclass(frozen=True)
class CurvesEvidence:
    metric: Metric
    sides: Sequence[SideRuns]
    outcome: Outcome | None  # None if a NaN left nothing to compare
    alarming: bool  # the curves diverged, left a band or collapsed, so the sampled batches are shown


@dataclass(frozen=True)
class RungResult:
    status: Status
    findings: Sequence[Finding] = ()
    notes: Sequence[str] = ()
    evidence: CurvesEvidence | None = None
    charts: Sequence[Chart] = ()
    stale: Sequence[str] = ()  # those of the notes that ask for an allowance to be changed or removed


def overall_status(results: Iterable[RungResult]) -> Status:
    """The worst status; `skipped` only if nothing at all was checked."""
    statuses = {result.status for result in results}
    order: tuple[Status, ...] = ("failed", "inconclusive", "passed")
    return next((status for status in order if status in statuses), "skipped")


def overall_verdict(results: Iterable[RungResult]) -> Verdict:
    verdicts: dict[Status, Verdict] = {"passed": "equivalent", "failed": "diverged"}
    return verdicts.get(overall_status(results), "inconclusive")
