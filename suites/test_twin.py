"""From the same weights and the same random numbers, a whole training run is the same."""

import pytest

pytestmark = pytest.mark.crossframework


def test_twin_training_runs_are_the_same(suite, pair):
    """Every update is held to the reference, so a fault that starts late shows too."""
    suite.check(pair, "twin").assert_passed()
