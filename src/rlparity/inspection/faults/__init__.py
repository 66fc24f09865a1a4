"""Faults that show in one script alone. `inspect` reports them, and `diff` blames a side by them.

A rule gives a finding only where the script's own data rule out the sound way. Where it could not look,
it says so.
"""

from collections.abc import Callable, Iterator

from rlparity.formulas.measured import Measured
from rlparity.inspection.faults import batch, loss, non_finite, normaliser, targets, training
from rlparity.inspection.findings import Difference, Outcome

Rule = Callable[[Measured], Iterator[Outcome]]

RULES: dict[str, Rule] = {
    "non-finite": non_finite.values,
    "unwritten-slot": batch.unwritten_slots,
    "aliased-observation": batch.aliased_observations,
    "reset-observation": batch.reset_observations,
    "repeated-randomness": batch.repeated_randomness,
    "normaliser": normaliser.inconsistent_inputs,
    "stale-reward": loss.rewards,
    "reward-shift": loss.rewards,
    "terminals-ignored": loss.terminal_states,
    "timeout-as-terminal": loss.time_limits,
    "gae-done-shift": loss.advantage_masks,
    "loss-broadcast": loss.broadcasts,
    "partial-batch": loss.silent_rows,
    "stale-gradients": training.stale_gradients,
    "untrained-parameter": training.untrained_weights,
    "target-init": targets.starts,
    "target-frozen": targets.moves,
    "target-statistics": targets.statistics,
}
# These need more than one run, or all of a script's losses together.
CAUSES = (*RULES, "future-ignored", "against-reward")
# Those that episodes which end early can bring out.
ENDING_CAUSES = ("terminals-ignored", "timeout-as-terminal", "reset-observation", "gae-done-shift")


def has_fault(side: Measured, cause: str) -> bool:
    return any(isinstance(found, Difference) and found.cause == cause for found in RULES[cause](side))
