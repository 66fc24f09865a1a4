"""Accepted differences turn known findings into notes."""

import dataclasses
from collections.abc import Sequence

from rlparity.baselines.formats import AcceptedDifference
from rlparity.checks.comparison import Comparison
from rlparity.checks.results import RungResult


def accept(
    result: RungResult, rung: str, comparison: Comparison, accepted: Sequence[AcceptedDifference]
) -> RungResult:
    backends = sorted(side.backend for side in comparison.sides)
    reasons = {
        difference.cause: difference.reason
        for difference in accepted
        if (sorted(difference.backends), difference.config, difference.rung)
        == (backends, comparison.shared.name, rung)
        and difference.cause != "non-finite"
    }
    findings, notes = [], list(result.notes)
    for finding in result.findings:
        if finding.cause in reasons:
            notes.append(f"accepted ({reasons[finding.cause]}): {finding.message}")
        else:
            findings.append(finding)
    for cause in reasons.keys() - {finding.cause for finding in result.findings}:
        notes.append(f"the accepted difference {cause or 'without a cause'} did not occur; remove it")
    status = "passed" if result.findings and not findings else result.status
    return dataclasses.replace(result, status=status, findings=findings, notes=notes)
