"""The one way from what a stage compared to a finding. Evidence comes first, and names second."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto

from rlparity.formulas.settings import Unlike
from rlparity.inspection.allowing import differing_parts
from rlparity.inspection.faults import RULES, has_fault
from rlparity.inspection.findings import Difference, Gap, NotExercised, Outcome, Side, Stage
from rlparity.inspection.origin import Point
from rlparity.lockstep.evidence import Evidence, Seen, example
from rlparity.training.updates import Update

TIMES_TRIED = 3  # of those at which a difference shows


class Basis(Enum):
    """What shows that a quantity differs. All but the first are for values that lockstep cannot swap."""

    # A value of b's was not a's. Only where the scripts cannot run in lockstep do the formulas stand in.
    LOCKSTEP = auto()
    # Each script's trace holds it outright: an environment's results, a layer, the time of an update.
    TRACES = auto()
    # Two samples are unlike at a fixed rate of false alarms: initial weights, sampled rows, random actions.
    DISTRIBUTIONS = auto()
    # A formula reproduces each side to rounding, and the other side's values rule it out. This serves a
    # target's moves, evaluation, later rates, and a weight decay that hides in each single weight's rounding.
    FORMULAS = auto()


@dataclass(frozen=True, kw_only=True)
class Quantity:
    """One thing that both scripts compute, at one place in each."""

    stage: Stage
    subject: str
    detail: str = ""
    at: Sequence[Point]  # where it shows, unless a mismatch says that better
    layers: Sequence[str] = ()
    basis: Basis = Basis.LOCKSTEP
    unlike: Sequence[Unlike] = ()  # the names on offer
    mismatches: Sequence[Seen] = ()  # of values that were made of the same inputs
    updates: Sequence[Update] = ()  # a's, in which it was compared
    lead: str = ""  # into the example of a mismatch that has no name
    # These were made of other rows, or behind another difference, or are rounded too much to judge.
    doubtful: Sequence[Seen] = ()
    doubt: str | None = None  # why they rule out a pass; None if one formula holds for both sides


Checked = Quantity | Gap | NotExercised


@dataclass(frozen=True)
class Earlier:
    """What was found before a check. It may spoil what that check compares."""

    differences: Sequence[Difference]

    def has(self, *causes_or_stages: str) -> bool:
        return any(
            found.cause in causes_or_stages or found.stage in causes_or_stages for found in self.differences
        )


def conclude(quantity: Quantity, evidence: Evidence) -> Iterator[Outcome]:
    needs_a_mismatch = quantity.basis is Basis.LOCKSTEP and evidence.in_lockstep
    if quantity.unlike and (quantity.mismatches or quantity.doubtful or not needs_a_mismatch):
        yield from (_finding(quantity, named, evidence) for named in quantity.unlike)
    elif quantity.mismatches:
        yield _finding(quantity, Unlike(None, quantity.lead + example(quantity.mismatches)), evidence)
    elif quantity.doubtful and quantity.doubt:
        yield Gap(quantity.stage, quantity.doubt)
    elif unshown := [named for named in quantity.unlike if not named.is_slight]:
        doubt = f"Lockstep showed no difference in {quantity.subject}, yet by its formulas"
        yield Gap(quantity.stage, f"{doubt} {unshown[0].explanation}.")


def wrong_side(a_is_wrong: bool, b_is_wrong: bool) -> Side:
    if a_is_wrong == b_is_wrong:
        return "both"
    return "a" if a_is_wrong else "b"


def _finding(quantity: Quantity, named: Unlike, evidence: Evidence) -> Difference:
    side, seen = wrong_side(*named.wrong), quantity.mismatches
    if side == "both" and named.cause in RULES:
        side = wrong_side(*(has_fault(one, named.cause) for one in evidence.sides))
    plain = {one for one in quantity.updates if not one.provoked and one.number <= evidence.a.run.job.updates}
    showing = plain & {one.update for one in seen}
    return Difference(
        stage=quantity.stage,
        subject=quantity.subject,
        cause=named.cause,
        explanation=named.explanation,
        detail=quantity.detail,
        points=_points(quantity, evidence),
        values=differing_parts(named.values),
        leeway=named.leeway,
        hides=named.hides or (None if named.cause else "that value"),
        size=max((one.size for one in seen or quantity.doubtful if not one.provoked), default=None),
        layers=tuple(quantity.layers),
        side=side,
        how_often=f"in {len(showing)} of {len(plain)} updates" if showing else "",
        provoked=bool(seen) and all(one.provoked for one in seen),
    )


def _points(quantity: Quantity, evidence: Evidence) -> tuple[Sequence[Point], ...]:
    firsts: dict[object, Seen] = {}
    for seen in sorted(quantity.mismatches or quantity.doubtful, key=lambda seen: seen.provoked):
        firsts.setdefault(seen.update or seen.mismatch.place, seen)
    if not (firsts and quantity.at[0].marks):
        return (quantity.at,)
    points = [evidence.points_of(seen) for seen in list(firsts.values())[:TIMES_TRIED]]
    if len(points) > 1 and not list(firsts.values())[1].provoked:
        points.append(
            points.pop(0)
        )  # in a first update much is equal by chance, as all of PPO's ratios are one
    if quantity.stage == "forward":  # an activation may be part of the layer before
        points[0] = [replace(point, site=at.site) for point, at in zip(points[0], quantity.at, strict=True)]
    return tuple(points)
