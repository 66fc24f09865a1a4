"""From the same weights and the same batch, both sides arrive at the same weights."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rlparity.plugin.strategies import BATCH_SIZES, HIDDEN_SIZES, configured_or

pytestmark = pytest.mark.crossframework

RATES = configured_or(1e-3, 5e-4, 3e-4, 1e-4, 0.0)
# Each algorithm takes the keys that it has.
HYPERPARAMETERS = {
    "discount": configured_or(0.5, 0.9, 0.99, 0.0, 1.0),
    "actor_lr": RATES,
    "critic_lr": RATES,
    "tau": configured_or(0.5, 0.05, 0.005, 0.0, 1.0),
    "action_l2": configured_or(0.0, 0.1, 0.5, 2.0),
    "target_clip": configured_or(False, [-1.0, 0.0], [-0.5, 0.5]),
    "learning_rate": RATES,
    "lr_schedule": configured_or("constant", "linear", "cosine"),
    "gae_lambda": configured_or(0.9, 0.3, 0.0, 1.0),
    "clip_range": configured_or(0.1, 0.3, 0.6),
    "value_weight": configured_or(1.0, 0.25, 0.0),
    "entropy_weight": configured_or(0.0, 0.01, 0.1),
    "max_grad_norm": configured_or(0.05, 1.0, 100.0),
}


def test_update_steps_are_the_same(suite, pair):
    """On batches that bring out every term of the loss, each side takes the reference's step."""
    suite.check(pair, "update").assert_passed()


@settings.get_profile("rlparity")
@given(
    drawn=st.fixed_dictionaries({"hidden_sizes": HIDDEN_SIZES, "batch_size": BATCH_SIZES, **HYPERPARAMETERS})
)
def test_one_update_agrees_for_any_hyperparameters(suite, main_pair, drawn):
    """No setting is ignored or hard-coded, and no batch size is a special case."""
    suite.check_property(main_pair, "steps", drawn).assert_passed()
