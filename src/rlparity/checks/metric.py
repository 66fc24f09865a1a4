"""From training runs to the curves that are compared."""

from collections.abc import Sequence

from rlparity.baselines.formats import Metric
from rlparity.records import Run
from rlparity.stats.align import Curve


def choose_metric(runs: Sequence[Run]) -> Metric:
    return "success_rate" if all(run.success_rate is not None for run in runs) else "mean_return"


def as_curves(runs: Sequence[Run], metric: Metric) -> list[Curve]:
    return [Curve(run.steps, getattr(run, metric)) for run in runs]
