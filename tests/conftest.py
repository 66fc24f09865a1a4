import json
import os
from dataclasses import dataclass

import pytest
from hypothesis import settings
from support import FIXTURES, TOY

from rlparity.api.check import check
from rlparity.catalogue import resolve_config
from rlparity.checks.comparison import Comparison, make_sides
from rlparity.cli import main
from rlparity.runs.pool import CataloguePool

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")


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
