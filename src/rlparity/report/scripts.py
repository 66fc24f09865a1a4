"""The result of `diff` or `inspect`, as terminal text, as JSON and as an HTML page."""

import base64
import itertools
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path
from typing import Any

from tabulate import tabulate

from rlparity.core.records import Interval
from rlparity.core.versions import describe_versions
from rlparity.explain.fits import number
from rlparity.inspection.findings import listed
from rlparity.inspection.result import Conclusion, Script
from rlparity.inspection.verdict import Inspection
from rlparity.lockstep.request import Request
from rlparity.lockstep.verdict import DiffResult
from rlparity.report import findings, render
from rlparity.report.recipes import condensed, side_by_side
from rlparity.tracing.command import masked_command

FORMAT_VERSION = 1
FRAMEWORKS = (
    "python",
    "torch",
    "tensorflow",
    "keras",
    "tf_keras",
    "jax",
    "flax",
    "optax",
    "gymnasium",
    "gym",
)
COLUMN_WIDTH, RECIPE_WIDTH, BAR_WIDTH = 44, 84, 40


@dataclass(frozen=True)
class GridReport:
    """The part that --seeds adds. grid.py makes it, with libraries that the rest need not wait for."""

    document: dict[str, Any]
    notes: Sequence[str]
    tables: Sequence[str]
    picture: bytes
    files: Sequence[Path]


def gaps(result: Conclusion) -> list[str]:
    return [
        *result.gaps,
        *result.masked,
        *([result.unreached] if isinstance(result, DiffResult) and result.unreached else []),
    ]


def not_exercised(result: Conclusion) -> list[str]:
    if (
        not isinstance(result, DiffResult)
        or result.whole_run
        or result.acted is not None
        or not result.updates
    ):
        return result.not_exercised
    since = " of the resumed run" if result.from_step else ""
    horizon = (
        f"Nothing after step {result.steps:,} and update {result.updates:,}{since} was compared, "
        "such as a full buffer or the later part of a schedule."
    )
    return [horizon, *result.not_exercised]


def notes(result: Conclusion) -> list[str]:
    allowed = [f"allowed {findings.cause_of(found)}: {found.message}" for found in result.allowed]
    return [*gaps(result), *allowed, *result.unused_allowances, *result.notes]


def document(result: Conclusion, grid: GridReport | None) -> dict[str, Any]:
    """Programs read this: a key may be added, but never renamed or removed."""
    return {
        "format_version": FORMAT_VERSION,
        "verdict": result.verdict,
        "error": None,
        "notes": notes(result),
        "findings": [findings.document(found, result.secrets) for found in result.findings],
        "compared": {
            "updates": result.updates,
            "weights": result.weights,
            "not_exercised": not_exercised(result),
            **(
                {"steps": result.acted or result.steps, "whole_run": result.whole_run}
                if isinstance(result, DiffResult)
                else {}
            ),
        },
        **{
            script.command.side: {
                "command": script.command.text,
                "versions": script.versions,
                "devices": script.devices,
                "recipe": script.recipe,
            }
            for script in result.scripts
        },
        **_extra_keys(result),
        **({"curves": grid.document} if grid else {}),
    }


def _extra_keys(result: Conclusion) -> dict[str, Any]:
    return (
        {"reward_histogram": result.rewards and asdict(result.rewards)}
        if isinstance(result, Inspection)
        else {}
    )


def error_document(request: Request, error: str) -> dict[str, Any]:
    return {
        "format_version": FORMAT_VERSION,
        "verdict": None,
        "error": error,
        "notes": [],
        "findings": [],
        "compared": {"updates": 0, "weights": 0.0, "not_exercised": [], "steps": 0, "whole_run": False},
        **{
            side: {"command": masked_command(text), "versions": {}, "devices": [], "recipe": None}
            for side, text in zip("ab", request.texts, strict=False)
        },
    }


def describe_stack(result: Conclusion, script: Script) -> str:
    """Names the packages that the other script has in another version, and the frameworks that it lacks."""
    other = next((one.versions for one in result.scripts if one is not script), {})
    shown = {
        name: version
        for name, version in script.versions.items()
        if other.get(name) != version and (name in other or name in FRAMEWORKS)
    }
    versions = describe_versions(shown) or "no package in another version than the other script's"
    return versions + (f"; on {listed(script.devices)}" if script.devices else "")


def summary(result: Conclusion) -> str:
    """What the verdict rests on. It leads to the list of what it does not."""
    share = "every trained weight" if result.weights == 1 else f"{result.weights:.1%} of the trained weights"
    if not isinstance(result, DiffResult):
        return f"Followed {share} over {result.updates} updates.\nNot checked:"
    heading = "\nNot compared:" if gaps(result) or not_exercised(result) else ""
    if result.by_actions:
        return f"Compared the actions over {result.acted:,} steps, and not the weights.{heading}"
    if result.acted is not None:
        steps = f", and {result.acted:,} steps in lockstep" if result.acted else ", but no step in lockstep"
        return f"Compared the weights of the layers that both scripts act with{steps}.{heading}"
    seeds = " and ".join(dict.fromkeys(map(str, result.seeds)))
    grid = f"; and the curves of {seeds} seeds" if seeds else ""
    if not result.weights:
        return f"Only the two recipes were compared{grid}.{heading}"
    extent = f"{result.updates:,} updates and {result.steps:,} steps"
    if result.whole_run:
        extent = f"the {'remaining' if result.from_step else 'whole run of'} {extent}"
    extent += f" after step {result.from_step:,}" if result.from_step else ""
    provoked = f", and {result.provoked_updates} updates with large values" if result.provoked_updates else ""
    ties = f" Ties that rounding tipped: {result.ties}." if result.ties else ""
    return f"Compared {share} in lockstep over {extent}{provoked}{grid}.{ties}{heading}"


