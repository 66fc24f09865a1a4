"""How far correct code is from the tolerances of `env`, `rollout` and `twin`."""

from unittest import mock

import numpy as np
from tabulate import tabulate

from rlparity.algorithms.ddpg import Ddpg
from rlparity.checks.agreement import PRECISIONS, RESIDUAL_TOLERANCE, judge_agreement
from rlparity.checks.comparison import Side
from rlparity.checks.env import GOLDEN_TOLERANCE, golden_job, record_golden_rollout
from rlparity.core.presets import PRESETS
from rlparity.core.records import Job, JobKind, Signal, Trajectory, as_kind
from rlparity.environments.building import make_env
from rlparity.execution.pool import Pool, Running

CONFIG = PRESETS["fetch-reach"]
SIDES = (Side("a", "tensorflow", CONFIG), Side("b", "torch", CONFIG))
ROLLOUT_SEEDS = 30


def golden_gap_after_one_ulp() -> float:
    """Stands in for another processor's rounding."""
    job, env = golden_job("numpy", CONFIG), make_env(CONFIG.env_id)
    positions = env.get_wrapper_attr("initial_qpos")
    positions[:] = np.nextafter(positions, np.inf)
    with mock.patch("rlparity.environments.playing.make_env", return_value=env) as built:
        nudged = record_golden_rollout(Ddpg(job, object)).observations
    built.assert_called_once()
    return float(np.abs(nudged - record_golden_rollout(Ddpg(job, object)).observations).max())


def action_error(record: Trajectory) -> float:
    return float(
        np.abs(
            record.streams[Signal.POLICY_OUTPUT].values - record.streams[Signal.REFERENCE_OUTPUT].values
        ).max()
    )


def measure(pool: Pool, kind: JobKind, dtype: str, seeds: int) -> list[object]:
    pairs = [
        [Job(kind, side.backend, CONFIG, CONFIG, seed, dtype) for side in SIDES] for seed in range(seeds)
    ]
    finished = pool.run([job for pair in pairs for job in pair], label=kind)
    records = {job: as_kind(Trajectory, record) for job, record in finished.items()}
    results = [judge_agreement(SIDES, [[records[job]] for job in pair], PRECISIONS[dtype]) for pair in pairs]
    alarms = f"{sum(result.status != 'passed' for result in results)} of {seeds}"
    if kind == "twin":
        residual = max(record.streams[Signal.RESIDUAL].values.max() for record in records.values())
        return [f"twin, {dtype}", residual, RESIDUAL_TOLERANCE, alarms]
    return [
        f"rollout, {dtype}",
        max(map(action_error, records.values())),
        PRECISIONS[dtype].action_error,
        alarms,
    ]


def main() -> None:
    rows: list[list[object]] = [["env", golden_gap_after_one_ulp(), GOLDEN_TOLERANCE, None]]
    with Pool(Running(fresh=True, progress=True)) as pool:
        rows += [measure(pool, "rollout", dtype, ROLLOUT_SEEDS) for dtype in PRECISIONS]
        rows.append(measure(pool, "twin", "float64", seeds=1))
    print(tabulate(rows, ["check", "largest noise", "tolerance", "false alarms"], floatfmt=".1e"))


if __name__ == "__main__":
    main()
