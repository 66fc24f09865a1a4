"""A learner imports what `python its/file.py` would."""

import importlib

import pytest

import rlparity as api

SMALL = ("--only", "update", "--set", "env_id=Pendulum-v1", "--set", "her_k=0", "--set", "hidden_sizes=[4]")
LEARNER = """
import dataclasses
{statement}
from rlparity.backends.numpy.ddpg import NumpyLearner

class Learner(NumpyLearner):
    def __init__(self, spec):
        super().__init__(dataclasses.replace(spec, discount=DISCOUNT or spec.discount))
"""
RIGHT, WRONG = "DISCOUNT = None", "DISCOUNT = 0.5"


def write(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(content)


@pytest.mark.parametrize(
    ("backend", "statement", "files"),
    [
        ("port/agent.py", "from hyper import DISCOUNT", {"hyper.py": RIGHT, "port/hyper.py": WRONG}),
        (
            "port/agent.py",
            "from hyper import DISCOUNT",
            {"hyper.py": RIGHT, "port/hyper.py": WRONG, "port/__init__.py": ""},
        ),
        ("port/agent.py", "from .hyper import DISCOUNT", {"port/hyper.py": WRONG, "port/__init__.py": ""}),
        ("port/agent.py", "from statistics import DISCOUNT", {"port/statistics.py": WRONG}),
        ("port/tabulate.py", "from tabulate import tabulate; DISCOUNT = 0.5", {}),
        ("agent", "from tqdm import DISCOUNT", {"tqdm.py": WRONG}),
    ],
    ids=["folder", "package", "relative", "already-imported", "namesake", "module"],
)
@pytest.mark.nightly_except("folder", "already-imported")
def test_the_learners_own_modules_are_the_ones_under_test(rlparity, tmp_path, backend, statement, files):
    write(tmp_path, files | {f"{backend.removesuffix('.py')}.py": LEARNER.format(statement=statement)})
    finished = rlparity("check", "numpy", f"{backend}:Learner", *SMALL, "--json")
    assert [found["cause"] for found in finished.json["rungs"]["update"]["findings"]] == ["discount"]


def test_the_current_folder_serves_a_class_that_was_imported_from_it_but_no_file(
    rlparity, tmp_path, monkeypatch
):
    write(
        tmp_path,
        {
            "settings_here.py": RIGHT,
            "learners_here/agent.py": LEARNER.format(statement="from settings_here import DISCOUNT"),
        },
    )
    finished = rlparity("check", "numpy", "learners_here/agent.py:Learner", *SMALL)
    assert (finished.status, "what `python learners_here/agent.py` could" in finished.err) == (2, True)

    monkeypatch.syspath_prepend(tmp_path)
    learner = importlib.import_module("learners_here.agent").Learner
    settings = {"env_id": "Pendulum-v1", "her_k": 0, "hidden_sizes": [4]}
    assert api.check("numpy", learner, only="update", settings=settings).verdict == "equivalent"
