"""Accepted differences turn known findings into notes."""

import dataclasses
from collections.abc import Sequence

from rlparity.baselines.formats import AcceptedDifference
from rlparity.checks.comparison import Comparison
from rlparity.checks.results import RungResult


def accept(
    result: RungResult, rung: str, comparison: Comparison, accepted: Sequence[AcceptedDifference]
) -> RungResult:
    if result.status == "skipped" or any(side.assignments for side in comparison.sides):
        return result  # a side's own settings are not what the difference was accepted for
    backends: dict[str, str] = {side.label: side.backend for side in comparison.sides}
    reasons = {
        (difference.side, difference.cause): difference.reason
        for difference in accepted
        if sorted(difference.backends) == sorted(backends.values())
        and (difference.config, difference.rung) == (comparison.shared.name, rung)
    }
    findings, notes, unseen = [], list(result.notes), dict(reasons)
    for finding in result.findings:
        key = (backends.get(finding.side, finding.side), finding.cause)
        if key in reasons and finding.cause != "non-finite" and not finding.against_baseline:
            notes.append(f"accepted ({reasons[key]}): {finding.message}")
            unseen.pop(key, None)
        else:
            findings.append(finding)
    notes += [
        f"an accepted difference did not occur and can be removed: {reason}" for reason in unseen.values()
    ]
    status = "passed" if result.findings and not findings else result.status
    return dataclasses.replace(result, status=status, findings=findings, notes=notes)
