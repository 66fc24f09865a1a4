"""Does the simulator still do what it did? One episode of fixed actions, against the known ones."""

import dataclasses

import numpy as np

from rlparity.baselines.folder import GOLDEN_SEED
from rlparity.baselines.formats import Behaviour
from rlparity.checks.comparison import Comparison, Records, Side
from rlparity.checks.results import Finding, RungResult, overall_status
from rlparity.config import Config
from rlparity.records import Array, Job, Record, Signal
from rlparity.versions import describe_versions

# Far above the rounding of stored values and of a one-ulp nudge, far below any known change of MuJoCo.
GOLDEN_TOLERANCE = 1e-8
STORED_DECIMALS = 10
SIMULATOR_PACKAGES = ("mujoco", "gymnasium", "gymnasium-robotics")


def golden_job(backend: str, config: Config, python: str | None = None) -> Job:
    return Job("golden", backend, config, config, GOLDEN_SEED, python=python)


def as_behaviour(record: Record) -> Behaviour:
    observations, rewards = (
        record.streams[signal].values.round(STORED_DECIMALS) + 0.0
        for signal in (Signal.OBSERVATION, Signal.REWARD)
    )
    versions = {package: record.versions[package] for package in SIMULATOR_PACKAGES}
    return Behaviour(versions=[versions], observations=observations.tolist(), rewards=rewards[:, 0].tolist())


def step_gaps(seen: Behaviour, known: Behaviour) -> Array:
    """The largest difference at each step, from the reset on; infinite if the shapes differ."""
    if np.shape(seen.observations) != np.shape(known.observations):
        return np.array([np.inf])
    observations = np.abs(np.subtract(seen.observations, known.observations)).max(axis=1)
    gaps: Array = np.maximum(observations, [0, *np.abs(np.subtract(seen.rewards, known.rewards))])
    return gaps


def plan(comparison: Comparison, records: Records) -> list[Job]:
    return [golden_job(side.backend, side.config, side.python) for side in comparison.sides]


def judge(comparison: Comparison, records: Records) -> RungResult:
    jobs = plan(comparison, records)
    a, b = (
        _judge_side(comparison, side, records[job]) for side, job in zip(comparison.sides, jobs, strict=True)
    )
    findings = [*a.findings, *b.findings]
    if len(findings) == 2 and findings[0].message == findings[1].message:
        findings = [dataclasses.replace(findings[0], side="both")]
    return RungResult(overall_status((a, b)), findings, list(dict.fromkeys([*a.notes, *b.notes])))


def _judge_side(comparison: Comparison, side: Side, record: Record) -> RungResult:
    env_id = side.config.env_id
    if record.stop:
        return RungResult("failed", [Finding(side.label, "non-finite", f"{env_id}: {record.stop.message}")])
    golden = comparison.goldens.get(env_id)
    if golden is None or comparison.baselines is None:
        return RungResult("skipped", notes=[f"no golden rollout is stored for {env_id}"])
    seen = as_behaviour(record)
    nearest = min(golden.behaviours, key=lambda known: step_gaps(seen, known).max())
    gaps, versions = step_gaps(seen, nearest), describe_versions(nearest.versions[0])
    if gaps.max() <= GOLDEN_TOLERANCE:
        return RungResult("passed", notes=[f"{env_id} repeats the golden rollout of {versions}"])
    message = (
        f"{env_id} on {describe_versions(seen.versions[0])} repeats no golden rollout: it leaves the nearest "
        f"({versions}) at step {np.argmax(gaps > GOLDEN_TOLERANCE)}, by up to {gaps.max():.2g}. "
        f"If that is intended, record it with: {comparison.baselines.golden_command(env_id)}"
    )
    return RungResult("failed", [Finding(side.label, "simulator-drift", message, against_baseline=True)])
