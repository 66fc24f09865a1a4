"""The report of a pytest run: what it leads with, and what a browser shows."""

import json
import shutil
from types import SimpleNamespace

import pytest
from playwright.sync_api import sync_playwright
from support import ROOT, TOY

from rlparity.plugin.outcomes import outcome_of
from rlparity.report.run import Curves, Difference, Outcome, Run, run_lines, run_page

MARKUP = "<img src=x onerror=alert(1)> &amp; {{ 7 }}"
LIKELY = "The likely reason is {}, but this run does not prove it"


def outcome(rung, *causes, side="b", pair="pair", **fields):
    differences = [Difference(side, cause, "it differs") for cause in causes]
    fields = {"status": "failed" if causes else "passed"} | fields
    return Outcome(pair=pair, sides=["a", "b"], rung=rung, differences=differences, **fields)


DIVERGED = outcome("curves", None, side="both", curves=Curves("curves.png", [], diverge=True))


def lines(*outcomes):
    return list(run_lines(Run(outcomes, succeeded=False)))


def test_the_earliest_named_cause_leads_in_whatever_order_the_tests_ran():
    heading, *remarks = lines(
        DIVERGED, outcome("rollout", "action-scale"), outcome("update", "tau"), outcome("structure", None)
    )
    assert heading == "pair: tau in update, on side b"
    assert remarks[:2] == ["  Also named: action-scale.", "  Earlier rungs fail too: structure."]
    assert LIKELY.format("tau") in remarks[2]


def test_a_pair_with_a_cause_comes_before_one_without():
    first, second = lines(outcome("env", None, pair="one"), outcome("twin", "lr-schedule", pair="two"))
    assert (first[:16], second[:30]) == ("two: lr-schedule", "one: an unexplained difference")


@pytest.mark.parametrize(
    "earlier",
    [
        outcome("update", "tau", pair="another"),
        outcome("update", None, is_drawn=True),
        outcome("replay", "stale-reward", side="both"),
        outcome("update", error="it crashed", status="failed"),
    ],
    ids=["another pair", "another config", "a fault of both", "a crash"],
)
def test_diverged_curves_are_not_tied_to_what_cannot_explain_them(earlier):
    assert not any("likely" in line for line in lines(earlier, DIVERGED))


def test_curves_below_their_bands_are_tied_to_a_fault_of_both():
    below = outcome("curves", None, curves=Curves("curves.png", [], diverge=False))
    *_, remark = lines(outcome("env", "simulator-drift", side="both"), below)
    assert f"curves fail too. {LIKELY.format('simulator-drift')}" in remark


@pytest.mark.parametrize(
    ("statuses", "succeeded", "verdict"),
    [
        (["passed", "skipped"], True, "passed"),
        (["skipped"], True, "skipped"),
        (["passed"], False, "incomplete"),
        (["passed", "inconclusive"], False, "inconclusive"),
        (["failed", "inconclusive"], False, "failed"),
    ],
)
def test_only_a_whole_run_without_a_failure_has_passed(statuses, succeeded, verdict):
    assert Run([outcome("env", status=status) for status in statuses], succeeded).verdict == verdict


def test_users_text_stays_text(tmp_path):
    texts = {"error": MARKUP, "notes": [MARKUP], "command": MARKUP, "page": str(tmp_path / MARKUP)}
    run = Run([outcome("env", MARKUP, pair=MARKUP, label=MARKUP, **texts)], succeeded=False)
    page = run_page(run, tmp_path, MARKUP).decode()
    assert "<img" not in page
    assert "&lt;img src=x onerror=alert(1)&gt; &amp;amp; {{ 7 }}" in page


@pytest.mark.nightly
@pytest.mark.parametrize("processes", ["0", "2"])
def test_one_page_has_the_cause_the_curves_and_the_histograms(pytester, toy_baselines, processes):
    options = ["--rlparity-backends=numpy,numpy", f"--rlparity-config={TOY}", "--rlparity-set-b=her_k=0"]
    options += [f"--rlparity-baselines={toy_baselines}", "--rlparity-set-b=actor_lr=0", "--rlparity-seeds=6"]
    pytester.runpytest_subprocess(
        ROOT / "suites", *options, "-k", "replay or seed1 or curves", "-n", processes
    )
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_context(offline=True, viewport={"width": 390, "height": 800}).new_page()
        page.goto((pytester.path / "rlparity-out" / "report.html").as_uri())
        assert page.inner_text("h1") == "Diverged"
        assert page.inner_text(".lead h3") == "no-relabelling in replay, on side b"
        assert LIKELY.format("no-relabelling") in page.inner_text(".lead")
        assert page.inner_text("#matrix [data-rung=rollout]").split() == ["passed", "7", "of", "7"]
        assert page.eval_on_selector(".curves img", "image => image.naturalWidth") > 0
        assert "histogram" in page.inner_text(".curves")
        assert page.evaluate("document.documentElement.scrollWidth") == 390
        page.click("#pair1-curves a")
        assert page.inner_text("#ladder .failed") == "failed"
        page.click("text=The report of the whole run")
        assert page.locator("#matrix").count() == 1
        browser.close()


@pytest.mark.nightly
def test_the_scripts_are_in_the_matrix_with_a_link_to_their_page(pytester):
    scripts = "--rlparity-scripts=torch,jax"
    pytester.runpytest_subprocess(ROOT / "suites", scripts, "-k", "do_the_same").assert_outcomes(passed=1)
    (own,) = pytester.path.glob("rlparity-out/*/report.html")
    page = (pytester.path / "rlparity-out" / "report.html").read_text()
    assert '<td class="passed" data-rung="scripts">' in page
    assert f'href="{own.parent.name}/report.html"' in page


@pytest.mark.parametrize(("expected", "verdict"), [("tau", "passed"), ("discount", "diverged")])
def test_a_finding_that_a_test_expects_is_no_failure_of_the_run(tmp_path, expected, verdict):
    finding = {"side": "both", "cause": "tau", "message": "it differs", "where": {}}
    result = {"verdict": "diverged", "findings": [finding], "notes": []}
    (tmp_path / "result.json").write_text(json.dumps(result))
    item = SimpleNamespace(funcargs={"rlparity_diff": SimpleNamespace(folder=tmp_path)}, originalname="test")

    def body():
        assert finding["cause"] == expected

    call = pytest.CallInfo.from_call(body, "call")
    run = Run([outcome_of(item, call)], succeeded=call.excinfo is None)
    assert (run.verdict, bool(run.leads)) == (verdict, verdict == "diverged")
