"""Where the new goals come from, how many there are, and when they are drawn."""

from collections.abc import Iterator

import numpy as np

from rlparity.ddpg.audit.rows import Decoded
from rlparity.records import Array, Departure, Extent, Relabelling

SHARE_TOLERANCE = 0.03  # holds sampling noise (0.004), but not her_k 3 for 4 (0.05)


def _offsets(rows: Decoded) -> Array:
    """Of the relabelled rows' goals: 0 is the state that the row's own action reached."""
    offsets: Array = (rows.goal[:, 1] - rows.here[:, 1] - 1)[rows.achieved_goal]
    return offsets


def describe_relabelling(rows: Decoded, her_k: int) -> Relabelling:
    relabelled, share = rows.achieved_goal, float((~rows.own_goal).mean())
    if not relabelled.any():
        return Relabelling("other" if share else "none", share, None)
    goal_steps = rows.goal[relabelled, 1]
    if np.ptp(goal_steps) == 0:
        strategy = "final" if goal_steps[0] == rows.length[relabelled][0] else "other"
        return Relabelling(strategy, share, None)
    # Goals drawn when a step is stored are at most her_k, however often it is sampled.
    pairs = np.unique(np.hstack([rows.here, rows.goal])[relabelled], axis=0)
    most_goals = np.unique(pairs[:, :2], axis=0, return_counts=True)[1].max()
    strategy = "episode" if (_offsets(rows) < -1).mean() > 0.1 else "future"
    return Relabelling(strategy, share, "sampled" if most_goals > her_k else "stored")


def judge_relabelling(rows: Decoded, found: Relabelling, her_k: int) -> Iterator[Departure]:
    wanted = her_k / (her_k + 1)
    if found.strategy == "other":
        yield Departure(
            "future-index", "new goals are not future states of their episodes, nor the final ones"
        )
    elif found.strategy == "future" and (nearest := _offsets(rows).min()):
        how = (
            "include the state before the action"
            if nearest < 0
            else "never include the state that it reached"
        )
        yield Departure("future-index", f"the index is off by {nearest:+d}: a step's future goals {how}")
    # Some buffers never relabel an episode's last step.
    share = float((~rows.own_goal)[rows.here[:, 1] + 1 < rows.length].mean())
    if her_k and found.strategy == "none":
        explanation = (
            f"none of {len(rows):,} sampled rows has a new goal; her_k = {her_k} asks for {wanted:.0%}"
        )
        yield Departure("no-relabelling", explanation)
    elif abs(share - wanted) > SHARE_TOLERANCE:
        explanation = f"{share:.0%} of the rows have a new goal; her_k = {her_k} asks for {wanted:.0%}"
        yield Departure(None, explanation, extent=Extent("the relabelled share", share, SHARE_TOLERANCE))
