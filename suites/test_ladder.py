"""What must hold between two implementations of one algorithm, cheapest evidence first."""

from statistics import fmean

import pytest

pytestmark = pytest.mark.crossframework

# Agreement alone would also hold between two backends that are equally broken.
# CartPole's threshold is the one that Gymnasium registers.
SOLVED = {"fetch-reach": ("success_rate", 0.95), "ppo-cartpole": ("mean_return", 475)}


def test_env_agrees_with_itself_and_its_golden_rollout(suite, pair):
    suite.check(pair, "env").assert_passed()


def test_structure_of_the_networks_is_the_same(suite, pair):
    suite.check(pair, "structure").assert_passed()


def test_replay_batches_hold_what_happened(suite, pair):
    suite.check(pair, "replay").assert_passed()


def test_update_steps_are_the_same(suite, pair):
    suite.check(pair, "update").assert_passed()


def test_rollout_from_the_same_weights_is_the_same(suite, pair):
    suite.check(pair, "rollout").assert_passed()


def test_twin_training_runs_are_the_same(suite, pair):
    suite.check(pair, "twin").assert_passed()


def test_curves_are_equivalent_and_within_their_bands(suite, grid):
    curves = suite.check(grid, "curves")
    curves.assert_passed()
    if grid.shared.name in SOLVED:
        metric, wanted = SOLVED[grid.shared.name]
        for side in curves.rung.evidence.sides:
            final = fmean(getattr(run, metric)[-1] for run in side.runs)
            assert final >= wanted, f"{side.side} does not solve the environment"
