"""Results as the text of a terminal or of a failed test."""

import itertools
import shlex
import textwrap
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from tabulate import tabulate

from rlparity.baselines.formats import Metric
from rlparity.baselines.recording import RecordedBaselines
from rlparity.checks.comparison import CurvesEvidence, RungResult
from rlparity.checks.ladder import CheckResult, TrainResult, resumed_notes
from rlparity.checks.port import PortResult
from rlparity.core.allowances import Allowance
from rlparity.core.causes import NEVER_ALLOWED
from rlparity.core.findings import Finding
from rlparity.core.records import Clause, Job, Run
from rlparity.core.versions import describe_versions
from rlparity.curves.equivalence import Outcome
from rlparity.report.histograms import Pooled, common_edges, pool_intervals

TABLE_BINS = 5
AROUND_A_COLLAPSE = 3  # intervals before it, and after it
TABLE_INTERVALS = 12  # for each side; the JSON file has them all


def check_text(result: CheckResult, files: Sequence[Path]) -> str:
    comparison = result.comparison
    a, b = comparison.sides
    lines = [f"{a} against {b} on {comparison.shared.name}", *version_lines(result), ""]
    lines += [rung_text(name, rung, comparison.command(name)) for name, rung in result.rungs.items()]
    lines += ["", *footer(files, result.reused)]
    skipped = [name for name, rung in result.rungs.items() if rung.status == "skipped"]
    caveat = f" (skipped: {', '.join(skipped)})" if skipped else ""
    return "\n".join([*lines, f"verdict: {result.verdict or 'none, because a backend crashed'}{caveat}"])


def audit_text(result: CheckResult) -> str:
    env_id = result.comparison.shared.config.env_id
    rung = rung_text("env", result.rungs["env"], shlex.join(["rlparity", "env", env_id]))
    return "\n".join([env_id, *version_lines(result), "", rung, "", f"verdict: {result.verdict}"])


def port_text(result: PortResult) -> str:
    lines = [" against ".join(result.env_ids), ""]
    lines += [f"DIFFERS  {finding.kind}: {finding.message}" for finding in result.findings]
    if (followed := result.followed) and followed.difference and followed.difference.kind == "steps":
        lines.append(f"         {followed.differing:,} of {followed.episodes:,} episodes differ.")
    elif followed and followed.steps and not followed.by_chance:
        lines.append(
            f"agree    {followed.steps:,} steps of {followed.episodes:,} episodes, with "
            f"{followed.terminations:,} terminations and {followed.truncations:,} truncations. "
            f"The largest gap is {followed.largest_gap:.2g} of an entry's size."
        )
    lines += [f"UNKNOWN  {doubt}" for doubt in result.doubts]
    lines += [f"note     {note}" for note in result.notes]
    return "\n".join([*lines, "", f"verdict: {result.verdict}"])


def rung_text(
    name: str, rung: RungResult, command: str, tables: Sequence[str] = (), allowable: bool = True
) -> str:
    lines = []
    for message, findings in itertools.groupby(rung.findings, lambda finding: finding.message):
        lines.append(f"FAILED {name}: {message}")
        lines += [f"  {label:<10} {text}" for finding in findings for label, text in finding_rows(finding)]
    notes = list(rung.notes)
    if not rung.findings:
        heading = f"{rung.status.upper() if rung.status == 'inconclusive' else rung.status} {name}"
        lines.append(f"{heading}: {notes.pop(0).removeprefix('inconclusive: ')}" if notes else heading)
    lines += [f"  note       {note}" for note in notes]
    lines += [
        textwrap.indent(table, "  ")
        for table in (evidence_tables(rung.evidence) if rung.evidence else tables)
    ]
    if allowable and (flags := allow_flags(rung.findings)):
        lines.append(f"  accept it  {flags}")
    if rung.status in ("failed", "inconclusive"):
        lines.append(f"  reproduce  {command}")
    return "\n".join(lines)


def finding_rows(finding: Finding) -> Iterator[tuple[str, str]]:
    if finding.first_at:
        yield "first at", finding.first_at
    if finding.cause or finding.explanation:
        yield "cause", ": ".join(filter(None, [finding.cause or "unexplained", finding.explanation]))
    if (score := finding.remaining_score) is not None:
        yield (
            "",
            f"so changed, the reference matches {finding.side} at {score:.2g} of the budget",
        )


