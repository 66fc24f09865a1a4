"""CSV and its kin, as programs write them and as spreadsheets save them again."""

import csv
import io
import itertools
import re
from pathlib import Path

import pandas as pd

from rlparity.errors import RlparityError
from rlparity.logs.log import EmptyLog, Log

SEPARATORS = ",;\t|"
HEAD_LINES = 200  # within which the header and the first numbers must lie
NUMBER = re.compile(r"[-+\u2212]?[\d.,][\d.,\s]*(e[-+]?\d+)?\s*%?|-?nan|-?inf", re.IGNORECASE)


def read_delimited(path: Path, text: str) -> Log:
    lines = [line[:100_000] for line in itertools.islice(io.StringIO(text), HEAD_LINES)]
    found = [(*header, separator) for separator in SEPARATORS if (header := _find_header(lines, separator))]
    if not found:
        if not any(
            NUMBER.fullmatch(cell.strip('" ')) for line in lines for cell in re.split("[,;\t|\n]", line)
        ):
            raise EmptyLog(f"{path} holds no numbers; it should have a header, and a row for each evaluation")
        raise RlparityError(
            f"{path} has no header above its numbers; it needs a row of column names, parted by commas, "
            "semicolons or tabs, with one name for each cell of the next row"
        )
    width, line, separator = max(found)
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
    notes = ("its half-written last line is left out",) if half_written else ()
    return Log(path, "csv", table, notes, bool(last.strip()) and not half_written, separator == ";")


def _find_header(lines: list[str], separator: str) -> tuple[int, int] | None:
    """Its width and line: the last row of words above the first row with two numbers."""
    header = None
    for index, line in enumerate(lines):
        cells = [
            cell.strip() for cell in next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
        ]
        filled = [cell for cell in cells if cell]
        numbers = sum(bool(NUMBER.fullmatch(cell)) for cell in filled)
        if header and numbers >= 2:
            return header if len(filled) <= header[0] else None
        if len(filled) >= 2 and not numbers and not line.lstrip().startswith("# {"):
            header = len(cells), index
    return None
