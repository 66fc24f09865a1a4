"""The expression of a script at which a difference begins, and its source as it may be shown."""

import ast
import linecache
from collections.abc import Collection
from dataclasses import dataclass

from rlparity.core.secrets import masked, secrets_in_code
from rlparity.probe.sites import Site
from rlparity.tracing.computation import Span


@dataclass(frozen=True)
class Point:
    """Where a value shows in one script's run, which is where the search for its origin begins."""

    site: Site  # its innermost line serves if the search finds nothing
    marks: tuple[str, ...] = ()  # of the taps that saw it; one without a number stands for all of its kind
    moments: frozenset[tuple[int, int]] = frozenset()  # to record. A constructor needs none
    by_conditions: bool = False  # it is a question of when that code runs, and not of what it computes
    move: tuple[float, int] | None = (
        None  # a target's tau and the size of its first weight, which no tap sees
    )


@dataclass(frozen=True)
class Origin:
    span: Span
    is_traced: bool = False  # or else it is only the place where the difference shows
    number: float | None = None  # if that is all that differs

    @property
    def line(self) -> tuple[str, int]:
        return self.span.file, self.span.line


def origin_at(file: str, line: int) -> Origin:
    """Takes the outermost call that begins on a line, or else the whole line."""
    linecache.checkcache(file)
    try:
        tree = ast.parse("".join(linecache.getlines(file)))
    except SyntaxError:  # the script's Python may be newer than this one
        tree = ast.parse("")
    for node in ast.walk(tree):
        if isinstance(node, ast.Call) and node.lineno == line:
            return Origin(
                Span(file, line, node.col_offset, node.end_lineno or line, node.end_col_offset or 0)
            )
    text = linecache.getline(file, line).rstrip().encode()
    return Origin(Span(file, line, len(text) - len(text.lstrip()), line, len(text)))


def source_of(file: str, secrets: Collection[str]) -> list[str]:
    """Returns a file's lines without any credential."""
    linecache.checkcache(file)
    code = "".join(linecache.getlines(file))
    return masked(code, {*secrets, *secrets_in_code(code)}, is_code=True).split("\n")[:-1]


def split_lines(origin: Origin, secrets: Collection[str]) -> list[tuple[str, str, str]]:
    """Returns each of its lines as what comes before the expression, the expression, and what comes after."""
    span, parts = origin.span, []
    shown = source_of(span.file, secrets)[span.line - 1 : span.end_line]
    for number, text in enumerate(shown, span.line):
        raw = text.encode()
        start, end = len(raw) - len(raw.lstrip()), len(raw)
        if text == linecache.getline(span.file, number).rstrip("\n"):  # a mask would move the columns
            start = span.column if number == span.line else start
            end = span.end_column if number == span.end_line else end
        parts.append((raw[:start].decode(), raw[start:end].decode(), raw[end:].decode()))
    return parts


def code_of(origin: Origin, secrets: Collection[str]) -> str:
    return " ".join(code for _, code, _ in split_lines(origin, secrets))
