"""The progress and the result of `diff`, as terminal text, as JSON and as an HTML page."""

import linecache
import shlex
import shutil
import sys
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from tabulate import tabulate

from rlparity.core.versions import describe_versions
from rlparity.explain.fits import number
from rlparity.report import render
from rlparity.scripts.command import DiffRequest
from rlparity.scripts.diff import DiffResult
from rlparity.scripts.findings import Difference
from rlparity.scripts.probe.sites import Site

FORMAT_VERSION = 1
COLUMN_WIDTH = 44
LINES_AROUND, LONGEST_EXCERPT = 2, 24

SECONDS_BETWEEN_LINES = 10  # where the output is a file, which cannot be written over


def place(line: tuple[str, int]) -> str:
    path = Path(line[0])
    return f"{path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path}:{line[1]}"


def _finding_document(found: Difference) -> dict[str, Any]:
    where = {side: [place(line) for line in lines] for side, lines in zip("ab", found.where, strict=True)}
    return {
        "stage": found.stage,
        "side": found.side,
        "cause": found.cause,
        "message": found.message,
        "where": where,
        "provoked": found.provoked,
    }


def notes(result: DiffResult) -> list[str]:
    allowed = [f"allowed {found.cause}: {found.message}" for found in result.allowed]
    return [*result.gaps, *allowed, *result.notes]


def diff_document(result: DiffResult) -> dict[str, Any]:
    """Programs read this: a key may be added, but never renamed or removed."""
    return {
        "format_version": FORMAT_VERSION,
        "verdict": result.verdict,
        "error": None,
        "notes": notes(result),
        "findings": [_finding_document(found) for found in result.findings],
        "compared": {
            "updates": result.updates,
            "weights": result.weights,
            "not_exercised": result.not_exercised,
        },
        **{
            script.command.side: {
                "command": script.command.text,
                "versions": script.versions,
                "recipe": script.recipe,
            }
            for script in result.scripts
        },
    }


def error_document(request: DiffRequest, error: str) -> dict[str, Any]:
    return {
        "format_version": FORMAT_VERSION,
        "verdict": None,
        "error": error,
        "notes": [],
        "findings": [],
        "compared": {"updates": 0, "weights": 0.0, "not_exercised": []},
        **{
            side: {"command": text, "versions": {}, "recipe": None}
            for side, text in (("a", request.a), ("b", request.b))
        },
    }


def _flattened(
    recipe: Mapping[str, Any], path: tuple[str, ...] = ()
) -> Iterator[tuple[tuple[str, ...], str]]:
    for key, value in recipe.items():
        if isinstance(value, Mapping):
            yield from _flattened(value, (*path, key))
        elif isinstance(value, bool):
            yield (*path, key), "yes" if value else "no"
        elif isinstance(value, list):
            yield (*path, key), ", ".join(map(number, value))
        else:
            yield (
                (*path, key),
                "none" if value is None else value if isinstance(value, str) else number(value),
            )


def recipe_rows(result: DiffResult) -> list[tuple[str, str, str, str]]:
    """Section, entry, a's value and b's. Networks that are alike in an entry share its row."""
    ours, theirs = (dict(_flattened(script.recipe)) for script in result.scripts)
    sections = list(result.scripts[0].recipe)
    owners: dict[tuple[str, str, str, str], list[str]] = {}
    for path in sorted(ours | theirs, key=lambda path: sections.index(path[0])):
        owners.setdefault(
            (path[0], path[-1].replace("_", " "), ours.get(path, "-"), theirs.get(path, "-")), []
        ).extend(path[1:-1])
    rows = []
    for (section, entry, *values), names in owners.items():
        everyone = {name for script in result.scripts for name in script.recipe[section]}
        rows.append(
            (
                section,
                entry if set(names) in (set(), everyone) else f"{entry} ({', '.join(names)})",
                values[0],
                values[1],
            )
        )
    return rows


def lines_text(lines: Site) -> str:
    places = [place(line) for line in lines]
    first = (
        f"between {places[0]} and {places[1]}"
        if len(set(places[:2])) > 1
        else f"at {places[0]}"
        if places
        else "not in the script's own code"
    )
    others = [
        f"line {line[1]}" if line[0] == lines[0][0] == lines[1][0] else place(line)
        for line in sorted(lines[2:])
    ]
    return first + (f"; see also {', '.join(others)}" if others else "")


def finding_rows(found: Difference) -> Iterator[tuple[str, str]]:
    yield "cause", f"{found.cause or 'none confirmed'}: {found.explanation}"
    yield from zip("ab", map(lines_text, found.where), strict=True)
    if found.cause not in (None, "non-finite"):
        yield "accept", f"--allow {found.cause}"


