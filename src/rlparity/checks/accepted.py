"""`--allow` and accepted differences turn known findings into notes."""

import dataclasses
import json
import math
from collections.abc import Sequence

from rlparity.baselines.formats import AcceptedDifference
from rlparity.checks.comparison import Comparison, RungResult, Status, is_allowed
from rlparity.core.causes import NEVER_ALLOWED, rungs_by_cause
from rlparity.core.errors import RlparityError, unknown_name
from rlparity.core.findings import Extent, Finding


def require_allowable(causes: Sequence[str], algorithm: str) -> None:
    for cause in causes:
        if cause in NEVER_ALLOWED:
            raise RlparityError(f"{cause} cannot be allowed; fix it, or leave its rung out with --only")
        if cause not in rungs_by_cause(algorithm):
            raise unknown_name("cause", cause, rungs_by_cause(algorithm))


def with_accepted_causes(comparison: Comparison, accepted: Sequence[AcceptedDifference]) -> Comparison:
    """A cause that is accepted for a side is allowed for it in every rung, so the reference adopts it."""
    a, b = (
        dataclasses.replace(
            side,
            allowed=side.allowed
            + tuple(
                difference.cause
                for difference in relevant_differences(comparison, accepted)
                if difference.cause and difference.side == side.backend
            ),
        )
        for side in comparison.sides
    )
    return dataclasses.replace(comparison, sides=(a, b))


def accept(
    result: RungResult, rung: str, comparison: Comparison, accepted: Sequence[AcceptedDifference]
) -> RungResult:
    """What is left decides: other findings fail, and what an excused one hides is inconclusive."""
    if result.status == "skipped":
        return result
    entries = [
        entry for entry in relevant_differences(comparison, accepted) if entry.cause or entry.rung == rung
    ]
    backends: dict[str, str] = {side.label: side.backend for side in comparison.sides}
    findings, notes, hidden, warnings, matched = [], list(result.notes), [], [], []
    for finding in result.findings:
        key = (backends.get(finding.side, finding.side), finding.cause)
        similar = [entry for entry in entries if (entry.side, entry.cause) == key]
        covering = [entry for entry in similar if _covers(entry, finding)]
        if finding.cause in NEVER_ALLOWED or finding.against_baseline:
            findings.append(finding)
        elif covering or is_allowed(finding, comparison.sides):
            matched += covering
            why = f"accepted ({covering[0].reason})" if covering else "allowed"
            notes.append(f"{why}: {finding.text}")
            if finding.cause is None and all(entry.place is None for entry in covering):
                warnings.append(
                    "an accepted difference of format 1 has no cause, place or size, and so hides any other. "
                    f"It covered: {finding.text}. Paste this in its place: {_entry_for(finding, covering[0])}"
                )
            elif finding.hides:
                hidden.append(f"not all was compared: {finding.hides}")
        else:
            findings.append(finding)
            if similar:
                notes.append(
                    f"no entry has this place and size; it would be: {_entry_for(finding, similar[0])}"
                )
    warnings += [
        f"an accepted difference did not occur and can be removed: "
        f"{entry.cause or 'unexplained'} on {entry.side} ({entry.reason})"
        for entry in entries
        if entry.rung == rung and entry not in matched
    ]
    home = rungs_by_cause(comparison.shared.config.algorithm)
    named = {found.cause for found in result.findings} | {entry.cause for entry in entries}
    warnings += [
        f"--allow {cause} was not needed: the sides do not differ in that way"
        for cause in comparison.sides[0].allowed
        if home.get(cause) == rung and cause not in named
    ]
    is_open = hidden or result.status == "inconclusive"
    status: Status = "failed" if findings else "inconclusive" if is_open else "passed"
    notes = [*dict.fromkeys(hidden), *notes, *warnings]
    return dataclasses.replace(result, status=status, findings=findings, notes=notes, stale=warnings)


def _covers(entry: AcceptedDifference, finding: Finding) -> bool:
    extent = finding.extent or Extent(finding.text)
    is_as_large = math.isclose(entry.size, extent.size, rel_tol=1e-6, abs_tol=extent.tolerance)
    return bool(entry.cause) or entry.place is None or (entry.place == extent.place and is_as_large)


def _entry_for(finding: Finding, similar: AcceptedDifference) -> str:
    extent = finding.extent or Extent(finding.text)
    return json.dumps(similar.model_dump() | {"place": extent.place, "size": float(f"{extent.size:.7g}")})


def relevant_differences(
    comparison: Comparison, accepted: Sequence[AcceptedDifference]
) -> list[AcceptedDifference]:
    if any(side.assignments for side in comparison.sides):
        return []  # a side's own settings are not what the difference was accepted for
    backends = sorted(side.backend for side in comparison.sides)
    return [
        entry
        for entry in accepted
        if (sorted(entry.backends), entry.config) == (backends, comparison.shared.name)
    ]
