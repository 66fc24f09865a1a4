"""Both sides build the same networks, and weights can move between them."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rlparity.plugin.strategies import HIDDEN_SIZES

pytestmark = pytest.mark.crossframework


def test_structure_of_the_networks_is_the_same(suite, pair):
    """The tensors have the same names and shapes, and start from the same distribution."""
    suite.check(pair, "structure").assert_passed()


@settings.get_profile("rlparity")
@given(drawn=st.fixed_dictionaries({"hidden_sizes": HIDDEN_SIZES}))
def test_weights_of_any_structure_survive_a_round_trip(suite, main_pair, drawn):
    """Both sides take the same arrays, and give them back bit for bit."""
    suite.check_property(main_pair, "weights", drawn).assert_passed()
