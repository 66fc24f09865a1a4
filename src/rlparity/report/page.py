"""A result as one HTML page, with its pictures inside it and no script."""

import base64
import io
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import matplotlib
import numpy as np
from matplotlib.figure import Figure

from rlparity.checks.comparison import Chart, RungResult
from rlparity.report import render, terminal
from rlparity.report.plot import COLOURS

STYLES = {"a": "-", "b": "--", "both": "-"}  # so that two equal lines both show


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
    run_report: str | None = None  # a link, if this is one test of a pytest run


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


def chart_svg(chart: Chart) -> bytes:
    with matplotlib.rc_context({"font.size": 9, "legend.frameon": False, "svg.hashsalt": "rlparity"}):
        figure = Figure(figsize=(9, 2.7))
        axes = figure.subplots(gridspec_kw={"left": 0.08, "right": 0.86, "top": 0.96, "bottom": 0.18})
        # A logarithmic scale has no place for an error of exactly zero.
        floor = min(
            (line[line > 0].min() for line in chart.lines.values() if (line > 0).any()), default=1e-17
        )
        for side, values in chart.lines.items():
            lines = axes.plot(
                np.arange(1, len(values) + 1),
                values if chart.limit is None else np.maximum(values, floor),
                STYLES[side],
                color=COLOURS[side],
                linewidth=1.2,
                marker="o" if chart.ticks else None,
            )
            lines[0].set_label("a against b" if side == "both" else side)
        if chart.limit is not None:
            axes.set_yscale("log")
            axes.minorticks_off()
            axes.axhline(chart.limit, color="#b3261e", linewidth=0.8, linestyle=":", label="limit")
        if chart.ticks:
            short = [tick.replace(" of the ", "\n").removesuffix(" probe") for tick in chart.ticks]
            axes.set_xticks(range(1, len(short) + 1), short)
        axes.set(xlabel=chart.events, ylabel=chart.unit)
        axes.spines[["top", "right"]].set_visible(False)
        axes.legend(loc="upper left", bbox_to_anchor=(1, 1))
        content = io.BytesIO()
        figure.savefig(content, format="svg", metadata={"Date": None})
    return content.getvalue()
