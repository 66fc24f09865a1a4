"""What came of reading one source: a file, an MLflow run, or the files of a folder that belong together."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from rlparity.errors import RlparityError
from rlparity.logs import columns
from rlparity.logs.folders import Source
from rlparity.logs.formats import read_logs
from rlparity.logs.log import LeftOut, LoggedRun, NoCurve
from rlparity.logs.runs import Choice, runs_of
from rlparity.logs.scalars import mlflow_field

OTHER = "other"  # the kind of a metric that is neither a success rate nor a return


@dataclass(frozen=True)
class Reading:
    source: Source
    runs: Sequence[LoggedRun] = ()
    error: RlparityError | None = None  # why there are none

    @property
    def path(self) -> Path:
        return self.source[0]

    @property
    def has_curve(self) -> bool:
        return any(len(run.curve.steps) > 1 for run in self.runs)

    @property
    def is_faulty(self) -> bool:
        """Damaged or ambiguous, as opposed to merely without the metric."""
        return self.error is not None and not isinstance(self.error, NoCurve)

    @property
    def problem(self) -> str:
        """Without the advice that an error gives."""
        if self.error is None:
            return "it has fewer than 2 evaluations"
        return str(self.error).replace(str(self.path), "it", 1).partition(";")[0]

    @property
    def kind(self) -> str | None:
        """Of its metric. A column such as `Value` leaves it to the file's name, which may not say."""
        name = columns.metric_name(self.runs[0].metric)
        if columns.plain(name).rstrip("0123456789") in {*columns.UNNAMED, *columns.SEEDS}:
            name = self.path.name.removesuffix(self.path.suffix)
            if not (columns.kind_of(name) or columns.words(name) & {*columns.NOT_THE_MEAN, *columns.STEPS}):
                return None
        return columns.kind_of(name) or OTHER

    def left_out(self, reason: str, rules_out_equivalence: bool = False) -> list[LeftOut]:
        return [LeftOut(str(path), reason, rules_out_equivalence) for path in self.source]

    def raise_if_faulty(self) -> "Reading":
        if self.error and self.is_faulty:
            raise self.error
        return self


def read_source(source: Source, choice: Choice) -> Reading:
    try:
        runs = [run for log in read_logs(source, choice) for run in runs_of(log, choice)]
    except RlparityError as error:
        return Reading(source, error=error)
    if name := mlflow_field(source[0], "run_name"):
        runs = [dataclasses.replace(run, name=f"{run.name} ({name})") for run in runs]
    return Reading(source, runs)


def missing_run(path: Path, problem: str) -> Reading:
    return Reading((path,), error=NoCurve(f"{path} {problem}"))
