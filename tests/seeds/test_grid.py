"""Whole runs under the light probe. Most use a script that only pretends to learn, and so starts quickly."""

import signal
import subprocess
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from distributed import LocalCluster
from script_faults import command, edited

from rlparity.baselines import BaselinesFolder
from rlparity.baselines.formats import ScriptRun
from rlparity.execution.pool import Running
from rlparity.inspection.findings import Difference, Gap
from rlparity.seeds import curves
from rlparity.seeds.baselines import Held, stored_band
from rlparity.seeds.grid import Grid, Plan, Trained
from rlparity.seeds.survey import survey
from rlparity.tracing.command import parse_command
from rlparity.tracing.runner import Job, Light, Runner

PRETENDS = """import pathlib, sys, time, gymnasium as gym, numpy as np
seed = int(sys.argv[1])
rng = np.random.default_rng(seed)
class Guess(gym.Env):
    action_space = observation_space = gym.spaces.Box(-9, 9, ())
    def reset(self, seed=None, options=None):
        return 0.0, {}
    def step(self, action):
        return action, action, False, False, {"is_success": action > 0.5}
def sample():
    return {"reward": np.arange(8.0), "done": np.zeros(8)}
env, evaluation = gym.wrappers.TransformReward(Guess(), np.negative), Guess()
for episode in range(40):
    env.reset(), evaluation.reset(), evaluation.step(-9.0)
    for _ in range(2):
        env.step(episode / 39 + rng.normal(0, 0.01))
        sample()
assert not pathlib.Path("model.txt").exists()
pathlib.Path("model.txt").write_text("saved")
"""
TRAINING_LINE = 16


def plan_of(folder, more="", arguments="{seed}", side="a"):
    script = folder / "train.py"
    script.write_text(PRETENDS + more)
    light = Light(
        training_sites=[((str(script), TRAINING_LINE),)],
        time_limit=2,
        rewards=[(("__main__", "never_defined"), "reward"), (("__main__", "sample"), "the result[reward]")],
        trains_on_every_step=False,
        uses_jax=False,
        kernel_shapes=[],
    )
    return Plan(
        parse_command(side, f"{command(script)} {arguments}", folder), Job(0, 0, light=light), [str(script)]
    )


def train(folder, *plans, seeds=2, **running):
    with Grid(Running(**{"jobs": 1} | running), 600, folder / "runs", lambda label, state: None) as grid:
        return grid.train(plans, range(seeds))


def outcomes_of(*sides, earlier=()):
    return list(curves.outcomes(sides, curves.judge(sides), earlier))


def test_a_run_holds_the_environments_own_rewards_in_training_and_leaves_no_file(tmp_path):
    (trained,) = train(tmp_path, plan_of(tmp_path))
    assert (trained.unfinished, trained.repeats_one_run) == ({}, False)
    run = trained.runs[1]
    assert run.steps == list(range(2, 81, 2))
    assert run.returns == pytest.approx(np.linspace(0, 2, 40), abs=0.1)
    assert (run.successes[:18], run.successes[-18:]) == ([0] * 18, [1] * 18)
    assert {(interval.min, interval.mean, interval.max) for interval in run.intervals} == {(0, 3.5, 7)}
    assert not (tmp_path / "model.txt").exists()


def test_a_crashed_seed_and_a_nan_are_reported(tmp_path):
    more = "assert seed != 0\nif seed == 1: env.reset(), [env.step(np.nan) for _ in 'ab']"
    (trained,) = train(tmp_path, plan_of(tmp_path, more), seeds=3)
    gap, found, *_ = outcomes_of(trained, trained)
    assert "Seed 0 of a crashed at" in gap.reason
    assert (found.cause, found.side, found.subject) == ("non-finite", "a", "seed 1")
    assert [run.seed for run in trained.runs] == [2]


def test_a_command_without_a_seed_is_found_out_after_two_runs(tmp_path):
    sides = train(tmp_path, *(plan_of(tmp_path, arguments="7", side=side) for side in "ab"), seeds=16)
    (gap,) = outcomes_of(*sides)
    assert "{seed} is missing" in gap.reason
    assert len(list((tmp_path / "runs").iterdir())) == 2


