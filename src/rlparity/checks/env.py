"""Does the simulator still do what it did? One episode of fixed actions, against the known ones."""

import numpy as np

from rlparity.baselines.folder import GOLDEN_SEED
from rlparity.baselines.formats import Behaviour
from rlparity.checks.comparison import Comparison, Records
from rlparity.checks.results import Finding, RungResult, overall_status
from rlparity.config import Config
from rlparity.records import Array, Job, Record, Signal
from rlparity.versions import describe_versions

# Far above the rounding of stored values and of a one-ulp nudge, far below any known change of MuJoCo.
GOLDEN_TOLERANCE = 1e-8
STORED_DECIMALS = 10
SIMULATOR_PACKAGES = ("mujoco", "gymnasium", "gymnasium-robotics")


def golden_job(backend: str, config: Config) -> Job:
    return Job("golden", backend, config, config, GOLDEN_SEED)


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
    return [golden_job(side.backend, side.config) for side in comparison.sides]


def judge(comparison: Comparison, records: Records) -> RungResult:
    results = []
    for side, job in zip(comparison.sides, plan(comparison, records), strict=True):
        env_id, record = side.config.env_id, records[job]
        golden = comparison.goldens.get(env_id)
        if record.stop:
            results.append(
                RungResult("failed", [Finding(side.label, "non-finite", f"{side}: {record.stop.message}")])
            )
        elif golden is None:
            note = f"{env_id} has no golden rollout; record one with `rlparity baselines --only env`"
            results.append(RungResult("skipped", notes=[note]))
        else:
            seen = as_behaviour(record)
            nearest = min(golden.behaviours, key=lambda known: step_gaps(seen, known).max())
            gaps, versions = step_gaps(seen, nearest), describe_versions(nearest.versions[-1])
            if gaps.max() <= GOLDEN_TOLERANCE:
                results.append(
                    RungResult("passed", notes=[f"{env_id} repeats the golden rollout of {versions}"])
                )
            else:
                message = (
                    f"{env_id} on {describe_versions(seen.versions[0])} repeats no golden rollout: it leaves the "
                    f"nearest ({versions}) at step {np.argmax(gaps > GOLDEN_TOLERANCE)}, by up to {gaps.max():.2g}. "
                    "If that is intended, record it with `rlparity baselines --only env`"
                )
                results.append(RungResult("failed", [Finding(side.label, "simulator-drift", message)]))
    findings = [finding for result in results for finding in result.findings]
    if len(findings) == 2 and findings[0].message == findings[1].message:
        findings = [Finding("both", findings[0].cause, findings[0].message)]
    notes = dict.fromkeys(note for result in results for note in result.notes)
    return RungResult(overall_status(results), findings, list(notes))
