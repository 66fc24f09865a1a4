"""Where the new goals come from, how many there are, and when they are drawn."""

from collections.abc import Iterator

import numpy as np

from rlparity.ddpg.audit.rows import Decoded
from rlparity.records import Array, Departure, Relabelling

# Holds sampling noise (0.004) and a last step that gets no copies (0.011), but not her_k 3 for 4 (0.05).
SHARE_TOLERANCE = 0.03


def _offsets(rows: Decoded) -> Array:
    """Of the relabelled rows' goals: 0 is the state that the row's own action reached."""
    offsets: Array = (rows.goal[:, 1] - rows.here[:, 1] - 1)[~rows.own_goal]
    return offsets


def describe_relabelling(rows: Decoded, her_k: int) -> Relabelling:
    relabelled = ~rows.own_goal
    if not relabelled.any():
        return Relabelling("none", 0.0, None)
    goal_steps = rows.goal[relabelled, 1]
    if np.ptp(goal_steps) == 0:
        strategy = "final" if goal_steps[0] == rows.length[relabelled][0] else "other"
        return Relabelling(strategy, float(relabelled.mean()), None)
    # Goals drawn when a step is stored are at most her_k, however often it is sampled.
    pairs = np.unique(np.hstack([rows.here, rows.goal])[relabelled], axis=0)
    most_goals = np.unique(pairs[:, :2], axis=0, return_counts=True)[1].max()
    strategy = "episode" if _offsets(rows).min() < -1 else "future"
    return Relabelling(strategy, float(relabelled.mean()), "sampled" if most_goals > her_k else "stored")


def judge_relabelling(rows: Decoded, found: Relabelling, her_k: int) -> Iterator[Departure]:
    wanted = her_k / (her_k + 1)
    if found.strategy == "other":
        yield Departure("future-index", "every new goal is one state of its episode, but not the final one")
    elif found.strategy == "future" and (nearest := _offsets(rows).min()):
        how = (
            "include the state before the action"
            if nearest < 0
            else "never include the state that it reached"
        )
        yield Departure("future-index", f"the index is off by {nearest:+d}: a step's future goals {how}")
    elif her_k and found.strategy == "none":
        explanation = (
            f"none of {len(rows):,} sampled rows has a new goal; her_k = {her_k} asks for {wanted:.0%}"
        )
        yield Departure("no-relabelling", explanation)
    elif abs(found.share - wanted) > SHARE_TOLERANCE:
        yield Departure(
            None, f"{found.share:.0%} of the rows have a new goal; her_k = {her_k} asks for {wanted:.0%}"
        )
