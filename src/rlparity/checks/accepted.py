"""`--allow` and accepted differences turn known findings into notes."""

import dataclasses
from collections.abc import Sequence

from rlparity.baselines.formats import AcceptedDifference
from rlparity.catalogue import ALGORITHMS
from rlparity.checks.comparison import Comparison
from rlparity.checks.results import RungResult
from rlparity.errors import RlparityError, unknown_name

NEVER_ACCEPTED = ("non-finite", "simulator-drift")
# The causes that no algorithm owns, each with its rung.
TASK_CAUSES = dict.fromkeys(
    (
        "unseeded",
        "goal-set",
        "reset-leaks-state",
        "render-changes-physics",
        "reward-mismatch",
        "terminates-on-success",
    ),
    "env",
) | {"return-without-success": "curves"}


def _allowable(algorithm: str) -> dict[str, str]:
    return {**TASK_CAUSES, **ALGORITHMS[algorithm].causes}


def require_allowable(causes: Sequence[str], algorithm: str) -> None:
    for cause in causes:
        if cause in NEVER_ACCEPTED:
            raise RlparityError(f"{cause} cannot be allowed; mend it, or leave its rung out with --only")
        if cause not in _allowable(algorithm):
            raise unknown_name("cause", cause, _allowable(algorithm))


def with_accepted_causes(comparison: Comparison, accepted: Sequence[AcceptedDifference]) -> Comparison:
    """A cause that is accepted for a side is allowed for it in every rung, so the oracle adopts it."""
    a, b = (
        dataclasses.replace(
            side,
            allowed=side.allowed
            + tuple(
                difference.cause
                for difference in _relevant(comparison, accepted)
                if difference.cause and difference.side == side.backend
            ),
        )
        for side in comparison.sides
    )
    return dataclasses.replace(comparison, sides=(a, b))


def accept(
    result: RungResult, rung: str, comparison: Comparison, accepted: Sequence[AcceptedDifference]
) -> RungResult:
    if result.status == "skipped":
        return result
    entries = [entry for entry in _relevant(comparison, accepted) if entry.cause or entry.rung == rung]
    reasons = {(entry.side, entry.cause): entry.reason for entry in entries}
    backends: dict[str, str] = {side.label: side.backend for side in comparison.sides}
    findings, notes, seen = [], list(result.notes), set()
    for finding in result.findings:
        key = (backends.get(finding.side, finding.side), finding.cause)
        blamed = [side for side in comparison.sides if finding.side in (side.label, "both")]
        allowed = all(finding.cause in side.allowed for side in blamed)
        if (
            (allowed or key in reasons)
            and finding.cause not in NEVER_ACCEPTED
            and not finding.against_baseline
        ):
            notes.append(
                f"accepted ({reasons[key]}): {finding.text}" if key in reasons else f"allowed: {finding.text}"
            )
            seen.add(key)
        else:
            findings.append(finding)
    stale = [
        f"an accepted difference did not occur and can be removed: "
        f"{entry.cause or 'unexplained'} on {entry.side} ({entry.reason})"
        for entry in entries
        if entry.rung == rung and (entry.side, entry.cause) not in seen
    ]
    home = _allowable(comparison.shared.config.algorithm)
    stale += [
        f"--allow {cause} was not needed: the sides do not differ in that way"
        for cause in comparison.sides[0].allowed
        if home.get(cause) == rung and cause not in {named for _, named in (*seen, *reasons)}
    ]
    status = "passed" if result.findings and not findings else result.status
    return dataclasses.replace(result, status=status, findings=findings, notes=notes + stale, stale=stale)


def _relevant(comparison: Comparison, accepted: Sequence[AcceptedDifference]) -> list[AcceptedDifference]:
    if any(side.assignments for side in comparison.sides):
        return []  # a side's own settings are not what the difference was accepted for
    backends = sorted(side.backend for side in comparison.sides)
    return [
        entry
        for entry in accepted
        if (sorted(entry.backends), entry.config) == (backends, comparison.shared.name)
    ]
