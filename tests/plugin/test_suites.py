"""The suites as users run them, and what they read."""

import json
import os
import shlex
import shutil
import subprocess
import sys

import pytest
from support import ROOT, TOY

from rlparity.checks.comparison import RungResult
from rlparity.checks.ladder import RUNGS
from rlparity.execution.cache import starter_prefix
from rlparity.plugin.suites import Checked

RENDERING, PROPERTIES, ROLLOUT_SEEDS = 1, 4, 16
TESTS = len(RUNGS) + RENDERING + PROPERTIES + ROLLOUT_SEEDS  # of one pair


@pytest.fixture
def suites(pytester, toy_baselines):
    def run(*arguments):
        return pytester.runpytest_subprocess(
            ROOT / "suites",
            "-m",
            "crossframework",
            "--rlparity-backends=numpy,numpy",
            f"--rlparity-config={TOY}",
            f"--rlparity-baselines={toy_baselines}",
            *arguments,
        )

    return run


def rerun(pytester, result):
    """Runs the command that the last failure printed."""
    *_, line = (line for line in result.outlines if line.startswith("  reproduce  pytest "))
    return pytester.runpytest_subprocess(*shlex.split(line)[2:])


@pytest.mark.nightly
def test_the_suites_pass_and_give_the_same_records_under_xdist(suites, pytester):
    alone = suites("--rlparity-out=alone", "--rlparity-seeds=16", "--rlparity-jobs=1")
    alone.assert_outcomes(passed=TESTS)
    alone.stdout.fnmatch_lines(["rlparity *, torch *, tensorflow *, mujoco *"])
    suites("--rlparity-out=shared", "--rlparity-seeds=16", "-n", "2").assert_outcomes(passed=TESTS)
    for out in ("alone", "shared"):
        assert f"Tests: {TESTS} passed." in (pytester.path / out / "report.html").read_text()
    first, second = (
        next(pytester.path.glob(f"{out}/*/curves-16-seeds/a.runs.json")) for out in ("alone", "shared")
    )
    assert first.read_bytes() == second.read_bytes()


@pytest.mark.nightly
def test_a_grid_resumes_at_the_users_word(suites):
    suites("-k", "curves", "--rlparity-seeds=2").stdout.no_fnmatch_line("*reused*")
    resumed = suites("-k", "curves", "--rlparity-seeds=2", "--rlparity-resume")
    resumed.stdout.fnmatch_lines(["*--resume reused 2 of the runs of numpy, on your word*"])


def test_ids_name_the_pair_the_config_and_the_seeds(suites):
    grid = [
        "--rlparity-backends=tensorflow,torch,numpy",
        "--rlparity-config=fetch-reach",
        "--rlparity-seeds=8",
        "--rlparity-seeds=20",
    ]
    result = suites("--collect-only", "-q", *grid)
    result.stdout.fnmatch_lines(
        [
            "*rollout*[[]tensorflow-torch-fetch-reach-seed15[]]",
            "*[[]tensorflow-torch-point-reach-20-seeds[]]",
            "*twin*[[]torch-numpy-fetch-reach[]]",
            f"{6 * (TESTS + 1)} tests collected*",
        ]
    )


@pytest.mark.nightly
@pytest.mark.parametrize("rung", RUNGS)
def test_k_selects_a_rung_by_its_name_and_nothing_else(pytester, rung):
    files = {"env": "environment", "structure": "networks", "update": "updates", "rollout": "rollouts"}
    collected = pytester.runpytest_subprocess(ROOT / "suites", "--collect-only", "-q", "-k", rung).outlines
    selected = {line.partition("::")[0].rpartition("/")[2] for line in collected if "::" in line}
    assert selected - {"test_scripts.py"} == {f"test_{files.get(rung, rung)}.py"}


@pytest.mark.nightly
def test_a_failing_seed_prints_the_command_that_runs_it_alone(suites, pytester):
    result = suites("-k", "seed7", "--rlparity-backends=numpy,unruly:HalvedActions")
    result.assert_outcomes(failed=1, deselected=TESTS - 1)
    (file,) = pytester.path.glob("rlparity-out/*/rollout-seed7/result.json")
    assert json.loads(file.read_text())["rungs"]["rollout"]["findings"][0]["cause"] == "action-scale"
    again = rerun(pytester, result)
    again.assert_outcomes(failed=1, deselected=TESTS - 1)
    again.stdout.fnmatch_lines(["*: action-scale in rollout (seed 7), on side b"])


