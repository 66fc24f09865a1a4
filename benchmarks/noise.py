"""How far correct code is from the tolerances of `env`, `rollout` and `twin`."""

from unittest import mock

import numpy as np
from tabulate import tabulate

from rlparity.catalogue import PRESETS
from rlparity.checks.agreement import judge_agreement
from rlparity.checks.comparison import Side
from rlparity.checks.departure import RESIDUAL_TOLERANCE
from rlparity.checks.env import GOLDEN_TOLERANCE, golden_job
from rlparity.checks.parting import PRECISIONS
from rlparity.envs.building import make_env
from rlparity.envs.golden import record_golden_rollout
from rlparity.records import Job, JobKind, Record, Signal
from rlparity.runs.pool import Pool

CONFIG = PRESETS["fetch-reach"]
SIDES = (Side("a", "tensorflow", CONFIG), Side("b", "torch", CONFIG))
ROLLOUT_SEEDS = 30


def golden_gap_after_one_ulp() -> float:
    """Stands in for another processor's rounding."""
    job, env = golden_job("numpy", CONFIG), make_env(CONFIG.env_id)
    positions = env.get_wrapper_attr("initial_qpos")
    positions[:] = np.nextafter(positions, np.inf)
    with mock.patch("rlparity.envs.flat.make_env", return_value=env) as built:
        nudged = record_golden_rollout(job).streams[Signal.OBSERVATION].values
    built.assert_called_once()
    return float(np.abs(nudged - record_golden_rollout(job).streams[Signal.OBSERVATION].values).max())


def action_error(record: Record) -> float:
    return float(
        np.abs(
            record.streams[Signal.POLICY_OUTPUT].values - record.streams[Signal.ORACLE_OUTPUT].values
        ).max()
    )


def measure(pool: Pool, kind: JobKind, dtype: str, seeds: int) -> list[object]:
    pairs = [
        [Job(kind, side.backend, CONFIG, CONFIG, seed, dtype) for side in SIDES] for seed in range(seeds)
    ]
    records = pool.run([job for pair in pairs for job in pair], label=kind)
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
    with Pool(fresh=True, progress=True) as pool:
        rows += [measure(pool, "rollout", dtype, ROLLOUT_SEEDS) for dtype in PRECISIONS]
        rows.append(measure(pool, "twin", "float64", seeds=1))
    print(tabulate(rows, ["check", "largest noise", "tolerance", "false alarms"], floatfmt=".1e"))


if __name__ == "__main__":
    main()