def allow_flags(findings: Sequence[Finding]) -> str:
    """A cause alone excuses one difference of a side, so several of one cause each need their narrow form."""
    named = [found for found in findings if found.cause not in (None, *NEVER_ALLOWED)]
    counts = Counter((found.side, found.cause) for found in named)
    allowances = (
        Allowance.narrow(*found.difference) if counts[found.side, found.cause] > 1 else found.cause
        for found in named
    )
    return " ".join(f"--allow {shlex.quote(text)}" for text in dict.fromkeys(map(str, allowances)))


def version_lines(result: CheckResult) -> list[str]:
    a, b = map(describe_versions, result.versions)
    return [a] if a == b else [f"a: {a}", f"b: {b}"]


def doctor_text(backend: str, clauses: Sequence[Clause]) -> str:
    lines = [
        f"{'ok ' if clause.status == 'kept' else 'FIX'}  {clause.subject}: {clause.message}"
        for clause in clauses
    ]
    if all(clause.status == "kept" for clause in clauses):
        following = shlex.join(["rlparity", "check", "numpy", backend, "--only", "structure,update"])
        return "\n".join([*lines, f"{backend} keeps the contract. Next: {following}"])
    return "\n".join(
        [*lines, f"{backend} does not keep the contract. Fix the first FIX, and run this again."]
    )


def train_text(result: TrainResult, files: Sequence[Path]) -> str:
    rows = [
        [run.seed, f"{run.env_steps:,}", f"{run.updates:,}", _last(run.success_rate), _last(run.mean_return)]
        for run in result.runs
    ]
    lines = [_table(rows, ["seed", "steps", "updates", "last success rate", "last return"])] if rows else []
    lines += [f"note: seed {run.seed}: {note}" for run in result.runs for note in run.notes]
    lines += [f"note: {result.side.backend} {result.speed}"] if result.speed else []
    lines += [f"note: {note}" for note in resumed_notes(result.reused)]
    lines += [
        f"FAILED seed {seed}: {result.side.backend}: {stop.message}" for seed, stop in result.stops.items()
    ]
    return "\n".join([*lines, *footer(files, result.reused)])


def cache_text(document: Mapping[str, Any]) -> str:
    size = f"{document['records']:,} records, {document['bytes'] / 1e6:,.1f} MB"
    if document["cleared"]:
        return f"removed {size}, from {document['folder']}"
    rows = [
        [group["backend"] or "(damaged or outdated)", group["kind"] or "", f"{group['records']:,}"]
        for group in document["groups"]
    ]
    table = [_table(rows, ["backend", "job", "records"]), "`rlparity cache --clear` removes them."]
    return "\n".join([f"{document['folder']}: {size}", *(table if rows else [])])


def baselines_text(result: RecordedBaselines) -> str:
    if result.refusals:
        return "\n".join([*(f"REFUSED {refusal}" for refusal in result.refusals), "Nothing was written."])
    lines = [
        f"{change.path}\n  old  {change.old or 'none'}\n  new  {change.new}" for change in result.changes
    ]
    return "\n".join([*lines, *(f"note: {note}" for note in result.notes)])


def footer(files: Sequence[Path], reused: Collection[Job], fresh_flag: str = "--fresh") -> Iterator[str]:
    if kinds := Counter(job.kind for job in reused):
        counts = ", ".join(f"{kinds[kind]} {kind}" for kind in sorted(kinds))
        yield f"records reused from the cache: {counts} ({fresh_flag} runs them again)"
    yield from (f"wrote {path}" for path in files)


def _last(values: Sequence[float] | None) -> str:
    return f"{values[-1]:.2f}" if values else "-"


def _table(rows: Sequence[Sequence[object]], headers: Sequence[str]) -> str:
    return tabulate(rows, headers, tablefmt="plain", disable_numparse=True, stralign="right")


