"""Workers, the cache and repeatability."""

import signal
import subprocess
import sys
import time

import psutil
import pytest
from support import FIXTURES, TOY

from rlparity.runs import store

SHORT_FETCH = ("--set", "cycles=2", "--set", "eval_every=1", "--set", "eval_episodes=1")
REUSED = "reused from the cache"


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("RLPARITY_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.mark.parametrize("backend", ["numpy", "torch", "tensorflow"])
def test_fresh_runs_are_identical_whatever_jobs_is(rlparity, backend, cache):
    train = ("train", backend, *SHORT_FETCH, "--seeds", "2", "--json")
    one, two = rlparity(*train, "--jobs", "1"), rlparity(*train, "--jobs", "2", "--fresh")
    assert one.out == two.out
    assert one.json["runs"][0]["intervals"] != one.json["runs"][1]["intervals"]
    assert len(list(cache.iterdir())) == 3  # the two runs, and the settings that the backend refuses


def test_the_cache_answers_only_the_same_question(rlparity, cache, monkeypatch):
    train = ("train", "numpy", *SHORT_FETCH)
    assert REUSED not in rlparity(*train).out
    assert REUSED in rlparity(*train).out
    assert REUSED not in rlparity(*train, "--fresh").out
    assert REUSED not in rlparity(*train, "--set", "tau=0.5").out
    monkeypatch.setenv("XLA_FLAGS", "--other")
    assert REUSED not in rlparity(*train).out
    monkeypatch.setattr(store, "_source_hashes", lambda: ["edited"])
    assert REUSED not in rlparity(*train).out


def test_a_truncated_record_is_run_again(rlparity, cache):
    train = ("train", "numpy", *SHORT_FETCH, "--json")
    first = rlparity(*train)
    for record in cache.iterdir():
        record.write_bytes(record.read_bytes()[:100])
    assert any(cache.iterdir())
    assert rlparity(*train).out == first.out


def test_an_edit_to_a_users_learner_is_never_answered_from_the_cache(rlparity, tmp_path, cache):
    check = ("check", "numpy", "port.py:Learner", *SHORT_FETCH, "--only", "twin")
    (tmp_path / "port.py").write_text("from helper import Learner")
    (tmp_path / "helper.py").write_text("from unruly import NumpyLearner as Learner")
    assert rlparity(*check).status == 0
    (tmp_path / "helper.py").write_text("from unruly import NeverLearns as Learner")
    assert rlparity(*check).status == 1


def test_a_users_task_is_never_cached(rlparity, cache):
    assert rlparity("train", "numpy", "--config", TOY).status == 0
    assert list(cache.iterdir()) == []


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
