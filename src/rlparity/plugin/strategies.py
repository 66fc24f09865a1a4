"""The settings that the suites' properties draw. Each shrinks to the smallest, or to the config's own."""

from typing import Any

from hypothesis import HealthCheck, Phase, settings
from hypothesis import strategies as st

PROFILE = "rlparity"
SEEDED_EXAMPLES = 6

HIDDEN_SIZES = st.lists(st.integers(1, 96), min_size=1, max_size=4)
# An on-policy batch must divide its rollout, which few but the powers of two do.
BATCH_SIZES = st.integers(1, 300) | st.sampled_from([2, 4, 8, 16, 32, 64, 128, 256])


def configured_or(*values: Any) -> st.SearchStrategy[Any]:
    """None leaves a setting as it is, so a failure that has shrunk names only the settings that it needs."""
    return st.sampled_from([None, *values])


def register_profile(examples: int | None) -> None:
    """It is never loaded, which would change the project's own Hypothesis tests."""
    settings.register_profile(
        PROFILE,
        max_examples=examples or SEEDED_EXAMPLES,
        derandomize=examples is None,
        database=None,  # a failure prints its command instead
        deadline=None,
        phases=[Phase.generate, Phase.shrink],
        print_blob=False,
        report_multiple_bugs=False,
        # `suite` is meant to see all of a test's examples, and other processes share the cores.
        suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow],
    )
