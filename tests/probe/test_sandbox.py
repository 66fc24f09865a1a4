"""A script reads back what it saves, and the user's files stay as they were."""

import ctypes
import http.server
import subprocess
import sys
import tempfile
import threading
from pathlib import Path

import pytest
from script_faults import command, edited

from rlparity.tracing.command import parse_command
from rlparity.tracing.runner import Job, Runner, ScriptFailed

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
    "listing": """
import glob, importlib, os, pathlib, shutil, sys, tempfile
pathlib.Path("run/2.npy").write_text("new")
assert sorted(glob.glob("run/*.npy")) == ["run/2.npy", "run/weights.npy"]
assert max(pathlib.Path("run").iterdir(), key=os.path.getmtime).name == "2.npy"
assert sorted(next(os.walk("run"))[2]) == sorted(os.listdir("run")) == ["2.npy", "weights.npy"]
assert sorted(os.listdir(shutil.copytree("run", "backup"))) == ["2.npy", "weights.npy"]
os.symlink("run", "latest")
assert os.readlink("latest") == "run" and open(shutil.copy2("latest/2.npy", "best.npy")).read() == "new"
os.remove("latest/weights.npy")
assert [str(path) for path in pathlib.Path().rglob("weights.npy")] == ["backup/weights.npy"]
os.makedirs("deep/er"), os.removedirs("deep/er")
assert os.path.exists("log.csv") and not os.path.exists("deep")
home = os.getcwd()
os.chdir("backup")
assert os.getcwd() == home + "/backup" and open("../log.csv").read() == "mine"
with tempfile.TemporaryDirectory(dir="..") as folder, tempfile.NamedTemporaryFile(dir=folder) as file:
    assert os.listdir(folder) == [os.path.basename(file.name)]
assert shutil.unpack_archive(shutil.make_archive("../all", "zip", "."), "../again") is None
assert open("../again/2.npy").read() == "new"
pathlib.Path("settings.py").write_text("RATE = 7"), sys.path.append(home)
assert importlib.import_module("backup.settings").RATE == 7
""",
    "other-names": """
import _io, io, os, posix, sqlite3.dbapi2, tempfile
io.FileIO("log.csv", "w").write(b"new")
assert _io.open("log.csv").read() == "new"
posix.unlink("model.pt")
os.remove("weights.npy", dir_fd=os.open("run", os.O_RDONLY))
os.fchmod(os.open("model.keras", os.O_RDONLY), 0o400)
os.chown("model.keras", os.getuid(), -1), os.utime("run", (0, 0))
open("/proc/self/cwd/model.weights.h5", "w").close()
os.symlink(os.path.abspath("model.keras"), link := tempfile.mktemp())
os.chmod(link, 0o600), open(link, "w").close()
sqlite3.dbapi2.connect("file:study.db?mode=rwc", uri=True).execute("create table trials (id)")
assert sqlite3.Connection("study.db").execute("select * from trials").fetchall() == []
assert sorted(os.listdir()) == ["log.csv", "model.keras", "model.weights.h5", "run", "study.db"]
assert not os.listdir("run") and not os.path.getsize("model.keras")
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
    return {
        path: (path.is_file() and path.read_bytes(), path.stat().st_ctime_ns) for path in folder.rglob("*")
    }


@pytest.fixture
def project(tmp_path):
    """A folder of the user's, which must be the same after the test."""
    (folder := tmp_path / "project").joinpath("run").mkdir(parents=True)
    for name in ("log.csv", "model.pt", "model.keras", "model.weights.h5", "run/weights.npy"):
        (folder / name).write_text("mine")
    before = contents(folder)
    yield folder
    assert contents(folder) == before


def output_of(source, project, unguarded=False):
    (script := project.parent / "save.py").write_text(source)
    with Runner(300, lambda label, state: None) as runner:
        return runner.run(parse_command("a", command(script), project, unguarded), Job(1, 1), "a").output


@pytest.mark.parametrize("library", SAVERS)
@pytest.mark.nightly_except("python", "listing", "other-names")
def test_saving_works_and_changes_nothing_even_without_the_kernels_guard(project, library):
    assert "read it back" in output_of(SAVERS[library] + "print('read it back')", project, unguarded=True)


@pytest.mark.skipif(not Path("/dev/shm").is_dir(), reason="this system keeps no files in memory")
def test_files_in_memory_stay_too(project):
    with tempfile.TemporaryDirectory(dir="/dev/shm") as folder:
        (file := Path(folder, "best.pt")).write_text("mine")
        output_of(f"import multiprocessing, os; multiprocessing.Lock(); os.remove({str(file)!r})", project)
        assert file.read_text() == "mine"


def has_landlock():
    return sys.platform == "linux" and ctypes.CDLL(None).syscall(444, None, 0, 1) >= 1


@pytest.mark.skipif(not has_landlock(), reason="this kernel has no Landlock")
def test_a_write_that_cannot_be_redirected_is_refused(project):
    assert "Permission denied" in output_of("import os; os.system('echo new > model.pt')", project)


