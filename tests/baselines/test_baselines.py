import dataclasses
import json
import shlex
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from support import FIXTURES, ROOT, TOY, learning_curves

from rlparity.baselines import BaselinesFolder
from rlparity.baselines.formats import AcceptedDifference, BandCurves, ScriptRun
from rlparity.baselines.recording import Terms, band_change, band_fields
from rlparity.checks.accepted import accept, read_accepted
from rlparity.checks.comparison import Comparison, RungResult, make_sides
from rlparity.core.errors import RlparityError
from rlparity.core.files import write_atomically
from rlparity.core.findings import Finding
from rlparity.core.identity import Identity
from rlparity.core.presets import resolve_config
from rlparity.curves.equivalence import Margin

BAND = "bands/point-reach/numpy.shared.json"
RECORD = ("baselines", "--config", TOY, "--seeds", "3", "--dir", "mine")
HER_TORCH = Identity(
    name="her_torch", code=("fixtures/scripts/her_torch.py",), arguments=("--seed", "{seed}")
)
KNOWN = {
    "backends": ["numpy", "unruly:HalvedActions"],
    "config": "point-reach",
    "side": "unruly:HalvedActions",
    "reason": "on purpose",
}


@pytest.fixture
def mine(toy_baselines, tmp_path):
    return shutil.copytree(toy_baselines, tmp_path / "mine")


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def edited(**changes):
    return lambda text: json.dumps(json.loads(text) | changes)


@pytest.mark.parametrize("backend", ["tensorflow", "torch", "numpy"])
def test_the_bundled_bands_have_20_seeds_that_no_check_uses(backend):
    band = BaselinesFolder.open(None).band(backend, resolve_config())
    assert len(set(band.seeds)) == 20
    assert min(band.seeds) > 10_000
    assert {"python", "mujoco", backend} <= band.versions.keys()


def test_files_of_format_1_still_open():
    folder, config = BaselinesFolder(Path(__file__).with_name("format-1"), required=True), resolve_config(TOY)
    assert len(folder.band("numpy", config).curves()) == 3
    assert len(folder.golden(config.config.env_id).behaviours[0].rewards) == 12
    assert [difference.cause for difference in folder.accepted_differences()] == ["action-scale"]
    script = folder.script_band(HER_TORCH, "")
    assert (len(script.curves()), len(script.first_steps.actions)) == (20, 20)
    assert ScriptRun.model_validate_json((folder.path / "script-run.json").read_bytes()).steps[-1] == 576


def test_accepted_differences_of_format_2_still_open():
    entries = read_accepted(BaselinesFolder(Path(__file__).with_name("format-2")))
    assert [(entry.cause, entry.place) for entry in entries[-2:]] == [
        ("adam-epsilon-placement", None),
        (None, "the curves, with garage-tf lower"),
    ]


def test_baselines_of_format_1_are_found_for_a_subfolder_variables_and_another_key(tmp_path):
    old = shutil.copytree(Path(__file__).with_name("format-1"), tmp_path / "old")
    band, (script,) = (old / BAND).read_text(), old.glob("scripts/*")
    (old / BAND).with_name("ports_a.py_L.shared.json").write_text(edited(backend="ports/a.py:L")(band))
    script.write_text(edited(command=f"{HER_TORCH} --api-key first")(script.read_text()))
    folder, arguments = BaselinesFolder(old), (*HER_TORCH.arguments, "--api-key", "second")
    assert folder.band("ports/a.py:L", resolve_config(TOY))
    assert folder.band("ports/a/py:L", resolve_config(TOY)) is None
    assert folder.script_band(dataclasses.replace(HER_TORCH, variables=("A=1",), arguments=arguments), "")
    assert folder.script_band(dataclasses.replace(HER_TORCH, arguments=()), "") is None


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"rung": "rolout"}, "did you mean 'rollout'?"),
        ({"cause": "action-scales"}, "did you mean 'action-scale'?"),
        ({"cause": "gae-lambda", "config": "fetch-reach"}, "unknown cause 'gae-lambda'"),
        ({"cause": "non-finite"}, "cannot be allowed"),
        ({"side": "b"}, "unknown side 'b'"),
        ({"backends": ["nmupy", KNOWN["side"]]}, "did you mean 'numpy'?"),
        ({"config": "configs/point-reach.toml"}, "write 'point-reach'"),
    ],
)
def test_an_accepted_difference_that_can_match_nothing_is_an_error(tmp_path, change, message):
    entry = KNOWN | {"rung": "rollout", "cause": "action-scale"} | change
    (folder := BaselinesFolder(tmp_path)).accepted_path.write_text(
        json.dumps({"format_version": 2, "differences": [entry]})
    )
    with pytest.raises(RlparityError, match=r"entry 1 of .* can match nothing") as error:
        read_accepted(folder)
    assert message in str(error.value)


