"""The suites as users run them, and what they read."""

import os
import shutil
import subprocess
import sys

import pytest
from support import ROOT, TOY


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


@pytest.mark.nightly
def test_the_suites_pass_and_give_the_same_records_under_xdist(suites, pytester):
    alone = suites("--rlparity-out=alone", "--rlparity-seeds=16", "--rlparity-jobs=1")
    alone.assert_outcomes(passed=7)
    alone.stdout.fnmatch_lines(["rlparity *, torch *, tensorflow *, mujoco *"])
    suites("--rlparity-out=shared", "--rlparity-seeds=16", "-n", "2").assert_outcomes(passed=7)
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
            "*twin*[[]torch-numpy-fetch-reach[]]",
            "*[[]tensorflow-torch-point-reach-20-seeds[]]",
            "48 tests collected*",
        ]
    )


def test_garage_and_ppo_are_in_the_default_selection_but_not_their_grids(pytester):
    collected = pytester.runpytest_subprocess(ROOT / "suites", "--collect-only", "-q", "-k", "garage or ppo")
    collected.stdout.fnmatch_lines(
        [
            "*twin*[[]tensorflow-torch-ppo-cartpoles[]]",
            "*twin*[[]garage-tf-garage-torch-fetch-reach-plain[]]",
            "24/32 tests collected*",
        ]
    )


def test_a_divergence_shows_its_histograms(suites, pytester):
    result = suites("-k", "curves", "--rlparity-set-b", "actor_lr=0")
    result.assert_outcomes(failed=1, deselected=6)
    result.stdout.fnmatch_lines(
        [
            "FAILED curves: the curves of a (numpy) and b (numpy, actor_lr=0) diverge*",
            "FAILED curves: b (numpy, actor_lr=0) is below its stored band*",
            "*side*step*histogram*mean*median*min*max*negative*relabelled*critic mean*saturated",
            "* b * 576 *",
            "*reproduce  rlparity check numpy numpy * --set-b actor_lr=0 * --only curves",
            "wrote *curves.png",
        ]
    )
    assert len(list(pytester.path.glob("rlparity-out/*/curves/curves.png"))) == 1


@pytest.mark.nightly
def test_two_sides_that_agree_but_fall_short_of_solving_the_environment_fail(suites, pytester):
    pytester.makepyfile(
        out_of_reach="def pytest_itemcollected(item): item.module.SOLVED['point-reach'] = 'mean_return', 0"
    )
    result = suites("-p", "out_of_reach", "-k", "curves", "--rlparity-seeds=16")
    result.assert_outcomes(failed=1, deselected=6)
    result.stdout.fnmatch_lines(["*a (numpy) does not solve the environment"])


def test_inconclusive_fails_with_the_seeds_needed(suites):
    result = suites("-k", "curves", "--rlparity-seeds=3")
    result.assert_outcomes(failed=1, deselected=6)
    result.stdout.fnmatch_lines(["INCONCLUSIVE curves: too few seeds*seeds a side are needed"])


def test_a_missing_baseline_fails(suites, pytester):
    result = suites("-k", "golden or curves", f"--rlparity-baselines={pytester.mkdir('empty')}")
    result.assert_outcomes(failed=2, deselected=5)
    result.stdout.fnmatch_lines(
        [
            "*is missing; refresh it with: rlparity baselines --only env*",
            "*rlparity baselines numpy --config*",
        ]
    )


def test_a_missing_backend_fails_and_never_skips(suites, pytester):
    pytester.makepyfile(without_torch="import scipy.stats, sys; sys.modules['torch'] = None")
    result = suites("-p", "without_torch", "--rlparity-backends=numpy,torch")
    result.assert_outcomes(failed=7)
    result.stdout.fnmatch_lines(["*not installed; run: pip install torch"])


def test_a_bad_option_gives_exit_2_and_one_message(suites):
    result = suites("--rlparity-set", "herk=0")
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
    result = pytester.runpytest_subprocess(*bundled, "-k", "golden or rollout")
    result.assert_outcomes(passed=2, deselected=5)
    result.stdout.fnmatch_lines(["rlparity *, mujoco *"])
    result = pytester.runpytest_subprocess(*bundled, "-k", "curves", "--rlparity-set=tau=0.5")
    result.stdout.fnmatch_lines([f"*{installed}/rlparity/bundled/baselines/*is missing*--dir baselines*"])
