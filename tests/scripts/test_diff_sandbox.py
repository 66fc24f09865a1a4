"""A script reads back what it saves, and the user's files stay as they were."""

import ctypes
import sys

import pytest
from script_faults import command, edited

from rlparity.scripts.command import parse_command
from rlparity.scripts.process import Job, Runner

SAVERS = {
    "python": """
import os, pathlib, shutil, sqlite3
import numpy as np
open("log.csv", "a").write(", more")
assert open("log.csv").read() == "mine, more"
np.save("run/weights.npy", [7])
assert np.load("run/weights.npy") == 7
pathlib.Path("next.pt").write_text("new")
os.replace("next.pt", "model.pt")
assert pathlib.Path("model.pt").read_text() == "new" and not os.path.exists("next.pt")
shutil.rmtree("run")
os.makedirs("run/deep")
assert os.listdir("run") == ["deep"]
sqlite3.connect("study.db").execute("create table trials (id)")
""",
    "torch": """
import torch
from torch.utils.tensorboard import SummaryWriter
torch.save(torch.ones(1), "model.pt")
assert torch.load("model.pt") == 1
with SummaryWriter("run") as writer:
    writer.add_scalar("return", 1, 1)
""",
    "keras": """
import keras, tensorflow as tf
model = keras.Sequential([keras.Input((1,)), keras.layers.Dense(1)])
model.save("model.keras")
model.save_weights("model.weights.h5")
keras.models.load_model("model.keras").load_weights("model.weights.h5")
counter = tf.Variable(7)
manager = tf.train.CheckpointManager(tf.train.Checkpoint(counter=counter), "run", max_to_keep=1)
manager.save(), manager.save(), counter.assign(0)
manager.restore_or_initialize()
assert counter == 7
with tf.summary.create_file_writer("run").as_default():
    tf.summary.scalar("return", 1, 1)
""",
    "orbax": """
import os, numpy as np, orbax.checkpoint as ocp
with ocp.StandardCheckpointer() as saver:
    saver.save(os.path.abspath("run"), {"weights": np.ones(1)}, force=True)
    saver.wait_until_finished()
    assert saver.restore(os.path.abspath("run"))["weights"] == 1
""",
}
SAVES_OFTEN = """
import atexit
atexit.register(torch.save, online.state_dict(), "run/weights.npy")
def every_step():
    try:
        for step in range(args.steps):
            if step % 50 == 0:
                torch.save(online.state_dict(), "model.pt")
            yield step
    finally:
        open("log.csv", "w").write("finished")
for step in every_step():"""


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


@pytest.fixture
def project(tmp_path):
    """A folder of the user's, which must be the same after the test."""
    (folder := tmp_path / "project").joinpath("run").mkdir(parents=True)
    for name in ("log.csv", "model.pt", "model.keras", "model.weights.h5", "run/weights.npy"):
        (folder / name).write_text("mine")
    before = contents(folder)
    yield folder
    assert contents(folder) == before


def output_of(source, project):
    (script := project.parent / "save.py").write_text(source)
    with Runner(300, lambda label, state: None) as runner:
        return runner.run(parse_command("a", command(script), project), Job(1, 1), "a").output


@pytest.mark.parametrize("library", SAVERS)
@pytest.mark.nightly_except("python")
def test_saving_works_and_changes_nothing(project, library):
    assert "read it back" in output_of(SAVERS[library] + "print('read it back')", project)


def has_landlock():
    return sys.platform == "linux" and ctypes.CDLL(None).syscall(444, None, 0, 1) >= 1


@pytest.mark.skipif(not has_landlock(), reason="this kernel has no Landlock")
def test_a_write_that_cannot_be_redirected_is_refused(project):
    assert "Permission denied" in output_of("import os; os.system('echo new > model.pt')", project)


def test_saves_in_the_loop_in_finally_and_at_exit_change_nothing(rlparity, project, tmp_path):
    script = edited("dqn_torch", tmp_path, ("\nfor step in range(args.steps):", SAVES_OFTEN))
    # a is stopped by the probe, and b comes to its own end.
    sides = [command(script), command(script, "--steps", 400), "--cwd-a", project, "--cwd-b", project]
    finished = rlparity("diff", *sides)
    assert finished.status == 0, finished.out + finished.err
