"""A result as one HTML page, with its pictures inside it and no script."""

import base64
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from rlparity.checks.results import RungResult
from rlparity.report import terminal
from rlparity.report.charts import chart_svg
from rlparity.report.templates import render


@dataclass(frozen=True, kw_only=True)
class Page:
    verdict: str | None
    sides: Sequence[str]
    subject: str
    rungs: Mapping[str, RungResult]
    versions: Sequence[Mapping[str, str]]  # by side
    command: str
    picture: bytes | None  # of the curves
    tables: Sequence[str]  # beneath it
    error: str | None = None
    allowable: bool = True  # whether the command takes --allow


def render_page(page: Page) -> bytes:
    filters = {
        "base64": lambda content: base64.b64encode(content).decode(),
        "svg": chart_svg,
        "rows": terminal.finding_rows,
        "allow_flags": terminal.allow_flags,
    }
    findings = [(name, finding) for name, rung in page.rungs.items() for finding in rung.findings]
    # A later rung often meets the same fault again without a name for it, so named ones lead.
    leading = [item for item in findings if item[1].cause] or findings[:1]
    return render(
        "page.html",
        filters,
        result=page,
        leading=leading,
        others=len(findings) - len(leading),
        packages=list(dict.fromkeys(package for versions in page.versions for package in versions)),
    )
