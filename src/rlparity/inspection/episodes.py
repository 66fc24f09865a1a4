"""How a script starts and ends its episodes."""

import numpy as np

from rlparity.formulas.measured import Measured
from rlparity.tracing.trace import Environment

RESETS = "resets when an episode ends"


def repeats_a_seed(env: Environment) -> bool | None:
    played = np.unique(env.steps["episode"][env.steps["by_script"]])
    seeds = [env.resets[episode].asked for episode in played]
    return None if len(seeds) < 2 else seeds[0] is not None and len(set(seeds)) == 1


def episode_habit(side: Measured) -> str | None:
    """None if no episode was seen to end."""
    experience = side.experience
    ended = experience.terminated | experience.truncated
    if (ended & ~experience.is_last).any():
        return f"plays on past the end of an episode, for {experience.lengths.max()} steps"
    was_reset = experience.is_last & np.isfinite(experience.after_reset[:, 0])
    cut = was_reset & ~ended
    if cut.sum() > len(side.timeline.training):  # the probe ends each one's last episode
        return f"resets after {experience.time[cut].max() + 1} steps, before the episode has ended"
    return RESETS if ended.any() else None
