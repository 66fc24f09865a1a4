"""Two frameworks cannot agree on an environment that does not agree with itself."""

import pytest

pytestmark = pytest.mark.crossframework


def test_env_agrees_with_itself_and_its_golden_episode(suite, pair):
    """One seed gives one episode, whatever was played or rendered before, and the same as it used to."""
    suite.check(pair, "env").assert_passed()
