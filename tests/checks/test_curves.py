import dataclasses
import json
import shutil

import numpy as np
import pytest
from support import STEPS, only_finding

from rlparity.baselines import BaselinesFolder
from rlparity.baselines.formats import AcceptedDifference, BandCurves
from rlparity.checks import curves
from rlparity.checks.accepted import accept
from rlparity.checks.comparison import Comparison, make_sides
from rlparity.core.allowances import Allowance
from rlparity.core.presets import resolve_config
from rlparity.core.records import Interval, Run, Training
from rlparity.report.terminal import evidence_tables

GOOD = (0, 0, 0.2, 0.8, 1, 1, 1, 1, 1, 1, 1, 1)
COLLAPSED = (0, 0, 0.2, 0.8, 1, 1, 1, 0.9, 0.2, 0.1, 0, 0)  # at step 2,700
SLOW = (0, 0, 0, 0, 0, 0.2, 0.8, 1, 1, 1, 1, 1)
WANDERING = (0, 0, 0.2, 0.3, 0.2, 0, 0, 0, 0, 0, 0, 0)
INTERVAL = Interval(0, (-1, 0), (1,), -1, -1, -1, -1, 0.8, 0.5, None, None, None, 0)


def run_check(success_of_b, dry_from=10_000, allowed=(), accepted=(), **options):
    """Plays the rung on synthetic runs; a's are all good. Returns the result and the seeds it asked for."""
    shared = resolve_config()
    sides = (dataclasses.replace(side, allowed=allowed) for side in make_sides(shared, ("numpy", "torch")))
    comparison, records = (
        Comparison(shared, tuple(sides), allowances=tuple(map(Allowance, allowed)), **options),
        {},
    )
    intervals = [
        dataclasses.replace(INTERVAL, step=step, negative_share=0.5 * (step < dry_from)) for step in STEPS
    ]
    while missing := [job for job in curves.plan(comparison, records) if job not in records]:
        for job in missing:
            success = GOOD if job.backend == "numpy" else success_of_b(job.seed)
            records[job] = Training(Run(job.seed, STEPS, success, success, 3600, 1440, intervals))
    return accept(curves.judge(comparison, records), "curves", comparison, accepted), len(records) // 2


def band_of(tops, shape, margin):
    fields = {"format_version": 2, "seeds": range(20), "versions": {}, "metric": "success_rate"}
    return BandCurves(**fields, steps=STEPS.tolist(), margin=margin, values=np.outer(tops, shape).tolist())


@pytest.mark.parametrize(
    ("success_of_b", "status", "seeds"),
    [
        (lambda seed: WANDERING, "failed", 8),
        (lambda seed: GOOD, "passed", 16),
        (lambda seed: COLLAPSED if seed == 3 else GOOD, "inconclusive", 32),
    ],
)
def test_seeds_are_added_until_the_verdict_is_clear(success_of_b, status, seeds):
    result, trained = run_check(success_of_b)
    assert (result.status, trained) == (status, seeds)


def test_each_collapse_gets_its_own_batches_around_it():
    evidence = run_check(lambda seed: COLLAPSED if seed == 3 else GOOD, dry_from=2400)[0].evidence
    title, _, *rows = list(evidence_tables(evidence))[-1].splitlines()
    assert title.startswith("The batches of b, seed 3, around its collapse at step 2,700")
    assert [row.split()[:2] for row in rows[1:4]] == [["1", "2,100"], ["0.9", "2,400"], ["0.2", "2,700"]]
    assert [row.split()[11] for row in rows] == ["50%", "50%", "0%", "0%", "0%", "0%", "0%"]


@pytest.mark.parametrize(
    ("dry_from", "order"),
    [
        (2100, "before the collapse"),
        (2700, "the order is unknown"),
        (3000, "only after"),
        (9999, "never ran out"),
    ],
)
def test_each_collapsed_seed_is_listed_with_when_its_negative_examples_ran_out(dry_from, order):
    result, _ = run_check(lambda seed: COLLAPSED if seed == 3 else GOOD, dry_from)
    (note,) = (note for note in result.notes if "collapsed at step 2,700" in note)
    assert note.startswith("b (torch): seed 3 ")
    assert order in note
    assert result.evidence.alarming


@pytest.mark.parametrize(
    ("success_of_b", "side", "cause"),
    [
        (lambda seed: COLLAPSED if seed % 2 else GOOD, "b", "collapse"),
        (lambda seed: COLLAPSED if seed else (0,) * 12, "b", "collapse"),
        (lambda seed: WANDERING, "both", None),
        (lambda seed: COLLAPSED if seed == 0 else (0,) * 12, "both", None),
    ],
)
def test_collapse_is_named_only_when_it_explains_the_divergence(success_of_b, side, cause):
    finding = only_finding(run_check(success_of_b)[0])
    assert (finding.side, finding.cause) == (side, cause)


@pytest.mark.parametrize(
    ("success_of_b", "status"),
    [
        (lambda seed: COLLAPSED if seed % 2 else GOOD, "passed"),
        (lambda seed: COLLAPSED if seed % 2 else SLOW, "failed"),
        (lambda seed: COLLAPSED, "inconclusive"),
    ],
)
def test_where_collapse_is_allowed_the_other_runs_are_compared(success_of_b, status):
    assert run_check(success_of_b, allowed=("collapse",))[0].status == status