def test_a_better_band_is_replaced_only_with_the_flag_that_says_so(rlparity, mine):
    band = json.loads((mine / BAND).read_text())
    (mine / BAND).write_text(json.dumps(band | {"values": [[0.0] + [1.0] * 11] * 8, "margin": 0.2}))
    before, refused = contents(mine), rlparity(*RECORD, "numpy", "--only", "curves")
    assert (refused.status, contents(mine)) == (1, before)
    assert "is below its stored band" in refused.out
    assert "--accept-worse" in refused.out
    assert rlparity(*RECORD, "numpy", "--only", "curves", "--accept-worse").status == 0
    assert [path for path, content in contents(mine).items() if before[path] != content] == [mine / BAND]
    assert json.loads((mine / BAND).read_text())["margin"] == 0.2


def test_recording_says_if_a_band_is_too_wide_unless_the_margin_is_as_wide():
    def notes(margin):
        runs = learning_curves(np.random.default_rng(0), 20, top=np.linspace(0.4, 1, 20)[:, None])
        fields = band_fields("noisy", runs, "success_rate", Terms(seeds=20, margin=margin), None)
        return band_change("noisy", Path(), BandCurves(format_version=2, versions={}, **fields), None).notes

    assert "will be inconclusive" in notes(None)[0]
    assert notes(Margin(0.3)) == []


def test_check_reads_what_baselines_wrote_and_only_the_users_word_adds_a_behaviour(rlparity, tmp_path):
    source = (FIXTURES / "tasks.py").read_text()
    (tmp_path / "own.py").write_text(source + "make = lambda render_mode: gymnasium.make('PointReach-v0')")
    own = ("--set", "env_id=own.py:make")
    assert rlparity("baselines", "--only", "env", *own).status == 0
    assert "golden rollout: repeats" in rlparity("env", "own.py:make").out
    (tmp_path / "own.py").write_text(
        (tmp_path / "own.py").read_text().replace("0.1 * (action", "0.2 * (action")
    )
    assert "repeats no golden rollout" in rlparity("env", "own.py:make").out
    before, refused = contents(tmp_path / "baselines"), rlparity("baselines", "numpy", *own)
    assert (refused.status, "is a new behaviour" in refused.out) == (1, True)
    assert contents(tmp_path / "baselines") == before


def test_a_baseline_that_the_users_folder_lacks_is_inconclusive_unless_it_is_skipped(rlparity, tmp_path):
    (tmp_path / "empty").mkdir()
    check = ("check", "numpy", "numpy", "--config", TOY, "--only", "env", "--baselines", "empty")
    finished = rlparity(*check)
    assert (finished.status, "record it with: rlparity baselines --only env" in finished.out) == (3, True)
    assert "--skip golden" in finished.out
    assert rlparity(*check, "--skip", "golden").status == 0


@pytest.mark.parametrize(("arguments", "commands"), [("--dir X", 7), ("--dir=X", 7), ("torch --dir X", 1)])
def test_make_baselines_writes_only_to_the_folder_that_it_is_given(arguments, commands):
    make = ["make", "--dry-run", "--old-file=.venv/ready", "baselines", f"ARGS={arguments}"]
    lines = subprocess.check_output(make, cwd=ROOT, text=True).splitlines()
    assert [arguments in line for line in lines if "rlparity baselines" in line] == [True] * commands


@pytest.mark.parametrize(
    ("spoil", "problem"),
    [
        (lambda text: text[:200], "is damaged (not JSON"),
        (lambda text: "[]", "is damaged"),
        (lambda text: text.replace("1.0]", "NaN]"), "finite number"),
        (edited(values=[[0.0]]), "a row for each seed"),
        (edited(backend="torch"), "backend: torch"),
        (lambda text: text.replace('"tau": 0.1', '"tau": 0.2'), "tau: 0.2 against 0.1"),
    ],
)
def test_an_unusable_band_fails_with_the_command_that_refreshes_it(rlparity, mine, spoil, problem):
    (mine / BAND).write_text(spoil((mine / BAND).read_text()))
    finished = rlparity("check", "numpy", "numpy", "--config", TOY, "--baselines", "mine")
    assert finished.status == 2
    assert problem in finished.err
    assert (
        shlex.join(["rlparity", "baselines", "numpy", "--config", TOY, "--only", "curves", "--dir", "mine"])
        in finished.err
    )


