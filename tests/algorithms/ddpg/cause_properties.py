"""Naming is not tuned to one example. test_ddpg_causes.py runs this; its argument is a number of examples."""

import dataclasses
import re
import sys

import pytest
import torch
import torch_faults
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from support import small_spec

from rlparity.algorithms.ddpg import Ddpg
from rlparity.algorithms.ddpg.probes import DdpgDiagnosis, DdpgProber
from rlparity.checks import structure
from rlparity.core.presets import DdpgConfig
from rlparity.core.records import Job

torch.set_num_threads(1)
EXAMPLES = int(sys.argv[1]) if len(sys.argv) > 1 else 3
seeded = settings(
    derandomize=True, deadline=None, database=None, phases=[Phase.generate], max_examples=EXAMPLES
)


def numbers(low, high):
    """Of three digits, as people write them."""
    return st.floats(low, high).map(lambda value: float(f"{value:.3g}"))


# The learner, its attribute, the cause, and values on either side of small_spec's.
FAULTS = [
    ("Discount", "discount", "discount", numbers(0.1, 0.899) | numbers(0.901, 1)),
    ("Tau", "tau", "tau", numbers(1e-4, 0.099) | numbers(0.101, 1)),
    ("ActorRate", "rate", "learning-rate", numbers(1e-5, 0.99e-3) | numbers(1.01e-3, 0.1)),
    ("Epsilon", "epsilon", "adam-epsilon", numbers(3e-8, 1e-3)),
    ("ActionPenalty", "penalty", "action-l2", numbers(0.01, 0.69) | numbers(0.71, 10)),
    ("LowerBound", "bound", "target-clip", numbers(-45, -5)),
    ("L2Decay", "decay", "weight-decay", numbers(1e-6, 0.1)),
    ("DecoupledDecay", "decay", "weight-decay", numbers(1e-6, 0.1)),
    ("Huber", "delta", "critic-loss", numbers(0.1, 10)),
    ("ClipsNorm", "threshold", "gradient-clipping", numbers(0.05, 10)),
    ("ClipsValues", "threshold", "gradient-clipping", numbers(0.05, 5)),
]
specs = st.builds(
    small_spec,
    obs_dim=st.integers(2, 20),
    action_dim=st.integers(1, 6),
    hidden_sizes=st.lists(st.integers(8, 48), min_size=1, max_size=3).map(tuple),
    target_clip=st.just((-50.0, 0.0)),
    seed=st.integers(0, 10_000),
)
batch_sizes = st.integers(8, 96)


def departures(learner, spec, batch_size):
    return list(DdpgDiagnosis(DdpgProber(learner, spec, spec, batch_size)).departures())


@seeded
@given(spec=specs, batch_size=batch_sizes, data=st.data())
def a_fault_is_named_with_its_value(name, attribute, cause, values, spec, batch_size, data):
    value = data.draw(values)
    (found,) = departures(type(name, (getattr(torch_faults, name),), {attribute: value}), spec, batch_size)
    assert found.cause == cause, found
    stated = re.search(r" (?:is|of|delta|reversed:) (-?\d[\d.e-]*)", found.explanation)[1]
    assert float(stated) == pytest.approx(value, rel=1e-3), found


@settings(seeded, max_examples=10 * EXAMPLES)
@given(specs, batch_sizes, st.sampled_from(["float32", "float64"]))
def a_correct_learner_is_never_accused(spec, batch_size, dtype):
    spec = dataclasses.replace(spec, dtype=dtype)
    assert departures(torch_faults.Rebuilt, spec, batch_size) == []
    algorithm = Ddpg(Job("structure", "", DdpgConfig(), DdpgConfig(), spec.seed), torch_faults.Rebuilt)
    algorithm.spec = algorithm.reference_spec = spec
    assert structure.record(algorithm).departures == ()


for fault in FAULTS:
    a_fault_is_named_with_its_value(*fault)
a_correct_learner_is_never_accused()
print("all hold")
