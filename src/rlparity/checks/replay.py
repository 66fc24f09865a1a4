"""Do the batches hold what happened? Each side is held to the environment, so a shared fault fails too."""

from rlparity.algorithms.skeleton import AnyAlgorithm
from rlparity.checks.comparison import Comparison, Records, RungResult, judge_stops
from rlparity.core.findings import Finding
from rlparity.core.records import Job, Relabelling, ReplayAudit, as_kind


def record(algorithm: AnyAlgorithm) -> ReplayAudit:
    return algorithm.audit_replay()


def plan(comparison: Comparison, records: Records) -> list[Job]:
    return [comparison.job("replay", side, comparison.first_seed, "float32") for side in comparison.sides]


def judge(comparison: Comparison, records: Records) -> RungResult:
    sides, latest = comparison.sides, [records[job] for job in plan(comparison, records)]
    if stopped := judge_stops(sides, latest):
        return stopped
    pair = [as_kind(ReplayAudit, own) for own in latest]
    findings, notes = [], []
    for side, record, other in zip(sides, pair, reversed(pair), strict=True):
        notes.append(f"{side.label}: {'; '.join([*record.notes, *_describe(record.relabelling)])}")
        for departure in record.departures:
            if (shared := departure in other.departures) and side.label == "b":
                continue
            whose = f"both {sides[0]} and {sides[1]}" if shared else side
            message = f"the batches of {whose} are not what the environment and the config call for"
            findings.append(Finding.of("both" if shared else side.label, message, departure))
    a, b = (record.relabelling for record in pair)
    if a and b and a.share and b.share:
        if a.strategy != b.strategy and "other" not in (a.strategy, b.strategy):
            message = (
                f"{sides[0]} takes its new goals by the strategy {a.strategy}, and {sides[1]} by {b.strategy}"
            )
            findings.append(Finding("both", None, message))
        if a.moment and b.moment and a.moment != b.moment:
            notes.append(
                f"the sides differ: a relabels when {a.moment} and b when {b.moment}; both are sound"
            )
    return RungResult("failed" if findings else "passed", findings, notes)


def _describe(found: Relabelling | None) -> list[str]:
    if not (found and found.share):
        return ["no goal is relabelled"] if found else []
    moment = f" when {found.moment}" if found.moment else ""
    return [f"{found.share:.0%} are relabelled{moment}, by the strategy {found.strategy}"]
