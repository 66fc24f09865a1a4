"""`rlparity.check` and the fixture, as another project uses them."""

import importlib
import json
import shutil
import subprocess
import sys

import numpy as np
import pytest
from support import TOY

import rlparity as api

PORT = """
import dataclasses
from rlparity.backends.numpy.ddpg import NumpyLearner

class Original(NumpyLearner):
    pass

class Port(NumpyLearner):
    def __init__(self, spec):
        super().__init__(dataclasses.replace(spec, tau=0.05))
"""


@pytest.fixture
def project(pytester):
    pytester.makepyfile(learners=PORT)
    pytester.syspathinsert()
    return pytester


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """For calls in this process, since pytester would unload matplotlib by halves once they had loaded it."""
    (tmp_path / "learners.py").write_text(PORT)
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    yield tmp_path
    sys.modules.pop("learners", None)


@pytest.mark.nightly
def test_the_function_and_the_fixture_give_the_commands_text(folder, cache):
    (folder / "test_port.py").write_text(
        "from learners import Original, Port\n"
        "def test_port(rlparity_check):\n"
        "    rlparity_check(Original, Port, only='update', out='out')"
    )
    command = ["check", "learners.py:Original", "learners.py:Port", "--only", "update", "--out", "out"]
    text = subprocess.run([sys.executable, "-m", "rlparity", *command], capture_output=True, text=True).stdout
    assert "tau is 0.05, not 0.0125" in text

    shutil.rmtree(cache)  # or the text would say what was reused
    learners = importlib.import_module("learners")
    result = api.check(learners.Original, learners.Port, only=["update"], out="out")
    assert (result.verdict, result.text + "\n", result.report.is_file()) == ("diverged", text, True)
    assert [(found.rung, found.side, found.cause) for found in result.findings] == [("update", "b", "tau")]

    shutil.rmtree(cache)
    outcome = subprocess.run([sys.executable, "-m", "pytest"], capture_output=True, text=True)
    assert pytest.RunResult.parse_summary_nouns(outcome.stdout.splitlines()) == {"failed": 1}
    assert text in outcome.stdout


def test_the_fixture_passes_fails_and_warns(project):
    entry = {"config": "fetch-reach", "rung": "update", "cause": "tau", "reason": "from the paper"}
    differences = [
        entry | {"backends": ["numpy", side], "side": side} for side in ("learners:Port", "learners:Original")
    ]
    (project.mkdir("known") / "accepted-differences.json").write_text(
        json.dumps({"format_version": 1, "differences": differences})
    )
    project.makepyfile(
        f"""
        def test_accepted(rlparity_check):
            assert rlparity_check("numpy", "learners:Port", only="update").verdict == "equivalent"

        def test_no_longer_differs(rlparity_check):
            rlparity_check("numpy", "learners:Original", only="update")

        def test_inconclusive(rlparity_check):
            rlparity_check("numpy", "numpy", config={TOY!r}, only="curves", seeds=2)

        def test_misspelt(rlparity_check):
            rlparity_check("numpy", "learners:Prot")
        """
    )
    outcome = project.runpytest_subprocess("--rlparity-baselines=known")
    outcome.assert_outcomes(passed=2, failed=2, warnings=2)
    outcome.stdout.fnmatch_lines(
        [
            "INCONCLUSIVE curves: the baseline * is missing*",
            "*did you mean 'Port'?",
            "*Paste this in its place*",
            "*did not occur and can be removed*",
        ]
    )


def test_settings_are_python_values(folder):
    settings = {"target_clip": None, "hidden_sizes": (8,), "tau": np.float32(0.5), "batch_size": np.int64(16)}
    result = api.check("numpy", "numpy", config=TOY, settings=settings, only="structure")
    config = json.loads(result.report.with_name("result.json").read_text())["b"]["config"]
    assert [config[key] for key in settings] == [None, [8], 0.5, 16]


@pytest.mark.parametrize(
    ("b", "arguments", "message"),
    [
        (type("Local", (), {}), {}, "pass a class from the top level of a .py file"),
        ("numpy", {"seeds": 0}, "seeds: '0' is not a whole number"),
        ("numpy", {"settings": {"gamma": 0.9}}, "unknown config key 'gamma'"),
        ("numpy", {"settings": {"tau": object()}}, "tau"),
        ("numpy", {"only": []}, "selects no rung"),
        ("unruly:Raises", {"only": "update", "config": TOY}, "(?s)shapes do not align.*result.json"),
    ],
)
def test_bad_input_and_crashes_raise(folder, b, arguments, message):
    with pytest.raises(api.RlparityError, match=message):
        api.check("numpy", b, **arguments)


def test_a_script_that_checks_its_own_classes_is_told_to_guard_that(project):
    script = project.makepyfile(
        script=f"{PORT}\nimport rlparity\nrlparity.check(Original, Port, only='update')"
    )
    assert 'move that under `if __name__ == "__main__":`' in project.runpython(script).stderr.str()


def test_the_weight_helpers_refuse_what_is_no_network():
    with pytest.raises(TypeError, match="the actor is a list, not a torch module or a Keras model"):
        api.named_weights({"actor": []})