def test_a_grid_that_is_killed_and_resumed_gives_the_runs_of_an_unbroken_one(tmp_path):
    waits = f"while seed == 2 and pathlib.Path({str(tmp_path / 'wait')!r}).exists(): time.sleep(0.1)"
    (tmp_path / "wait").touch()
    program = (
        f"from test_grid import *; f = Path({str(tmp_path)!r}); train(f, plan_of(f, {waits!r}), seeds=4)"
    )
    with subprocess.Popen([sys.executable, "-c", program], cwd=Path(__file__).parent) as killed:
        while len(list(tmp_path.glob("runs/*.json"))) < 2:
            assert killed.poll() is None
            time.sleep(0.1)
        killed.send_signal(signal.SIGKILL)
    (tmp_path / "wait").unlink()
    next(tmp_path.glob("runs/train-1-*")).write_text('{"format_version": 1, "see')
    (resumed,), (unbroken,) = (
        train(tmp_path, plan_of(tmp_path, waits), seeds=4, resume=on) for on in (True, False)
    )
    assert (resumed.runs, resumed.reused, unbroken.reused) == (unbroken.runs, 1, 0)
    assert train(tmp_path, plan_of(tmp_path, "# edited"), seeds=1, resume=True)[0].reused == 0


def test_a_survey_finds_the_modules_whose_edit_ends_a_resume_also_for_a_module(tmp_path):
    (tmp_path / "hyper.py").write_text("EPSILON = 0.2")
    edited("dqn_torch", tmp_path, ("EPSILON = 0.2", "from hyper import EPSILON"))
    with Runner(600, lambda label, state: None) as runner:
        plan = survey(runner, parse_command("a", f"{sys.executable} -m dqn_torch", tmp_path), 1000).plan
    assert plan.sources == [str(tmp_path / name) for name in ("dqn_torch.py", "hyper.py")]


def test_a_grid_that_starts_anew_discards_the_earlier_ones_runs_and_no_other_file(rlparity, tmp_path):
    train(tmp_path, plan_of(tmp_path), seeds=1)
    (mine := tmp_path / "runs" / "mine.json").write_text("{}")
    for flags, left in ((["--seeds", 2, "--resume"], 2), ([], 2), (["--seeds", 2], 1)):
        assert rlparity("diff", "python gone.py", "python gone.py", "--out", tmp_path, *flags).status == 2
        assert (len(list(mine.parent.iterdir())), mine.exists()) == (left, True)


@pytest.mark.nightly
def test_a_cluster_gives_the_runs_of_this_machine(tmp_path):
    plan = plan_of(tmp_path, "assert seed != 1")
    with LocalCluster(
        n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address="127.0.0.1:0"
    ) as cluster:
        assert train(tmp_path, plan, seeds=3, jobs=None, scheduler=cluster.scheduler_address) == train(
            tmp_path, plan, seeds=3
        )


def synthetic(side, top, seeds=range(16), unfinished=()):
    runs = []
    for seed in seeds:
        returns = np.linspace(0, top, 80) + np.random.default_rng([seed, ord(side)]).normal(0, 1, 80)
        fields = {"steps": range(10, 801, 10), "returns": returns, "successes": None, "intervals": []}
        runs.append(ScriptRun(format_version=1, command="", seed=seed, digest=str(seed), **fields))
    return Trained(parse_command(side, command("dqn_torch", "--seed", "{seed}")), runs, dict(unfinished), 0)


def test_only_whole_and_equivalent_grids_leave_no_gap():
    def of_kind(kind, *sides, **options):
        return [one for one in outcomes_of(*sides, **options) if isinstance(one, kind)]

    assert of_kind((Gap, Difference), synthetic("a", 100), synthetic("b", 100)) == []
    assert "too few seeds" in of_kind(Gap, synthetic("a", 100, range(8)), synthetic("b", 100))[0].reason
    earlier = [Difference(stage="loss", subject="the loss", cause="discount", explanation="", where=((), ()))]
    (found,) = of_kind(Difference, synthetic("a", 100), synthetic("b", 50), earlier=earlier)
    assert (found.stage, found.cause) == ("curves", None)
    assert "The likely reason is discount" in found.message


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--resume"], "add --seeds"),
        (["--seeds", "2", "--keep-weights"], "compares no training"),
        (["--seeds", "2", "--scheduler", ""], "no Dask scheduler answers"),
        (["--baselines", "."], "record it with: rlparity baselines"),
    ],
)
def test_bad_options_are_refused_before_any_run(rlparity, arguments, message):
    finished = rlparity("diff", command("dqn_torch"), command("dqn_torch"), *arguments)
    assert finished.status == 2
    assert message in finished.err


