"""Jobs on a real Dask cluster on loopback, whose workers run in another folder than the command."""

import contextlib
import os
import signal
import socket
import threading
import time
from pathlib import Path

import pytest
from distributed import Client, LocalCluster
from support import SHORT_FETCH, TOY

from rlparity.core.versions import installed_versions

pytestmark = [pytest.mark.xdist_group("cluster"), pytest.mark.usefixtures("cache")]


@contextlib.contextmanager
def local_cluster(folder, workers):
    with contextlib.chdir(folder):
        started = LocalCluster(
            n_workers=workers, threads_per_worker=1, host="127.0.0.1", dashboard_address="127.0.0.1:0"
        )
    with started:
        yield started


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with local_cluster(tmp_path_factory.mktemp("node"), workers=2) as started:
        yield started


@pytest.fixture
def remote(cluster):
    return "--scheduler", cluster.scheduler_address


def test_a_grid_gives_the_records_that_it_gives_locally(rlparity, remote):
    train = ("train", "numpy", *SHORT_FETCH, "--seeds", "3")
    assert rlparity(*train, "--json", *remote).out == rlparity(*train, "--json").out
    assert "3 train" in rlparity(*train, *remote).out


@pytest.mark.nightly
def test_a_users_files_travel_and_an_edit_travels_too(rlparity, remote, tmp_path):
    Path("port.py").write_text(
        "import os, pathlib, unruly\n"
        "from helper import BASE\n"
        "SCALE = float(pathlib.Path('scale.txt').read_text())\n"
        f"os.makedirs(f'{tmp_path}/seen/{{hash(os.getcwd())}}', exist_ok=True)\n"
        "class Learner(BASE):\n"
        "    def act(self, observations):\n"
        "        return super().act(observations) * SCALE\n"
    )
    Path("helper.py").write_text("from unruly import NumpyLearner as BASE")
    Path("scale.txt").write_text("1")
    check = ("check", "numpy", "port.py:Learner", "--config", TOY, "--only", "rollout", *remote)
    assert rlparity(*check).status == 0
    assert len(list(Path("seen").iterdir())) > 1  # the trial's folder, and a copy of it on a worker
    Path("scale.txt").write_text("0.5")
    assert "action-scale" in rlparity(*check).out


def test_a_learners_error_comes_back_with_its_frames_and_its_worker(rlparity, remote):
    finished = rlparity("train", "unruly:Raises", "--config", TOY, *remote)
    assert finished.status == 2
    for part in ("update raised ValueError: shapes do not align", "unruly.py", "on the Dask worker"):
        assert part in finished.err


def test_a_worker_with_other_versions_is_refused_by_name(rlparity, remote, monkeypatch):
    here = installed_versions()
    monkeypatch.setattr("rlparity.execution.cluster.installed_versions", lambda: here | {"numpy": "1.0"})
    finished = rlparity("train", "numpy", *SHORT_FETCH, *remote)
    assert finished.status == 2
    assert f"has other packages: numpy {here['numpy']} against 1.0 here" in finished.err
    assert "the Dask worker 0" in finished.err or "the Dask worker 1" in finished.err


@pytest.mark.nightly
def test_a_killed_workers_job_runs_again_and_no_other(rlparity, tmp_path):
    Path("port.py").write_text(
        "import os, time\n"
        "from unruly import NumpyLearner\n"
        "class Learner(NumpyLearner):\n"
        "    started = False\n"
        "    def update(self, batch):\n"
        f"        if not self.started and os.getcwd() != '{tmp_path}':\n"
        "            self.started = True\n"
        f"            os.mkdir(f'{tmp_path}/start-{{self.spec.seed}}-{{os.getpid()}}')\n"
        f"            if self.spec.seed == 1 and not os.path.exists('{tmp_path}/asleep'):\n"
        f"                os.mkdir('{tmp_path}/asleep')\n"
        "                time.sleep(600)\n"
        "        super().update(batch)\n"
    )
    train = ("train", "port.py:Learner", "--config", TOY, "--seeds", "3", "--jobs", "1", "--json")
    with local_cluster(tmp_path.parent, workers=1) as own, Client(own, set_as_default=False) as client:
        (worker,) = client.run(os.getpid).values()

        def kill_once_asleep():
            while not (tmp_path / "asleep").exists():
                time.sleep(0.1)
            os.kill(worker, signal.SIGKILL)

        threading.Thread(target=kill_once_asleep, daemon=True).start()
        finished = rlparity(*train, "--scheduler", own.scheduler_address)
    assert sorted(path.name.split("-")[1] for path in tmp_path.glob("start-*")) == ["0", "1", "1", "2"]
    assert finished.out == rlparity(*train).out


def test_a_cluster_without_workers_is_not_waited_for_for_ever(rlparity, tmp_path):
    with local_cluster(tmp_path, workers=0) as empty:
        finished = rlparity("train", "numpy", "--scheduler", empty.scheduler_address, "--timeout", "1")
    assert finished.status == 2
    assert "has no worker" in finished.err


def test_an_address_without_a_scheduler_is_an_error(rlparity):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{deaf.getsockname()[1]}"
        finished = rlparity("train", "numpy", "--scheduler", address, "--timeout", "1")
    assert finished.status == 2
    assert f"no Dask scheduler answers at '{address}'" in finished.err
