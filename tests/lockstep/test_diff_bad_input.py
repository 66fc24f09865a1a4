"""Whatever a script does, `diff` says why there is no verdict and leaves no process behind."""

import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil
import pytest
from script_faults import command

from rlparity import RlparityError, diff
from rlparity.execution.scratch import Scratch

IGNORED_IN_THE_BACKGROUND = (signal.SIGINT, signal.SIGHUP)
STEPS = """
import gymnasium as gym
env = gym.make("CartPole-v1")
env.reset()
for _ in range(100):
    if env.step(0)[2]:
        env.reset()
"""
# The child leaves the script's process group, and ignores polite requests to end.
HANGS_WITH_A_CHILD = """
import subprocess, sys, time
stubborn = "import signal, time; signal.signal(signal.SIGTERM, signal.SIG_IGN); time.sleep(600)"
subprocess.Popen([sys.executable, "-c", stubborn, __file__], start_new_session=True)
print("waiting for the server")
sum(range(10**12))  # a native call, which lets no other thread run
"""


@pytest.fixture
def script(tmp_path):
    def write(source):
        (tmp_path / "train.py").write_text(source)
        return command(tmp_path / "train.py")

    return write


def processes_of(folder):
    own = str(folder / "train.py")
    return [one for one in psutil.process_iter(["cmdline"]) if own in (one.info["cmdline"] or ())]


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.1)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("{python} missing.py", "there is no script missing.py"),
        ("train.py", "must start with a Python interpreter"),
        ("", "must start with a Python interpreter"),
        ("missing/python train.py", "its Python was not found"),
        ("{python}", "names no script"),
        ("{python} -c pass", "runs no script"),
        ("{python} 'train.py", "check its quotes"),
        ("cd src && {python} train.py", "no shell runs it"),
    ],
)
def test_a_command_that_cannot_run_is_refused(rlparity, script, text, message):
    finished = rlparity("diff", script(""), text.format(python=sys.executable))
    assert finished.status == 2
    assert finished.err.startswith("rlparity: b (")
    assert message in finished.err


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--allow", "initializer"], "initialiser"),
        (["--allow", "non-finite"], "non-finite cannot be allowed"),
        (["--cwd-a", "missing"], "there is no folder"),
        (["--updates", "0"], "updates"),
    ],
)
def test_bad_options_are_refused(rlparity, script, options, message):
    finished = rlparity("diff", script(""), script(""), *options)
    assert finished.status == 2
    assert message in finished.err


@pytest.mark.parametrize(
    ("source", "messages"),
    [
        ("print('loading')\n{}['rate']", ["train.py:2 with KeyError: 'rate'", "| loading", "by itself"]),
        ("def broken(:", ["SyntaxError"]),
        ("import sys; sys.exit('no such level')", ["exited with an error", "no such level"]),
        ("import os; os.kill(os.getpid(), 9)", ["was ended by SIGKILL"]),
        ("import os; os._exit(0)", ["exited with status 0"]),
        ("\ninput('Overwrite? ')", ["asks for input at", "train.py:2", "| Overwrite?"]),
        ("print('done')", ["never stepped an environment", "| done"]),
        (STEPS, ["made 100 steps, but used no framework that rlparity knows", "torch"]),
        ("import torch" + STEPS, ["never trained: it ended after 100 steps", "past its warm-up"]),
    ],
    ids=["crash", "syntax", "exit", "killed", "vanishes", "input", "no-env", "no-framework", "no-update"],
)
def test_a_script_that_does_not_train_gets_its_cause_and_last_lines(rlparity, script, source, messages):
    finished = rlparity("diff", script(source), script(source), "--json")
    assert (finished.status, finished.json["verdict"]) == (2, None)
    for message in messages:
        assert message in finished.err
        assert message in finished.json["error"]


def test_a_warm_up_beyond_the_limit_names_the_flag(rlparity):
    finished = rlparity("diff", command("dqn_torch"), command("dqn_torch"), "--steps", 50)
    assert finished.status == 2
    assert "made no update in 50 steps" in finished.err
    assert "raise --steps" in finished.err


def test_an_error_replaces_an_earlier_verdict(script, tmp_path):
    (tmp_path / "result.json").write_text('{"format_version": 1, "verdict": "equivalent"}')
    (tmp_path / "report.html").write_text("<title>rlparity: equivalent</title>")
    with pytest.raises(RlparityError, match="ZeroDivisionError"):
        diff(script("1 / 0"), script("1 / 0"), out=tmp_path)
    assert json.loads((tmp_path / "result.json").read_text())["verdict"] is None
    assert not (tmp_path / "report.html").exists()


def test_a_script_that_hangs_is_located_and_ended(rlparity, script, tmp_path):
    finished = rlparity("diff", script(HANGS_WITH_A_CHILD), script(HANGS_WITH_A_CHILD), "--timeout", 6)
    assert finished.status == 2
    assert f"for 6 seconds, and is waiting at {tmp_path / 'train.py'}:6" in finished.err
    assert "| waiting for the server" in finished.err
    wait_until(lambda: not processes_of(tmp_path))


@pytest.mark.parametrize(
    "ending", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGKILL], ids=lambda ending: ending.name
)
def test_an_interrupt_leaves_no_process_and_no_scratch_folder(script, tmp_path, monkeypatch, ending):
    (scratch := tmp_path / "scratch").mkdir()
    monkeypatch.setenv("TMPDIR", str(scratch))
    hanging, program = script(HANGS_WITH_A_CHILD), Path(sys.executable).with_name("rlparity")
    with subprocess.Popen(
        [program, "diff", hanging, hanging],
        cwd=tmp_path,
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: [signal.signal(one, signal.SIG_DFL) for one in IGNORED_IN_THE_BACKGROUND],
    ) as process:
        wait_until(lambda: len(processes_of(tmp_path)) >= 4)
        process.send_signal(ending)
        assert "Traceback" not in process.communicate(timeout=60)[1]
    assert process.returncode != 0
    wait_until(lambda: not processes_of(tmp_path))
    wait_until(lambda: not list(scratch.iterdir()))


def test_a_later_command_clears_the_scratch_folder_of_a_dead_one_and_no_other(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    (tmp_path / "rlparity-out").mkdir()
    dies = "import os; from rlparity.execution.scratch import Scratch; kept = Scratch(); os._exit(0)"
    living = Scratch()
    subprocess.run([sys.executable, "-c", dies], env=os.environ | {"TMPDIR": str(tmp_path)}, check=True)
    assert len(list(tmp_path.iterdir())) == 3
    Scratch().close()
    assert set(tmp_path.iterdir()) == {tmp_path / "rlparity-out", living.path}
    living.close()
