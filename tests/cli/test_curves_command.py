"""`rlparity curves`: the verdict on folders of finished runs."""

import shlex
import shutil

import numpy as np
import pytest
from support import STEPS, TOY, learning_curves


@pytest.fixture
def write(tmp_path):
    """Writes a folder with a run in each subfolder, as libraries do."""
    rng = np.random.default_rng(0)

    def run(folder, count=16, header="TotalEnvSteps,SuccessRate,Time", steps=STEPS, **shape):
        for seed, curve in enumerate(learning_curves(rng, count, **shape)):
            path = tmp_path / folder / str(seed) / "progress.csv"
            path.parent.mkdir(parents=True)
            rows = np.column_stack([steps, curve.values, rng.random(len(steps))])
            np.savetxt(path, rows, "%.10g", ",", header=header, comments="")
        return tmp_path / folder

    return run


@pytest.fixture
def curves(rlparity):
    return lambda *options, a=("a",): rlparity("curves", "--a", *a, "--b", "b", "--json", *options)


def notes(finished):
    return "\n".join(finished.json["rungs"]["curves"]["notes"])


def test_equal_groups_are_equivalent(write, curves, tmp_path):
    write("a"), write("b")
    finished = curves()
    assert (finished.status, finished.json["verdict"]) == (0, "equivalent")
    assert "a: 16 runs of SuccessRate over TotalEnvSteps (garage_progress)" in notes(finished)
    assert finished.json["a"]["interquartile_mean"] == {"value": 1, "low": 1, "high": 1}
    assert finished.json["probability_of_improvement"] == 0.5
    assert sorted(path.name for path in tmp_path.glob("rlparity-out/curves/*")) == [
        "curves.png",
        "report.html",
        "result.json",
    ]


def test_a_worse_group_diverges_and_its_command_repeats_that(write, rlparity):
    write("a", 8), write("b's runs", 8, top=0.5)
    finished = rlparity("curves", "--a", "a", "--b", "b's runs", "--margin", "20%")
    assert finished.status == 1
    assert "the probability that b improves on a is 0.00" in finished.out
    assert (
        rlparity(*shlex.split(finished.out.split("reproduce  rlparity ")[1].splitlines()[0])).out
        == finished.out
    )
    assert rlparity("curves", "--a", "a", "--b", "b's runs", "--margin", "0.9").status == 3


def test_each_run_and_the_margin_are_shown(write, rlparity, tmp_path):
    write("a", 2), write("b", 2)
    (tmp_path / "a" / "<b>007.csv").write_text("step,success\n300,0\n600,0.5\n")
    finished = rlparity("curves", "--a", *tmp_path.glob("a/*"), "--b", "b")
    rows = [line.removeprefix(f"  {tmp_path}/").split() for line in finished.out.splitlines()]
    assert ["b/1/progress.csv", "12", "3,600", "1"] in rows
    assert ["a/<b>007.csv", "2", "600", "0.5", "left", "out"] in rows
    assert "the margin is 0.1, unless --margin sets another; the mean final value is 1 for a" in finished.out
    assert "a/&lt;b&gt;007.csv" in (tmp_path / "rlparity-out/curves/report.html").read_text()


def test_one_table_may_hold_both_sides(rlparity, tmp_path):
    rows = [
        f"{agent},{step},{top * step + seed}\n"
        for agent, top in (("DQN (JAX)", 10), ("C51", 20))
        for seed in range(6)
        for step in range(9)
    ]
    (tmp_path / "all.csv").write_text("".join(["agent,step,return\n", *rows]))
    options = ("--where-a", "agent=DQN (JAX)", "--where-b", "agent=C51", "--step-range", ":7")
    finished = rlparity("curves", "--a", "all.csv", "--b", "all.csv", *options)
    again = shlex.split(finished.out.split("reproduce  rlparity ")[1].splitlines()[0])
    document = rlparity(*again, "--json").json
    assert (finished.status, document["verdict"]) == (1, "diverged")
    assert [run["last_step"] for run in document["b"]["runs"]] == [7] * 6


def test_too_few_seeds_are_inconclusive(write, curves):
    write("a", 3), write("b", 3)
    finished = curves()
    assert (finished.status, finished.json["seeds_needed"]) == (3, 16)
    assert "too few seeds (3 a side)" in notes(finished)


