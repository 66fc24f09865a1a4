"""The study behind docs/garage.md: `python benchmarks/garage_study`. Run it again to resume."""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from arms import MAIN_ARMS, OTHER_ARMS, START_ARMS, Arm, gather
from matplotlib.figure import Figure
from scipy.stats import mannwhitneyu
from tabulate import tabulate

from rlparity.checks.comparison import Side, SideRuns
from rlparity.checks.curves import as_curves
from rlparity.checks.learning import negative_shares
from rlparity.core.errors import RlparityError
from rlparity.core.records import Run
from rlparity.report.plot import COLOURS, Panel, curves_png
from rlparity.stats.equivalence import SINGLE_ANALYSIS, compare_curves

SOLVED, CRASHED = 0.9, 0.3


def summary(arm: Arm, runs: Sequence[Run], port: Sequence[Run]) -> dict[str, object]:
    success = np.array([run.success_rate for run in runs])
    solved = np.maximum.accumulate(success >= SOLVED, axis=1)
    first = np.where(solved[:, -1], np.array(runs[0].steps)[solved.argmax(axis=1)], np.inf)
    outcome = compare_curves(
        as_curves(port, "success_rate"), as_curves(runs, "success_rate"), SINGLE_ANALYSIS
    )
    height, final, _ = outcome.differences
    return {
        "arm": arm.name,
        "reach 0.9": f"{solved[:, -1].sum()} of {len(runs)}",
        "median step": f"{np.median(first):,.0f}".replace("inf", "never"),
        "then crash": (solved & (success <= CRASHED)).any(axis=1).sum(),
        "normalised area": f"{height.b:.2f}",
        "final value": f"{final.b:.2f}",
        "highest Q": f"{np.median([max(at.q_max or 0 for at in run.intervals) for run in runs]):+.1f}",
        "fewest negatives": f"{min(min(negative_shares(run).values()) for run in runs):.0%}",
        "against garage-torch": ""
        if runs is port
        else f"{outcome.verdict}, p = {min(found.p_value for found in outcome.differences):.2g}",
    }


def start(arm: Arm, runs: Sequence[Run], port: Sequence[Run]) -> dict[str, object]:
    own, ports = ([run.intervals[0].action_saturation or 0.0 for run in side] for side in (runs, port))
    return {
        "arm": arm.name,
        "saturated actions, median": f"{np.median(own):.0%}",
        "seeds over half": f"{np.greater(own, 0.5).sum()} of {len(runs)}",
        "against garage-torch": "" if runs is port else f"p = {mannwhitneyu(own, ports).pvalue:.2g}",
    }


def draw_arms(runs: dict[Arm, list[Run]], path: Path) -> None:
    figure = Figure(figsize=(12, 5), layout="constrained")
    for axes, (arm, own) in zip(
        figure.subplots(2, 4, sharex=True, sharey=True).flat, runs.items(), strict=True
    ):
        success, steps = np.array([run.success_rate for run in own]), np.array(own[0].steps) / 1000
        colour = COLOURS["a" if arm == MAIN_ARMS[0] else "b"]
        axes.plot(steps, success.T, color=colour, alpha=0.3, linewidth=0.7)
        axes.plot(steps, success.mean(axis=0), color=colour, linewidth=2.2)
        axes.set_title(f"{arm.name} ({len(own)} seeds)", fontsize=10)
    figure.supxlabel("thousands of environment steps", fontsize=10)
    figure.supylabel("success rate: single seeds, and their mean", fontsize=10)
    figure.savefig(path, dpi=100)


def draw_batches(runs: dict[Arm, list[Run]], path: Path) -> None:
    sides = [
        SideRuns(Side("b" if index else "a", arm.backend, arm.side().config), runs[arm], {})
        for index, arm in enumerate(MAIN_ARMS)
    ]
    panels = [Panel.of_runs(side, "success_rate") for side in sides]
    path.write_bytes(curves_png(panels, "success rate", "garage's two backends, each in its own loop"))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=8, help="for the main and the short arms (default: 8)")
    parser.add_argument("--other-seeds", type=int, default=5, help="for each other arm (default: 5)")
    parser.add_argument("--out", type=Path, default=Path("rlparity-out/garage-study"))
    arguments = parser.parse_args()
    others = OTHER_ARMS if arguments.other_seeds else ()
    seeds = dict.fromkeys(MAIN_ARMS + START_ARMS, arguments.seeds)
    runs = gather(seeds | dict.fromkeys(others, arguments.other_seeds), arguments.out)
    for row, arms in ((start, MAIN_ARMS + START_ARMS), (summary, MAIN_ARMS + others)):
        rows = [row(arm, runs[arm], runs[MAIN_ARMS[1]]) for arm in arms]
        print(tabulate(rows, "keys", "github", disable_numparse=True), "\n")
    if others:
        draw_arms({arm: runs[arm] for arm in MAIN_ARMS + others}, arguments.out / "garage-arms.png")
    draw_batches(runs, arguments.out / "garage-batches.png")


if __name__ == "__main__":
    try:
        main()
    except RlparityError as error:
        sys.exit(str(error))
