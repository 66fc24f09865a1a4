"""The rule of `rollout` and `twin`: do the two sides agree, and if not, which does the oracle blame?"""

from collections.abc import Sequence

from rlparity.catalogue import ALGORITHMS
from rlparity.checks.actions import NOISE, action_departures
from rlparity.checks.blame import RANDOM_UPDATES, blame, compare_shapes
from rlparity.checks.comparison import Side
from rlparity.checks.departure import update_departures
from rlparity.checks.env import SIMULATOR_PACKAGES
from rlparity.checks.parting import Precision, find_parting
from rlparity.checks.results import Finding, RungResult, Status
from rlparity.records import Record, Signal


def judge_agreement(
    sides: Sequence[Side],
    by_side: Sequence[Sequence[Record]],
    precision: Precision,
    random_updates: bool = False,
) -> RungResult:
    """Each side has a record for each set of weights. The findings of a pass are the allowed ones."""
    pair = [records[0] for records in by_side]
    if findings := list(compare_shapes(sides, pair, hides="the sides cannot play from the same weights")):
        return RungResult("failed", findings)
    found = [
        [
            *action_departures(own, precision, side.allowed),
            *update_departures(own[0], precision, side.allowed),
        ]
        for side, own in zip(sides, by_side, strict=True)
    ]
    findings = list(blame(sides, found, [bool(own) for own in found]))
    excused = [finding for finding in findings if finding.is_allowed(sides)]
    faults = [finding for finding in findings if finding not in excused]
    if (len({own.side for own in faults}) == 1 and not pair[0].misfit) or NOISE in {
        own.cause for own in faults
    }:
        return RungResult("failed", findings)

    def result(status: Status, note: str | None) -> RungResult:
        return RungResult(status, excused, [note] if note else [])

    how = pair[0].misfit or (faults and f"first at {faults[0].first_at}")
    both_depart = f"both sides depart from the reference ({how})" if how else None
    partings = (find_parting(a, b, precision) for a, b in zip(*by_side, strict=True))
    parting = max(partings, key=lambda own: (own.sudden, bool(own.gap)))
    if (gap := parting.gap) is None:
        return result("passed", both_depart and f"{both_depart} but agree with each other")
    updates = pair[0].streams.get(Signal.WEIGHTS)
    has_trained = updates is not None and gap.clock >= updates.clock[0]
    if has_trained and random_updates:
        return result("inconclusive", RANDOM_UPDATES)
    # The same episodes gave other batches: no learner has a part in that.
    is_first_batch = (gap.signal, gap.number) == (Signal.BATCH, 1)
    is_excused = bool(excused or pair[0].adopted or pair[1].adopted) and not is_first_batch
    # Once float32 networks train, one flipped ReLU parts two correct ones at a stroke.
    if parting.sudden and not is_excused and (precision.dtype == "float64" or not has_trained):
        context = "both learners follow the reference, so their settings or tasks differ"
        context = "both depart from the reference, and from each other" if both_depart else context
        message, departure = (
            f"{sides[0]} and {sides[1]} part; {context}",
            gap.as_unexplained("", precision.dtype),
        )
        return RungResult("failed", [Finding.of("both", message, departure), *excused])
    harmless = "what is allowed" if is_excused else f"rounding in {precision.dtype}"
    if both_depart:
        return result("inconclusive", f"{both_depart} and diverge at {gap}, by {harmless} or by a fault")
    if (parting.sudden or is_excused) and (settings := "; ".join(_loop_differences(sides, pair))):
        return result("inconclusive", f"the sides diverge at {gap}, by {harmless} or by {settings}")
    return result(
        "passed", f"{harmless} makes the sides diverge at {gap}; both follow the reference throughout"
    )


def _loop_differences(sides: Sequence[Side], pair: Sequence[Record]) -> list[str]:
    """What the reference cannot see, as it checks only the learners."""
    (a, b), (ours, theirs) = (side.config for side in sides), (record.versions for record in pair)
    return a.differences(b, {*ALGORITHMS[a.algorithm].learner_keys, "eval_every", "eval_episodes"}) + [
        f"{package}: {ours.get(package)} against {theirs.get(package)}"
        for package in SIMULATOR_PACKAGES
        if ours.get(package) != theirs.get(package)
    ]
