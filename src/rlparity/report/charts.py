"""The pictures of the numerical rungs. They name sides by letter only, so they hold no text of the user's."""

import io

import matplotlib
import numpy as np
from matplotlib.figure import Figure

from rlparity.checks.results import Chart
from rlparity.report.plot import COLOURS

STYLES = {"a": "-", "b": "--", "both": "-"}  # so that two equal lines both show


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
