"""Over a grid of seeds, both sides learn equally well, and as well as they used to."""

from statistics import fmean

import pytest

pytestmark = pytest.mark.crossframework

# Agreement alone would also hold between two backends that are equally broken.
# CartPole's threshold is the one that Gymnasium registers.
SOLVED = {"fetch-reach": ("success_rate", 0.95), "ppo-cartpole": ("mean_return", 475)}


def test_curves_are_equivalent_and_within_their_bands(suite, grid):
    """One seed says nothing about learning, so the whole grid gets one verdict."""
    curves = suite.check(grid, "curves")
    curves.assert_passed()
    if grid.shared.name in SOLVED:
        metric, wanted = SOLVED[grid.shared.name]
        for side in curves.rung.evidence.sides:
            final = fmean(getattr(run, metric)[-1] for run in side.runs)
            assert final >= wanted, f"{side.side} does not solve the environment"
