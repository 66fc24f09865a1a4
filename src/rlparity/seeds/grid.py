"""Trains scripts to their end over a grid of seeds, here or on a cluster, and keeps each finished run."""

import contextlib
import dataclasses
import hashlib
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import as_completed
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np
from pydantic import ValidationError

from rlparity.baselines.formats import ScriptRun
from rlparity.core.errors import RlparityError
from rlparity.core.files import file_digests, slug, write_json
from rlparity.core.records import Interval
from rlparity.curves.batches import BatchLog
from rlparity.execution.pool import Running, Slots
from rlparity.tracing.command import Command
from rlparity.tracing.runner import Job, Progress, Runner, ScriptFailed
from rlparity.tracing.trace import Trace

INTERVALS = 10  # of a run, each with a histogram of the rewards that were sampled in it
CLUSTER_PATIENCE = 60  # seconds for which it may be without a worker


@dataclass(frozen=True)
class Plan:
    """For the whole runs of one script."""

    command: Command
    job: Job
    sources: Sequence[str]  # the files of the user's own that it imports
    reached_reward: float | None = None  # what an environment with goals pays at its goal


@dataclass(frozen=True)
class Unfinished:
    reason: Literal["non-finite", "crashed"]
    message: str


@dataclass(frozen=True)
class Trained:
    command: Command
    runs: list[ScriptRun]
    unfinished: dict[int, Unfinished]  # by seed
    reused: int

    @property
    def repeats_one_run(self) -> bool:
        return len(self.runs) > 1 and len({run.digest for run in self.runs}) == 1


@dataclass(frozen=True)
class _Order:
    plan: Plan  # with the seed filled in
    seed: int
    timeout: float
    fingerprint: str  # equal for two orders that are one run

    @property
    def file_name(self) -> str:
        return f"{slug(self.plan.command.identity().name)[:80]}-{self.seed}-{self.fingerprint[:12]}.json"


def _fingerprint(plan: Plan, seed: int) -> str:
    """Covers the side, its Python, and the user's modules that it imports. Data files are taken on trust."""
    command = plan.command
    words = (str(command.identity(Path("/"))), command.python, seed, file_digests(plan.sources))
    return hashlib.sha256(repr(words).encode()).hexdigest()


class Grid(Slots):
    """`folder` keeps each run that has finished, for `--resume`."""

    def __init__(self, running: Running, timeout: float, folder: Path, progress: Progress) -> None:
        super().__init__(running, min(timeout, CLUSTER_PATIENCE))
        self._resume, self._timeout, self._folder, self._progress = running.resume, timeout, folder, progress
        if self._cluster:
            self.callback(self._cluster.close)
        self.enter_context(self._threads)

    def train(self, plans: Sequence[Plan], seeds: range) -> list[Trained]:
        """A command that stands on both sides is trained once."""
        orders = [[self._order(plan, seed) for seed in seeds] for plan in plans]
        kept = {order.fingerprint: run for own in orders for order in own if (run := self._kept(order))}
        results: dict[str, ScriptRun | Unfinished] = dict(kept)

        def trained(count: int) -> list[Trained]:
            by_seed = [order for row in zip(*orders, strict=True) for order in row][: count * len(plans)]
            self._run(
                {order.fingerprint: order for order in by_seed if order.fingerprint not in results}, results
            )
            sides = []
            for plan, own in zip(plans, orders, strict=True):
                found = {order.seed: results[order.fingerprint] for order in own[:count]}
                runs = [one for one in found.values() if isinstance(one, ScriptRun)]
                unfinished = {seed: one for seed, one in found.items() if isinstance(one, Unfinished)}
                reused = sum(order.fingerprint in kept for order in own[:count])
                sides.append(Trained(plan.command, runs, unfinished, reused))
            return sides

        # Two seeds show whether a command without one only repeats itself.
        lacks_seed = not all(plan.command.has_seed for plan in plans)
        return trained(2 if lacks_seed and any(side.repeats_one_run for side in trained(2)) else len(seeds))

    def _order(self, plan: Plan, seed: int) -> _Order:
        plan = dataclasses.replace(plan, command=plan.command.with_seed(seed))
        return _Order(plan, seed, self._timeout, _fingerprint(plan, seed))

    def _kept(self, order: _Order) -> ScriptRun | None:
        """A damaged file is trained again."""
        with contextlib.suppress(OSError, ValidationError):
            if self._resume:
                return ScriptRun.model_validate_json((self._folder / order.file_name).read_bytes())
        return None

    def _run(self, orders: Mapping[str, _Order], results: dict[str, ScriptRun | Unfinished]) -> None:
        futures = {self._threads.submit(self._run_and_keep, order): key for key, order in orders.items()}
        try:
            results |= {futures[future]: future.result() for future in as_completed(futures)}
        finally:
            self._stop(futures)

    def _run_and_keep(self, order: _Order) -> ScriptRun | Unfinished:
        if self._cluster:
            subject = f"seed {order.seed} of {order.plan.command.text}"
            result = self._cluster.call(_train, order, subject, self._aborted.is_set)
        else:
            result = _train(order, self._aborted.is_set, self._progress)
        if isinstance(result, ScriptRun):
            write_json(self._folder / order.file_name, result.model_dump(mode="json"))
        return result


def _train(
    order: _Order, cancelled: Callable[[], bool], progress: Progress = lambda label, state: None
) -> ScriptRun | Unfinished:
    command = order.plan.command
    if _fingerprint(order.plan, order.seed) != order.fingerprint:
        raise RlparityError(
            f"the code of {command} is not as it was when the grid began. Leave it as it is while the grid "
            "runs; a cluster's workers need it at the same path"
        )
    with Runner(order.timeout, progress, cancelled) as runner:
        try:
            trace = runner.run(command, order.plan.job, f"{command.side}, seed {order.seed}").trace
        except ScriptFailed as failure:
            return Unfinished(
                "crashed", str(failure).partition("\n")[0].removeprefix(f"{command} ").rstrip(".")
            )
        if trace.ending.reason == "non-finite":
            return Unfinished("non-finite", f"has {trace.ending.message}")
        if not trace.episodes:
            return Unfinished("crashed", "ended before any episode did")
        return _record(order, trace)


def _record(order: _Order, trace: Trace) -> ScriptRun:
    episodes = sorted(trace.episodes, key=lambda episode: episode.step)
    successes = [episode.success for episode in episodes]
    return ScriptRun(
        format_version=1,
        command=order.plan.command.text,
        seed=order.seed,
        digest=hashlib.sha256(repr([dataclasses.astuple(one) for one in episodes]).encode()).hexdigest(),
        steps=[episode.step for episode in episodes],
        returns=[episode.total for episode in episodes],
        successes=None if None in successes else [one or 0.0 for one in successes],
        intervals=_intervals(trace, episodes[-1].step, order.plan.reached_reward),
    )


def _intervals(trace: Trace, last_step: int, reached_reward: float | None) -> list[Interval]:
    ends, logs = np.linspace(0, last_step, INTERVALS + 1)[1:].round(), [BatchLog() for _ in range(INTERVALS)]
    # Several functions may have been seen to hold the same batches.
    samples = Counter(vector.holder for vector in trace.vectors)
    holder = max(samples, key=samples.__getitem__, default=None)
    for vector in trace.vectors:
        if vector.holder == holder and np.isfinite(rewards := vector.values.load()).all():
            log = logs[min(int(np.searchsorted(ends, vector.tick)), INTERVALS - 1)]
            log.reached_reward = reached_reward
            log.note_batch(rewards)
    return [interval for log, end in zip(logs, ends, strict=True) if (interval := log.summarise(int(end)))]
