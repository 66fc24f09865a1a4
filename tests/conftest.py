import dataclasses
import json
import os
from dataclasses import dataclass

import pytest
from hypothesis import settings
from support import FIXTURES, ROOT, TOY, request_of

from rlparity.checks.comparison import Comparison, make_sides
from rlparity.checks.ladder import check
from rlparity.checks.worker import run_job
from rlparity.cli import main
from rlparity.core.config import parse_assignments
from rlparity.core.presets import resolve_config
from rlparity.execution.pool import Pool, Running
from rlparity.execution.process import Workers
from rlparity.execution.wire import encode_record

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")

# By backend, or by the module in fixtures/ that holds it.
FRAMEWORKS = {
    **dict.fromkeys(["numpy", "unruly", "look_alikes", "replay_faults", "examples.pipeline"], "numpy"),
    "property_faults": "numpy",
    **dict.fromkeys(["torch", "torch_faults", "ppo_torch_faults"], "torch"),
    **dict.fromkeys(["tensorflow", "tensorflow_faults", "ppo_tensorflow_faults"], "tensorflow"),
    **dict.fromkeys(["sb3", "sb3_options"], "sb3"),
    **dict.fromkeys(["garage-tf", "garage-torch"], "garage"),
}


def pytest_configure(config):
    config.addinivalue_line("markers", "nightly: left to the nightly matrix, to keep `make test` quick")
    config.addinivalue_line("markers", "nightly_except(*words): so is each case whose id has none of these")
    # For xdist's processes, which fill the cores already.
    os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1")


def pytest_itemcollected(item):
    sample = item.get_closest_marker("nightly_except")
    if sample and not any(word in item.callspec.id for word in sample.args):
        item.add_marker("nightly")


@pytest.fixture(scope="session", autouse=True)
def _workers_find_fixtures_and_no_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYTHONPATH", f"{FIXTURES}{os.pathsep}{ROOT / 'tests'}", prepend=os.pathsep)
        patch.syspath_prepend(FIXTURES)
        patch.setenv("RLPARITY_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture
def cache(tmp_path, monkeypatch):
    """An empty one."""
    monkeypatch.setenv("RLPARITY_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture(scope="session", autouse=True)
def _warm_workers(_workers_find_fixtures_and_no_cache):
    """Importing a framework takes longer than most tests, so every command borrows the same few workers."""
    warm = Workers(at_once=len(set(FRAMEWORKS.values())) + 2)

    class Borrowed(Workers):
        def run(self, submission, cancelled):
            job = submission.job
            framework = FRAMEWORKS.get(job.backend.partition(":")[0])
            if not framework or job.python or ".py:" in job.config.env_id or job.config.device != "cpu":
                return super().run(submission, cancelled)
            serves = framework, job.kind == "task" and os.environ.get("MUJOCO_GL", "any")
            return warm.run(dataclasses.replace(submission, serves=serves), cancelled)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("rlparity.execution.pool.Workers", Borrowed)
        patch.setattr("rlparity.execution.pool.available_cores", lambda: 1)  # xdist fills the others
        yield
    warm.close()


@pytest.fixture
def own_workers(monkeypatch):
    """For tests of the worker processes themselves."""
    monkeypatch.setattr("rlparity.execution.pool.Workers", Workers)


@pytest.fixture(scope="session")
def pool(_warm_workers):
    with Pool(Running()) as shared:
        yield shared


@pytest.fixture
def run_rung(pool):
    def run(rung, a, b, *, config=TOY, shared=(), set_a=(), set_b=(), loop="shared", **options):
        named = resolve_config(config, parse_assignments(shared))
        result = check(
            Comparison(
                named,
                make_sides(named, (a, b), parse_assignments(set_a), parse_assignments(set_b), loop),
                **options,
            ),
            [rung],
            pool,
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
        request = request_of(**sides, config=config, set=["cycles=3", *settings], **options)
        result = check(request.comparison(), rungs.split(), pool, accepted)
        assert result.error is None
        return result

    with InProcessPool(Running(jobs=1, fresh=True)) as pool:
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
