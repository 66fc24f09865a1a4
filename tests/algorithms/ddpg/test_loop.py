import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import TOY

from rlparity.algorithms.ddpg import Ddpg, loop
from rlparity.algorithms.training import Normalizer
from rlparity.backends.numpy.ddpg import NumpyLearner
from rlparity.checks import curves
from rlparity.core.config import parse_assignments
from rlparity.core.errors import RlparityError
from rlparity.core.presets import resolve_config
from rlparity.core.records import Job
from rlparity.environments.playing import GoalEnvironment


def train(*assignments, learner=NumpyLearner):
    config = resolve_config(TOY, parse_assignments(["cycles=5", *assignments])).config
    return curves.record(Ddpg(Job("train", "numpy", config, config, seed=0), learner)).run


def batches_seen(*assignments):
    batches = []

    class Spy(NumpyLearner):
        def update(self, batch):
            batches.append(batch)
            super().update(batch)

    return train(*assignments, learner=Spy), batches


def test_intervals_describe_the_very_batches_that_the_learner_got():
    run, batches = batches_seen()
    assert (run.steps, run.env_steps, run.updates) == ((48, 96, 120), 120, 100)
    for interval, start in zip(run.intervals, (0, 40, 80), strict=True):
        rewards = np.concatenate([batch.rewards for batch in batches[start : start + 40]], dtype=float)
        assert list(interval.counts) == np.histogram(rewards, interval.edges)[0].tolist()
        assert sum(interval.counts) == len(rewards)
        assert (interval.mean, interval.median) == (rewards.mean(), np.median(rewards))
        assert (interval.min, interval.max, interval.negative_share) == (-1, 0, np.mean(rewards == -1))
        assert interval.relabelled_share == pytest.approx(0.8, abs=0.05)
        assert interval.q_min < interval.q_mean < interval.q_max


def test_saturation_is_that_of_the_policy_not_of_the_noise():
    class Saturated(NumpyLearner):
        def act(self, observations):
            return np.tile([1.0, 0.0], (len(observations), 1))

    assert {interval.action_saturation for interval in train(learner=Saturated).intervals} == {0.5}


def test_evaluation_leaves_training_as_it_is():
    without = train("eval_episodes=0")
    assert (without.steps, without.intervals) == ((), train().intervals)


def test_evaluation_plays_other_episodes_than_training(monkeypatch):
    seeds, reset = [], GoalEnvironment.reset
    monkeypatch.setattr(GoalEnvironment, "reset", lambda self, seed: seeds.append(seed) or reset(self, seed))
    train()
    assert len(set(seeds)) == len(seeds) == 5 * 2 + 3 * 10


@pytest.mark.parametrize(("sigma", "random", "spread"), [(0, 0, 0), (0.2, 0, 0.2), (0.2, 1, 3**-0.5)])
def test_exploration_has_the_configured_spread(sigma, random, spread):
    actions = []

    class Still(NumpyLearner):
        def act(self, observations):
            return np.zeros((len(observations), 2))

        def update(self, batch):
            actions.append(batch.actions)

    train(f"noise_sigma={sigma}", f"random_action_prob={random}", "episodes_per_cycle=20", learner=Still)
    assert np.std(actions) == pytest.approx(spread, rel=0.05)


@pytest.mark.parametrize("task", ["OneGoalAtATime", "NestedGoals"])
def test_an_environment_whose_compute_reward_takes_no_batch_trains_the_same(task):
    assert train(f"env_id=tasks:{task}-v0") == train()


def test_only_a_real_ending_is_terminal():
    assert not any(batch.terminals.any() for batch in batches_seen()[1])
    run, batches = batches_seen("env_id=tasks:EndsOnSuccess-v0", "cycles=12")
    assert any(batch.terminals.any() for batch in batches)
    assert run.success_rate is None
    assert run.env_steps < 12 * 24


def test_another_real_environment_trains():
    run = train("env_id=PointMaze_UMaze-v3", "cycles=1", "eval_episodes=1")
    assert len(run.success_rate) == 1
    assert (run.intervals[0].min, run.intervals[0].max) == (0, 1)
    assert run.intervals[0].negative_share == pytest.approx(1 - run.intervals[0].mean)


def test_an_environment_that_never_ends_is_an_error():
    with pytest.raises(RlparityError, match="did not end within 10,000 steps"):
        train("env_id=tasks:Endless-v0")


@given(st.lists(st.integers(1, 30), min_size=2, max_size=6), st.sampled_from([0, 1e6]))
def test_the_normalizer_matches_the_statistics_of_all_rows(sizes, offset):
    rng, normalizer = np.random.default_rng(0), Normalizer()
    chunks = [offset + rng.normal(size=(size, 2)) for size in sizes]
    for chunk in chunks:
        normalizer.observe(chunk)
    rows = np.vstack(chunks)
    np.testing.assert_allclose(normalizer(rows), (rows - rows.mean(axis=0)) / rows.std(axis=0), atol=1e-6)
    assert normalizer(rows[0] + 1e3).tolist() == [5, 5]


def test_episodes_that_are_evaluated_together_score_as_they_do_one_by_one(monkeypatch):
    settings = ("env_id=FetchReachDense-v4", "cycles=1", "eval_episodes=12")
    together = train(*settings)
    monkeypatch.setattr(loop, "EVALUATED_TOGETHER", 1)
    assert together.mean_return == pytest.approx(train(*settings).mean_return, rel=1e-5)
