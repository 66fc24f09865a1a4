"""What `diff` and `inspect` conclude: findings with their source lines, and what could not be checked."""

import dataclasses
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, get_args

from rlparity.core.findings import Finding
from rlparity.inspection.origin import Origin, Point
from rlparity.probe.sites import Site, shared_frames

Stage = Literal[
    "environment",
    "networks",
    "acting",
    "batch",
    "forward",
    "loss",
    "optimiser",
    "targets",
    "schedule",
    "curves",
]
STAGES = get_args(Stage)
Side = Literal["a", "b", "both"]


@dataclass(frozen=True, kw_only=True)
class Difference(Finding):
    """A finding with its place in the scripts: between two of them, or between one and sound training."""

    stage: Stage
    subject: str  # what differs, in words that no seed changes
    detail: str = ""  # which part of it
    cause: str | None
    explanation: str  # with both sides' values
    where: tuple[Site, ...] = ((), ())  # each side's two lines between which it lies, then related ones
    points: tuple[Sequence[Point], ...] = ()  # a's and b's, for each of the first times at which it shows
    origins: tuple[Origin | None, ...] = ()
    agreeing: tuple[str, ...] = ()  # values that the origin is made from, and that both sides have
    values: Mapping[str, tuple[Any, Any]] = dataclasses.field(default_factory=dict)  # the settings, by name
    leeway: float = 0.0  # the share by which those vary with the seed
    size: float | None = None  # the largest relative difference of the value in which it shows
    side: Side = "both"
    how_often: str = ""  # in how many of the updates, or from which on
    provoked: bool = False  # only a provocation showed it
    layers: tuple[str, ...] = ()  # the layer of each side at which it shows
    message: str = dataclasses.field(init=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "message", f"{self.heading}: {self.explanation}")

    @property
    def heading(self) -> str:
        provoked = "shown only by a provocation" if self.provoked else ""
        return ", ".join(filter(None, [self.subject, self.detail, self.how_often, provoked]))

    @property
    def needs_expressions(self) -> bool:
        return any(point.moments for points in self.points for point in points)


@dataclass(frozen=True)
class Gap:
    """Something that the scripts did and that could not be compared. It rules out `equivalent`."""

    stage: Stage
    reason: str


@dataclass(frozen=True)
class NotExercised:
    """Something that the scripts did not get to."""

    sentence: str
    comes_later: bool = False  # a whole run gets to it, if the scripts ever do


Outcome = Difference | Gap | NotExercised


def fault(stage: Stage, subject: str, cause: str, explanation: str, where: Site) -> Difference:
    """Of one script. The explanation goes on from the script's name, as in "bootstraps through ..."."""
    return Difference(
        stage=stage, subject=subject, cause=cause, explanation=explanation, where=(where,), side="a"
    )


def between(before: Site, after: Site, *others: Site) -> Site:
    """The two lines at which the call stacks diverge, then each one's innermost, then those of `others`."""
    if not (before and after):
        before = after = before or after
    shared = max(min(shared_frames(before, after), len(before) - 1, len(after) - 1), 0)
    pair = (*before[shared : shared + 1], *after[shared : shared + 1])
    rest = [*before[-1:], *after[-1:], *(line for site in others for line in site[::-1][:2])]
    return (*pair, *dict.fromkeys(line for line in rest if line not in pair))


def with_own_lines(found: Difference, stacks: Sequence[Site]) -> Difference:
    """A difference inside a library also gets the line of the user's script that calls it."""
    where = []
    for lines, stack in zip(found.where, stacks, strict=True):
        own = [line for line in stack if line[0] == stack[0][0]][-1:]
        where.append(
            lines
            if not lines or any(line[0] == file for line in lines for file, _ in own)
            else (*lines, *own)
        )
    return dataclasses.replace(found, where=tuple(where))


def listed(items: Iterable[str]) -> str:
    *others, last = dict.fromkeys(items)
    return f"{', '.join(others)} and {last}" if others else last


def as_one(group: Sequence[Difference]) -> Difference:
    """One fault often shows in several networks, or in acting and in training. It is reported once."""
    first = group[0]
    by_text = {found.explanation: found for found in group[::-1] if found.cause}
    explanations = [f"in {found.subject}, {found.explanation}" for found in reversed(by_text.values())]
    where = [
        (
            *lines,
            *dict.fromkeys(line for found in group for line in found.where[side][:2] if line not in lines),
        )
        for side, lines in enumerate(first.where)
    ]
    return dataclasses.replace(
        first,
        subject=listed(found.subject for found in group),
        detail=first.detail if len(group) == 1 else "",
        explanation="; ".join(explanations) if len(by_text) > 1 else first.explanation,
        where=tuple(where),
        values={name: pair for found in group[::-1] for name, pair in found.values.items()},
        size=max((found.size for found in group if found.size is not None), default=None),
        hides=next((found.hides for found in group if found.hides), None),
        side=first.side
        if all(found.side == first.side for found in group if found.cause == first.cause)
        else "both",
        how_often=first.how_often if all(found.how_often == first.how_often for found in group) else "",
        provoked=all(found.provoked for found in group),
    )
