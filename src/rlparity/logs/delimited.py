"""CSV and its kin, as programs write them and as spreadsheets save them again."""

import csv
import io
import itertools
import re
from pathlib import Path

import pandas as pd

from rlparity.errors import RlparityError
from rlparity.logs.columns import STEPS, SUMMARIES, plain
from rlparity.logs.log import EmptyLog, Log

SEPARATORS = ",;\t|"
HEAD_LINES = 200  # within which the header and the first numbers must lie
NUMBER = re.compile(r"[-+\u2212]?[\d.,][\d.,\s]*(e[-+]?\d+)?\s*%?|-?nan|-?inf", re.IGNORECASE)


def read_delimited(path: Path, text: str) -> Log:
    lines = [line[:100_000] for line in itertools.islice(io.StringIO(text), HEAD_LINES)]
    found = [(*place, separator) for separator in SEPARATORS if (place := _find_header(lines, separator))]
    if not found:
        if not any(
            NUMBER.fullmatch(cell.strip('" ')) for line in lines for cell in re.split("[,;\t|\n]", line)
        ):
            raise EmptyLog(f"{path} holds no numbers; it should have a header, and a row for each evaluation")
        raise RlparityError(
            f"{path} has no header above its numbers; it needs a row of column names, parted by commas, "
            "semicolons or tabs, with one name for each cell of the next row"
        )
    width, line, first_row, separator = max(found)
    start = sum(len(skipped) for skipped in itertools.islice(io.StringIO(text), line))
    body, _, last = text[start:].rpartition("\n")
    cells = next(csv.reader([last[:100_000]], delimiter=separator), [])
    half_written = any(map(str.strip, cells)) and (len(cells) < width or last.count('"') % 2 == 1)
    try:
        rows = pd.read_csv(
            io.StringIO(body if half_written else text[start:]),
            sep=separator,
            header=None,
            dtype=object,
            keep_default_na=False,
            na_values=[""],
            skipinitialspace=True,
            skip_blank_lines=False,  # so that a row's index gives its line
        )
    except pd.errors.ParserError as error:
        problem = re.sub(
            r"line (\d+)", lambda at: f"line {int(at[1]) + line}", str(error).rpartition(": ")[2].strip()
        )
        raise RlparityError(f"{path} is not one table ({problem}); mend that line") from error
    header = rows.iloc[0]
    table = rows.set_axis([str(name).strip() for name in header], axis=1).set_axis(rows.index + line + 1)
    # A resumed run may append its header again.
    named = int(header.notna().argmax())
    table = table.loc[table.iloc[:, named] != header.iloc[named], header.notna().to_numpy()].dropna(how="all")
    table = table.loc[table.index > first_row]
    notes = ["its half-written last line is left out"] if half_written else []
    if (
        len(table)
        and plain(label := str(table.iloc[-1].dropna().iloc[0])) in SUMMARIES
        and (table.iloc[:, 0] == label).sum() <= 1
    ):
        table = table.iloc[:-1]
        notes.append(f"its last row, {label!r}, is left out")
    commas = _has_decimal_commas("".join(lines[first_row:]), separator)
    return Log(path, "csv", table, tuple(notes), bool(last.strip()) and not half_written, commas)


def _find_header(lines: list[str], separator: str) -> tuple[int, int, int] | None:
    """Its width, its line, and the first line with two numbers. Titles lie above it, and units below."""
    worded: list[tuple[list[str], int]] = []
    for index, line in enumerate(lines):
        cells = [
            cell.strip() for cell in next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
        ]
        filled = [cell for cell in cells if cell]
        numbers = sum(bool(NUMBER.fullmatch(cell)) for cell in filled)
        if worded and numbers >= 2:
            fitting = [row for row in worded if sum(map(bool, row[0])) >= len(filled) - 1]
            named = (row for row in fitting if {*STEPS, "l"} & set(map(plain, row[0])))
            header, at = next(named, worded[-1])
            return (len(header), at, index) if len(filled) <= len(header) else None
        if len(filled) >= 2 and not numbers and not line.lstrip().startswith("# {"):
            worded.append((cells, index))
    return None


def _has_decimal_commas(head: str, separator: str) -> bool:
    """By a comma or a point that cannot part thousands, or else by the semicolons that go with them."""
    commas = r'"-?\d+,(\d\d?|\d{4,})"' if separator == "," else r"\d,(\d\d?|\d{4,})\b"
    return bool(re.search(commas, head)) or (
        separator == ";" and not re.search(r"\d\.(\d\d?|\d{4,})\b", head)
    )
