"""Parametrizes suites/ over backend pairs, configs and seed grids, as the --rlparity-* options ask."""

import dataclasses
from pathlib import Path

import pytest

from rlparity.core.errors import RlparityError
from rlparity.execution.pool import Pool
from rlparity.plugin import SUITES_LOADED
from rlparity.plugin.suites import Selection, Suite
from rlparity.report.output_folder import comparison_slug

SUITES = Path(__file__).parent / "suites"
SELECTION = pytest.StashKey[Selection]()


def pytest_configure(config):
    config.stash[SUITES_LOADED] = True
    try:
        config.stash[SELECTION] = Selection.from_options(config.option)
    except RlparityError as error:
        pytest.exit(f"rlparity: {error}", returncode=2)


def pytest_ignore_collect(collection_path, config):
    return (collection_path == SUITES / "test_scripts.py" and not config.stash[SELECTION].scripts) or None


def pytest_generate_tests(metafunc):
    """`pair` is two backends on one config; `grid` adds a number of seeds; `scripts` is two frameworks."""
    if metafunc.definition.path.parent != SUITES:
        return  # pytest also applies this file to a copy that is installed in a .venv below it
    selection = metafunc.config.stash[SELECTION]
    if "pair" in metafunc.fixturenames:
        metafunc.parametrize("pair", selection.comparisons + selection.extras, ids=comparison_slug)
    if "scripts" in metafunc.fixturenames:
        metafunc.parametrize("scripts", selection.scripts, ids="-".join)
    if "grid" in metafunc.fixturenames:
        grids = [
            dataclasses.replace(pair, seeds=n) for pair in selection.comparisons for n in selection.seed_grids
        ]
        metafunc.parametrize(
            "grid", grids, ids=lambda grid: f"{comparison_slug(grid)}-{grid.seeds or 'auto'}-seeds"
        )


@pytest.fixture(scope="session")
def suite(pytestconfig, tmp_path_factory):
    selection = pytestconfig.stash[SELECTION]
    # Under xdist each process runs this fixture. They share the parent folder, and so every record.
    base = tmp_path_factory.getbasetemp()
    session = (base.parent if hasattr(pytestconfig, "workerinput") else base) / "rlparity-records"
    session.mkdir(exist_ok=True)
    try:
        pool = Pool(selection.running, session)
    except RlparityError as error:
        pytest.exit(f"rlparity: {error}", returncode=2)
    with pool:
        yield Suite(selection, pool)