def verdict_words(result: Conclusion) -> str:
    """One script is not equivalent to anything, though its JSON uses the verdicts of the other commands."""
    if isinstance(result, DiffResult) or result.verdict == "inconclusive":
        return result.verdict
    return f"{len(result.findings) or 'no'} {'faults' if len(result.findings) > 1 else 'fault'} found"


def histogram_rows(rewards: Interval) -> list[tuple[str, float]]:
    """The range and the share of each bin that is not empty."""
    shares = [count / sum(rewards.counts) for count in rewards.counts]
    if rewards.min == rewards.max:
        return [(number(rewards.min), 1.0)]
    bins = [f"{low + 0.0:.3g} to {high + 0.0:.3g}" for low, high in itertools.pairwise(rewards.edges)]
    return [(label, share) for label, share in zip(bins, shares, strict=True) if share]


def _recipe_table(result: Conclusion) -> str:
    if isinstance(result, DiffResult):
        rows = [
            [section, entry, ours, "the same" if ours == theirs else theirs]
            for section, entry, ours, theirs in side_by_side([script.recipe for script in result.scripts])
        ]
        headers, widths = ["recipe", "", "a", "b"], [None, 30, COLUMN_WIDTH, COLUMN_WIDTH]
    else:
        rows = [list(row) for row in condensed(result.scripts[0].recipe)]
        headers, widths = ["recipe", "network", "as measured"], [None, 18, RECIPE_WIDTH]
    for row, last in reversed(list(zip(rows[1:], rows, strict=False))):
        row[0] = "" if row[0] == last[0] else row[0]
    return (
        tabulate(rows, headers, disable_numparse=True, maxcolwidths=widths)
        if rows
        else "No recipe was measured."
    )


def text(result: Conclusion, files: Sequence[Path], grid: GridReport | None = None) -> str:
    lines = []
    for script in result.scripts:
        label = f"{script.command.side}: " if isinstance(result, DiffResult) else ""
        lines += [label + script.command.text, f"   {describe_stack(result, script)}"]
    lines += ["", _recipe_table(result), ""]
    if isinstance(result, Inspection) and result.rewards:
        bars = [
            (label, f"{share:.1%}", "#" * round(BAR_WIDTH * share))
            for label, share in histogram_rows(result.rewards)
        ]
        lines += [
            tabulate(
                bars,
                ["rewards in the batches", "", ""],
                "plain",
                disable_numparse=True,
                colalign=["right"] * 2,
            ),
            "",
        ]
    for found in result.findings:
        lines += [*findings.text(found, result.secrets), ""]
    if grid:
        lines += [*(f"curves   {note}" for note in grid.notes), "", *(f"{table}\n" for table in grid.tables)]
    lines += [f"allowed  {findings.cause_of(found)}: {found.message}" for found in result.allowed]
    lines += [f"note     {note}" for note in (*result.unused_allowances, *result.notes)]
    lines += [*(f"wrote {file}" for file in (*files, *(grid.files if grid else ()))), "", summary(result)]
    lines += [f"  - {sentence}" for sentence in (*gaps(result), *not_exercised(result))]
    return "\n".join([*lines, f"verdict: {verdict_words(result)}"])


def page(result: Conclusion, request: Request, grid: GridReport | None) -> bytes:
    # The initial weights differ all over a network, so another finding's place says more.
    located = sorted(
        (found for found in result.findings if found.layers), key=lambda found: found.cause == "initialiser"
    )
    recipes, rewards = (
        [script.recipe for script in result.scripts],
        isinstance(result, Inspection) and result.rewards,
    )
    return render(
        "scripts.html",
        {
            "excerpts": partial(findings.excerpts, secrets=result.secrets),
            "rows": partial(findings.rows, secrets=result.secrets),
            "size": findings.describe_size,
            "place": findings.place,
            "cause": findings.cause_of,
            "stack": partial(describe_stack, result),
        },
        result=result,
        grid=grid,
        picture=grid and base64.b64encode(grid.picture).decode(),
        verdict=verdict_words(result),
        summary=summary(result),
        gaps=gaps(result),
        not_exercised=not_exercised(result),
        recipe=side_by_side(recipes) if len(recipes) > 1 else condensed(recipes[0]),
        histogram=histogram_rows(rewards) if rewards else [],
        marked=located[0] if located else None,
        command=request.command_line(),
    )
