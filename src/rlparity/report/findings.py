"""One finding of `diff` or `inspect`, as JSON, as text and as excerpts of its source."""

import shlex
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

from rlparity.explain.fits import number
from rlparity.inspection.allowing import narrow_allowance
from rlparity.inspection.findings import Difference
from rlparity.inspection.origin import Origin, code_of, origin_at, source_of, split_lines
from rlparity.probe.sites import Site

LINES_AROUND, LONGEST_EXCERPT = 2, 24
LONGEST_PLACE = 40  # beside which its code still fits
Row = tuple[
    int, tuple[str, str, str], bool
]  # a line's number, its text round what is underlined, and if it is named


def place(line: tuple[str, int]) -> str:
    path = Path(line[0])
    return f"{path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path}:{line[1]}"


def cause_of(found: Difference) -> str:
    return found.cause or "unexplained"


def describe_size(size: float | None) -> str:
    return "" if size is None else f"{100 * size:.0f}%" if size >= 0.1 else f"{100 * size:.2g}%"


def _accept(found: Difference, secrets: Collection[str]) -> str | None:
    """`inspect` has one finding for each cause, so the cause alone is narrow there."""
    allowance = narrow_allowance(found, secrets)
    return allowance and (allowance if len(found.where) > 1 else found.cause)


def document(found: Difference, secrets: Collection[str]) -> dict[str, Any]:
    origins = found.origins or [origin_at(*lines[1]) if lines else None for lines in found.where]
    return {
        "stage": found.stage,
        "side": found.side,
        "cause": found.cause,
        "message": found.message,
        "where": {side: [*map(place, lines)] for side, lines in zip("ab", found.where, strict=False)},
        "provoked": found.provoked,
        "origin": {
            side: origin and {"at": place(origin.line), "code": code_of(origin, secrets)}
            for side, origin in zip("ab", origins, strict=False)
        },
        "size": found.size,
        "accept": _accept(found, secrets),
    }


def _lines_text(lines: Site) -> str:
    if not lines:
        return "not in the script's own code"
    first = (
        f"at {place(lines[0])}"
        if lines[0] == lines[1]
        else f"between {place(lines[0])} and {place(lines[1])}"
    )
    others = [
        f"line {line[1]}" if line[0] == lines[0][0] == lines[1][0] else place(line)
        for line in sorted(lines[2:])
    ]
    return first + (f"; see also {', '.join(others)}" if others else "")


def rows(found: Difference, secrets: Collection[str]) -> Iterator[tuple[str, str]]:
    """Returns all but the code of the origins."""
    yield "cause", f"{found.cause or 'none confirmed'}: {found.explanation}"
    if len(found.where) == 1:
        yield "where", _lines_text(found.where[0])
    numbers = [number(origin.number) for origin in found.origins if origin and origin.number is not None]
    if len(numbers) > 1:
        yield "number", f"{numbers[0]} in a and {numbers[1]} in b"
    if found.agreeing:
        yield "agree", "; ".join(found.agreeing)
    if found.needs_expressions and not any(origin and origin.is_traced for origin in found.origins):
        yield "origin", "None was found, so these lines are only where the difference shows."
    related = [place(line) for lines in found.where for line in lines[2:]]
    if found.origins and related:
        yield "see also", ", ".join(dict.fromkeys(related))
    if allowance := _accept(found, secrets):
        yield "accept", f"--allow {shlex.quote(allowance)}"


def text(found: Difference, secrets: Collection[str]) -> Iterator[str]:
    size = f", by up to {describe_size(found.size)}" if found.size else ""
    yield f"{'DIFFERS' if len(found.where) > 1 else 'FAULT':<8} {found.heading}{size}"
    cause, *others = (f"  {label:<8} {value}" for label, value in rows(found, secrets))
    yield cause
    width = max((len(place(origin.line)) for origin in found.origins if origin), default=0)
    for side, origin in zip("ab", found.origins, strict=False):
        lead = f"  {side:<8} {place(origin.line) if origin else _lines_text(()):<{width}}   "
        if origin is None or width > LONGEST_PLACE:
            yield lead.rstrip()
            lead = " " * len(f"  {side:<8} ")
        yield from _underlined(lead, origin, secrets) if origin else ()
    yield from others


def _underlined(lead: str, origin: Origin, secrets: Collection[str]) -> Iterator[str]:
    for before, code, after in split_lines(origin, secrets)[:1] or [("", "", "")]:
        yield f"{lead}{before.lstrip()}{code}{after}".rstrip()
        yield " " * len(lead + before.lstrip()) + "^" * len(code)


def excerpts(found: Difference, side: int, secrets: Collection[str]) -> list[tuple[str, list[Row]]]:
    """Returns the source round a side's first two lines and between them, and then its other lines alone."""
    lines, origin = found.where[side], found.origins[side] if found.origins else None
    shown: dict[str, set[int]] = {}
    for file, line in lines:
        around = LINES_AROUND if (file, line) in lines[:2] else 0
        shown.setdefault(file, set()).update(range(max(line - around, 1), line + around + 1))
    if len(lines) > 1 and lines[0][0] == lines[1][0] and 0 < lines[1][1] - lines[0][1] <= LONGEST_EXCERPT:
        shown[lines[0][0]].update(range(lines[0][1], lines[1][1]))
    underlined = dict(enumerate(split_lines(origin, secrets), origin.span.line)) if origin else {}
    excerpts = []
    for file, numbers in shown.items():
        source, own = source_of(file, secrets), underlined if file == lines[0][0] else {}
        listed = [n for n in sorted(numbers) if n <= len(source)]
        own_rows = [(n, own.get(n, (source[n - 1].rstrip(), "", "")), (file, n) in lines[:2]) for n in listed]
        excerpts.append((place((file, 0)).removesuffix(":0"), own_rows))
    return excerpts
