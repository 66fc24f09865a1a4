"""Replay invariants, on episodes whose every value encodes (episode, step)."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rlparity.algorithms.ddpg.loop import Replay
from rlparity.core.errors import RlparityError
from rlparity.environments.playing import Episode

STORED_REWARD = 0.5
episodes = st.lists(st.tuples(st.integers(1, 9), st.booleans()), min_size=1, max_size=8)


def coded_episode(number, length, terminated):
    codes = np.column_stack([np.full(length + 1, number), np.arange(length + 1)]).astype(float)
    infos = [{"step": step} for step in range(length)]
    desired = np.tile([number, -1.0], (length + 1, 1))
    return Episode(codes, codes, desired, codes[:-1], np.full(length, STORED_REWARD), infos, terminated)


def steps_to_goal(achieved, desired, infos):
    assert [info["step"] + 1 for info in infos] == achieved[:, 1].tolist()
    return achieved[:, 1] - desired[:, 1]


def filled(shapes, capacity, her_k):
    replay = Replay(capacity, her_k, steps_to_goal)
    for number, (length, terminated) in enumerate(shapes):
        replay.add(coded_episode(number, length, terminated))
    return replay


@given(episodes, st.integers(9, 60), st.integers(0, 8))
def test_a_sample_holds_what_happened_and_goals_from_its_own_future(shapes, capacity, her_k):
    sample = filled(shapes, capacity, her_k).sample(200, np.random.default_rng(0))
    number, step = sample.observations.astype(int).T
    length, terminated = np.array(shapes)[number].T
    np.testing.assert_array_equal(sample.actions, sample.observations)
    np.testing.assert_array_equal(sample.next_observations, np.column_stack([number, step + 1]))
    np.testing.assert_array_equal(sample.terminals, terminated * (step + 1 == length))
    np.testing.assert_array_equal(sample.goals[:, 0], number)
    goal_step = sample.goals[:, 1]
    assert np.where(sample.relabelled, (step < goal_step) & (goal_step <= length), goal_step == -1).all()
    np.testing.assert_array_equal(
        sample.rewards, np.where(sample.relabelled, step + 1 - goal_step, STORED_REWARD)
    )


@given(episodes, st.integers(9, 60))
def test_exactly_the_newest_steps_are_sampled(shapes, capacity):
    sample = filled(shapes, capacity, her_k=4).sample(3000, np.random.default_rng(0))
    played = [(number, step) for number, (length, _) in enumerate(shapes) for step in range(length)]
    assert set(map(tuple, sample.observations.astype(int))) == set(played[-capacity:])


@pytest.mark.parametrize(("her_k", "share"), [(0, 0), (1, 0.5), (4, 0.8)])
def test_her_k_goals_are_relabelled_for_each_one_kept(her_k, share):
    sample = filled([(9, False)], 9, her_k).sample(20_000, np.random.default_rng(0))
    assert sample.relabelled.mean() == pytest.approx(share, abs=0.015)


def test_every_later_step_can_be_the_goal_and_the_store_is_untouched():
    replay, rng = filled([(5, False)], 5, her_k=4), np.random.default_rng(0)
    replay.sample(2000, rng)
    sample = replay.sample(2000, rng)
    assert set(sample.goals[sample.observations[:, 1] == 1, 1]) == {-1, 2, 3, 4, 5}


def test_sampling_an_unwritten_slot_names_it(monkeypatch):
    replay = filled([(5, False)], 20, her_k=0)
    monkeypatch.setattr(Replay, "__len__", lambda self: 6)  # the planted fault: one slot too many
    with pytest.raises(RlparityError, match="slot 5 was sampled but never written"):
        replay.sample(100, np.random.default_rng(0))


def test_an_episode_longer_than_the_buffer_is_refused():
    with pytest.raises(RlparityError, match="buffer_size = 4 cannot hold an episode of 5"):
        filled([(5, False)], 4, her_k=4)
