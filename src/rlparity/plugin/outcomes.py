"""From a finished test of the suites to its entry in the run's report."""

import dataclasses
import json
from pathlib import Path
from typing import Any

import pytest

from rlparity.checks.comparison import Status
from rlparity.report.run import SCRIPTS, Difference, Outcome

SCRIPT_FIXTURES = ("rlparity_diff", "rlparity_inspect")
STATUSES: dict[str | None, Status] = {"equivalent": "passed", "inconclusive": "inconclusive"}


def outcome_of(item: pytest.Function, call: pytest.CallInfo[None]) -> Outcome | None:
    """pytest has the last word, since a test may assert more than its check did."""
    suite: Any = item.funcargs.get("suite")
    outcome: Outcome | None = suite.outcome if suite else _of_scripts(item)
    if outcome is None or (suite and call.excinfo is None):
        return outcome
    if call.excinfo is None:  # a test may expect the findings that its scripts have
        findings = [f"The test passes with this finding: {found.message}" for found in outcome.differences]
        notes = [*findings, *outcome.notes]
        return dataclasses.replace(outcome, status="passed", differences=(), notes=notes)
    message = str(call.excinfo.value) or call.excinfo.typename
    if call.excinfo.errisinstance(pytest.skip.Exception):
        return dataclasses.replace(outcome, status="skipped", notes=outcome.notes or [message])
    if outcome.differences or outcome.status == "inconclusive":
        return outcome
    return dataclasses.replace(outcome, status="failed", error=message)


def _script_results(item: pytest.Function) -> list[Path]:
    fixtures: list[Any] = [item.funcargs[name] for name in SCRIPT_FIXTURES if name in item.funcargs]
    return [fixture.folder / "result.json" for fixture in fixtures]


def _of_scripts(item: pytest.Function) -> Outcome | None:
    if not (files := _script_results(item)):
        return None
    tried = item.callspec.id if hasattr(item, "callspec") else "other"
    label = item.originalname.removeprefix("test_").removeprefix("scripts_").replace("_", " ")
    outcome = Outcome(pair=f"{tried} scripts", sides=(), rung=SCRIPTS, label=label)
    if not files[0].is_file():
        return outcome
    document, page = json.loads(files[0].read_bytes()), files[0].with_name("report.html")
    return dataclasses.replace(
        outcome,
        sides=[f"{side} ({document[side]['command']})" for side in "ab" if side in document],
        status=STATUSES.get(document["verdict"], "failed"),
        differences=[
            Difference(
                found["side"],
                found["cause"],
                found["message"],
                [(side, ", ".join(lines)) for side, lines in found["where"].items() if lines],
            )
            for found in document["findings"]
        ],
        notes=document["notes"],
        page=str(page) if page.is_file() else None,
    )
