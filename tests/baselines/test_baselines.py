import json
import shlex
import shutil
from pathlib import Path

import pytest
from support import TOY

from rlparity.baselines import BaselinesFolder
from rlparity.baselines.formats import AcceptedDifference, ScriptRun
from rlparity.checks.accepted import accept
from rlparity.checks.comparison import Comparison, RungResult, make_sides
from rlparity.core.errors import RlparityError
from rlparity.core.files import write_atomically
from rlparity.core.findings import Finding
from rlparity.core.presets import resolve_config

BAND = "bands/point-reach/numpy.shared.json"
RECORD = ("baselines", "--config", TOY, "--seeds", "3", "--dir", "mine")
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
    script = folder.script_band("fixtures/scripts/her_torch.py --seed '{seed}'", "")
    assert (len(script.curves()), len(script.first_steps.actions)) == (20, 20)
    assert ScriptRun.model_validate_json((folder.path / "script-run.json").read_bytes()).steps[-1] == 576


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
    assert shlex.join(["rlparity", "baselines", "numpy", "--config", TOY, "--dir", "mine"]) in finished.err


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
    (mine / BAND).write_text(edited(format_version=2)((mine / BAND).read_text()))
    before, finished = contents(mine), rlparity(*RECORD, "numpy")
    assert (finished.status, contents(mine)) == (2, before)
    assert "upgrade rlparity" in finished.err


@pytest.mark.parametrize(
    ("backends", "refusal"),
    [
        (["unruly:NeverLearns"], "does not learn"),
        (["unruly:NanActions"], "NaN or infinity"),
        (["numpy", "unruly:HalvedActions"], "departs from the reference"),
    ],
)
@pytest.mark.nightly_except("does not learn")
def test_a_refusal_writes_nothing(rlparity, mine, backends, refusal):
    before, finished = contents(mine), rlparity(*RECORD, *backends, "--json")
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
