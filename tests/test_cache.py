"""The cache: what it answers, and what it must never answer."""

import os
import py_compile
import subprocess
import sys
import time
from pathlib import Path

import pytest
from support import SHORT_FETCH, TOY

from rlparity.catalogue import resolve_config
from rlparity.records import Departure, Job, Record
from rlparity.runs import store
from rlparity.runs.cache import Cache
from rlparity.runs.process import Reply
from rlparity.runs.wire import encode_record

pytestmark = pytest.mark.usefixtures("cache")

REUSED = "reused from the cache"
CHECK = ("check", "numpy", "port.py:Learner", *SHORT_FETCH, "--only", "rollout")
PORT = """
import json, os, pathlib
from helper import SCALE
from unruly import NumpyLearner
try:
    from extra import SCALE
except ImportError:
    pass
SCALE *= json.loads(pathlib.Path("scale.json").read_text()) * float(os.environ.get("PORT_SCALE", 1))

class Learner(NumpyLearner):
    def act(self, observations):
        import late
        return super().act(observations) * SCALE * late.SCALE
"""


@pytest.fixture
def port(tmp_path):
    files = {"port.py": PORT, "helper.py": "SCALE = 1.0", "late.py": "SCALE = 1.0", "scale.json": "1.0"}
    for name, text in files.items():
        (tmp_path / name).write_text(text)


def test_the_cache_answers_only_the_same_question(rlparity, monkeypatch):
    train = ("train", "numpy", *SHORT_FETCH)
    assert REUSED not in rlparity(*train).out
    assert REUSED in rlparity(*train).out
    assert REUSED not in rlparity(*train, "--fresh").out
    assert REUSED not in rlparity(*train, "--set", "tau=0.5").out
    monkeypatch.setenv("XLA_FLAGS", "--other")
    assert REUSED not in rlparity(*train).out
    monkeypatch.setattr(store, "source_hashes", lambda: ["edited"])
    assert REUSED not in rlparity(*train).out


def test_a_truncated_record_is_run_again_and_no_other(rlparity):
    train = ("train", "numpy", *SHORT_FETCH, "--seeds", "3")
    first = rlparity(*train, "--json")
    record = next(entry.path for entry in Cache().entries() if entry.kind == "train")
    record.write_bytes(record.read_bytes()[:100])
    assert "2 train" in rlparity(*train).out
    assert rlparity(*train, "--json").out == first.out


@pytest.mark.usefixtures("port")
def test_a_users_unchanged_learner_is_reused(rlparity):
    train = ("train", "port.py:Learner", *SHORT_FETCH)
    assert REUSED not in rlparity(*train).out
    assert "1 train" in rlparity(*train).out


@pytest.mark.usefixtures("port")
@pytest.mark.parametrize(
    ("file", "text"),
    [
        ("port.py", PORT.replace("SCALE * late", "SCALE / 2 * late")),
        ("helper.py", "SCALE = 0.5"),
        ("late.py", "SCALE = 0.5"),
        ("extra.py", "SCALE = 0.5"),
        ("scale.json", "0.5"),
    ],
    ids=["its file", "an import", "an import in a method", "a module that was missing", "its data"],
)
def test_an_edit_is_never_answered_from_the_cache(rlparity, file, text):
    assert rlparity(*CHECK).status == 0
    Path(file).write_text(text)
    assert rlparity(*CHECK).status == 1


@pytest.mark.usefixtures("port")
def test_nor_is_an_edit_that_keeps_the_size_and_the_time(rlparity):
    helper = Path("helper.py")
    py_compile.compile(helper)
    assert rlparity(*CHECK).status == 0
    before = helper.stat()
    helper.write_text("SCALE = 0.5")
    os.utime(helper, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert rlparity(*CHECK).status == 1


@pytest.mark.usefixtures("port")
def test_nor_is_a_variable_that_the_learner_reads(rlparity, monkeypatch):
    assert rlparity(*CHECK).status == 0
    monkeypatch.setenv("PORT_SCALE", "0.5")
    assert rlparity(*CHECK).status == 1


@pytest.mark.usefixtures("port")
def test_nor_is_an_edit_made_while_the_job_ran(rlparity):
    Path("late.py").write_text("import pathlib; SCALE = 1; pathlib.Path(__file__).write_text('SCALE = 0.5')")
    assert rlparity(*CHECK, "--jobs", "1").status == 0
    assert rlparity(*CHECK).status == 1


def test_a_users_task_is_never_cached(rlparity, cache):
    assert rlparity("train", "numpy", "--config", TOY).status == 0
    assert list(cache.iterdir()) == []


def test_an_audit_is_reused_only_if_it_was_whole_and_a_golden_rollout_still_runs(rlparity, monkeypatch):
    def kept_after(*options):
        output = rlparity("check", "numpy", "numpy", "--only", "env", *options)
        assert output.status == 0
        return {entry.kind for entry in Cache().entries()} - {"refusals"}, output.out

    assert kept_after("--set", "env_id=MountainCarContinuous-v0")[0] == set()
    with monkeypatch.context() as patch:
        patch.setenv("MUJOCO_GL", "disable")
        kinds, text = kept_after()
    assert (kinds, "rendering: skipped" in text) == (set(), True)
    assert kept_after()[0] == {"task"}
    assert "reused from the cache: 1 task (" in kept_after()[1]


@pytest.mark.parametrize(("departures", "kept"), [((), 1), ((Departure("unseeded", "episodes differ"),), 0)])
def test_an_audit_that_found_something_is_not_kept(tmp_path, departures, kept):
    config = resolve_config("fetch-reach").config
    audit = Job("task", "numpy", config, config, seed=0, has_golden=True)
    reply = Reply(encode_record(Record(departures=departures)), files=[], started=time.time_ns())
    store.Store(tmp_path, Cache(), remote=False).fetch(audit, lambda *_: reply, lambda: False)
    assert len(list(Cache().entries())) == kept


def test_a_killed_grid_resumes(rlparity, tmp_path):
    Path("port.py").write_text(
        "import os, time\n"
        "from unruly import NumpyLearner\n"
        "class Learner(NumpyLearner):\n"
        "    def update(self, batch):\n"
        "        if self.spec.seed == 2 and not os.path.exists('asleep'):\n"
        "            os.mkdir('asleep')\n"
        "            time.sleep(600)\n"
        "        super().update(batch)\n"
    )
    train = ("train", "port.py:Learner", *SHORT_FETCH, "--seeds", "3", "--jobs", "1")
    with subprocess.Popen([sys.executable, "-m", "rlparity", *train], stderr=subprocess.DEVNULL) as process:
        while not (tmp_path / "asleep").exists() and process.poll() is None:
            time.sleep(0.1)
        process.kill()
    assert "2 train" in rlparity(*train).out
    assert rlparity(*train, "--json").out == rlparity(*train, "--json", "--fresh").out


def test_the_command_shows_and_clears_records_and_nothing_else(rlparity, cache):
    rlparity("train", "numpy", *SHORT_FETCH, "--seeds", "2")
    (cache / "weights.npz").write_text("the user's")
    assert {"backend": "numpy", "kind": "train", "records": 2} in rlparity("cache", "--json").json["groups"]
    assert f"{cache}: 4 records" in rlparity("cache").out
    assert "removed 4 records" in rlparity("cache", "--clear").out
    assert [path.name for path in cache.iterdir()] == ["weights.npz"]
