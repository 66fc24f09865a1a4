import json
import os
from dataclasses import dataclass

import pytest
from hypothesis import settings
from support import FIXTURES, TOY

from rlparity.api.check import check
from rlparity.api.request import Request
from rlparity.catalogue import resolve_config
from rlparity.checks.comparison import Comparison, make_sides
from rlparity.cli import main
from rlparity.runs.pool import CataloguePool, Pool
from rlparity.runs.wire import encode_record
from rlparity.runs.worker import run_job

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")


def pytest_configure(config):
    config.addinivalue_line("markers", "nightly: the rest of an exhaustive table, whose sample always runs")


@pytest.fixture(scope="session", autouse=True)
def _workers_find_fixtures_and_no_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYTHONPATH", str(FIXTURES), prepend=os.pathsep)
        patch.syspath_prepend(FIXTURES)
        patch.setenv("RLPARITY_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture
def cache(tmp_path, monkeypatch):
    """An empty one."""
    monkeypatch.setenv("RLPARITY_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture(scope="session")
def pool():
    with CataloguePool(jobs=1) as shared:
        yield shared


@pytest.fixture
def run_rung(pool):
    def run(rung, a, b, *, config=TOY, shared=(), set_a=(), set_b=(), loop="shared", **options):
        named = resolve_config(config, shared)
        result = check(
            Comparison(named, make_sides(named, (a, b), set_a, set_b, loop), **options), [rung], pool
        )
        assert result.error is None
        return result.rungs[rung]

    return run


class InProcessPool(Pool):
    """For learners in NumPy, where the worker process is not what is tested."""

    def _compute(self, job):
        return encode_record(run_job(job))


@pytest.fixture(scope="session")
def check_in_process():
    """Holds a class of look_alikes.py to `numpy`, or to another of its classes."""

    def run(b, rungs, *, a=None, config=TOY, settings=(), accepted=(), **options):
        sides = {"a": f"look_alikes:{a}" if a else "numpy", "b": b if ":" in b else f"look_alikes:{b}"}
        request = Request(**sides, config=config, set=["cycles=3", *settings], **options)
        result = check(request.comparison(), rungs.split(), pool, accepted)
        assert result.error is None
        return result

    with InProcessPool(jobs=1, fresh=True) as pool:
        yield run


@dataclass
class Finished:
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


@pytest.fixture
def rlparity(capsys, tmp_path, monkeypatch):
    """Runs the command in an empty folder."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        status = main([str(argument) for argument in arguments])
        return Finished(status, *capsys.readouterr())

    return run


@pytest.fixture(scope="session")
def toy_baselines(tmp_path_factory):
    folder = tmp_path_factory.mktemp("baselines")
    assert main(["baselines", "numpy", "--config", TOY, "--seeds", "8", "--dir", str(folder)]) == 0
    return folder
