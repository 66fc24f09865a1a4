"""The analysis is a function of traces, and these tests give it tiny ones."""

import dataclasses
import inspect

import pytest
from tiny_traces import Dqn, Settings, TinyRunner

from rlparity.formulas.measured import Measured
from rlparity.formulas.settings import Unlike
from rlparity.inspection.findings import Gap
from rlparity.inspection.origin import Point
from rlparity.inspection.recipe import recipe
from rlparity.lockstep.control import control
from rlparity.lockstep.evidence import Evidence
from rlparity.lockstep.quantities import Basis, Quantity, conclude
from rlparity.lockstep.verdict import outcomes_of

A, B = Settings(), Settings(seed=1)


def code_at(line):
    source, first = inspect.getsourcelines(Dqn)
    return source[line[1] - first]


def test_two_seeds_of_one_script_are_equivalent(tmp_path):
    result = TinyRunner(tmp_path, A, B).diff()
    assert (result.verdict, result.findings, result.gaps, result.weights) == ("equivalent", [], [], 1)


@pytest.mark.parametrize(
    ("change", "stage", "cause", "words", "code"),
    [
        ({"pull": 0.6}, "environment", "environment", "the observation", "tapped("),
        ({"width": 10}, "networks", "architecture", "3 → 10 → 2", "end_call("),
        ({"gain": 30.0}, "networks", "initialiser-scale", "standard deviation", "end_call("),
        ({"rows": 16}, "batch", "batch-size", "b trains on 16 rows", "self.forward(self.online"),
        ({"leak": 0.1}, "forward", "hidden-activation", "leaky relu (0.1)", "end_call("),
        ({"discount": 0.8}, "loss", "discount", "b discounts by 0.8", "backward(last.index"),
        ({"bootstraps_at_the_end": True}, "loss", "terminals-ignored", "b bootstraps", "backward(last.index"),
        ({"power": 3}, "loss", None, "its gradient differs", "backward(last.index"),
        ({"rate": 0.02}, "optimiser", "learning-rate", "b has a rate of 0.02", "end_step("),
        ({"tau": 0.2}, "targets", "tau", "b moves it with tau 0.2", "self.forward(self.target"),
        ({"train_every": 2}, "schedule", "update-schedule", "every 2 steps", "self.update("),
    ],
)
def test_each_stage_finds_its_fault_and_no_other_does(tmp_path, change, stage, cause, words, code):
    (found,) = TinyRunner(tmp_path, A, dataclasses.replace(B, **change)).diff().findings
    assert (found.stage, found.cause) == (stage, cause)
    assert words in found.message
    assert code in code_at(found.origins[1].line)  # these runs record no expressions, so it is where it shows


def test_no_answer_depends_on_what_was_asked_before(tmp_path):
    evidence = TinyRunner(tmp_path, A, dataclasses.replace(B, discount=0.8, rate=0.02)).evidence()
    first = outcomes_of(evidence)
    assert outcomes_of(evidence) == first
    assert recipe(evidence.b) == recipe(Measured(evidence.b.run))


def test_a_formula_names_a_difference_and_never_creates_one(tmp_path):
    evidence = TinyRunner(tmp_path, A, dataclasses.replace(B, power=3)).evidence()
    seen = evidence.seen_gradients(evidence.uses)
    named = Quantity(stage="loss", subject="the loss", at=[Point(())] * 2, unlike=[Unlike("discount", "")])

    def causes(evidence=evidence, **fields):
        found = conclude(dataclasses.replace(named, **fields), evidence)
        return ["gap" if isinstance(one, Gap) else one.cause for one in found]

    assert causes(unlike=[Unlike("learning-rate", "", {"rate": (3e-4, 3.0047e-4)})]) == []
    assert causes() == ["gap"]
    assert causes(mismatches=seen) == causes(basis=Basis.FORMULAS) == ["discount"]
    assert causes(Evidence(evidence.pairing)) == ["discount"]
    assert causes(unlike=[], mismatches=seen) == [None]
    assert causes(unlike=[], doubtful=seen, doubt="Other rows.") == ["gap"]


def test_the_control_finds_what_varies_from_run_to_run(tmp_path):
    discounts = iter([0.9, 0.9, 0.8])
    current = [A]
    runner = TinyRunner(tmp_path, lambda step: current[0], B)
    side = runner.evidence().a
    varying = []
    for discount in discounts:
        current[0] = dataclasses.replace(A, discount=discount)
        varying.append(control(runner, side))
    assert varying[:2] == [None, None]
    assert "the gradient at layer 2 of the Q network in update 1" in varying[2].what


def test_a_fault_that_both_scripts_share_gets_a_note(tmp_path):
    sides = [dataclasses.replace(side, bootstraps_at_the_end=True) for side in (A, B)]
    result = TinyRunner(tmp_path, *sides).diff()
    assert (result.verdict, len(result.notes)) == ("equivalent", 1)
    assert "Both scripts have the fault terminals-ignored" in result.notes[0]