def test_package_versions_never_void_a_band(mine):
    (mine / BAND).write_text(edited(versions={"numpy": "1.0"})((mine / BAND).read_text()))
    assert BaselinesFolder(mine).band("numpy", resolve_config(TOY)).versions == {"numpy": "1.0"}


def test_refreshing_prints_old_against_new_and_keeps_a_damaged_file(rlparity, mine):
    (golden,) = mine.glob("golden/*")
    golden.write_text("{")
    finished = rlparity(*RECORD, "numpy")
    assert finished.status == 0
    assert "old  success_rate of 8 seeds: " in finished.out
    assert "new  success_rate of 3 seeds: " in finished.out
    assert golden.with_suffix(".unusable").read_text() == "{"


def test_a_newer_format_is_not_overwritten(rlparity, mine):
    (mine / BAND).write_text(edited(format_version=3)((mine / BAND).read_text()))
    before, finished = contents(mine), rlparity(*RECORD, "numpy")
    assert (finished.status, contents(mine)) == (2, before)
    assert "upgrade rlparity" in finished.err


@pytest.mark.parametrize(
    ("backends", "refusal"),
    [
        (["numpy", "--set", "actor_lr=0"], "does not learn"),
        (["unruly:SlowActor"], "add this to accepted-differences.json"),
        (["unruly:NanActions"], "NaN or infinity"),
        (["numpy", "unruly:HalvedActions"], "departs from the reference"),
    ],
)
@pytest.mark.nightly_except("does not learn", "add this")
def test_a_refusal_writes_nothing(rlparity, mine, backends, refusal):
    before, finished = contents(mine), rlparity(*RECORD[:1], *backends, *RECORD[1:], "--json")
    assert (finished.status, finished.json["written"], contents(mine)) == (1, [], before)
    assert refusal in finished.json["refusals"][0]


@pytest.mark.nightly
def test_an_accepted_difference_lets_both_be_recorded(rlparity, mine):
    differences = [
        KNOWN | {"rung": "rollout", "cause": "action-scale"},
        KNOWN | {"rung": "twin", "cause": None},
    ]
    (mine / "accepted-differences.json").write_text(
        json.dumps({"format_version": 1, "differences": differences})
    )
    assert rlparity(*RECORD, *KNOWN["backends"]).status == 0
    assert len(list(mine.glob("bands/point-reach/*.json"))) == 2


@pytest.mark.parametrize(
    ("findings", "cause", "status", "note"),
    [
        ([Finding("b", None, "off")], None, "passed", "accepted (on purpose): off"),
        ([Finding("a", None, "off")], None, "failed", "did not occur"),
        ([Finding("b", "collapse", "off")], None, "failed", "did not occur"),
        ([Finding("b", None, "below its band", against_baseline=True)], None, "failed", "did not occur"),
        ([Finding("b", "non-finite", "NaN")], "non-finite", "failed", "did not occur"),
    ],
)
def test_an_accepted_difference_covers_only_itself(findings, cause, status, note):
    shared = resolve_config(TOY)
    comparison = Comparison(shared, make_sides(shared, KNOWN["backends"]))
    result = accept(
        RungResult("failed", findings),
        "curves",
        comparison,
        [AcceptedDifference(**KNOWN, rung="curves", cause=cause)],
    )
    assert result.status == status
    assert note in result.notes[0]


def test_a_failed_write_leaves_the_old_file_and_no_other(tmp_path, monkeypatch):
    def fill_the_disk(path, content):
        path.write_text("half")
        raise OSError(28, "No space left on device")

    (tmp_path / "band.json").write_text("old")
    monkeypatch.setattr(Path, "write_bytes", fill_the_disk)
    with pytest.raises(RlparityError, match="No space left"):
        write_atomically(tmp_path / "band.json", b"new")
    assert contents(tmp_path) == {tmp_path / "band.json": b"old"}
