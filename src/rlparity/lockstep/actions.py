"""With --keep-weights: given the same observations, real ones and large ones, do the scripts act alike?"""

from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np

from rlparity.core.records import Array
from rlparity.explain.fits import interval, number
from rlparity.formulas.measured import Measured
from rlparity.inspection.findings import Difference, Gap, NotExercised, Outcome
from rlparity.inspection.origin import Point
from rlparity.inspection.result import described, missed_by_the_probe
from rlparity.lockstep import stages
from rlparity.lockstep.evidence import Evidence, tolerance_of
from rlparity.lockstep.findings import findings_of
from rlparity.lockstep.pairing import Pairing
from rlparity.lockstep.quantities import wrong_side
from rlparity.lockstep.record import feeds_of
from rlparity.lockstep.stages import environment
from rlparity.lockstep.stages.acting import is_rescaled
from rlparity.lockstep.verdict import DiffResult
from rlparity.tracing.runner import Runner, ScriptFailed
from rlparity.tracing.trace import Environment

# Large observations grow to this many times the real ones. The rounding of a layer's sums grows with them.
LARGEST, LARGE_SLACK = 1000, 100
Feeds = Mapping[str, Mapping[str, object]]


@dataclass(frozen=True)
class _Actions:
    """What both scripts did with one series of observations."""

    pairing: Pairing
    are_large: bool

    @cached_property
    def tables(self) -> Array:
        """Returns a's actions and b's, with a row for each step."""
        return np.array([[choice.action for choice in pair] for pair in self.pairing.choices]).swapaxes(0, 1)

    @property
    def tolerance(self) -> float:
        return tolerance_of(self.pairing) * (LARGE_SLACK if self.are_large else 1)

    def wrong(self, a: Array, b: Array) -> Array:
        """Returns the entries that differ by more than rounding. A large action must not hide a small one."""
        if self.pairing.a.experience.environment.choices:
            return np.asarray(a != b)
        sizes = np.maximum.accumulate(np.nan_to_num(np.abs(a), posinf=0).max(axis=1, keepdims=True))
        limit = self.tolerance * np.maximum(sizes, sizes[len(sizes) // 4 if self.are_large else -1])
        return ~np.isclose(a, b, rtol=0, atol=limit, equal_nan=self.are_large)


def by_actions(runner: Runner, pairing: Pairing, allow: Sequence[str], reason: str) -> DiffResult:
    """Judges scripts whose layers cannot be compared. These runs leave their compilers on."""
    feeds, large = feeds_of(pairing.a.timeline.training), _large_feeds(runner, pairing.a)
    outcomes = stages.compare(Evidence(pairing), [environment.results])
    real = _Actions(_played(runner, pairing, feeds, "with real observations", compiles=True), False)
    if not real.pairing.choices:
        outcomes.append(Gap("acting", "b cannot play a's episodes, so no action was compared."))
    elif found := _compared(runner, real):
        outcomes += found
    else:
        outcomes += _with_large(runner, pairing, large, real)
    sides = pairing.a, pairing.b
    differences = [one for one in outcomes if isinstance(one, Difference)]
    return DiffResult(
        scripts=[*map(described, sides)],
        differences=findings_of(differences, [side.acting.choices[0].site for side in sides]),
        allow=allow,
        gaps=[*missed_by_the_probe(sides, True), *(one.reason for one in outcomes if isinstance(one, Gap))],
        not_exercised=[
            f"The weights were not compared, as {reason}.",
            *(one.sentence for one in outcomes if isinstance(one, NotExercised)),
        ],
        notes=missed_by_the_probe(sides, needed=False),
        updates=0,
        weights=0.0,
        provoked_updates=0,
        acted=len(real.pairing.choices),
        by_actions=True,
    )


def with_large_observations(runner: Runner, evidence: Evidence, plain: Sequence[Outcome]) -> list[Outcome]:
    """Serves scripts whose layers were compared. What differs there would only show again."""
    if not evidence.in_lockstep or any(isinstance(one, Difference) for one in plain):
        return [_not_tried("the scripts differ on real ones")]
    found = _with_large(runner, evidence.pairing, _large_feeds(runner, evidence.a), None)
    # Lockstep has compared how they sample, which it can do however they draw their numbers.
    return [
        _not_tried("the scripts draw in different ways") if isinstance(one, Gap) else one for one in found
    ]


def _not_tried(reason: str) -> NotExercised:
    return NotExercised(f"Large observations, which show clips, were not tried, as {reason}.")


def _with_large(runner: Runner, pairing: Pairing, feeds: Feeds, real: _Actions | None) -> list[Outcome]:
    if not feeds:
        return [_not_tried("all entries of an observation are whole numbers")]
    try:
        played = _played(runner, pairing, feeds, "with large observations", compiles=real is not None)
    except ScriptFailed as failure:
        if failure.trace is None:
            raise
        return [_not_tried(f"a script raises {failure.trace.ending.error} on them")]
    large = _Actions(played, True)
    if real and np.array_equal(large.tables, real.tables):
        raise pairing.a.run.failure(
            "takes the same actions whatever it observes, before its first update or its end",
            "--keep-weights is for a script that loads a policy and acts with it.",
        )
    return _compared(runner, large)


def _played(runner: Runner, pairing: Pairing, feeds: Feeds, label: str, compiles: bool) -> Pairing:
    """Both scripts play the fed episodes, and keep their layers' own outputs."""

    def play(side: Measured) -> Measured:
        was_plain = not (side.trace.turned_off or any(call.provoked for call in side.trace.calls))
        if was_plain and feeds == feeds_of(pairing.a.timeline.training):
            return side
        steps = sum(int(env.steps["by_script"].sum()) for env in side.trace.environments)
        job = replace(side.run.job, provoke=False, watch=False, feeds=feeds, steps=steps, compiles=compiles)
        return Measured(runner.run(side.run.command, job, f"{side.side} {label}"))

    with ThreadPoolExecutor(2) as threads:
        return Pairing(*threads.map(play, (pairing.a, pairing.b)))


def _large_feeds(runner: Runner, a: Measured) -> Feeds:
    """An entry that is always a whole number may be an index or a pixel, and so stays as it is."""
    observations = np.concatenate([env.steps["observation"] for env in a.timeline.training])
    sizes = np.abs(observations).max(axis=0) * (observations % 1 != 0).any(axis=0)
    folder = runner.new_folder()
    return feeds_of([_enlarged(env, sizes, folder) for env in a.timeline.training if sizes.any()])


def _enlarged(env: Environment, sizes: Array, folder: Path) -> Environment:
    steps = env.steps[env.steps["by_script"]].copy()
    noise = np.random.default_rng(env.index).standard_normal(steps["observation"].shape)
    noise *= sizes * np.geomspace(1, LARGEST, len(steps))[:, None]
    steps["observation"] = np.where(sizes > 0, noise, steps["observation"])
    steps.tofile(file := folder / f"{env.index}.bin")
    return replace(env, file=str(file))


def _compared(runner: Runner, actions: _Actions) -> list[Outcome]:
    a, b = actions.tables
    if not (wrong := actions.wrong(a, b)).any():
        return []
    step, entry = np.argwhere(wrong)[0]
    example = f"first at step {step + 1:,}, entry {entry}, a has {number(a[step, entry])} and b has "
    example += number(b[step, entry])
    found = Difference(
        stage="acting",
        subject="the action taken",
        cause=None,
        explanation=example,
        points=([Point(choice.site) for choice in actions.pairing.choices[step]],),
        how_often=f"in {wrong.any(axis=1).sum():,} of {len(a):,} steps",
        provoked=actions.are_large,
        hides="the actions",
    )
    broken = [not np.isfinite(table).all() for table in (a, b)]
    if any(broken):
        return [found if actions.are_large else replace(found, cause="non-finite", side=wrong_side(*broken))]
    if not actions.are_large:
        found = replace(found, size=float(np.linalg.norm(a - b) / max(map(np.linalg.norm, (a, b)))))
    with ThreadPoolExecutor(2) as threads:
        samples = list(threads.map(lambda side: _samples(runner, actions, side), (0, 1)))
    if all(samples):
        advice = "Make both take their most likely action."
        return [Gap("acting", f"Both scripts sample their actions, and those differ: {example}. {advice}")]
    for cause, explanation in _names(actions, samples):
        return [replace(found, cause=cause, explanation=f"{explanation}; {example}")]
    return [found]


def _samples(runner: Runner, actions: _Actions, position: int) -> bool:
    """This is the control, too: a script that does not repeat itself draws numbers somewhere."""
    side = (actions.pairing.a, actions.pairing.b)[position]
    feeds = side.run.job.feeds or feeds_of(side.timeline.training)
    job = replace(side.run.job, provoke=False, watch=False, feeds=feeds, other_numbers=True)
    again = Measured(runner.run(side.run.command, job, f"{side.side} with other random numbers"))
    repeated = replace(actions, pairing=Pairing(side, again))
    return bool(repeated.wrong(*repeated.tables).any())


def _names(actions: _Actions, samples: Sequence[bool]) -> Iterator[tuple[str, str]]:
    if any(samples):
        sampling, other = "ab" if samples[0] else "ba"
        yield "noisy-evaluation", f"{sampling}'s actions change with the random numbers, and {other}'s do not"
    if actions.pairing.a.experience.environment.choices:
        return
    for (side, other), (clipped, free) in (("ab", actions.tables), ("ba", actions.tables[::-1])):
        low, high = clipped.min(axis=0), clipped.max(axis=0)
        if (low < high).any() and not actions.wrong(clipped, free.clip(low, high)).any():
            bounds = interval([low.min()], [high.max()])
            yield "action-clip", f"{side} keeps its actions within {bounds}, and {other} goes beyond"
    a, b = actions.tables
    if not actions.are_large and np.ptp(a) and is_rescaled(a, b, actions.tolerance):
        yield "action-scale", "b's actions are a's, scaled or shifted"