# The script, its edits, and the smallest and largest reward that its batches can hold.
WAYS_TO_HOLD_REWARDS = {
    "returned": ("dqn_torch", [], (1, 1)),
    "in-the-main-loop": (
        "td3_torch",
        [
            ("buffer.sample(BATCH_SIZE)]", "(array[rows] for array in buffer.arrays)]"),
            (
                "        batch = [",
                "        rows = np.random.randint(buffer.added, size=BATCH_SIZE)\n        batch = [",
            ),
            ("def update_critics", "@(lambda function: lambda *batch: function(*batch))\ndef update_critics"),
        ],
        (-17, 0),
    ),
    "keras": ("dqn_keras", [], (1, 1)),
    "jax": ("dqn_jax", [], (1, 1)),
}


@pytest.mark.parametrize(
    "way",
    [
        name if name == "returned" else pytest.param(name, marks=pytest.mark.nightly)
        for name in WAYS_TO_HOLD_REWARDS
    ],
)
def test_a_survey_finds_the_rewards_and_the_probe_a_nan_that_no_action_shows(tmp_path, way):
    name, edits, (low, high) = WAYS_TO_HOLD_REWARDS[way]
    spoilt = (
        "buffer.add(state, action, reward,",
        "buffer.add(state, action, np.nan if args.seed else reward,",
    )
    script = edited(name, tmp_path, spoilt, *edits)
    with Runner(600, lambda label, state: None) as runner:
        text = command(script, "--steps", 600, "--seed", "{seed}")
        (trained,) = train(tmp_path, survey(runner, parse_command("a", text), 1000).plan)
    (run,) = trained.runs
    assert len(run.intervals) > 3
    assert all(low <= interval.min <= interval.max <= high for interval in run.intervals)
    assert trained.unfinished[1].reason == "non-finite"


@pytest.mark.parametrize("framework", ["torch", "keras", "jax"])
def test_a_bundled_band_fails_a_script_that_never_learns_and_says_if_it_cannot(framework):
    script = parse_command("a", command(f"her_{framework}", "--seed", "{seed}"))
    folder = BaselinesFolder.open(None, required=True)
    band = stored_band(script, folder)
    trace = SimpleNamespace(ending=SimpleNamespace(versions=band.versions | {"numpy": "9"}))
    surveyed = SimpleNamespace(
        side=SimpleNamespace(side="a", trace=trace, run=SimpleNamespace(command=script))
    )

    def held(stored, curves):
        fields = {"format_version": 1, "command": "", "steps": band.steps, "intervals": []}
        runs = [
            ScriptRun(seed=seed, digest=str(seed), returns=curve, successes=curve, **fields)
            for seed, curve in enumerate(curves)
        ]
        return Held(surveyed, stored, folder).curves(Trained(script, runs, {}, 0))[1]

    assert held(band, band.values[:16]) == []
    (found,) = held(band, np.zeros((8, len(band.steps))))
    assert "is below its stored band" in found.message
    assert f"numpy from {band.versions['numpy']} to 9" in found.message
    few = band.model_copy(update={"seeds": band.seeds[:2], "values": band.values[:2]})
    (gap,) = held(few, np.zeros((8, len(band.steps))))
    assert "with 2 stored runs and 8 new ones" in gap.reason.lower()


def point_reach(folder, *edits):
    folder.mkdir(exist_ok=True)
    actions = "lambda action: np.float32(2 * action + 2), gym.spaces.Box(-1, 1, (2,))"
    made = f'gym.wrappers.TransformAction(gym.make("tasks:PointReach-v0"), {actions})'
    script = edited("her_torch", folder, ('gym.make("FetchReach-v4")', made), *edits)
    return command(script, "--cycles", 24, "--width", 32, "--seed", "{seed}")


@pytest.mark.nightly
def test_a_baseline_holds_a_script_and_says_what_moved(rlparity, tmp_path):
    text, held = point_reach(tmp_path), ("--baselines", "baselines", "--json")
    assert rlparity("baselines", text, "--seeds", 12).status == 0
    assert rlparity("diff", text, text, *held).status == 0

    point_reach(
        tmp_path,
        ("LEARNING_RATE = 1e-3", "LEARNING_RATE = 1e-6"),
        (
            "buffer = Hind",
            "env = gym.wrappers.TransformAction(env, lambda action: 0.9 * action, None)\nbuffer = Hind",
        ),
    )
    finished = rlparity("diff", text, text, *held, "--seeds", 3)
    found = {one["stage"]: one for one in finished.json["findings"] if one["side"] == "a"}
    assert (finished.status, [*found]) == (1, ["environment", "optimiser", "curves"])
    assert found["environment"]["cause"] == "environment"
    assert "actor learning rate was 0.001 and is now 1e-06" in found["optimiser"]["message"]
    assert "is below its stored band" in found["curves"]["message"]
    assert finished.json["curves"]["reward_histograms"]
    assert rlparity("baselines", text, "--seeds", 2).status == 1  # it no longer learns
