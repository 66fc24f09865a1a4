"""A whole pytest run as one page and as a few lines: pairs against rungs, the earliest cause first."""

import base64
import os
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal
from urllib.parse import quote

from rlparity.checks.comparison import WORST_FIRST, Status
from rlparity.checks.ladder import RUNGS
from rlparity.core.findings import Finding
from rlparity.report import render
from rlparity.report.terminal import finding_rows

SCRIPTS = "scripts"
COLUMNS = (*RUNGS, SCRIPTS)


@dataclass(frozen=True)
class Difference:
    """A finding of `check` or of `diff`, as far as the page shows it."""

    side: Literal["a", "b", "both"]
    cause: str | None
    message: str
    details: Sequence[tuple[str, str]] = ()

    @classmethod
    def of(cls, finding: Finding) -> "Difference":
        return cls(finding.side, finding.cause, finding.message, list(finding_rows(finding)))

    @property
    def whose(self) -> str:
        return "both sides" if self.side == "both" else f"side {self.side}"


@dataclass(frozen=True)
class Curves:
    picture: str  # a file
    tables: Sequence[str]
    diverge: bool  # from each other, as opposed to leaving a band


@dataclass(frozen=True, kw_only=True)
class Outcome:
    """Of one test. It holds only plain values, as it travels between pytest-xdist's processes."""

    pair: str
    sides: Sequence[str]
    rung: str
    label: str = ""  # what sets it apart from the rung's other tests
    is_drawn: bool = False  # whether it ran on other configs than the pair's
    status: Status = "failed"  # until it has been seen to pass
    differences: Sequence[Difference] = ()
    notes: Sequence[str] = ()
    error: str | None = None  # a failure that is no finding, such as a crash
    command: str | None = None
    page: str | None = None  # a file
    curves: Curves | None = None

    @property
    def title(self) -> str:
        return f"{self.rung} ({self.label})" if self.label else self.rung

    @property
    def bears_on_curves(self) -> bool:
        """Whether what it finds could be why the pair's learning curves differ."""
        return self.rung != "curves" and not self.is_drawn


@dataclass(frozen=True)
class Lead:
    """What a pair's report begins with."""

    outcome: Outcome
    difference: Difference | None
    remarks: Sequence[str]

    @property
    def heading(self) -> str:
        if self.difference is None:
            return f"{self.outcome.status} in {self.outcome.title}"
        cause = self.difference.cause or "an unexplained difference"
        return f"{cause} in {self.outcome.title}, on {self.difference.whose}"


@dataclass(frozen=True)
class Row:
    pair: str
    outcomes: Sequence[Outcome]  # in the order of the rungs

    def cell(self, rung: str) -> list[Outcome]:
        return [outcome for outcome in self.outcomes if outcome.rung == rung]

    @property
    def lead(self) -> Lead | None:
        """A later rung often meets a fault again without a name for it, and curves show only its effect."""
        found = [(outcome, own) for outcome in self.outcomes for own in outcome.differences]
        candidates = [(outcome, own) for outcome, own in found if outcome.bears_on_curves]
        if leading := [(outcome, own) for outcome, own in candidates if own.cause] or candidates or found:
            outcome, difference = leading[0]
            return Lead(outcome, difference, list(self._remarks(outcome, difference)))
        unsettled = [outcome for outcome in self.outcomes if outcome.status in ("failed", "inconclusive")]
        return Lead(unsettled[0], None, ()) if unsettled else None

    def _remarks(self, outcome: Outcome, difference: Difference) -> Iterator[str]:
        causes = dict.fromkeys(own.cause for other in self.outcomes for own in other.differences)
        if others := [cause for cause in causes if cause and cause != difference.cause]:
            yield f"Also named: {', '.join(others)}."
        failed = [own.rung for own in self.outcomes if own.status == "failed"]
        if earlier := [rung for rung in COLUMNS[: COLUMNS.index(outcome.rung)] if rung in failed]:
            yield f"Earlier rungs fail too: {', '.join(earlier)}."
        curves = [own for own in self.cell("curves") if own.differences]
        if not (curves and outcome.bears_on_curves):
            return
        diverge = any(own.curves and own.curves.diverge for own in curves)
        symptom = f"The learning curves {'diverge' if diverge else 'fail'} too."
        # These two rungs hold each side to the environment, so there `both` is a fault that they share.
        if diverge and difference.side == "both" and outcome.rung in ("env", "replay"):
            yield f"{symptom} This finding is not known to set the sides apart, so it may not be why."
        else:
            yield (
                f"{symptom} The likely reason is {difference.cause or 'this difference'}, but this run "
                "does not prove it: fix that, and run the curves again."
            )


@dataclass(frozen=True)
class Run:
    outcomes: Sequence[Outcome]  # in the order of collection
    succeeded: bool  # by pytest's exit status, which also counts tests that were lost or never ran

    @property
    def rows(self) -> list[Row]:
        by_rung = sorted(self.outcomes, key=lambda outcome: COLUMNS.index(outcome.rung))
        pairs = dict.fromkeys(outcome.pair for outcome in self.outcomes)
        return [Row(pair, [outcome for outcome in by_rung if outcome.pair == pair]) for pair in pairs]

    @property
    def leads(self) -> list[Lead]:
        """Named causes come first, from the earliest rung on."""
        leads = [lead for row in self.rows if (lead := row.lead)]
        return sorted(
            leads,
            key=lambda lead: (
                not (lead.difference and lead.difference.cause),
                COLUMNS.index(lead.outcome.rung),
            ),
        )

    @property
    def verdict(self) -> str:
        if any(outcome.differences for outcome in self.outcomes):
            return "diverged"
        status = worst(self.outcomes)
        return status if self.succeeded or status in ("failed", "inconclusive") else "incomplete"


def worst(outcomes: Iterable[Outcome]) -> Status:
    return min((outcome.status for outcome in outcomes), key=WORST_FIRST.index)


def tally(outcomes: Iterable[Outcome]) -> str:
    counts = Counter(outcome.status for outcome in outcomes)
    return ", ".join(f"{counts[status]} {status}" for status in WORST_FIRST if counts[status])


def causes(outcomes: Iterable[Outcome]) -> list[str]:
    return list(dict.fromkeys(own.cause for outcome in outcomes for own in outcome.differences if own.cause))


def run_lines(run: Run) -> Iterator[str]:
    for lead in run.leads:
        yield f"{lead.outcome.pair}: {lead.heading}"
        yield from (f"  {remark}" for remark in lead.remarks)


def run_page(run: Run, folder: Path, versions: str) -> bytes:
    """Pictures are inside the page. Links to the tests' own pages are relative to `folder`."""
    filters = {
        "worst": worst,
        "tally": tally,
        "causes": causes,
        "link": lambda file: quote(os.fsencode(os.path.relpath(file, folder))),
        "content": lambda file: base64.b64encode(Path(file).read_bytes()).decode(),
    }
    columns = [rung for rung in COLUMNS if rung != SCRIPTS or any(row.cell(rung) for row in run.rows)]
    return render("run.html", filters, run=run, columns=columns, versions=versions)
