"""Results as JSON. Programs read these: a key may be added, but never renamed or removed."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from rlparity.baselines.recording import RecordedBaselines
from rlparity.checks.comparison import RungResult, Side
from rlparity.checks.ladder import CheckResult
from rlparity.checks.port import PortResult
from rlparity.core.records import Clause, Run, Stop
from rlparity.core.versions import installed_versions
from rlparity.execution.cache import Entry

FORMAT_VERSION = 1

Document = dict[str, Any]


def check_document(result: CheckResult) -> Document:
    sides: Document = {
        side.label: {"backend": side.backend, "config": side.config.settings(), "versions": versions}
        for side, versions in zip(result.comparison.sides, result.versions, strict=True)
    }
    return {
        "format_version": FORMAT_VERSION,
        "verdict": result.verdict,
        "error": result.error,
        **sides,
        "loop": result.comparison.loop,
        "versions": installed_versions(),
        "rungs": {name: rung_document(rung) for name, rung in result.rungs.items()},
    }


def error_document(error: str) -> Document:
    return {"format_version": FORMAT_VERSION, "verdict": None, "error": error}


def audit_document(result: CheckResult) -> Document:
    return {
        "format_version": FORMAT_VERSION,
        "verdict": result.verdict,
        "error": None,
        "task": result.comparison.shared.config.env_id,
        "versions": installed_versions(),
        "rungs": {"env": rung_document(result.rungs["env"])},
    }


def port_document(result: PortResult) -> Document:
    sides = zip("ab", result.env_ids, result.versions, strict=True)
    counts = ("episodes", "steps", "terminations", "truncations", "largest_gap")
    return {
        "format_version": FORMAT_VERSION,
        "verdict": result.verdict,
        "error": None,
        **{label: {"env": env_id, "versions": versions} for label, env_id, versions in sides},
        "compared": {name: getattr(result.followed, name, 0) for name in counts},
        "findings": [asdict(finding) for finding in result.findings],
        "not_compared": result.doubts,
        "notes": result.notes,
    }


def runs_document(side: Side, runs: Sequence[Run], stops: Mapping[int, Stop]) -> Document:
    """Holds no time or path, so two runs of a seed give the same bytes."""
    return {
        "format_version": FORMAT_VERSION,
        "backend": side.backend,
        "loop": side.loop,
        "config": side.config.settings(),
        "versions": installed_versions(),
        "runs": [asdict(run) for run in runs],
        "stopped": [{"seed": seed, **asdict(stop)} for seed, stop in stops.items()],
    }


def histograms_document(runs_by_side: Mapping[str, Sequence[Run]]) -> Document:
    return {"format_version": FORMAT_VERSION, "reward_histograms": histograms(runs_by_side)}


def doctor_document(backend: str, clauses: Sequence[Clause]) -> Document:
    return {"backend": backend, "clauses": [asdict(clause) for clause in clauses]}


def cache_document(folder: Path, entries: Sequence[Entry], cleared: bool) -> Document:
    groups = Counter((entry.backend, entry.kind) for entry in entries)
    return {
        "folder": str(folder),
        "records": len(entries),
        "bytes": sum(entry.size for entry in entries),
        "groups": [
            {"backend": backend, "kind": kind, "records": groups[backend, kind]}
            for backend, kind in sorted(groups, key=str)
        ],
        "cleared": cleared,
    }


def baselines_document(result: RecordedBaselines) -> Document:
    return {
        "written": [
            {"path": str(change.path), "old": change.old or "none", "new": change.new}
            for change in result.changes
        ],
        "refusals": list(result.refusals),
        "notes": list(result.notes),
    }


def rung_document(rung: RungResult) -> Document:
    findings = [{"side": found.side, "cause": found.cause, "message": found.text} for found in rung.findings]
    document: Document = {"status": rung.status, "findings": findings, "notes": rung.notes}
    if rung.evidence and rung.evidence.alarming:
        document["reward_histograms"] = histograms(rung.evidence.runs_by_side)
    return document


def histograms(runs_by_side: Mapping[str, Sequence[Run]]) -> list[Document]:
    return [
        {"side": label, "seed": run.seed, **asdict(interval)}
        for label, runs in runs_by_side.items()
        for run in runs
        for interval in run.intervals
    ]
