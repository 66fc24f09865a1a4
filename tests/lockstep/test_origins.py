"""Origins, in plain Python and NumPy. Each test records two snippets, and starts no framework."""

import ast
import builtins
import contextlib
import importlib.machinery
import inspect
import itertools
import json
import runpy
import textwrap
from pathlib import Path

import numpy as np
import pytest

from rlparity.inspection.findings import Difference
from rlparity.inspection.origin import Point, code_of
from rlparity.lockstep.findings import findings_of
from rlparity.lockstep.origins.search import Search
from rlparity.probe.observer import Observer
from rlparity.report.findings import document, text
from rlparity.tracing.reading import read_trace
from rlparity.tracing.runner import Job, Origins

SCRIPT = """
import numpy as np

DISCOUNT = 0.99


class Buffer:
    def __init__(self):
        self.rewards, self.added = np.zeros(50), 0

    def add(self, reward):
        self.rewards[self.added] = reward
        self.added += 1


def centred(rows):
    return rows - 0.25


def update(reward, value, next_value):
    value = centred(value)
    next_value = centred(next_value)
    target = reward + DISCOUNT * next_value
    error = value - target
    backward((error**2).mean())


buffer = Buffer()
for _ in range(40):
    reward, bonus = step()
    buffer.add(reward)
update(buffer.rewards[np.arange(0, 40, 2)], *outputs())
"""


class Finished(BaseException):
    pass


class InProcess(Observer):
    def leave(self):
        raise Finished


@pytest.fixture
def record(tmp_path, monkeypatch):
    def record(name, source):
        folder = tmp_path / name
        folder.mkdir()
        (folder / "script.py").write_text(source)
        plan = Origins(roots=[], first_tick=0, squashed_size=0, moments=[(40, 0)])
        job = json.loads(json.dumps(vars(Job(1, 100, origins=plan)) | {"folder": str(folder)}))
        rng = np.random.default_rng(0)

        def step():
            recorder.resets = 1
            recorder.mark("tick", recorder.tick)
            recorder.tick = recorder.clock = recorder.tick + 1
            return tuple(rng.normal(size=2).tolist())

        def outputs():
            recorder.count("call")
            return tuple(rng.normal(size=(2, 20)))

        with monkeypatch.context() as patch, contextlib.suppress(Finished):
            loader = importlib.machinery.SourceFileLoader
            patch.setattr(loader, "get_code", loader.get_code)
            patch.setattr(runpy, "compile", compile, raising=False)
            for hook in ("begin", "end", "load", "statement"):
                patch.setattr(builtins, f"_rlparity_{hook}", None, raising=False)
            recorder = InProcess(job)
            taps = {"step": step, "outputs": outputs, "backward": lambda loss: recorder.mark("gradient", 0)}
            record.names = runpy.run_path(str(folder / "script.py"), taps)
            recorder.finish("ended")
        return read_trace(folder).computation

    return record


def found_between(record, tmp_path, a, b):
    computations = record("a", a), record("b", b)
    sites = [((str(tmp_path / side / "script.py"), 25),) for side in "ab"]
    points = [Point(site, ("gradient 0",), frozenset({(40, 0)})) for site in sites]
    found = Difference(stage="loss", subject="the loss", cause=None, explanation="", points=(points,))
    (located,) = findings_of(Search(*computations, 1e-4, True).located([found]), sites)
    return located


@pytest.mark.parametrize(
    ("old", "new", "in_a", "in_b"),
    [
        ("error**2", "np.abs(error)", "error**2", "np.abs(error)"),
        ("DISCOUNT = 0.99", "DISCOUNT = 0.98", "0.99", "0.98"),
        ("buffer.add(reward)", "buffer.add(round(reward))", "buffer.add(reward)", "round(reward)"),
        ("buffer.add(reward)", "buffer.add(bonus)", "buffer.add(reward)", "buffer.add(bonus)"),
        (
            "value - target",
            "value - target.clip(-1, 1)",
            "reward + DISCOUNT * next_value",
            "target.clip(-1, 1)",
        ),
        ("= centred(next_value)", "= centred(value)", "centred(next_value)", "centred(value)"),
        ("    error = ", "    target *= 2\n    error = ", "reward + DISCOUNT * next_value", "target *= 2"),
    ],
    ids=[
        "operation",
        "number",
        "stored long before",
        "wrong variable",
        "extra step",
        "shared helper",
        "in place",
    ],
)
def test_the_origin_is_the_edited_expression(record, tmp_path, old, new, in_a, in_b):
    found = found_between(record, tmp_path, SCRIPT, SCRIPT.replace(old, new))
    assert [code_of(origin, ()) for origin in found.origins] == [in_a, in_b]


def test_a_term_in_another_form_is_not_blamed(record, tmp_path):
    b = SCRIPT.replace("reward + DISCOUNT * next_value", "DISCOUNT * (reward / DISCOUNT + next_value)")
    found = found_between(record, tmp_path, SCRIPT, b.replace("error**2", "error**4"))
    assert code_of(found.origins[1], ()) == "error**4"


def test_sound_code_has_no_origin(record, tmp_path):
    found = found_between(record, tmp_path, SCRIPT, SCRIPT.replace("error**2", "error * error"))
    assert not any(origin.is_traced for origin in found.origins)


def test_the_expression_is_underlined_and_what_agrees_is_named(record, tmp_path):
    found = found_between(record, tmp_path, SCRIPT, SCRIPT.replace("error**2", "np.abs(error)"))
    lines = list(text(found, ()))
    code, carets = next(pair for pair in itertools.pairwise(lines) if "np.abs(error)" in pair[0])
    assert code[carets.index("^") : len(carets)] == "np.abs(error)"
    assert "  agree    error, 20" in lines
    assert document(found, ())["accept"] == "unexplained | the loss | code error**2 against np.abs(error)"


def test_a_credential_in_the_expression_is_masked(record, tmp_path):
    b = SCRIPT.replace("error**2", 'error ** len(dict(password="hunter2hunter2"))')
    found = found_between(record, tmp_path, SCRIPT, b.replace("error **", "3 * error **"))
    assert "hunter2" not in json.dumps([document(found, ()), *text(found, ())])


def test_rewritten_code_computes_what_it_did(record):
    source = textwrap.dedent("""
        from dataclasses import dataclass, field
        from typing import ClassVar

        @dataclass
        class Base:
            limit: ClassVar[int] = 3
            seen: list = field(default_factory=list)
            def take(self, *parts, scale=-1.5, **more):
                self.seen += [part * scale for part in parts if part]
                return self

        class Child(Base):
            def take(self, first, /, *parts):
                return super().take(first, *parts[::2], **{"scale": 2})

        def count():
            received = yield 1
            try:
                yield 1 / received
            except ZeroDivisionError as error:
                yield f"{error!s:.4}"

        order, table, counter = [], {"a": [0, 0]}, count()
        def noted(value):
            order.append(value)
            return value

        noted(table)[noted("a")][noted(1)] += noted(5)
        match Child().take(1, 2, 3, 0).seen:
            case [first, *rest] if (total := sum(rest)) > -1:
                result = first, total, next(counter), counter.send(0), noted(0) and noted(7), order[1:], table
    """)
    expected = {}
    exec(compile(source, "plain", "exec"), expected)
    record("a", source)
    assert record.names["result"] == expected["result"]


@pytest.mark.parametrize("module", [ast, inspect, json.decoder, textwrap, contextlib])
def test_any_module_can_be_rewritten(record, module):
    assert record("a", Path(module.__file__).read_text()).values
