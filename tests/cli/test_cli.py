import json
import shlex
import sys
from importlib import metadata

import matplotlib.image
import pytest
from support import TOY

from rlparity.cli import commands

CHECK = ("check", "numpy", "numpy", "--config", TOY)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("check numpy pytorch", "unknown backend 'pytorch'; did you mean 'torch'?"),
        (
            "check numpy jax",
            "choose from numpy, torch, tensorflow, garage-tf, garage-torch, sb3, module:Class",
        ),
        ("check numpy port.py:Learner", "names the file port.py, which does not exist"),
        ("check numpy no_port:Learner --only env", "No module named 'no_port'"),
        ("check numpy unruly:Raise", "did you mean 'Raises'?"),
        ("check numpy numpy --set-b herk=0", "did you mean 'her_k'?"),
        ("check numpy numpy --set env_id=FetchReach-v3", "did you mean 'FetchReach-v4'?"),
        ("check numpy numpy --set env_id=Pendulum-v1", "is not goal-conditioned, so set her_k = 0"),
        ("check numpy numpy --config fetch-rech", "did you mean 'fetch-reach'?"),
        ("check numpy numpy --config gone.toml", "gone.toml: No such file"),
        ("check numpy numpy --only rolout", "did you mean 'rollout'?"),
        ("check numpy numpy --seeds 0", "not a whole number from 1"),
        ("train numpy --seeds 10001", "from 1 to 10,000"),
        ("train numpy --config ppo-reach --set cycles=1000001", "less than or equal to 1000000"),
        ("check numpy numpy --baselines gone", "rlparity baselines --dir gone"),
        ("check numpy numpy --out a-file/out", "cannot write to the folder a-file/out"),
        ("check numpy numpy --allow taus", "did you mean 'tau'?"),
        ("check numpy numpy --allow non-finite", "cannot be allowed"),
        ("check numpy numpy --python-b gone/python", "'gone/python' is not a program"),
        ("doctor port.py:Learner", "names the file port.py, which does not exist"),
        ("check numpy", "required: B"),
        ("train numpy --set tau=2", "less than or equal to 1"),
        ("train numpy --out a-file", "choose another with --out"),
        ("train numpy --set buffer_size=10", "raise buffer_size"),
        ("baselines --dir a-file", "choose another with --dir"),
        ("baselines numpy --seeds 1", "at least 2 seeds"),
    ],
)
def test_bad_input_gives_exit_2_and_one_message(rlparity, tmp_path, arguments, message):
    (tmp_path / "a-file").touch()
    finished = rlparity(*arguments.split(), "--json")
    assert finished.status == 2
    assert message in finished.json["error"]
    assert finished.err.count("rlparity: ") == 1
    assert "Traceback" not in finished.err


def test_a_missing_framework_says_what_to_install(rlparity, monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    finished = rlparity("check", "numpy", "torch")
    assert finished.status == 2
    assert "pip install torch" in finished.err


def test_a_bug_of_ours_is_not_mistaken_for_divergence(rlparity, monkeypatch):
    monkeypatch.setitem(commands.COMMANDS, "check", lambda arguments: 1 / 0)
    assert rlparity(*CHECK).status == 2


def test_a_wrong_shape_is_explained(rlparity):
    finished = rlparity("train", "unruly:FlatActions", "--config", TOY)
    assert finished.status == 2
    assert "act returned shape (2,); it should return (1, 2)" in finished.err


def test_a_learner_that_prints_and_scribbles_spoils_nothing(rlparity):
    finished = rlparity(
        "check", "numpy", "unruly:PrintsAndScribbles", "--config", TOY, "--only", "twin,rollout", "--json"
    )
    assert (finished.status, finished.json["verdict"]) == (0, "equivalent")
    assert finished.json["rungs"]["curves"] == {
        "status": "skipped",
        "findings": [],
        "notes": ["not selected"],
    }
    assert finished.json["versions"]["jax"] == metadata.version("jax")
    assert "twin:" in finished.err  # the progress bar


@pytest.mark.parametrize(
    ("arguments", "reason"),
    [
        (("--only", "curves", "--set", "eval_every=0"), "at least 2 evaluations"),
        (("--only", "curves", "--seeds", "2"), "too few seeds"),
    ],
)
def test_without_evidence_the_verdict_is_inconclusive(rlparity, arguments, reason):
    finished = rlparity(*CHECK, *arguments)
    assert finished.status == 3
    assert reason in finished.out


def test_diverging_curves_log_their_batches(rlparity, tmp_path):
    finished = rlparity(
        *CHECK,
        "--set-b",
        "actor_lr=0",
        "--set-b",
        "her_k=0",
        "--only",
        "curves",
        "--seeds",
        "6",
        "--out",
        "$x^$",
        "--json",
    )
    assert (finished.status, finished.json["verdict"]) == (1, "diverged")
    entries = finished.json["rungs"]["curves"]["reward_histograms"]
    wanted = [(side, seed, step) for side in "ab" for seed in range(6) for step in range(48, 577, 48)]
    assert [(entry["side"], entry["seed"], entry["step"]) for entry in entries] == wanted
    for entry in entries:
        assert (sum(entry["counts"]), len(entry["edges"])) == (40 * 64, len(entry["counts"]) + 1)
        assert entry["min"] <= entry["median"] <= entry["max"]
        assert entry["relabelled_share"] == (0 if entry["side"] == "b" else pytest.approx(0.8, abs=0.05))
    out = tmp_path / "$x^$"
    assert json.loads((out / "reward_histograms.json").read_text())["reward_histograms"] == entries
    assert json.loads((out / "result.json").read_text()) == finished.json
    assert matplotlib.image.imread(out / "curves.png").std() > 0.05


def test_users_text_stays_text_in_the_picture_and_the_command(rlparity, tmp_path):
    (tmp_path / "my $\\port^$.py").write_text("from unruly import NanActions")
    finished = rlparity(
        "check", "numpy", "my $\\port^$.py:NanActions", "--config", TOY, "--only", "curves", "--seeds", "1"
    )
    assert (finished.status, len(list(tmp_path.glob("rlparity-out/*/curves.png")))) == (1, 1)
    (command,) = (line.split("reproduce")[1] for line in finished.out.splitlines() if "reproduce" in line)
    assert rlparity(*shlex.split(command)[1:]).out == finished.out


def test_train_reports_and_stores_its_runs(rlparity, tmp_path):
    finished = rlparity("train", "numpy", "--config", TOY, "--seeds", "2", "--json")
    assert finished.status == 0
    assert [(run["seed"], run["env_steps"], run["updates"]) for run in finished.json["runs"]] == [
        (0, 576, 480),
        (1, 576, 480),
    ]
    assert {len(run[key]) for run in finished.json["runs"] for key in ("steps", "success_rate")} == {12}
    assert json.loads((tmp_path / "rlparity-out/numpy-point-reach.runs.json").read_text()) == finished.json


def test_train_fails_on_nan(rlparity):
    finished = rlparity("train", "unruly:NanActions", "--config", TOY)
    assert finished.status == 1
    assert "NaN or infinity in the actions" in finished.out


def test_without_garage_the_message_has_the_install_command(rlparity, monkeypatch):
    monkeypatch.setitem(sys.modules, "garage", None)
    finished = rlparity("check", "garage-tf", "garage-torch")
    assert finished.status == 2
    assert "pip install --no-deps garage==2021.3.0" in finished.err