def summary(result: DiffResult) -> str:
    if result.acted is not None:
        steps = f", and {result.acted:,} steps in lockstep" if result.acted else ", but no step in lockstep"
        return f"Compared the weights of the layers that both scripts act with{steps}."
    if not result.weights:
        return "Only the two recipes were compared."
    share = "every trained weight" if result.weights == 1 else f"{result.weights:.1%} of the trained weights"
    provoked = f", and {result.provoked_updates} more with large values" * bool(result.provoked_updates)
    return f"Compared {share} in lockstep over {result.updates} updates{provoked}."


def diff_text(result: DiffResult, files: Sequence[Path]) -> str:
    lines = [
        f"{script.command.side}: {script.command.text}\n   {describe_versions(script.versions)}"
        for script in result.scripts
    ]
    rows, last = [], None
    for section, entry, ours, theirs in recipe_rows(result):
        rows.append(
            ["" if section == last else section, entry, ours, "the same" if ours == theirs else theirs]
        )
        last = section
    widths = [None, 30, COLUMN_WIDTH, COLUMN_WIDTH]
    lines += ["", tabulate(rows, ["recipe", "", "a", "b"], disable_numparse=True, maxcolwidths=widths), ""]
    for found in result.findings:
        lines += [
            f"DIFFERS  {found.heading}",
            *(f"  {label:<8} {text}" for label, text in finding_rows(found)),
            "",
        ]
    lines += [f"allowed  {found.cause}: {found.message}" for found in result.allowed]
    lines += [f"note     {note}" for note in result.notes]
    lines += [*(f"wrote {file}" for file in files), "", summary(result), "Not compared:"]
    lines += [f"  - {sentence}" for sentence in (*result.gaps, *result.not_exercised)]
    return "\n".join([*lines, f"verdict: {result.verdict}"])


def excerpts(lines: Site) -> list[tuple[str, list[tuple[int, str, bool]]]]:
    """The source around a finding's first two lines and between them, and then its other lines alone."""
    shown: dict[str, set[int]] = {}
    for file, line in lines:
        around = LINES_AROUND if (file, line) in lines[:2] else 0
        shown.setdefault(file, set()).update(range(max(line - around, 1), line + around + 1))
    if len(lines) > 1 and lines[0][0] == lines[1][0] and 0 < lines[1][1] - lines[0][1] <= LONGEST_EXCERPT:
        shown[lines[0][0]].update(range(lines[0][1], lines[1][1]))
    found = []
    for file, numbers in shown.items():
        linecache.checkcache(file)
        source = linecache.getlines(file)
        found.append(
            (
                place((file, 0)).removesuffix(":0"),
                [
                    (n, source[n - 1].rstrip(), (file, n) in lines[:2])
                    for n in sorted(numbers)
                    if n <= len(source)
                ],
            )
        )
    return found


def rerun_command(request: DiffRequest) -> str:
    words = ["rlparity", "diff", request.a, request.b]
    for name in ("updates", "steps", "timeout", "cwd_a", "cwd_b"):
        words += (
            []
            if getattr(request, name) is None
            else [f"--{name.replace('_', '-')}", str(getattr(request, name))]
        )
    words += ["--keep-weights"] * request.keep_weights
    return shlex.join([*words, *(word for cause in request.allow for word in ("--allow", cause))])


def diff_page(result: DiffResult, request: DiffRequest) -> bytes:
    # The initial weights differ all over a network, so another finding's place says more.
    located = sorted(
        (found for found in result.findings if found.layers), key=lambda found: found.cause == "initialiser"
    )
    return render(
        "diff.html",
        {"excerpts": excerpts, "rows": finding_rows, "versions": describe_versions},
        result=result,
        summary=summary(result),
        recipe=recipe_rows(result),
        marked=located[0] if located else None,
        command=rerun_command(request),
    )


class ProgressLine:
    def __init__(self) -> None:
        self._states: dict[str, str] = {}
        self._printed = 0.0
        self._lock = threading.Lock()

    def __call__(self, label: str, state: str | None) -> None:
        with self._lock:
            is_new = label not in self._states
            self._states[label] = state or ""
            if state is None:
                del self._states[label]
            text = " | ".join(f"{label}: {state}" for label, state in self._states.items())
            if sys.stderr.isatty():
                print(
                    f"\r{text[: shutil.get_terminal_size().columns - 1]}\x1b[K",
                    end="",
                    file=sys.stderr,
                    flush=True,
                )
            elif state and (is_new or time.monotonic() > self._printed + SECONDS_BETWEEN_LINES):
                self._printed = time.monotonic()
                print(text, file=sys.stderr, flush=True)
