"""A learner that breaks the contract gets a message that says where, from `check` and from `doctor`."""

import re
import sys
import sysconfig
import venv

import pytest
from support import FIXTURES, ROOT, TOY

IN_UPDATE = rf"\n  at {re.escape(str(FIXTURES / 'unruly.py'))}:\d+ in update"


@pytest.mark.parametrize(
    ("learner", "message"),
    [
        ("Raises", f"update raised ValueError: shapes do not align{IN_UPDATE}"),
        ("Exits", f"update raised SystemExit: 0{IN_UPDATE}"),
        ("ExitsAtOnce", "the worker exited with status 0 during update"),
        ("Dies", "the worker was ended by signal 9 during update; its last output:(\n.*)*out of memory"),
        ("Sleeps", f"update did not return within 5 s; .* raise --timeout{IN_UPDATE}"),
        ("Spins", f"update did not return within 5 s; .*{IN_UPDATE}"),
        ("LosesATensor", "get_weights returned other names or shapes after update 1"),
    ],
)
@pytest.mark.usefixtures("own_workers")
@pytest.mark.nightly_except("Raises", "Dies", "Sleeps", "LosesATensor")
def test_a_crash_gives_exit_2_and_keeps_the_finished_rungs(rlparity, tmp_path, learner, message):
    options = ("--config", TOY, "--only", "structure,update,twin", "--timeout", 5, "--json")
    finished = rlparity("check", "numpy", f"unruly:{learner}", *options)
    assert (finished.status, finished.json["verdict"]) == (2, None)
    assert [name for name, rung in finished.json["rungs"].items() if rung["status"] != "skipped"] == [
        "structure"
    ]
    assert re.match(rf"unruly:{learner} \(update, seed 0\): {message}", finished.json["error"])
    assert finished.json["error"] in finished.err
    assert "Traceback" not in finished.err
    assert "A backend crashed" in next(tmp_path.glob("rlparity-out/*/report.html")).read_text()


def test_an_import_that_hangs_is_ended(rlparity, tmp_path):
    (tmp_path / "port.py").write_text("import time\ntime.sleep(600)")
    finished = rlparity("doctor", "port.py:Learner", "--timeout", 1)
    assert finished.status == 2
    assert (
        f"the import did not return within 3 s; if it only needs longer, raise --timeout\n  at {tmp_path}"
        in finished.err
    )


def test_nan_is_a_finding_with_its_update_and_tensor(rlparity):
    finished = rlparity("check", "numpy", "unruly:NanWeights", "--config", TOY, "--only", "update", "--json")
    (finding,) = finished.json["rungs"]["update"]["findings"]
    assert (finished.status, finding["side"], finding["cause"]) == (1, "b", "non-finite")
    assert "actor/1/bias after update 1" in finding["message"]


@pytest.mark.parametrize(
    ("learner", "status", "subject", "advice"),
    [
        ("Unfinished", 2, "the class", "add get_weights and set_weights and update"),
        ("Transposed", 2, "get_weights", "transpose it"),
        ("OwnNames", 2, "get_weights", "names such as critic/0/kernel"),
        ("Unseeded", 2, "spec.seed", "draw them from spec.seed"),
        ("KeepsItsTargets", 2, "set_weights", "other values for target_actor/0/kernel"),
        ("AlwaysFloat32", 2, "set_weights in float64", 'declare dtypes = ("float32",)'),
        ("FlatActions", 2, "act", "it should return (1, 2)"),
        ("Jitters", 2, "act", "leave exploration noise"),
        ("StalePolicy", 2, "act", "should use what set_weights sets"),
        ("NanActions", 1, "act", "NaN or infinity"),
        ("NeverLearns", 2, "update", "no weight changed"),
        ("Raises", 2, "update", "shapes do not align"),
    ],
)
def test_doctor_says_what_to_fix(rlparity, learner, status, subject, advice):
    finished = rlparity("doctor", f"unruly:{learner}", "--config", TOY, "--json")
    first = next(clause for clause in finished.json["clauses"] if clause["status"] != "kept")
    assert finished.status == status
    assert first["subject"].startswith(subject)
    assert advice in first["message"]


@pytest.mark.parametrize("learner", ["PrintsAndScribbles", "Float32Only", "ExtraWeights"])
def test_doctor_passes_what_the_contract_leaves_open(rlparity, learner):
    finished = rlparity("doctor", f"unruly:{learner}", "--config", TOY)
    assert finished.status == 0
    assert "keeps the contract. Next: rlparity check" in finished.out


def test_set_weights_may_restart_the_optimisers(run_rung):
    assert run_rung("update", "numpy", "unruly:RestartsOptimisers").status == "passed"


class TestAnotherEnvironment:
    @pytest.fixture
    def bare(self, tmp_path):
        venv.create(tmp_path / "other", symlinks=True)
        return tmp_path / "other"

    def test_one_learner_is_compared_across_two_environments(self, rlparity, bare, tmp_path):
        (packages,) = bare.glob("lib/*/site-packages")
        (packages / "ours.pth").write_text(f"{ROOT / 'src'}\n{sysconfig.get_path('purelib')}\n")
        # Its own release of a package, which the learner's discount depends on.
        (packages / "keras-0.1.dist-info").mkdir()
        (packages / "keras-0.1.dist-info" / "METADATA").write_text("Name: keras\nVersion: 0.1\n")
        (tmp_path / "port.py").write_text(
            "import dataclasses, importlib.metadata, unruly\n"
            "class Learner(unruly.NumpyLearner):\n"
            "    def __init__(self, spec):\n"
            "        old = importlib.metadata.version('keras') == '0.1'\n"
            "        super().__init__(dataclasses.replace(spec, discount=0.5) if old else spec)\n"
        )
        pair = ("check", "port.py:Learner", "port.py:Learner", "--config", TOY, "--only", "update", "--json")
        document = rlparity(*pair, "--python-a", sys.executable, "--python-b", "other/bin/python").json
        (finding,) = document["rungs"]["update"]["findings"]
        assert (finding["side"], finding["cause"]) == ("b", "discount")
        assert document["a"]["versions"]["keras"] != document["b"]["versions"]["keras"] == "0.1"

    def test_one_without_rlparity_says_so(self, rlparity, bare):
        finished = rlparity("check", "numpy", "numpy", "--python-b", bare / "bin" / "python")
        assert finished.status == 2
        assert "with this rlparity installed" in finished.err
