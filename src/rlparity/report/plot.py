"""The picture of a curves rung: a column for each side, and below its curves what its batches held."""

import io
import textwrap
from collections.abc import Sequence

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from rlparity.checks.metric import as_curves
from rlparity.checks.results import CurvesEvidence, SideRuns
from rlparity.records import Array
from rlparity.report.histograms import Pooled, common_edges, pool_intervals
from rlparity.stats.align import align

COLOURS = {"a": "#0072b2", "b": "#d55e00", "both": "#444444"}  # distinct to colour-blind readers too
BINS = 10
TITLE_WIDTH = 60  # matplotlib's own wrapping parses mathematics even when told not to


def curves_png(evidence: CurvesEvidence, title: str) -> bytes:
    # A dollar sign in a user's file name is text, not mathematics.
    with matplotlib.rc_context({"text.parse_math": False, "font.size": 9, "legend.frameon": False}):
        figure = Figure(figsize=(12, 11), layout="constrained")
        figure.suptitle(title, fontsize=12)
        grid = figure.subplots(4, 2, sharex=True, sharey="row", height_ratios=[3, 2, 2, 2])
        edges = common_edges(evidence, BINS)
        for column, side in zip(grid.T, evidence.sides, strict=True):
            column[0].set_title(textwrap.fill(f"{side.side}: {len(side.runs)} seeds", TITLE_WIDTH))
            column[-1].set_xlabel("environment steps")
            if side.runs:
                _draw_curves(column[0], side, evidence)
            if pooled := pool_intervals(side.runs):
                _draw_batches(column[1:], pooled, edges, COLOURS[side.side.label])
        labels = (evidence.metric.replace("_", " "), "sampled rewards", "share", "Q on sampled batches")
        for axes, label in zip(grid[:, 0], labels, strict=True):
            axes.set_ylabel(label)
        if meshes := [mesh for axes in grid[1] for mesh in axes.collections]:
            figure.colorbar(meshes[0], ax=grid[1], label="share of the interval's rewards", pad=0.01)
        content = io.BytesIO()
        figure.savefig(content, format="png", dpi=110)
    return content.getvalue()


def _draw_curves(axes: Axes, side: SideRuns, evidence: CurvesEvidence) -> None:
    if side.band:
        top = 1.0 if evidence.metric == "success_rate" else np.inf
        bottom = 0.0 if evidence.metric == "success_rate" else -np.inf
        limits = side.band.lower.clip(bottom, top), side.band.upper.clip(bottom, top)
        axes.fill_between(side.band.steps, *limits, color="0.87", label="stored band for the mean")
    for index, curve in enumerate(as_curves(side.runs, evidence.metric)):
        label = None if index else "single seeds"
        axes.plot(
            curve.steps, curve.values, color=COLOURS[side.side.label], alpha=0.3, linewidth=0.8, label=label
        )
    for other in evidence.sides:
        if other.runs:
            aligned, name = align(as_curves(other.runs, evidence.metric)), other.side.label
            style, width = ("-", 2.5) if other is side else ("--", 1.2)
            mean = aligned.groups[0].mean(axis=0)
            axes.plot(
                aligned.steps, mean, style, color=COLOURS[name], linewidth=width, label=f"mean of {name}"
            )
    axes.legend(loc="center right")


def _draw_batches(column: Sequence[Axes], pooled: Sequence[Pooled], edges: Array, colour: str) -> None:
    rewards, shares, q_values = column
    steps = [interval.mean("step") for interval in pooled]

    def means(field: str) -> list[float]:
        return [interval.mean(field) for interval in pooled]

    histograms = np.transpose([interval.shares(edges) for interval in pooled])
    rewards.pcolormesh([0, *steps], edges, histograms, cmap="Greys", vmin=0, vmax=1)
    rewards.plot(steps, means("mean"), color=colour, marker=".", label="mean")
    rewards.legend(loc="center right")

    shares.plot(steps, means("negative_share"), color=colour, label="negative examples")
    shares.plot(steps, means("relabelled_share"), "--", color="0.2", label="relabelled")
    shares.plot(
        steps, means("action_saturation"), ":", color="#009e73", linewidth=2, label="saturated actions"
    )
    shares.set_ylim(-0.05, 1.25)
    shares.legend(loc="upper center", ncols=3)

    lowest = [interval.values("q_min").min() for interval in pooled]
    highest = [interval.values("q_max").max() for interval in pooled]
    q_values.fill_between(steps, lowest, highest, color=colour, alpha=0.15, linewidth=0, label="range")
    q_values.plot(steps, means("q_mean"), color=colour, label="mean")
    q_values.legend(loc="lower left")
