"""Workers, repeatability and speed."""

import re
import signal
import subprocess
import sys
import threading
import time

import psutil
import pytest
from support import SHORT_FETCH, TOY

from rlparity.algorithms.training import Stopwatch
from rlparity.core.errors import RlparityError
from rlparity.core.presets import resolve_config
from rlparity.core.records import Contract, Job, Speed
from rlparity.execution.pool import Pool, Running
from rlparity.execution.wire import encode_record


@pytest.mark.parametrize("backend", ["numpy", "torch", "tensorflow"])
@pytest.mark.usefixtures("own_workers")
@pytest.mark.nightly_except("numpy")
def test_fresh_runs_are_identical_whatever_jobs_is(rlparity, backend, cache):
    train = ("train", backend, *SHORT_FETCH, "--seeds", "2", "--json")
    one, two = rlparity(*train, "--jobs", "1"), rlparity(*train, "--jobs", "2", "--fresh")
    assert one.out == two.out
    assert one.json["runs"][0]["intervals"] != one.json["runs"][1]["intervals"]
    assert len(list(cache.iterdir())) == 4  # the two runs, and the two questions that come before them


@pytest.mark.nightly
def test_a_slow_side_is_reported_and_does_not_change_the_verdict(run_rung):
    result = run_rung("curves", "numpy", "unruly:Dawdles", seeds=16)
    assert result.status == "passed"
    speeds = dict(
        re.findall(r"([ab]) \S+: trains at [\d,]+ steps and ([\d,]+) updates", "\n".join(result.notes))
    )
    assert set(speeds) == {"a", "b"}
    assert int(speeds["b"].replace(",", "")) <= 1000  # each of its updates sleeps for a millisecond


def test_the_speed_leaves_out_the_first_cycle_and_evaluation(monkeypatch):
    monkeypatch.setattr(time, "perf_counter", iter([50, 51, 61, 62]).__next__)
    stopwatch = Stopwatch()
    stopwatch.end_cycle(steps=100, updates=40)
    with stopwatch.paused():
        assert stopwatch.speed is None
    stopwatch.end_cycle(steps=200, updates=80)
    assert stopwatch.speed == Speed(steps_per_second=50, updates_per_second=20)


SPINNER = """
import itertools, os, pathlib, subprocess
from unruly import NumpyLearner
class Learner(NumpyLearner):
    def update(self, batch):
        subprocess.Popen(["sleep", "600"])
        pathlib.Path(f"busy-{os.getpid()}").touch()
        sum(itertools.count())  # no signal handler or thread of Python's gets a turn
"""
COMMAND = ["-m", "rlparity", "train", "port.py:Learner", "--config", TOY, "--seeds", "9", "--jobs", "2"]
CHECK = f"check('numpy', 'port.py:Learner', config={TOY!r}, only='update')"


@pytest.mark.parametrize(
    ("arguments", "ending", "status"),
    [
        (COMMAND, signal.SIGINT, 130),
        (COMMAND, signal.SIGTERM, 143),
        (COMMAND, signal.SIGKILL, -signal.SIGKILL),
        (["-c", f"import rlparity; rlparity.{CHECK}"], signal.SIGTERM, -signal.SIGTERM),
    ],
)
def test_no_worker_outlives_the_command(tmp_path, monkeypatch, arguments, ending, status):
    (tmp_path / "port.py").write_text(SPINNER)
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    command = [sys.executable, *arguments]
    # A background job, as CI may be, passes an ignored SIGINT on; a handled one is reset in the child.
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    process = subprocess.Popen(command, cwd=tmp_path, stderr=subprocess.PIPE, text=True)
    signal.signal(signal.SIGINT, previous)
    try:
        while not any(tmp_path.glob("busy-*")):  # until a worker is in the middle of a job
            assert process.poll() is None
            time.sleep(0.1)
        workers = psutil.Process(process.pid).children(recursive=True)
        process.send_signal(ending)
        errors = process.communicate(timeout=60)[1]
    finally:
        process.kill()
    assert (process.returncode, len(workers) >= 3) == (status, True)
    assert ending == signal.SIGKILL or not any(tmp_path.glob("rlparity-*/*/log.txt"))
    assert "Traceback" not in errors
    left = psutil.wait_procs(workers, timeout=10)[1]
    assert [worker for worker in left if worker.status() != psutil.STATUS_ZOMBIE] == []


def test_an_idle_core_starts_on_later_jobs_whose_errors_wait_until_they_are_asked_for():
    class Scripted(Pool):
        def _compute(self, job):
            started.append(job.seed)
            if job == later:
                has_failed.set()
                raise RlparityError("the later job")
            assert has_failed.wait(60)
            return encode_record(Contract(()))

    config, started, has_failed = resolve_config(TOY).config, [], threading.Event()
    now, later = (Job("doctor", "numpy", config, config, seed) for seed in range(2))
    with Scripted(Running(jobs=2, fresh=True)) as pool:
        assert pool.run([now], None, [later]) == {now: Contract(())}
        with pytest.raises(RlparityError, match="the later job"):
            pool.run([later], None)
    assert sorted(started) == [0, 1]
