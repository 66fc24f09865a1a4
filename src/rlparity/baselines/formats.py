"""The files of a baselines folder. Users keep them, so a change here needs a new version and a migration."""

import itertools
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

from rlparity.baselines.sentences import values_in_sentences
from rlparity.core.allowances import Allowance
from rlparity.core.findings import Value
from rlparity.core.records import Curve, Interval

Metric = Literal["success_rate", "mean_return"]


class Stored(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)
    newest_format: ClassVar[int] = 1


class BandCurves(Stored):
    """The curves themselves, since a band's width depends on how many new runs are held to it."""

    newest_format = 2  # which has the margin, and knows a side by its `Identity`

    format_version: int
    seeds: Annotated[list[int], Field(min_length=2)]
    versions: dict[str, str]
    metric: Metric
    margin: Annotated[float, Field(gt=0)] | None = None  # None for the usual one
    steps: Annotated[list[int], Field(min_length=2)]
    values: list[list[float]]

    @model_validator(mode="after")
    def _complete(self) -> Self:
        if [len(row) for row in self.values] != [len(self.steps)] * len(self.seeds):
            raise ValueError("values needs a row for each seed, with an entry for each step")
        if any(earlier >= later for earlier, later in itertools.pairwise(self.steps)):
            raise ValueError("steps must increase")
        return self

    def curves(self) -> list[Curve]:
        return [Curve(self.steps, row) for row in self.values]


class _BandHead(Stored):
    format_version: int
    backend: str
    loop: str
    config: dict[str, Any]


class Band(BandCurves, _BandHead):
    """Of a backend. The order of the bases puts what it is of at the top of its file."""


class FirstSteps(Stored):
    """Of a script's first episode."""

    environment: Annotated[int, Field(ge=0)]  # among those that the script makes
    last_tick: Annotated[int, Field(ge=0)]  # the steps of all of them, before the last of these
    seed: Annotated[int, Field(ge=0)]
    dtypes: list[Annotated[str, Field(pattern=r"^[<>|]?[biuf][1248]$")]]  # of the actions
    actions: Annotated[list[list[float]], Field(min_length=1)]
    observations: list[list[float]]
    endings: list[tuple[float, float, float]]  # the reward, terminated and truncated

    @model_validator(mode="after")
    def _complete(self) -> Self:
        if {len(self.dtypes), len(self.endings), len(self.observations) - 1} != {len(self.actions)} or any(
            len(set(map(len, rows))) != 1 for rows in (self.actions, self.observations)
        ):
            raise ValueError("each action needs a dtype, an ending and an observation, in rows of one length")
        return self


class ScriptBand(BandCurves):
    newest_format = 3  # which has the values of the recipe

    command: str  # without its Python
    spacing: Annotated[int, Field(gt=0)]  # the steps over which a point of a curve is averaged
    recipe: dict[str, dict[str, Any]]  # in words, which are only shown
    settings: dict[str, Any] | None = None  # the values of each entry of the recipe, by its path
    first_steps: FirstSteps | None

    def migrated_settings(self) -> dict[str, Any]:
        return values_in_sentences(self.recipe) if self.settings is None else self.settings


class ScriptRun(Stored):
    """One seed of a script's grid, as `--resume` finds it. The lists have an entry for each episode."""

    format_version: Literal[1]
    command: str
    seed: int
    digest: str  # equal for two runs that played the same episodes
    steps: Annotated[list[int], Field(min_length=1)]
    returns: list[float]
    successes: list[float] | None
    intervals: list[Interval]

    @model_validator(mode="after")
    def _complete(self) -> Self:
        if any(own is not None and len(own) != len(self.steps) for own in (self.returns, self.successes)):
            raise ValueError("each episode needs a step, a return and perhaps a success")
        return self


class Behaviour(Stored):
    """One known trajectory, with every set of versions that was seen to give it."""

    versions: Annotated[list[dict[str, str]], Field(min_length=1)]
    observations: list[list[float]]
    rewards: Annotated[list[float], Field(min_length=1)]

    @model_validator(mode="after")
    def _complete(self) -> Self:
        if len(self.observations) != len(self.rewards) + 1 or len(set(map(len, self.observations))) != 1:
            raise ValueError("observations needs rows of one length, and one more of them than rewards")
        return self


class Golden(Stored):
    format_version: int
    config: dict[str, str]
    seeds: list[int]
    behaviours: Annotated[list[Behaviour], Field(min_length=1)]


class AcceptedDifference(Stored):
    backends: tuple[str, str]
    config: str
    rung: str
    side: str  # the backend that the finding blames, or "both"
    cause: str | None
    place: str | None = None
    values: dict[str, tuple[Value, Value]] | None = None
    size: float = 0.0
    reason: Annotated[str, Field(min_length=1)]

    @property
    def allowance(self) -> Allowance:
        return Allowance(self.cause, self.place, self.values or {}, self.size)


class AcceptedDifferences(Stored):
    newest_format = 3

    format_version: int
    differences: list[AcceptedDifference]

    def migrated(self) -> list[AcceptedDifference]:
        """An entry stays bare if its format allowed that. Any other without a place matches nothing."""
        entries = []
        for entry in self.differences:
            if entry.cause and entry.values is None and self.format_version < 3:
                entry = entry.model_copy(update={"place": None})
            elif entry.place is None and self.format_version > 1:
                entry = entry.model_copy(update={"place": ""})
            entries.append(entry)
        return entries
