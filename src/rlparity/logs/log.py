"""What any format is read into: named columns, and then the curves chosen from them."""

from dataclasses import dataclass, field
from pathlib import Path

import pandas as pd

from rlparity.errors import RlparityError
from rlparity.stats.align import Curve


class EmptyLog(RlparityError):
    """A run that wrote nothing: among others it is named and left out, and alone it is an error."""


@dataclass(frozen=True)
class Log:
    path: Path
    format: str
    # Cells are text or numbers. A cell without a measurement is missing, and a logged NaN is the text "nan".
    table: pd.DataFrame
    notes: tuple[str, ...] = ()
    last_row_open: bool = False  # no newline ends it, so it may be cut short
    decimal_commas: bool = False

    @property
    def columns(self) -> list[str]:
        return list(self.table.columns)


@dataclass(frozen=True)
class LoggedRun:
    name: str
    path: Path
    format: str
    step: str  # the names of its columns
    metric: str
    curve: Curve
    notes: tuple[str, ...] = ()
    nan_from: float | None = None  # the step from which it logged nothing but NaN
    is_mean: bool = False  # over seeds, and so no seed
    has_more_columns: bool = False
    companions: dict[str, Curve] = field(default_factory=dict)  # "return" and "success", where it has them
