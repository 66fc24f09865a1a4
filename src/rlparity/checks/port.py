"""`rlparity env A B`: do two environments have the same spaces, starts and steps?"""

import itertools
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from rlparity.algorithms.skeleton import AnyAlgorithm
from rlparity.core.presets import DdpgConfig
from rlparity.core.records import Episodes, Followed, Job, PortDifference, R, Starts, Stop, as_kind
from rlparity.curves.equivalence import Verdict
from rlparity.environments.port.distributions import TOLERANCE, describe_unlike, sizes_of
from rlparity.environments.port.following import follow
from rlparity.environments.port.leading import record_episodes, record_starts
from rlparity.execution.pool import Pool
from rlparity.execution.wire import decode_record, encode_record

DEFAULT_STEPS = 10_000
PAIRED_ENTRIES = 16  # of a start, whose differences show entries that were drawn from one random number


def record(algorithm: AnyAlgorithm) -> Starts | Episodes | Followed:
    job, env_id = algorithm.job, algorithm.config.env_id
    if job.kind == "starts":
        return record_starts(env_id)
    if job.follows is None:
        return record_episodes(env_id, job.steps)
    lead = as_kind(Episodes, decode_record(Path(job.follows).read_bytes()))
    return follow(env_id, job.side, lead, job.steps, job.same_starts)


@dataclass
class PortResult:
    env_ids: Sequence[str]
    findings: list[PortDifference] = field(default_factory=list)
    doubts: list[str] = field(default_factory=list)  # what rules out `equivalent`
    notes: list[str] = field(default_factory=list)
    followed: Followed | None = None
    versions: Sequence[dict[str, str]] = ({}, {})

    @property
    def verdict(self) -> Verdict:
        return "diverged" if self.findings else "inconclusive" if self.doubts else "equivalent"


class _NonFinite(Exception):
    """Nothing can be compared past a NaN."""


class _Sides:
    """Runs the jobs of the two environments."""

    def __init__(self, env_ids: Sequence[str], pythons: Sequence[str | None], steps: int, pool: Pool) -> None:
        self._pool, self._jobs = pool, {}
        for label, env_id, python in zip("ab", env_ids, pythons, strict=True):
            config = DdpgConfig(env_id=env_id)
            # The label keeps the jobs apart where both sides have one name.
            self._jobs[label] = Job(
                "episodes", "numpy", config, config, 0, python=python, steps=steps, side=label
            )

    def _run(self, expected: type[R], labels: str, **changes: Any) -> list[R]:
        jobs = [replace(self._jobs[label], **changes) for label in labels]
        records = self._pool.run(jobs, label=None)
        for label, job in zip(labels, jobs, strict=True):
            if isinstance(stop := records[job], Stop):
                raise _NonFinite(f"{label} has {stop.message}")
        return [as_kind(expected, records[job]) for job in jobs]

    def starts(self) -> list[Starts]:
        return self._run(Starts, "ab", kind="starts")

    def follow(self, leader: str, follower: str, same_starts: bool) -> Followed:
        (lead,) = self._run(Episodes, leader)
        with tempfile.NamedTemporaryFile(prefix="rlparity-") as file:
            Path(file.name).write_bytes(encode_record(lead))
            return self._run(Followed, follower, follows=file.name, same_starts=same_starts)[0]


def compare(env_ids: Sequence[str], pythons: Sequence[str | None], steps: int, pool: Pool) -> PortResult:
    result = PortResult(env_ids)
    try:
        _compare(_Sides(env_ids, pythons, steps, pool), result)
    except _NonFinite as stop:
        result.findings.append(PortDifference("non-finite", str(stop)))
    return result


def _compare(sides: _Sides, result: PortResult) -> None:
    a, b = sides.starts()
    result.versions = a.versions, b.versions
    if not _compare_spaces(a, b, result):
        result.notes.append("No steps were compared, as the spaces do not have the same entries.")
        return
    same_starts = _compare_starts(a, b, result)
    followed = sides.follow("a", "b", same_starts)
    if not followed.difference and (followed.not_started or followed.by_chance):
        # a's state may be within reach where b's is not, and a may lack b's noise.
        swapped = sides.follow("b", "a", same_starts)
        if swapped.difference or not (followed.by_chance or swapped.not_started):
            followed = swapped
    result.followed = followed
    result.findings += filter(None, [followed.difference])
    result.doubts += _doubts(followed)
    if followed.refusal:
        result.notes.append(f"Actions outside the bounds were not compared, as {followed.refusal}")
    if not result.findings:
        result.notes += _unseen(followed)


