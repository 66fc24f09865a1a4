"""Are they the same networks? Names and shapes, the range of the output, and the initial weights."""

from collections.abc import Iterator, Sequence

import numpy as np
import scipy

from rlparity.checks.blame import blame, compare_shapes, finest_jobs, judge_stops
from rlparity.checks.comparison import Comparison, Records, Side
from rlparity.checks.results import Finding, RungResult
from rlparity.records import Departure, Job, Record

INITIALISER = "initialiser"
SAME_DISTRIBUTION_LEVEL = 1e-4  # the chance that two equal initialisers fail, over all tensors


def plan(comparison: Comparison, records: Records) -> list[Job]:
    return [job for side in comparison.sides for job in finest_jobs(comparison, "structure", side, records)]


def judge(comparison: Comparison, records: Records) -> RungResult:
    sides = comparison.sides
    pair = [records[finest_jobs(comparison, "structure", side, records)[-1]] for side in sides]
    if stopped := judge_stops(sides, pair):
        return stopped
    a, b = ({departure.cause: departure for departure in record.departures} for record in pair)
    # Two samples of one initialiser are never equal, so there the draws decide, and not the wording.
    shared = {cause for cause in a if cause in b and (cause == INITIALISER or a[cause] == b[cause])}
    findings = [*compare_shapes(sides, pair, hides=None)]
    if INITIALISER in shared or (all(record.misfit for record in pair) and INITIALISER not in a | b):
        findings += _compare_initial_weights(sides, pair)
    if any(finding.cause == INITIALISER for finding in findings):
        shared.discard(INITIALISER)
        a, b = ({cause: own for cause, own in side.items() if cause != INITIALISER} for side in (a, b))
    own: list[list[Departure]] = [[side[cause] for cause in side if cause not in shared] for side in (a, b)]
    findings += blame(sides, own, [bool(record.departures or record.misfit) for record in pair])
    notes = [f"both sides have {cause}: {a[cause].explanation}" for cause in a if cause in shared]
    if findings:
        return RungResult("failed", findings, notes)
    summary = f"both have the same {len(pair[0].shapes)} tensors, initialised alike"
    if pair[0].misfit:
        summary += f"; they are not the reference's networks ({pair[0].misfit})"
    return RungResult("passed", notes=[summary, *notes])


def _compare_initial_weights(sides: Sequence[Side], pair: Sequence[Record]) -> Iterator[Finding]:
    a, b = pair
    names = [name for name in a.tensors if a.shapes[name] == b.shapes.get(name)]
    for name in names:
        ours, theirs = a.tensors[name], b.tensors[name]
        if ours.std() == theirs.std() == 0:
            alike = bool(np.isclose(ours[0], theirs[0]))
        else:
            alike = float(scipy.stats.ks_2samp(ours, theirs).pvalue) >= SAME_DISTRIBUTION_LEVEL / len(names)
        if not alike:
            yield Finding(
                "both",
                INITIALISER,
                f"{sides[0]} and {sides[1]} draw their initial weights differently",
                first_at=name,
                explanation=f"{name} has mean {ours.mean():.3g} and standard deviation {ours.std():.3g} "
                f"in a, but {theirs.mean():.3g} and {theirs.std():.3g} in b",
            )
            return