@pytest.mark.parametrize(
    ("test", "fault", "smallest"),
    [
        ("one_update", "property_faults:FixedTau", "hidden_sizes=[1] batch_size=1 tau=0.5"),
        ("actions_agree", "property_faults:ActsOn32Rows", "hidden_sizes=[1] batch_size=33"),
        ("round_trip", "property_faults:LoadsThreeLayers", "hidden_sizes=[1, 1, 1]"),
        ("relabelled", "replay_faults:StaleReward", "her_k=1 episodes_per_cycle=1 batch_size=1"),
    ],
)
@pytest.mark.nightly_except("round_trip")
def test_a_propertys_failure_shrinks_and_its_command_repeats_it(suites, pytester, test, fault, smallest):
    result = suites("-k", test, f"--rlparity-backends=numpy,{fault}", "--rlparity-fresh")
    for run in (result, rerun(pytester, result)):
        run.assert_outcomes(failed=1, deselected=TESTS - 1)
        assert "Traceback" not in run.stdout.str()
    assert f"  note       the smallest config found: {smallest}" in result.outlines


@pytest.mark.nightly
def test_garage_and_ppo_are_in_the_default_selection_but_not_their_grids(pytester):
    collected = pytester.runpytest_subprocess(ROOT / "suites", "--collect-only", "-q", "-k", "garage or ppo")
    collected.stdout.fnmatch_lines(
        [
            "*twin*[[]tensorflow-torch-ppo-cartpoles[]]",
            "*twin*[[]garage-tf-garage-torch-fetch-reach-plain[]]",
            "30/* tests collected*",
        ]
    )
    collected.stdout.no_fnmatch_line("*test_curves*")


def test_a_divergence_shows_its_histograms_and_the_run_ends_with_its_cause(suites, pytester):
    result = suites("-k", "update_steps or curves", "--rlparity-set-b", "actor_lr=0")
    result.assert_outcomes(failed=2, deselected=TESTS - 2)
    result.stdout.fnmatch_lines(
        [
            "FAILED curves: the curves of a (numpy) and b (numpy, actor_lr=0) diverge*",
            "FAILED curves: b (numpy, actor_lr=0) is below its stored band*",
            "*side*step*histogram*mean*median*min*max*negative*relabelled*critic mean*saturated",
            "* b * 576 *",
            "*reproduce  rlparity check numpy numpy * --set-b actor_lr=0 * --only curves",
            "wrote *curves.png",
            "numpy-numpy-point-reach: learning-rate in update, on side b",
            "  The learning curves diverge too. The likely reason is learning-rate, but *not prove it*",
        ]
    )
    assert result.outlines[-2] == "report of this run: rlparity-out/report.html"
    assert len(list(pytester.path.glob("rlparity-out/*/curves/curves.png"))) == 1


@pytest.mark.nightly
def test_two_sides_that_agree_but_fall_short_of_solving_the_environment_fail(suites, pytester):
    pytester.makepyfile(
        out_of_reach="def pytest_runtest_setup(item): item.module.SOLVED['point-reach'] = 'mean_return', 0"
    )
    result = suites("-p", "out_of_reach", "-k", "curves", "--rlparity-seeds=16")
    result.assert_outcomes(failed=1, deselected=TESTS - 1)
    result.stdout.fnmatch_lines(
        ["*a (numpy) does not solve the environment", "*: failed in curves (16 seeds)"]
    )


@pytest.mark.nightly
def test_inconclusive_fails_with_the_seeds_needed(suites):
    result = suites("-k", "curves", "--rlparity-seeds=3")
    result.assert_outcomes(failed=1, deselected=TESTS - 1)
    result.stdout.fnmatch_lines(["INCONCLUSIVE curves: too few seeds*seeds a side are needed"])


def test_inconclusive_is_no_pass():
    with pytest.raises(pytest.fail.Exception, match="too few seeds"):
        Checked(RungResult("inconclusive"), "too few seeds").assert_passed()


def test_a_missing_baseline_fails(suites, pytester):
    result = suites("-k", "golden or curves", f"--rlparity-baselines={pytester.mkdir('empty')}")
    result.assert_outcomes(failed=2, deselected=TESTS - 2)
    result.stdout.fnmatch_lines(
        [
            "*is missing; record it with: rlparity baselines --only env*",
            "*rlparity baselines numpy --config*",
        ]
    )


def test_a_missing_backend_fails_and_never_skips(suites, pytester):
    pytester.makepyfile(without_torch="import scipy.stats, sys; sys.modules['torch'] = None")
    result = suites("-p", "without_torch", "--rlparity-backends=numpy,torch")
    result.assert_outcomes(failed=TESTS)
    result.stdout.fnmatch_lines(["*not installed; run: pip install torch"])


