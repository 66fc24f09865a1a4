"""Every cause that rlparity can name. docs/causes.md says what each one means."""

from typing import NamedTuple


class FoundBy(NamedTuple):
    """The rung of `check` that looks for a cause in each algorithm, and whether `diff` does."""

    ddpg: str | None = None
    ppo: str | None = None
    diff: bool = False


CAUSES = {
    "unseeded": FoundBy(ddpg="env", ppo="env"),
    "goal-set": FoundBy(ddpg="env", ppo="env"),
    "reset-leaks-state": FoundBy(ddpg="env", ppo="env"),
    "render-changes-physics": FoundBy(ddpg="env", ppo="env"),
    "reward-mismatch": FoundBy(ddpg="env", ppo="env"),
    "terminates-on-success": FoundBy(ddpg="env", ppo="env"),
    "critic-action-layer": FoundBy(ddpg="structure", diff=True),
    "initialiser": FoundBy(ddpg="structure", ppo="structure", diff=True),
    "repeated-initial-weights": FoundBy(ddpg="structure", ppo="structure", diff=True),
    "target-init": FoundBy(ddpg="structure", diff=True),
    "output-activation": FoundBy(ddpg="structure", diff=True),
    "output-shape": FoundBy(ppo="structure"),
    "no-relabelling": FoundBy(ddpg="replay", diff=True),
    "stale-reward": FoundBy(ddpg="replay", diff=True),
    "future-index": FoundBy(ddpg="replay", diff=True),
    "timeout-as-terminal": FoundBy(ddpg="replay", ppo="update", diff=True),
    "reset-observation": FoundBy(ddpg="replay", ppo="replay", diff=True),
    "aliased-observation": FoundBy(ddpg="replay", ppo="replay", diff=True),
    "unwritten-slot": FoundBy(ddpg="replay", ppo="replay", diff=True),
    "exploration-noise": FoundBy(ddpg="replay", diff=True),
    "episode-length": FoundBy(ddpg="replay", diff=True),
    "adam-epsilon-placement": FoundBy(ddpg="update", ppo="update", diff=True),
    "adam-epsilon": FoundBy(ddpg="update", ppo="update", diff=True),
    "adam-betas": FoundBy(ddpg="update", ppo="update", diff=True),
    "learning-rate": FoundBy(ddpg="update", ppo="update", diff=True),
    "discount": FoundBy(ddpg="update", ppo="update", diff=True),
    "tau": FoundBy(ddpg="update", diff=True),
    "weight-decay": FoundBy(ddpg="update", ppo="update", diff=True),
    "loss-broadcast": FoundBy(ddpg="update", diff=True),
    "loss-reduction": FoundBy(ddpg="update", ppo="update", diff=True),
    "critic-loss": FoundBy(ddpg="update", diff=True),
    "gradient-clipping": FoundBy(ddpg="update", ppo="update", diff=True),
    "stale-gradients": FoundBy(ddpg="update", ppo="update", diff=True),
    "target-not-detached": FoundBy(ddpg="update", diff=True),
    "update-order": FoundBy(ddpg="update", diff=True),
    "target-frozen": FoundBy(ddpg="update", diff=True),
    "target-period": FoundBy(ddpg="update", diff=True),
    "target-clip": FoundBy(ddpg="update", diff=True),
    "action-l2": FoundBy(ddpg="update", diff=True),
    "terminals-ignored": FoundBy(ddpg="update", ppo="update", diff=True),
    "hidden-activation": FoundBy(ppo="update", diff=True),
    "log-prob-reduction": FoundBy(ppo="update", diff=True),
    "gae-lambda": FoundBy(ppo="update", diff=True),
    "gae-bootstrap": FoundBy(ppo="update", diff=True),
    "gae-done-shift": FoundBy(ppo="update", diff=True),
    "advantage-normalisation": FoundBy(ppo="update", diff=True),
    "task-leak": FoundBy(ppo="update"),
    "clip-range": FoundBy(ppo="update", diff=True),
    "value-clipping": FoundBy(ppo="update", diff=True),
    "value-weight": FoundBy(ppo="update", diff=True),
    "entropy-term": FoundBy(ppo="update", diff=True),
    "schedule-offset": FoundBy(ppo="update", diff=True),
    "noisy-evaluation": FoundBy(ddpg="rollout", ppo="rollout", diff=True),
    "action-scale": FoundBy(ddpg="rollout", ppo="rollout", diff=True),
    "lr-schedule": FoundBy(ddpg="twin", ppo="twin", diff=True),
    "collapse": FoundBy(ddpg="curves", ppo="curves", diff=True),
    "return-without-success": FoundBy(ddpg="curves", ppo="curves", diff=True),
    "environment": FoundBy(diff=True),
    "initialiser-scale": FoundBy(diff=True),
    "architecture": FoundBy(diff=True),
    "action-clip": FoundBy(diff=True),
    "acts-with-target": FoundBy(diff=True),
    "batch-size": FoundBy(diff=True),
    "normaliser": FoundBy(diff=True),
    "reward-shift": FoundBy(diff=True),
    "repeated-randomness": FoundBy(diff=True),
    "target-noise": FoundBy(diff=True),
    "reward-scale": FoundBy(diff=True),
    "target-aggregation": FoundBy(diff=True),
    "partial-batch": FoundBy(diff=True),
    "untrained-parameter": FoundBy(diff=True),
    "optimiser": FoundBy(diff=True),
    "update-schedule": FoundBy(diff=True),
    "log-std-bounds": FoundBy(diff=True),
    "layer-convention": FoundBy(diff=True),
    "target-statistics": FoundBy(diff=True),
    "stored-weights": FoundBy(diff=True),
    "optimiser-state": FoundBy(diff=True),
    "replay-buffer": FoundBy(diff=True),
    "future-ignored": FoundBy(diff=True),
    "against-reward": FoundBy(diff=True),
}
# Nothing can be compared past a NaN, and a simulator that has drifted needs a new golden rollout.
NEVER_ALLOWED = ("non-finite", "simulator-drift")
RUNG_NAMES = ("env", "structure", "replay", "update", "rollout", "twin", "curves")
# The checks that `--skip` leaves out, each with what it would find.
SKIPPABLE = {
    "rendering": "render-changes-physics",
    "termination": "terminates-on-success",
    "golden": "simulator-drift",
    "band": "a fall below the band",
}
DIFF_CAUSES = [cause for cause, found_by in CAUSES.items() if found_by.diff]


def rungs_by_cause(algorithm: str) -> dict[str, str]:
    """The causes that a check of this algorithm can allow, each with the rung that looks for it."""
    return {cause: rung for cause, found_by in CAUSES.items() if (rung := getattr(found_by, algorithm))}
