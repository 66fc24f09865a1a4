"""The oracle's generalised advantage estimation (Schulman et al., 2016)."""

import numpy as np

from rlparity.harness.networks import Weights, forward
from rlparity.ppo.contract import Rollout
from rlparity.ppo.conventions import Conventions
from rlparity.records import Array

SPREAD_GUARD = 1e-8


def estimate(weights: Weights, rollout: Rollout, rules: Conventions) -> tuple[Array, Array]:
    """The advantages, normalised within each task, and the returns."""
    values, next_values = _values(weights, rollout, rules)
    terminal, ended = _masks(rollout, rules)
    errors = rollout.rewards + rules.discount * (1 - terminal) * next_values - values
    advantages = errors.copy()
    for step in reversed(range(len(errors) - 1)):
        advantages[step] += rules.discount * rules.gae_lambda * (1 - ended[step]) * advantages[step + 1]
    returns = advantages + values
    if rules.rollout_ddof is not None:
        groups = 0 * rollout.tasks if rules.pools_advantages else rollout.tasks
        for own in (groups == group for group in np.unique(groups)):
            advantages[:, own] = normalised(advantages[:, own], rules.rollout_ddof)
    return advantages, returns


def normalised(advantages: Array, ddof: int) -> Array:
    scaled: Array = (advantages - advantages.mean()) / (advantages.std(ddof=ddof) + SPREAD_GUARD)
    return scaled


def _values(weights: Weights, rollout: Rollout, rules: Conventions) -> tuple[Array, Array]:
    values, next_values = (
        forward(weights, "critic", observations, hidden=rules.hidden)[-1][..., 0]
        for observations in (rollout.observations, rollout.next_observations)
    )
    if rules.bootstraps_from_reset:
        next_values[:-1] = values[1:]
    if rules.last_value != "next":
        next_values[-1] = values[-1] if rules.last_value == "same" else 0
    return values, next_values


def _masks(rollout: Rollout, rules: Conventions) -> tuple[Array, Array]:
    """Where nothing more is earned, and where an episode ends. A time limit is only the second."""
    ended = np.maximum(rollout.terminated, rollout.truncated)
    terminal = ended if rules.timeouts_are_terminal else rollout.terminated * rules.heeds_terminals
    padded = np.pad([terminal, ended], ((0, 0), (1, 1), (0, 0)), "edge" if rules.repeats_edge else "constant")
    terminal, ended = padded[:, 1 + rules.done_shift :][:, : len(ended)]
    return terminal, ended
