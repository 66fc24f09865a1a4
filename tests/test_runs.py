"""Workers, repeatability and pace."""

import re
import signal
import subprocess
import sys
import time

import psutil
import pytest
from support import FIXTURES, SHORT_FETCH, TOY

from rlparity.records import Pace
from rlparity.stopwatch import Stopwatch


@pytest.mark.parametrize("backend", ["numpy", "torch", "tensorflow"])
def test_fresh_runs_are_identical_whatever_jobs_is(rlparity, backend, cache):
    train = ("train", backend, *SHORT_FETCH, "--seeds", "2", "--json")
    one, two = rlparity(*train, "--jobs", "1"), rlparity(*train, "--jobs", "2", "--fresh")
    assert one.out == two.out
    assert one.json["runs"][0]["intervals"] != one.json["runs"][1]["intervals"]
    assert len(list(cache.iterdir())) == 4  # the two runs, and the two questions that come before them


def test_a_slow_side_is_reported_and_does_not_change_the_verdict(run_rung):
    result = run_rung("curves", "numpy", "unruly:Dawdles", seeds=16)
    assert result.status == "passed"
    paces = dict(
        re.findall(r"([ab]) \S+: trains at [\d,]+ steps and ([\d,]+) updates", "\n".join(result.notes))
    )
    assert set(paces) == {"a", "b"}
    assert int(paces["b"].replace(",", "")) <= 1000  # each of its updates sleeps for a millisecond


def test_the_pace_leaves_out_the_first_cycle_and_evaluation(monkeypatch):
    monkeypatch.setattr(time, "perf_counter", iter([50, 51, 61, 62]).__next__)
    stopwatch = Stopwatch()
    stopwatch.end_cycle(steps=100, updates=40)
    with stopwatch.paused():
        assert stopwatch.pace is None
    stopwatch.end_cycle(steps=200, updates=80)
    assert stopwatch.pace == Pace(steps_per_second=50, updates_per_second=20)


@pytest.mark.parametrize(("ending", "status"), [(signal.SIGINT, 130), (signal.SIGKILL, -signal.SIGKILL)])
def test_no_worker_outlives_the_command(tmp_path, ending, status):
    command = [
        sys.executable,
        "-m",
        "rlparity",
        "train",
        f"{FIXTURES}/unruly.py:Sleeps",
        "--config",
        TOY,
        "--seeds",
        "9",
        "--jobs",
        "2",
    ]
    # A background job, as CI may be, passes an ignored SIGINT on; a handled one is reset in the child.
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    process = subprocess.Popen(command, cwd=tmp_path, stderr=subprocess.PIPE, text=True)
    signal.signal(signal.SIGINT, previous)
    try:
        while not (tmp_path / "asleep").exists():  # until a worker is in the middle of a job
            assert process.poll() is None
            time.sleep(0.1)
        workers = psutil.Process(process.pid).children(recursive=True)
        process.send_signal(ending)
        errors = process.communicate(timeout=60)[1]
    finally:
        process.kill()
    assert (process.returncode, len(workers)) == (status, 2)
    assert "Traceback" not in errors
    left = psutil.wait_procs(workers, timeout=10)[1]
    assert [worker for worker in left if worker.status() != psutil.STATUS_ZOMBIE] == []
