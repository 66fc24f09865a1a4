import numpy as np
import pytest

from rlparity.checks.agreement import PRECISIONS, find_divergence
from rlparity.core.records import Signal, Tracer, Trajectory


def divergence(gaps, signal=Signal.ACTION, dtype="float64"):
    records = []
    for values in (np.zeros(len(gaps)), gaps):
        tracer = Tracer()
        for value in values:
            tracer.add(signal, [0, value])
        records.append(Trajectory({}, None, tracer.streams()))
    return find_divergence(*records, PRECISIONS[dtype])


def test_a_gap_that_grows_from_rounding_is_chaos_with_a_horizon():
    found = divergence(2e-16 * 10.0 ** np.arange(15))
    assert (found.sudden, found.gap.number, found.gap.column) == (False, 11, "entry 1")


@pytest.mark.parametrize("leap", [2e-6, 0.1, np.nan])
def test_a_leap_from_rounding_size_is_sudden(leap):
    found = divergence([1e-16, 1e-14, 1e-13, leap])
    assert (found.sudden, found.gap.number) == (True, 4)


@pytest.mark.parametrize(
    ("gaps", "signal", "sudden"),
    [
        ([0, 2e-8, 3e-3], Signal.OBSERVATION, False),
        ([0, 0, 3e-3], Signal.OBSERVATION, True),
        ([0, 2e-8, np.nan], Signal.OBSERVATION, True),
        ([0, 2e-8, 3e-3], Signal.ACTION, True),
    ],
)
def test_only_a_simulator_whose_states_already_differed_may_leap(gaps, signal, sudden):
    assert divergence(gaps, signal, "float32").sudden == sudden


def test_a_gap_that_stays_small_is_no_divergence():
    found = divergence([1e-16, 4e-12, 1e-12])
    assert (found.gap, found.sudden, found.largest_before) == (None, False, 4e-12)