def evidence_tables(evidence: CurvesEvidence) -> Iterator[str]:
    if evidence.outcome and evidence.outcome.differences:
        yield f"\n{scores_table(evidence.outcome, evidence.metric)}\n"
    if evidence.alarming and any(run.intervals for side in evidence.sides for run in side.runs):
        yield f"{batches_table(evidence.runs_by_side)}\n"
    if evidence.outcome:
        yield from (
            f"{table}\n"
            for table in collapse_tables(evidence.runs_by_side, evidence.outcome, evidence.metric)
        )


def scores_table(outcome: Outcome, metric: str) -> str:
    rows = [
        [
            found.score,
            f"{found.a:.3f}",
            f"{found.b:.3f}",
            f"{found.b - found.a:+.3f}",
            f"{found.half_width:.3f}",
            f"{found.p_value:.2g}",
        ]
        for found in outcome.differences
    ]
    return _table(rows, [metric, "a", "b", "b - a", "+/-", "p"])


def batches_table(runs_by_side: Mapping[str, Sequence[Run]]) -> str:
    edges = common_edges([run for runs in runs_by_side.values() for run in runs], TABLE_BINS)
    rows = []
    for label, runs in runs_by_side.items():
        pooled = pool_intervals(runs)
        shown = np.linspace(0, len(pooled) - 1, min(len(pooled), TABLE_INTERVALS)).round().astype(int)
        rows += [[label, *_batches_row(pooled[index], edges)] for index in shown]
    return _batches_text("Rewards in the sampled batches, over all seeds", "side", rows, edges)


def collapse_tables(
    runs_by_side: Mapping[str, Sequence[Run]], outcome: Outcome, metric: Metric
) -> Iterator[str]:
    """Pooling would hide what one seed sampled as it fell, so each collapse gets a table of its own."""
    for (label, runs), shapes in zip(runs_by_side.items(), outcome.shapes, strict=True):
        for run, shape in zip(runs, shapes, strict=True) if len(runs) == len(shapes) else ():
            step = shape.collapse_step
            if step is None or not run.intervals:
                continue
            index = int(np.searchsorted([interval.step for interval in run.intervals], step))
            edges, rows = common_edges([run], TABLE_BINS), []
            for interval in run.intervals[max(index - AROUND_A_COLLAPSE, 0) : index + AROUND_A_COLLAPSE + 1]:
                score = np.interp(interval.step, run.steps, getattr(run, metric))
                rows.append([f"{score:.3g}", *_batches_row(Pooled([interval]), edges)])
            title = f"The batches of {label}, seed {run.seed}, around its collapse at step {step:,.0f}"
            yield _batches_text(title, metric, rows, edges)


def _batches_text(title: str, first_header: str, rows: Sequence[Sequence[str]], edges: np.ndarray) -> str:
    """Leaves out the columns that were not recorded."""
    headers = [first_header, "step", "histogram", "mean", "median", "min", "max", "negative", "relabelled"]
    headers += ["critic mean", "critic max", "saturated"]
    columns = [column for column in zip(headers, *rows, strict=True) if set(column[1:]) != {"-"}]
    shown_headers, *shown_rows = zip(*columns, strict=True)
    bins = f"histogram: % in {TABLE_BINS} equal bins from {edges[0]:.3g} to {edges[-1]:.3g}"
    return f"{title}; {bins}\n{_table(shown_rows, shown_headers)}"


def _batches_row(pooled: Pooled, edges: np.ndarray) -> list[str]:
    rewards = (
        pooled.mean("mean"),
        np.median(pooled.values("median")),
        pooled.values("min").min(),
        pooled.values("max").max(),
    )
    q_values = (pooled.mean("q_mean"), pooled.values("q_max").max())
    return [
        f"{pooled.mean('step'):,.0f}",
        " ".join(f"{100 * share:3.0f}" for share in pooled.shares(edges)),
        *(f"{reward:.2f}" for reward in rewards),
        _shown(pooled.mean("negative_share"), ".0%"),
        _shown(pooled.mean("relabelled_share"), ".0%"),
        *(_shown(value, ".2f") for value in q_values),
        _shown(pooled.mean("action_saturation"), ".0%"),
    ]


def _shown(value: float, form: str) -> str:
    return "-" if np.isnan(value) else format(value, form)
