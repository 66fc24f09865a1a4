"""A column's cells as numbers, however a spreadsheet has spelt them."""

import contextlib
import re
from collections.abc import Iterable

import numpy as np
import pandas as pd

from rlparity.core.errors import RlparityError
from rlparity.logs.columns import find_named
from rlparity.logs.log import Log

NUMBER = re.compile(r"[-+\u2212]?[.,]?\d[\d.,'\s]*(e[-+]?\d+)?\s*%?|[-+]?(nan|inf|infinity)", re.IGNORECASE)
NO_MEASUREMENT = {"", "-", "\u2013", "\u2014", "na", "n/a", "#n/a", "none", "null"}
EITHER_WAY = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")  # 1.250 is a little over one, or over a thousand
GROUPED = r"[^{0}]*|[-+]?[1-9]\d{{0,2}}(\{0}\d{{3}})+([^{0}\d]\d+)?"  # with the mark that parts thousands
OTHER_MARK = {".": ",", ",": "."}


def is_number(cell: object) -> bool:
    text = str(cell).strip()
    return bool(NUMBER.fullmatch(text)) or text.lower() in ("true", "false")


def holds_text(cells: "pd.Series[str]") -> bool:
    """By a sample. A column without a single measurement is not text: it may be a run that logged none."""
    filled = cells.dropna()
    sample = [str(cell).strip().lower() for cell in filled.iloc[:: 1 + len(filled) // 20]]
    return not any(map(is_number, sample)) and not NO_MEASUREMENT.issuperset(sample)


def shown_decimal_mark(cells: Iterable[str]) -> str | None:
    """The one that these cells show beyond doubt, as 0,52 or 1,250.5 does."""
    marks = set()
    for cell in cells:
        if (found := re.findall("[.,]", cell)) and NUMBER.fullmatch(cell) and not EITHER_WAY.fullmatch(cell):
            if found.count(found[-1]) == 1:
                marks.add(found[-1])
            elif re.fullmatch(GROUPED.format(found[-1]), cell):
                marks.add(OTHER_MARK[found[-1]])
    return marks.pop() if len(marks) == 1 else None


def read_numbers(log: Log, column: str, counts: bool = False) -> "pd.Series[float]":
    """By row, for the cells that hold a measurement. `counts` are whole, so "1,000" there is a thousand."""
    cells = log.table[find_named(log.path, "metric", log.columns, column)].dropna()
    if log.decimal_mark == ".":
        with contextlib.suppress(ValueError, TypeError, OverflowError):
            return cells.astype(np.float64)
    text = cells.astype(str).str.replace(r"[\s']", "", regex=True).str.replace("\u2212", "-").str.lower()
    text = text[~text.isin(NO_MEASUREMENT)].replace({"true": "1", "false": "0"})
    percent, text = text.str.endswith("%"), text.str.removesuffix("%")
    decimal = _decimal_mark(log, column, text, counts)
    well_formed = text.str.fullmatch(GROUPED.format(OTHER_MARK[decimal]))
    text = text.str.replace(OTHER_MARK[decimal], "").str.replace(decimal, ".")
    readable = well_formed & (pd.to_numeric(text, errors="coerce").notna() | text.isin(["nan", "-nan"]))
    if len(unread := text.index[~readable]):
        raise RlparityError(
            f"line {unread[0]} of {log.path} has {cells[unread[0]]!r} for {column}; it should be a number"
        )
    numbers = text.astype(np.float64)
    return numbers.where(~percent, numbers / 100)


def _decimal_mark(log: Log, column: str, text: "pd.Series[str]", counts: bool) -> str:
    """The column's own if it shows one, and else the file's."""
    marked = text[text.str.contains("[.,]")]
    if shown := shown_decimal_mark(marked):
        return shown
    unclear = marked[marked.str.fullmatch(EITHER_WAY.pattern)]
    if unclear.empty or log.decimal_mark:
        return log.decimal_mark or "."
    mark = unclear.iloc[0][-4]
    if counts:
        return OTHER_MARK[mark]
    raise RlparityError(
        f"line {unclear.index[0]} of {log.path} has {unclear.iloc[0]!r} for {column}, which may have a "
        f"decimal {(name := 'comma' if mark == ',' else 'point')} or a thousands {name}; "
        "save it with commas between cells, decimal points, and no marks between thousands"
    )
