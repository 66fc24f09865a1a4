"""A column's cells as numbers, however a spreadsheet has spelt them."""

import contextlib

import numpy as np
import pandas as pd

from rlparity.errors import RlparityError
from rlparity.logs.log import Log

NO_MEASUREMENT = {"", "-", "\u2013", "\u2014", "na", "n/a", "#n/a", "none", "null"}
GROUPED = r"[-+]?[1-9]\d{{0,2}}(\{0}\d{{3}})+"  # with the mark that parts the thousands


def read_numbers(log: Log, column: str, counts: bool = False) -> "pd.Series[float]":
    """By row, for the cells that hold a measurement. `counts` are whole, so "1,000" there is a thousand."""
    cells = log.table[column].dropna()
    if not (counts and log.decimal_commas):
        with contextlib.suppress(ValueError, TypeError):
            return cells.astype(np.float64)
    text = cells.astype(str).str.replace(r"[\s']", "", regex=True).str.replace("\u2212", "-").str.lower()
    text = text[~text.isin(NO_MEASUREMENT)].replace({"true": "1", "false": "0"})
    percent, text = text.str.endswith("%"), text.str.removesuffix("%")
    thousands = _thousands_mark(log, column, text, counts)
    text = (text.str.replace(thousands, "") if thousands else text).str.replace(",", ".")
    numbers = pd.to_numeric(text, errors="coerce").astype(np.float64)
    unread = numbers.index[numbers.isna() & ~text.isin(["nan", "-nan"])]
    if log.last_row_open and list(unread) == [log.table.index[-1]]:
        return numbers.where(~percent, numbers / 100).drop(unread)
    if len(unread):
        raise RlparityError(
            f"line {unread[0]} of {log.path} has {cells[unread[0]]!r} for {column}; it should be a number"
        )
    return numbers.where(~percent, numbers / 100)


def _thousands_mark(log: Log, column: str, text: "pd.Series[str]", counts: bool) -> str | None:
    commas, dots = (text[text.str.contains(mark, regex=False)] for mark in ",.")
    if commas.empty:
        grouped = len(dots) and dots.str.fullmatch(GROUPED.format(".")).all()
        return "." if grouped and (counts or dots.str.count(r"\.").max() > 1) else None
    if not commas.str.fullmatch(GROUPED.format(",") + r"(\.\d+)?").all():
        return "." if dots.str.fullmatch(GROUPED.format(".") + r"(,\d+)?").all() else None
    if counts or len(dots) or commas.str.count(",").max() > 1:
        return ","
    if log.decimal_commas:
        return None
    raise RlparityError(
        f"line {commas.index[0]} of {log.path} has {commas.iloc[0]!r} for {column}, which may have a decimal "
        "comma or a thousands comma; save it with decimal points, and without marks between thousands"
    )
