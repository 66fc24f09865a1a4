"""The study's arms, and their runs. Each finished run is a file, so an interrupted study resumes."""

import json
import os
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from pydantic import TypeAdapter
from tqdm import tqdm

from rlparity.catalogue import resolve_config
from rlparity.checks.comparison import Side, training_jobs
from rlparity.errors import RlparityError
from rlparity.files import slug, write_json
from rlparity.records import Run
from rlparity.report.documents import runs_document
from rlparity.runs.pool import CataloguePool, Pool, available_cores

ABLATIONS = os.path.relpath(Path(__file__).with_name("ablations.py"))
# At the example's own sizes, a run takes three times as long.
SCALED = (
    "hidden_sizes=[128, 128, 128]",
    "steps_per_cycle=100",
    "cycles=500",
    "eval_every=20",
    "eval_episodes=10",
)


@dataclass(frozen=True)
class Arm:
    name: str
    backend: str = "garage-torch"
    settings: tuple[str, ...] = ()

    def side(self) -> Side:
        config = resolve_config("garage-relabelling", [*SCALED, *self.settings]).config
        return Side("a", self.backend, config, loop="own")


MAIN_ARMS = (Arm("garage-tf", "garage-tf"), Arm("garage-torch"))
REMOVALS = (
    Arm("torch, late actions", f"{ABLATIONS}:LateActions"),
    Arm("torch, uniform weights", f"{ABLATIONS}:UniformWeights"),
    Arm("torch, early epsilon", f"{ABLATIONS}:EarlyEpsilon"),
)
# Each ends with its first 800 updates, so it can afford as many seeds as the main arms.
START_ARMS = tuple(Arm(f"{arm.name}, start", arm.backend, ("cycles=40",)) for arm in REMOVALS)
OTHER_ARMS = (
    *REMOVALS,
    Arm("torch, rates 3e-4", settings=("actor_lr=3e-4", "critic_lr=3e-4")),
    Arm("torch, sigma 0.6", settings=("noise_sigma=0.6",)),
    Arm("torch, Gaussian noise", settings=("noise=gaussian",)),
)


def gather(seeds: dict[Arm, int], folder: Path) -> dict[Arm, list[Run]]:
    """Seed by seed across the arms, so that a study which is cut short is still a balanced one."""
    wanted = [(arm, seed) for arm, count in seeds.items() for seed in range(count)]
    wanted.sort(key=lambda item: (item[0] in OTHER_ARMS, item[1]))
    runs: dict[Arm, list[Run]] = {arm: [] for arm in seeds}
    threads = ThreadPoolExecutor(available_cores())
    with CataloguePool(fresh=True) as pool:
        try:
            found = threads.map(lambda item: _run(item[0], item[1], folder, pool), wanted)
            for (arm, _), run in tqdm(zip(wanted, found, strict=True), total=len(wanted), unit="run"):
                runs[arm].append(run)
        finally:
            threads.shutdown(wait=False, cancel_futures=True)
            pool.abort()
    return runs


def _run(arm: Arm, seed: int, folder: Path, pool: Pool) -> Run:
    side, path = arm.side(), folder / slug(arm.name) / f"{seed}.json"
    if not path.exists() or json.loads(path.read_bytes())["config"] != side.config.settings():
        (record,) = pool.run(training_jobs(side, range(seed, seed + 1)), label=None).values()
        if record.run is None:
            raise RlparityError(f"{arm.name}, seed {seed}: {record.stop}")
        write_json(path, runs_document(side, [record.run], {}))
    return TypeAdapter(Run).validate_python(json.loads(path.read_bytes())["runs"][0])