@pytest.mark.parametrize(
    ("change", "note"),
    [
        (lambda rows: [*rows[:-1], "3600,nan,1"], "ends in NaN or infinity, from step 3,600"),
        (lambda rows: rows[:7], "ended early, at step 1,800 of 3,600"),
        (lambda rows: [], "holds no numbers, so a run is missing"),
        (lambda rows: [*rows[:-3], "3000,0,1", "3300,0,1", "3600,0,1"], "collapsed at step 3,000"),
    ],
)
def test_one_bad_run_is_named_and_blocks_equivalence(write, curves, change, note):
    write("b")
    path = write("a", 17) / "5" / "progress.csv"
    path.write_text("".join(f"{row}\n" for row in change(path.read_text().splitlines())))
    finished = curves()
    assert finished.status == 3
    assert any("a/5/progress.csv" in line and note in line for line in notes(finished).splitlines())


def test_a_run_given_twice_counts_once(write, curves):
    write("b", 5)
    shutil.copytree(write("a", 5) / "0", "a/copy")
    finished = curves(a=("a", "a/1/progress.csv"))
    assert (len(finished.json["a"]["runs"]), notes(finished).count("is given twice")) == (5, 2)


def test_a_run_on_both_sides_blocks_equivalence(write, curves):
    write("b")
    finished = curves(a=("b",))
    assert (finished.status, "is on both sides" in notes(finished)) == (3, True)


def test_a_runs_other_logs_are_no_more_seeds(write, curves):
    write("b", 5)
    (write("a", 5) / "0" / "monitor.csv").write_text("#{}\nr,l,t\n1,50,1\n2,50,2\n")
    finished = curves()
    assert len(finished.json["a"]["runs"]) == 5
    assert "the progress files are read, and not its 1 Monitor files" in notes(finished)


def test_a_mean_over_seeds_is_no_seed(write, curves, tmp_path):
    write("b", 5)
    (tmp_path / "a").write_text(
        "Step,ours - success,ours - success__MIN,ours - success__MAX\n1,0.5,0,1\n2,1,1,1\n"
    )
    finished = curves()
    assert (finished.status, finished.json["a"]["runs"]) == (3, [])
    assert "already a mean over seeds" in notes(finished)


def test_epochs_need_a_scale_to_meet_steps(write, curves):
    write("a"), write("b", header="Epoch,SuccessRate,Time", steps=STEPS / 300)
    assert "--step-scale-b" in curves().json["error"]
    assert curves("--step-scale-b", 300).status == 0


def test_other_grids_are_compared_on_their_common_range(write, curves):
    write("a", 5), write("b", 5, steps=STEPS + 100)
    assert "compared on the steps that all runs cover, 600 to 3,600" in notes(curves())


def test_a_success_rate_is_not_compared_with_a_return(write, curves):
    write("a", 2), write("b", 2, header="TotalEnvSteps,AverageReturn,Time")
    assert "choose one measure with --metric" in curves().json["error"]


@pytest.mark.parametrize(
    ("success", "causes"),
    [
        (lambda step: 0.1, ["return-without-success"] * 2),
        (lambda step: step / 8, []),
        (lambda step: step / 100, []),
    ],
)
def test_a_return_that_rises_without_success(curves, tmp_path, success, causes):
    rng = np.random.default_rng(0)
    for side in "ab":
        rows = [
            f"{seed},{step},{success(step)},{10 * step + rng.random()}\n"
            for seed in range(4)
            for step in range(8)
        ]
        (tmp_path / side).write_text("".join(["seed,step,success_rate,return\n", *rows]))
    assert [found["cause"] for found in curves().json["rungs"]["curves"]["findings"]] == causes


@pytest.mark.nightly
def test_the_rungs_own_runs_give_its_verdict_again(rlparity):
    checked = rlparity(
        "check",
        "numpy",
        "numpy",
        "--config",
        TOY,
        "--set-b",
        "actor_lr=0",
        "--seeds",
        6,
        "--only",
        "curves",
        "--out",
        ".",
        "--json",
    )
    logged = rlparity("curves", "--a", "a.runs.json", "--b", "b.runs.json", "--json")
    reasons = [
        run.json["rungs"]["curves"]["findings"][0]["message"].split("diverge: ")[1]
        for run in (checked, logged)
    ]
    assert (logged.status, reasons[0]) == (1, reasons[1])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (("--a", "gone"), "cannot read gone"),
        (("--a", "none"), "holds no log"),
        (("--a", "b", "--margin", "wide"), "--margin wide"),
    ],
)
def test_bad_input_gives_exit_2(write, rlparity, tmp_path, options, message):
    write("b", 2), (tmp_path / "none").mkdir()
    finished = rlparity("curves", "--b", "b", *options)
    assert (finished.status, message in finished.err) == (2, True)
