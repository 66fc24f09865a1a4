"""The comparison of two scripts, one file for each stage of training.

Lockstep shows where two scripts differ, whatever they compute. The fits say why, and they also settle what
lockstep cannot: two sides that sampled other rows agree if one exact formula holds for both.
"""

from rlparity.scripts.findings import Outcome
from rlparity.scripts.stages import (
    acting,
    batch,
    checkpoint,
    environment,
    forward,
    layers,
    loss,
    networks,
    optimiser,
    schedule,
    targets,
)
from rlparity.scripts.stages.comparison import Comparison

ALL = (environment, networks, acting, batch, layers, forward, loss, optimiser, targets, schedule)
# Those that depend on how episodes end.
WITH_ENDINGS = (batch, loss)
WITH_KEPT_WEIGHTS = (environment, checkpoint, layers, acting)


def compare(comparison: Comparison) -> list[Outcome]:
    job = comparison.a.run.job
    for stage in WITH_KEPT_WEIGHTS if job.keep_weights else WITH_ENDINGS if job.endings else ALL:
        for outcome in stage.compare(comparison):  # one at a time, as later ones depend on earlier ones
            comparison.outcomes.append(outcome)
    return comparison.outcomes