def _compare_spaces(a: Starts, b: Starts, result: PortResult) -> bool:
    """Returns whether the same actions can be given to both, and their observations be compared."""
    comparable = True
    for name in a.spaces | b.spaces:
        in_a, in_b = a.spaces.get(name), b.spaces.get(name)
        if in_a is None or in_b is None or (in_a.kind, in_a.shape) != (in_b.kind, in_b.shape):
            texts = [f"a {own.kind} of shape {own.shape}" if own else "missing" for own in (in_a, in_b)]
            result.findings.append(
                PortDifference("spaces", f"{name} is {texts[0]} in a, and {texts[1]} in b", name)
            )
            comparable = False
            continue
        if in_a.dtype != in_b.dtype:
            message = f"{name} is {in_a.dtype} in a, and {in_b.dtype} in b"
            if in_a.is_whole == in_b.is_whole:
                result.notes.append(f"The {message}.")
            else:
                result.findings.append(PortDifference("spaces", message, name))
        is_same = np.isclose([in_a.low, in_a.high], [in_b.low, in_b.high], TOLERANCE, 0).all(axis=0)
        if not is_same.all():
            index = int(is_same.argmin())
            entry = name + (str([*map(int, np.unravel_index(index, in_a.shape))]) if in_a.shape else "")
            texts = [f"[{own.low[index]:.7g}, {own.high[index]:.7g}]" for own in (in_a, in_b)]
            message = f"the bounds of {entry} are {texts[0]} in a, and {texts[1]} in b"
            result.findings.append(PortDifference("spaces", message, entry))
            comparable &= name.startswith("observation") or not in_a.is_whole
    if a.time_limit and b.time_limit and a.time_limit != b.time_limit:
        message = f"the time limit is {a.time_limit} steps in a, and {b.time_limit} in b"
        result.findings.append(PortDifference("time-limit", message, a=a.time_limit, b=b.time_limit))
    return comparable


def _compare_starts(a: Starts, b: Starts, result: PortResult) -> bool:
    """Returns whether each seed gives both the same start."""
    sizes = sizes_of(a.rows)
    if (np.abs(a.rows - b.rows) <= TOLERANCE * sizes).all():
        return True
    varying = np.flatnonzero(np.ptp(np.vstack([a.rows, b.rows]), axis=0) > TOLERANCE * sizes)
    pairs = np.array([*itertools.combinations(varying[:PAIRED_ENTRIES], 2)], int).reshape(-1, 2)
    names = [*(a.names[index] for index in varying), *(f"{a.names[i]} - {a.names[j]}" for i, j in pairs)]
    spread = np.vstack([a.rows, b.rows]).std(axis=0)
    names[len(varying) :] = [f"{name}, each in standard deviations," for name in names[len(varying) :]]
    in_a, in_b = (
        np.hstack([rows[:, varying], np.subtract(*(rows[:, own] / spread[own] for own in pairs.T))])
        for rows in (a.rows, b.rows)
    )
    if unlike := describe_unlike(names, in_a, in_b):
        result.findings.append(
            PortDifference("starts", f"over {len(a.rows):,} starts, {unlike[1]}", unlike[0])
        )
    else:
        result.notes.append(
            f"The starts are drawn in another way: one seed gives two starts, but {len(a.rows):,} of each "
            "show no difference in their distribution."
        )
    return False


def _doubts(followed: Followed) -> Iterator[str]:
    of_all = f"of {followed.episodes:,} episodes"
    if followed.not_started:
        yield (
            f"In {followed.not_started:,} {of_all}, the two could not be started alike, so those were not "
            "compared. Draw the starts in one way, or keep one side's state in attributes that hold numbers."
        )
    if followed.by_chance:
        yield (
            "The steps depend on chance, or on a state that the first observation does not show. That may "
            f"explain {followed.by_chance.message}. To compare steps, make both draw their numbers alike."
        )
    if followed.drifted_after:
        yield (
            f"In {len(followed.drifted_after):,} {of_all}, the two drift apart gradually, at the earliest "
            f"after step {min(followed.drifted_after)}. Both rounding and a small difference can do that."
        )


def _unseen(followed: Followed) -> Iterator[str]:
    if followed.steps and not followed.terminations:
        yield "No termination was ever seen, so the conditions for one were not compared."
    if followed.steps and not followed.truncations:
        yield "No truncation was ever seen, so the steps at a time limit were not compared."