def leave_a_pass(folder):
    files = [folder / "report.html", folder / "numpy-numpy-point-reach" / "twin" / "result.json"]
    files[1].parent.mkdir(parents=True)
    files[0].write_text("<title>rlparity: passed</title>")
    files[1].write_text('{"format_version": 1, "verdict": "equivalent"}')
    return files


@pytest.mark.parametrize("option", ["--rlparity-loop=mine", "--rlparity-no-such-option"])
def test_a_bad_option_leaves_no_earlier_pass(suites, pytester, option):
    files = leave_a_pass(pytester.path / "rlparity-out")
    assert (suites(option).ret != 0, [file for file in files if file.exists()]) == (True, [])


def test_an_interrupted_run_leaves_no_earlier_pass_and_no_earlier_run_to_resume(pytester, cache):
    pytester.makepyfile(
        test_port="def test_first():\n    raise KeyboardInterrupt\ndef test_second(rlparity_check):\n    pass"
    )
    files = [*leave_a_pass(pytester.path / "rlparity-out" / "test_port.py_test_second")[:1]]
    files += [cache / f"{starter_prefix(starter):0<64}.npz" for starter in ("pytest", "command")]
    cache.mkdir()
    for run in files[1:]:
        run.touch()
    pytester.runpytest_subprocess("--rlparity-resume")
    assert [file.exists() for file in files] == [False, True, True]
    pytester.runpytest_subprocess()
    assert [file.exists() for file in files] == [False, False, True]


def test_pyargs_finds_the_suites_and_rendering_is_visibly_skipped_without_a_renderer(pytester, monkeypatch):
    monkeypatch.setenv("MUJOCO_GL", "disable")
    result = pytester.runpytest_subprocess(
        "--pyargs", "rlparity", "-m", "crossframework", "-rs", "-k", "env", "--rlparity-backends=numpy,numpy"
    )
    result.assert_outcomes(passed=1, skipped=1, deselected=TESTS - 2)
    result.stdout.fnmatch_lines(["SKIPPED *install libosmesa6*"])


@pytest.mark.parametrize("processes", ["0", "2"])
def test_a_bad_option_gives_exit_2_and_one_message(pytester, processes):
    result = pytester.runpytest_subprocess("--pyargs", "rlparity", "-n", processes, "--rlparity-set=herk=0")
    assert (result.ret, result.errlines) == (
        2,
        ["Exit: rlparity: unknown config key 'herk'; did you mean 'her_k'?"],
    )


def test_the_plugin_is_inert_in_another_project(pytester):
    pytester.makepyfile(
        "import sys\ndef test_nothing_heavy():\n    assert 'rlparity.core.records' not in sys.modules"
    )
    result = pytester.runpytest_subprocess()
    result.assert_outcomes(passed=1)
    result.stdout.no_fnmatch_line("*mujoco*")
    assert not (pytester.path / "rlparity-out").exists()


@pytest.mark.nightly
def test_an_installed_wheel_runs_its_bundled_suites(pytester, tmp_path, monkeypatch):
    # As with a .venv in a checkout, the checkout's conftest.py lies above the installed one.
    shutil.copy(ROOT / "conftest.py", tmp_path)
    installed = tmp_path / "site-packages"
    install = [
        "pip",
        "install",
        "--no-deps",
        "--no-build-isolation",
        "--no-index",
        "--target",
        installed,
        ROOT,
    ]
    subprocess.run([sys.executable, "-m", *install], check=True, capture_output=True)
    monkeypatch.setenv("PYTHONPATH", str(installed), prepend=os.pathsep)
    bundled = ("--pyargs", "rlparity", "-m", "crossframework", "--rlparity-backends=numpy,numpy")
    result = pytester.runpytest_subprocess(*bundled, "-k", "golden or seed3", "-n", "2")
    result.assert_outcomes(passed=2)
    result.stdout.fnmatch_lines(["rlparity *, mujoco *", "report of this run: *"])
    result = pytester.runpytest_subprocess(
        *bundled, "-k", "actions", "--rlparity-backends=numpy,unruly:Jitters"
    )
    rerun(pytester, result).assert_outcomes(failed=1, deselected=TESTS - 1)
    result = pytester.runpytest_subprocess(*bundled, "-k", "curves", "--rlparity-set=tau=0.5")
    result.stdout.fnmatch_lines([f"*{installed}/rlparity/bundled/baselines/*is missing*--dir baselines*"])
