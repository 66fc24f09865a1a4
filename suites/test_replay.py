"""What a side trains on is what happened in the environment."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rlparity.plugin.strategies import BATCH_SIZES

pytestmark = pytest.mark.crossframework

BUFFERS = {
    "her_k": st.integers(1, 8),
    "episodes_per_cycle": st.integers(1, 5),
    "buffer_size": st.none() | st.integers(1, 200),
    "batch_size": BATCH_SIZES,
}


def test_replay_batches_hold_what_happened(suite, pair):
    """Each sampled row is a step that was played, and goals are relabelled as often as configured."""
    suite.check(pair, "replay").assert_passed()


@settings.get_profile("rlparity")
@given(drawn=st.fixed_dictionaries(BUFFERS))
def test_relabelled_rewards_of_any_buffer_match_compute_reward(suite, main_pair, drawn):
    """A row with a new goal has the reward that the environment pays for that goal."""
    suite.check_property(main_pair, "relabelling", drawn).assert_passed()
