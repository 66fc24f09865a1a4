"""From the same weights, both sides take the same actions, and so play the same episodes."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rlparity.plugin.strategies import BATCH_SIZES, HIDDEN_SIZES

pytestmark = pytest.mark.crossframework


def test_rollout_from_the_same_weights_is_the_same(suite, pair):
    """Three seeds are judged together, as `rlparity check` judges them."""
    suite.check(pair, "rollout").assert_passed()


@pytest.mark.parametrize("seed", range(16), ids="seed{}".format)
def test_rollout_is_the_same_for_each_seed(suite, main_pair, seed):
    """A seed decides the weights and the goals. Observations, actions and rewards agree at every step."""
    suite.check(main_pair, "rollout", seed).assert_passed()


@settings.get_profile("rlparity")
@given(drawn=st.fixed_dictionaries({"hidden_sizes": HIDDEN_SIZES, "batch_size": BATCH_SIZES}))
def test_actions_agree_for_any_policy_and_batch(suite, main_pair, drawn):
    """Each row gets the same action from both sides, in float64 and in float32."""
    suite.check_property(main_pair, "actions", drawn).assert_passed()