@pytest.mark.skipif(not has_landlock(), reason="this kernel has no Landlock")
def test_a_crash_from_such_a_write_is_blamed_on_the_sandbox(project):
    with pytest.raises(ScriptFailed, match="sandbox is the likely cause, and not the script"):
        output_of("import subprocess; subprocess.run(['touch', 'new.pt'], check=True)", project)


# A seccomp filter answers Landlock's first call as an older kernel would. See `man 2 seccomp`.
WITHOUT_LANDLOCK = """
import ctypes, struct, sys
from rlparity.cli import main
load_number, if_equal, answer, no_such_call, allow = 0x20, 0x15, 0x06, 0x50000 + 38, 0x7FFF0000
steps = [(load_number, 0, 0, 0), (if_equal, 0, 1, 444), (answer, 0, 0, no_such_call), (answer, 0, 0, allow)]
program = ctypes.create_string_buffer(struct.pack("HBBI" * 4, *sum(steps, ())))
ctypes.CDLL(None).prctl(38, 1, 0, 0, 0)
assert ctypes.CDLL(None).prctl(22, 2, struct.pack("HP", 4, ctypes.addressof(program)), 0, 0) == 0
sys.exit(main())
"""


def without_landlock(source, project, *flags):
    (script := project.parent / "train.py").write_text(source)
    arguments = ["inspect", command(script), "--cwd", project, *flags]
    program = [sys.executable, "-c", WITHOUT_LANDLOCK, *arguments]
    return subprocess.run(program, cwd=project.parent, capture_output=True, text=True).stderr


@pytest.mark.skipif(sys.platform != "linux", reason="the filter is Linux's")
@pytest.mark.parametrize(
    "start",
    [
        "os.system('rm model.pt')",
        "subprocess.run(['rm', 'model.pt'])",
        "os.execlp('rm', 'rm', 'model.pt')",
        "multiprocessing.get_context('spawn').Process(target=os.remove, args=['model.pt']).start()",
    ],
)
@pytest.mark.nightly_except("subprocess")
def test_where_the_kernel_cannot_guard_a_script_that_starts_a_program_is_stopped(project, start):
    source = f"import multiprocessing, os, subprocess\ntry:\n    {start}\nexcept BaseException:\n    pass"
    message = without_landlock(source, project)
    assert f"starts another program at {project.parent / 'train.py'}:3" in message
    assert "give --unguarded" in message


@pytest.mark.skipif(sys.platform != "linux", reason="the filter is Linux's")
def test_but_not_if_a_library_starts_it_or_the_user_takes_the_risk(project):
    assert "never stepped" in without_landlock("import ctypes.util; ctypes.util.find_library('m')", project)
    assert "| started" in without_landlock("import os; os.system('echo started')", project, "--unguarded")


@pytest.fixture
def server():
    """A mock on loopback, which keeps the method of each request."""

    class Handler(http.server.BaseHTTPRequestHandler):
        def answer(self):
            mock.methods.append(self.command)
            self.send_response(200)
            self.end_headers()

        do_GET = do_POST = answer

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as mock:
        mock.methods, mock.url = [], f"http://127.0.0.1:{mock.server_port}"
        threading.Thread(target=mock.serve_forever, daemon=True).start()
        yield mock
        mock.shutdown()


def test_a_script_may_download_and_its_simulator_may_be_a_server_but_nothing_is_uploaded(project, server):
    source = f"""
import gymnasium, urllib.request
class Remote(gymnasium.Env):
    def __init__(self):
        urllib.request.urlopen({server.url!r}, b"start")
urllib.request.urlopen({server.url!r})
Remote()
urllib.request.urlopen({server.url!r}, b"a run")
"""
    with pytest.raises(ScriptFailed, match="sandbox is the likely cause"):
        output_of(source, project)
    assert server.methods == ["GET", "POST"]


TRACKERS = {
    "wandb": """
import wandb
os.environ.update(WANDB_MODE="online", WANDB_BASE_URL=URL, WANDB_API_KEY="0" * 40)
with wandb.init(project="test", mode="online") as run:
    run.log({"return": 1})
""",
    "mlflow": """
import mlflow
mlflow.set_tracking_uri(URL)
with mlflow.start_run() as run:
    mlflow.log_metric("return", 1)
    mlflow.MlflowClient(URL).log_param(run.info.run_id, "seed", 0)
""",
}


@pytest.mark.nightly
@pytest.mark.parametrize("tracker", TRACKERS)
def test_a_tracker_that_is_given_its_server_runs_and_sends_nothing(project, server, tracker):
    pytest.importorskip(tracker, reason="install the extra `trackers`, as the nightly matrix does")
    source = f"import os\nURL = {server.url!r}{TRACKERS[tracker]}print('logged')"
    assert ("logged" in output_of(source, project), server.methods) == (True, [])


def test_saves_in_the_loop_in_finally_and_at_exit_change_nothing(rlparity, project, tmp_path):
    script = edited("dqn_torch", tmp_path, ("\nfor step in range(args.steps):", SAVES_OFTEN))
    # a is stopped by the probe, and b comes to its own end.
    sides = [command(script), command(script, "--steps", 400), "--cwd-a", project, "--cwd-b", project]
    finished = rlparity("diff", *sides, "--updates", 20)
    assert finished.status == 0, finished.out + finished.err