@pytest.mark.parametrize(
    ("tops", "margin", "status", "words"),
    [
        ([1.0] * 20, None, "passed", "within its stored band"),
        ([1.15] * 20, None, "failed", "--only curves --dir"),
        ([1.15] * 20, 0.2, "passed", "at a margin of 0.2"),
        ([0.5, 1.5] * 10, None, "inconclusive", "cannot show a fall of less than"),
        ([0.5, 1.5] * 10, 0.7, "passed", "at a margin of 0.7"),
        (None, None, "inconclusive", "--skip band"),
    ],
)
def test_two_sides_that_agree_are_held_to_their_band(tmp_path, tops, margin, status, words):
    band = tops and band_of(tops, GOOD, margin)
    folder, bands = BaselinesFolder(tmp_path, required=True), {"numpy": band, "torch": band}
    result = run_check(lambda seed: GOOD, baselines=folder, bands=bands)[0]
    assert result.status == status
    assert words in " ".join([*result.notes, *(found.text for found in result.findings)])
    assert run_check(lambda seed: GOOD, baselines=folder, skip=("band",))[0].status == "passed"


def accepted_slowness():
    extent = only_finding(run_check(lambda seed: SLOW)[0]).extent
    known = {"backends": ("numpy", "torch"), "config": "fetch-reach", "rung": "curves", "side": "both"}
    return AcceptedDifference(**known, cause=None, place=extent.place, size=extent.size, reason="slower")


def test_seeds_are_added_for_a_wide_band_beside_an_accepted_divergence(tmp_path):
    bands = {"numpy": band_of([1.0] * 20, GOOD, None), "torch": band_of([0.5, 1.5] * 10, SLOW, 0.7)}
    options = {"accepted": [accepted_slowness()], "baselines": BaselinesFolder(tmp_path), "bands": bands}
    result, trained = run_check(lambda seed: SLOW, **options)
    assert (result.status, trained) == ("passed", 16)


def test_an_accepted_divergence_does_not_cover_a_larger_one():
    entry = accepted_slowness()
    assert entry.place == "the curves, with torch lower"
    assert run_check(lambda seed: SLOW, accepted=[entry])[0].status == "passed"
    assert run_check(lambda seed: WANDERING, accepted=[entry])[0].status == "failed"


@pytest.mark.nightly
def test_correct_learners_are_equivalent_and_within_their_band(run_rung, toy_baselines):
    result = run_rung(
        "curves", "numpy", "unruly:OtherInitialWeights", baselines=BaselinesFolder(toy_baselines)
    )
    assert result.status == "passed"
    assert "a (numpy) is within its stored band, at a margin of 0.1" in result.notes
    assert "b (unruly:OtherInitialWeights): band skipped" in " ".join(result.notes)


def test_a_learner_that_collapses_is_named(run_rung):
    result = run_rung("curves", "numpy", "torch_faults:Collapses", seeds=8)
    finding = only_finding(result)
    assert (finding.side, finding.cause) == ("b", "collapse")
    assert "negative examples" in " ".join(result.notes)


def test_a_regression_of_both_sides_leaves_the_band(run_rung, toy_baselines):
    slow = ["actor_lr=0.0001"]
    result = run_rung(
        "curves", "numpy", "numpy", set_a=slow, set_b=slow, seeds=4, baselines=BaselinesFolder(toy_baselines)
    )
    assert [finding.side for finding in result.findings if "below its stored band" in finding.message] == [
        "a",
        "b",
    ]
    assert (result.status, result.evidence.alarming) == ("failed", True)


def test_a_band_that_cannot_be_applied_is_no_pass(run_rung, toy_baselines):
    no_flag = ["env_id=tasks:EndsOnSuccess-v0"]
    result = run_rung(
        "curves",
        "numpy",
        "numpy",
        set_a=no_flag,
        set_b=no_flag,
        seeds=2,
        baselines=BaselinesFolder(toy_baselines),
    )
    assert result.status == "failed"
    assert "has no success_rate at the steps of its stored band" in result.findings[0].message


def test_beating_the_band_is_a_stale_baseline_not_a_failure(run_rung, toy_baselines, tmp_path):
    path = shutil.copytree(toy_baselines, tmp_path / "slow") / "bands/point-reach/numpy.shared.json"
    band = json.loads(path.read_text())
    path.write_text(json.dumps(band | {"values": np.multiply(band["values"], 0.3).tolist()}))
    result = run_rung("curves", "numpy", "numpy", seeds=4, baselines=BaselinesFolder(tmp_path / "slow"))
    assert (result.findings, result.evidence.alarming) == ([], True)
    assert "the baseline is stale. Refresh it with: rlparity baselines numpy" in " ".join(result.notes)


def test_a_nan_fails_with_its_update_and_tensor(run_rung):
    finding = only_finding(run_rung("curves", "numpy", "torch_faults:NanCritic", seeds=1))
    assert (finding.side, finding.cause) == ("b", "non-finite")
    assert "critic/0/kernel after update 27" in finding.message


def test_an_environment_without_a_success_flag_is_compared_on_its_return(run_rung):
    result = run_rung(
        "curves", "numpy", "unruly:NeverLearns", shared=["env_id=tasks:EndsOnSuccess-v0"], seeds=6
    )
    assert (result.status, result.evidence.metric) == ("failed", "mean_return")


def test_without_evaluations_there_is_no_verdict(run_rung):
    assert run_rung("curves", "numpy", "numpy", shared=["eval_episodes=0"]).status == "inconclusive"
