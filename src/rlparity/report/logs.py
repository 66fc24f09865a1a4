"""What `read` and `curves` print and write."""

from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

import numpy as np

from rlparity.api.logs import LogsResult
from rlparity.checks.learning import final_values
from rlparity.checks.results import overall_verdict
from rlparity.files import write_atomically, write_json
from rlparity.logs.log import LoggedRun
from rlparity.report import terminal
from rlparity.report.documents import FORMAT_VERSION, Document, rung_document
from rlparity.versions import installed_versions


def _run_notes(run: LoggedRun) -> list[str]:
    ending = [] if run.nan_from is None else [f"it ends in NaN or infinity, from step {run.nan_from:,.10g}"]
    return [*run.notes, *ending, *(["it is already a mean over seeds"] if run.is_mean else [])]


def read_document(runs: Sequence[LoggedRun], notes: Sequence[str]) -> Document:
    """The first run's fields also stand at the top."""
    each = [
        {
            "name": run.name,
            "format": run.format,
            "step": run.step,
            "metric": run.metric,
            "steps": [
                int(step) if step.is_integer() else step for step in np.asarray(run.curve.steps).tolist()
            ],
            "values": np.asarray(run.curve.values).tolist(),
            "notes": _run_notes(run),
        }
        for run in runs
    ]
    return {
        "format_version": FORMAT_VERSION,
        **each[0],
        "notes": [*_run_notes(runs[0]), *notes],
        "runs": each,
    }


def read_text(runs: Sequence[LoggedRun], notes: Sequence[str]) -> str:
    lines = []
    for run in runs:
        steps, values = run.curve.steps, run.curve.values
        lines.append(f"{run.name} ({run.format}): {run.metric} over {run.step}")
        if len(steps):
            ends = f"{values[0]:.6g} at step {steps[0]:,.10g} to {values[-1]:.6g} at step {steps[-1]:,.10g}"
            lines.append(f"  {len(steps):,} values, from {ends}")
        lines += [f"  note: {note}" for note in _run_notes(run)]
    return "\n".join([*lines, *(f"note: {note}" for note in notes)])


def logs_document(result: LogsResult) -> Document:
    outcome, finals = result.outcome, final_values(result.outcome)
    sides: Document = {
        side.label: {
            "runs": [
                {"name": run.name, "format": run.format, "step": run.step, "metric": run.metric}
                for run in runs
            ],
            "collapsed": [
                run.name for run, shape in zip(runs, shapes, strict=False) if shape.collapse_step is not None
            ],
            "interquartile_mean": middle and asdict(middle),
        }
        for side, runs, shapes, middle in zip(
            result.sides, result.runs, outcome.shapes, finals[:2] if finals else (None, None), strict=True
        )
    }
    return {
        "format_version": FORMAT_VERSION,
        "verdict": overall_verdict([result.rung]),
        "error": None,
        **sides,
        "probability_of_improvement": finals and finals[2],
        "seeds_needed": outcome.seeds_needed,
        "rungs": {"curves": rung_document(result.rung)},
    }


def _metric(result: LogsResult) -> str:
    return " / ".join(dict.fromkeys(runs[0].metric.rpartition(" - ")[2] for runs in result.runs if runs))


def _tables(result: LogsResult) -> list[str]:
    return (
        [f"\n{terminal.scores_table(result.outcome, _metric(result))}\n"]
        if result.outcome.differences
        else []
    )


def logs_text(result: LogsResult, command: str, files: Sequence[Path]) -> str:
    rung = terminal.rung_text("curves", result.rung, command, _tables(result), allowable=False)
    verdict = f"verdict: {overall_verdict([result.rung])}"
    return "\n".join(
        [" against ".join(map(str, result.sides)), "", rung, "", *terminal.footer(files, reused={}), verdict]
    )


def write_logs(result: LogsResult, command: str, folder: Path) -> list[Path]:
    # matplotlib takes a second to import, which `read` need not wait for.
    from rlparity.report.page import Page, render_page
    from rlparity.report.plot import Panel, curves_png

    files = [folder / name for name in ("result.json", "curves.png", "report.html")]
    panels = [
        Panel(side.label, str(side), [run.curve for run in runs])
        for side, runs in zip(result.sides, result.runs, strict=True)
    ]
    verdict = overall_verdict([result.rung])
    picture = curves_png(panels, _metric(result), verdict, "steps")
    page = Page(
        verdict=verdict,
        sides=[str(side) for side in result.sides],
        subject=_metric(result),
        rungs={"curves": result.rung},
        versions=[installed_versions(("numpy", "scipy", "pandas"))] * 2,
        command=command,
        picture=picture,
        tables=_tables(result),
        allowable=False,
    )
    write_json(files[0], logs_document(result))
    write_atomically(files[1], picture)
    write_atomically(files[2], render_page(page))
    return files
