"""The study's arms, and their runs. Each finished run is a file, so an interrupted study resumes."""

import json
import os
from dataclasses import dataclass
from pathlib import Path

from pydantic import TypeAdapter
from tqdm import tqdm

from rlparity.checks.comparison import Side, training_jobs
from rlparity.core.config import parse_assignments
from rlparity.core.errors import RlparityError
from rlparity.core.files import slug, write_json
from rlparity.core.presets import resolve_config
from rlparity.core.records import Run, Training
from rlparity.execution.pool import PerModulePool, Running
from rlparity.report.documents import runs_document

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
        config = resolve_config("garage-relabelling", parse_assignments([*SCALED, *self.settings])).config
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
    paths = {(arm, seed): folder / slug(arm.name) / f"{seed}.json" for arm, seed in wanted}
    missing = [(arm, seed) for arm, seed in wanted if not _is_stored(arm, paths[arm, seed])]
    jobs = [job for arm, seed in missing for job in training_jobs(arm.side(), range(seed, seed + 1))]
    with PerModulePool(Running(fresh=True)) as pool:
        for index, (arm, seed) in enumerate(tqdm(missing, unit="run")):
            (record,) = pool.run([jobs[index]], label=None, later=jobs[index + 1 :]).values()
            if not isinstance(record, Training):
                raise RlparityError(f"{arm.name}, seed {seed}: {record}")
            write_json(paths[arm, seed], runs_document(arm.side(), [record.run], {}))
    return {arm: [_read(paths[arm, seed]) for seed in range(count)] for arm, count in seeds.items()}


def _is_stored(arm: Arm, path: Path) -> bool:
    return path.exists() and json.loads(path.read_bytes())["config"] == arm.side().config.settings()


def _read(path: Path) -> Run:
    return TypeAdapter(Run).validate_python(json.loads(path.read_bytes())["runs"][0])
