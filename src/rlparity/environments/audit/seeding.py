"""Does a seed give one episode, and one set of goals: on any instance, in any process, after any episode?"""

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from rlparity.core.errors import RlparityError
from rlparity.core.findings import Departure
from rlparity.core.records import Array
from rlparity.core.user_code import IMPORT, posted
from rlparity.environments.audit.episodes import (
    SAME,
    AuditedEnvironment,
    Result,
    entry_names,
    first_difference,
    flatten,
    has_goals,
)

SEED, OTHER_SEED = 1, 2
RESETS = 60
FINITE_SET = 0.85  # of the resets give distinct values, at most; Meta-World's 50 goals give about 0.6


def fingerprint(env_id: str) -> tuple[list[Array], Array]:
    """A new instance's first episode, and its first observation for many seeds."""
    audited = AuditedEnvironment(env_id)
    return audited.play(SEED).numbers(), _starts(audited)


def _starts(audited: AuditedEnvironment) -> Array:
    starts = [flatten(audited.reset(seed)) for seed in range(RESETS)]
    return np.array([start[: min(map(len, starts))] for start in starts])


def _in_another_process(env_id: str) -> tuple[list[Array], Array]:
    with tempfile.TemporaryDirectory() as folder, posted(IMPORT):
        path = Path(folder) / "fingerprint.json"
        finished = subprocess.run(
            [sys.executable, "-P", "-m", __package__, env_id, path],
            env=os.environ | {"PYTHONHASHSEED": "1"},  # an environment may draw from the order of a set
            capture_output=True,
            text=True,
            errors="replace",
            check=False,
        )
        if not path.exists():
            raise RlparityError(f"{env_id} failed in a second process: {finished.stderr.strip()[-500:]}")
        episode, starts = json.loads(path.read_bytes())
    return [np.array(row) for row in episode], np.array(starts)


def check_seeding(env_id: str) -> Iterator[Result]:
    audited = AuditedEnvironment(env_id)
    played, starts = audited.play(SEED), _starts(audited)
    steady = np.allclose(starts, _starts(audited), rtol=0, atol=SAME)
    names, with_goals = entry_names(played.states[0]), has_goals(played.states[0])
    for where, measure in (("two instances", fingerprint), ("two processes", _in_another_process)):
        episode, their_starts = measure(env_id)
        difference = first_difference(played, episode)
        if drawn := _other_goals(names, starts, their_starts, with_goals, steady):
            explanation = (
                f"{where} draw their goals from different sets, as {drawn} shows; "
                "seed what builds the environment"
            )
            yield Departure("goal-set", explanation, difference)
            if not steady:
                yield Departure("unseeded", "one instance also starts differently from one seed")
            return
        if difference:
            yield Departure(
                "unseeded", f"one seed and the same actions give other episodes in {where}", difference
            )
            return
    # One that is seeded when it is built, and then ignores reset's seed, repeats only its first episode.
    first, second = (AuditedEnvironment(env_id).play(seed, steps=0) for seed in (SEED, OTHER_SEED))
    if not steady and not first_difference(first, second.numbers()) and not _repeats_a_reset(env_id):
        difference = first_difference(played, audited.play(SEED).numbers())
        yield Departure("unseeded", "reset ignores its seed", difference)
        return
    yield "seeding: one seed gives one episode, in two instances and in two processes"
    if with_goals or any(1 < len(np.unique(column)) <= FINITE_SET * RESETS for column in starts.T):
        yield f"goal sets: all three start alike, for {RESETS} seeds"
    else:
        yield "goal sets: does not apply, as the environment has no goals"


def _repeats_a_reset(env_id: str) -> bool:
    audited = AuditedEnvironment(env_id)
    first, *later = (audited.play(SEED, steps=0) for _ in range(5))
    return not any(first_difference(first, other.numbers()) for other in later)


def _other_goals(names: list[str], ours: Array, theirs: Array, with_goals: bool, steady: bool) -> str | None:
    """The first entry that shows it. In a flat observation, a goal is what takes one of a few values."""
    for name, one, other in zip(names, ours.T, theirs.T, strict=False):
        if with_goals and not name.startswith("desired_goal"):
            continue
        sizes = [len(np.unique(column)) for column in (one, other)]
        from_a_set = max(sizes) <= FINITE_SET * RESETS and (with_goals or min(sizes) > 1)
        gaps = np.abs(one[:, None] - other)
        if (from_a_set and gaps.min() > SAME) or (with_goals and steady and gaps.diagonal().max() > SAME):
            return name
    return None


def check_leaks(env_id: str) -> Result:
    fresh, used = AuditedEnvironment(env_id).play(SEED), AuditedEnvironment(env_id)
    for earlier in range(OTHER_SEED, OTHER_SEED + 3):
        used.play(earlier)
        if difference := first_difference(fresh, used.play(SEED).numbers()):
            return Departure(
                "reset-leaks-state",
                "an episode after another is not what it is on a new instance",
                difference,
            )
    return "leaks: an episode after others is what it is on a new instance"
