"""From the traces of two scripts to a verdict. Nothing here starts a script."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from rlparity.formulas.measured import Measured
from rlparity.formulas.observed import TOLERANCES
from rlparity.inspection.faults import ENDING_CAUSES, RULES, non_finite
from rlparity.inspection.findings import Difference, Gap, NotExercised, Outcome
from rlparity.inspection.notes import relabels_nothing
from rlparity.inspection.result import Conclusion, described, missed_by_the_probe
from rlparity.lockstep import stages
from rlparity.lockstep.control import Variation
from rlparity.lockstep.evidence import Evidence
from rlparity.lockstep.findings import findings_of
from rlparity.lockstep.origins.points import set_at
from rlparity.lockstep.quantities import wrong_side


@dataclass(frozen=True)
class DiffResult(Conclusion):
    provoked_updates: int
    acted: int | None = None  # with --keep-weights: the steps that were compared
    by_actions: bool = False  # with --keep-weights: only the actions were
    from_step: int | None = None  # of a's run, after which b resumed
    seeds: tuple[int, ...] = ()  # with --seeds: how many runs of each side had their curves compared
    steps: int = 0  # of the environments that train
    whole_run: bool = False  # both scripts were followed to their end
    ties: int = 0  # branches that rounding tipped
    unreached: str | None = None  # says that a default limit came before the scripts' end
    for_the_whole_run: Sequence[str] = ()  # those of `not_exercised` that a whole run makes up for

    @property
    def verdict(self) -> Literal["equivalent", "diverged", "inconclusive"]:
        verdict = super().verdict
        if self.by_actions and not (self.findings or self.gaps or self.masked):
            return "equivalent"
        return "inconclusive" if verdict == "equivalent" and self.unreached else verdict


def outcomes_of(evidence: Evidence) -> list[Outcome]:
    broken = [next(non_finite.values(side), None) for side in evidence.sides]
    if any(broken):
        gap = Gap("forward", "Nothing is compared once a script has a NaN or an infinity.")
        return [_non_finite(evidence.sides, broken), gap]
    outcomes = stages.compare(evidence)
    if evidence.obstacle:
        outcomes.append(
            Gap("forward", f"The scripts could not be run in lockstep: {evidence.obstacle.reason}.")
        )
    return outcomes


def _non_finite(sides: Sequence[Measured], broken: Sequence[Difference | None]) -> Difference:
    pairs = list(zip(sides, broken, strict=True))
    points = [
        set_at(side, found.where[0][1:2] if found else side.trace.calls[0].site) for side, found in pairs
    ]
    return dataclasses.replace(
        next(filter(None, broken)),
        explanation="; ".join(f"{side.side} {found.explanation}" for side, found in pairs if found),
        points=([dataclasses.replace(point, marks=("call", "gradient", "step")) for point in points],),
        side=wrong_side(*map(bool, broken)),
    )


def only_provoked(plain: Sequence[Outcome], early: Sequence[Outcome] | None) -> list[Outcome]:
    """Returns what the runs with early endings add. `early` is None if a script cannot take those."""
    known = {one.cause or one.stage for one in plain if isinstance(one, Difference)} | {
        one.stage for one in plain if isinstance(one, Gap)
    }
    new = [
        one for one in early or () if isinstance(one, Difference) and (one.cause or one.stage) not in known
    ]
    # Code for a fixed horizon samples nonsense from short episodes, which it would never meet.
    if early is None or any(one.stage == "batch" and one.cause not in ENDING_CAUSES for one in new):
        return [
            NotExercised(
                "A script cannot take episodes that end early, "
                "so only the endings that came by themselves were compared."
            )
        ]
    gaps = [
        NotExercised("Early endings could not be compared, so only those that came by themselves were.")
        for one in early
        if isinstance(one, Gap) and one.stage not in known and "forward" not in known
    ]
    differing = {one.stage for one in plain if isinstance(one, Difference)}
    return [
        *gaps[:1],
        *(
            Gap(one.stage, f"Early endings could not be compared past the difference in {one.subject}.")
            if one.cause is None and one.stage in differing
            else dataclasses.replace(one, provoked=True, how_often="")
            for one in new
            if one.cause in (*ENDING_CAUSES, None)
        ),
    ]


def conclude(
    evidence: Evidence, outcomes: Sequence[Outcome], variations: Sequence[Variation], allow: Sequence[str]
) -> DiffResult:
    a, b = evidence.sides
    found = [one for one in outcomes if isinstance(one, Difference)]
    gaps = [variation.sentence for variation in variations]
    unserved = [
        (side.side, draw) for side in (a, b) for draw in side.trace.unserved if draw.tick and draw.site
    ]
    if unserved and any(one.cause is None for one in found):
        side, draw = unserved[0]
        gaps.append(
            f"Values differ, but {side} draws from {draw.function} at {draw.site[-1][0]}:{draw.site[-1][1]}, "
            "which rlparity cannot give both sides alike."
        )
    if gaps:
        # What stays is what two exact formulas show, which needs no lockstep.
        unsure = [None, "environment"] if any(one.in_the_environment for one in variations) else [None]
        found = [one for one in found if one.cause not in unsure]
    gaps += [one.reason for one in outcomes if isinstance(one, Gap)]
    trusted = evidence.in_lockstep and not variations
    compared = [pair.update for pair in evidence.pairing.steps] if trusted else []
    only_acts = a.timeline.only_acts
    plain = {update for update in compared if not update.provoked and update.number <= a.run.job.updates}
    weights = min(_share_compared(evidence, side) for side in (0, 1)) if trusted else 0.0
    if weights < 1 and not gaps:
        gaps.append(f"Only {weights:.1%} of the trained weights took a step on both sides in lockstep.")
    sentences = [
        *(() if only_acts else _not_exercised(evidence)),
        *(one.sentence for one in outcomes if isinstance(one, NotExercised)),
    ]
    return DiffResult(
        scripts=(described(a), described(b)),
        differences=findings_of(found, [side.trace.calls[-1].site for side in (a, b)]),
        allow=allow,
        gaps=[*missed_by_the_probe((a, b), needed=True), *dict.fromkeys(gaps)],
        not_exercised=list(dict.fromkeys(sentences)),
        notes=[
            *_shared_faults(evidence),
            *_precision(evidence),
            *missed_by_the_probe((a, b), needed=False),
        ],
        updates=len(plain),
        steps=max((update.clock for update in plain), default=0),
        for_the_whole_run=[
            one.sentence for one in outcomes if isinstance(one, NotExercised) and one.comes_later
        ],
        weights=weights,
        from_step=a.run.job.late["steps"] if a.run.job.late else None,
        provoked_updates=len({update for update in compared if update.provoked}),
        acted=len(evidence.pairing.compared_choices) * trusted if only_acts else None,
    )


def _share_compared(evidence: Evidence, side: int) -> float:
    if evidence.a.timeline.only_acts:
        return 1.0
    compared = {pair.entries[side].tensor for pair in evidence.pairing.steps}
    sizes = {tensor: versions.size for tensor, versions in evidence.sides[side].timeline.versions.items()}
    return sum(sizes[tensor] for tensor in compared) / sum(sizes.values())


def _not_exercised(evidence: Evidence) -> list[str]:
    sentences = []
    if any(side.run.job.gentle and side.run.job.provoke for side in evidence.sides):
        sentences.append("Only moderately large values were tried, as a script crashes on larger ones.")
    for side in evidence.sides:
        if not any(update.provoked for update in side.model.window):
            why = "ended before it" if side.run.job.provoke else "crashes when it"
            sentences.append(
                f"Large values, which show clips, were not tried: {side.side} {why} is given them."
            )
    return sentences


def _shared_faults(evidence: Evidence) -> list[str]:
    """Two scripts may agree on what is wrong."""
    if evidence.a.timeline.only_acts or evidence.a.run.job.is_resumed:
        return []
    if any(next(non_finite.values(side), None) for side in evidence.sides):
        return []
    notes = {}
    for rule in dict.fromkeys(RULES.values()):
        if in_a := {found.cause for found in rule(evidence.a) if isinstance(found, Difference)}:
            for found in rule(evidence.b):
                if isinstance(found, Difference) and found.cause in in_a:
                    notes[found.cause] = (
                        f"Both scripts have the fault {found.cause}, which `rlparity inspect` locates."
                    )
    if all(map(relabels_nothing, evidence.sides)):
        notes["no-relabelling"] = (
            "The environment has goals, but neither script relabels any in its batches. "
            "If they are meant to use HER, they do not."
        )
    return list(notes.values())


def _precision(evidence: Evidence) -> list[str]:
    (a, b), tolerance = evidence.sides, evidence.tolerance
    if a.dtype == b.dtype and tolerance <= TOLERANCES["float32"]:
        return []
    unseen = (
        ", so another discount, rate or epsilon may go unseen" if tolerance > TOLERANCES["float32"] else ""
    )
    return [
        f"a computes in {a.dtype} and b in {b.dtype}. "
        f"Values within {tolerance:g} of each other's size count as equal{unseen}."
    ]
