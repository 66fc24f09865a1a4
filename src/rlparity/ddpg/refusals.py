"""The jobs before any rung: can DDPG play the task, and what can a backend not do as configured?"""

from collections.abc import Container, Iterator
from typing import Any, cast

import numpy as np

from rlparity.ddpg.config import DdpgConfig
from rlparity.ddpg.pipeline import buffer_of, trainer_of
from rlparity.envs.task import GOAL_KEYS, GoalTask
from rlparity.errors import RlparityError
from rlparity.harness.refusals import declared_refusals, refusal
from rlparity.records import Job, Record

ALL_KEYS = DdpgConfig.model_fields
TRAINERS_KEYS = ("steps_per_cycle", "warmup_rows", "noise", "garage_worker")  # the shared loop lacks these
KEYS_BY_RUNG: dict[str, Container[str]] = {
    "structure": {"hidden_sizes", "device"},
    "replay": {"her_k", "noise", "noise_sigma", "random_action_prob", "steps_per_cycle", "garage_worker"},
    "update": ALL_KEYS,
    "rollout": {"hidden_sizes", "device"},
    "twin": ALL_KEYS,
    "curves": ALL_KEYS,
}


def record_playable(job: Job, _backend_class: type[Any]) -> Record:
    task = GoalTask(job.config.env_id)
    if cast(DdpgConfig, job.config).her_k and not task.has_goals:
        raise RlparityError(
            f"the task {job.config.env_id} is not goal-conditioned, so set her_k = 0; relabelling needs "
            f"compute_reward and observations with the keys {', '.join(GOAL_KEYS)}"
        )
    task.play(lambda _observation, _goal: np.zeros(task.action_dim), job.seed)
    return Record()


def record_refusals(job: Job, backend_class: type[Any]) -> Record:
    config, own = cast(DdpgConfig, job.config), job.loop == "own"
    return Record(
        refusals={rung: tuple(_refusals(rung, config, own, backend_class)) for rung in KEYS_BY_RUNG}
    )


def _refusals(rung: str, config: DdpgConfig, own: bool, backend_class: type[Any]) -> Iterator[str]:
    trainer, buffer = trainer_of(backend_class), buffer_of(backend_class)
    wants_trainer = own and rung in ("replay", "curves")
    if own and rung == "twin":
        return  # it is skipped
    if wants_trainer and trainer:
        yield from declared_refusals(trainer, config, KEYS_BY_RUNG[rung])
    elif rung == "replay" and buffer and not own:
        yield from declared_refusals(buffer, config, KEYS_BY_RUNG[rung])
    elif backend_class is trainer:
        yield "it is a Trainer and no Learner: use --loop own --only replay,curves"
    elif backend_class is buffer:
        yield "it is a Buffer and no Learner: use --only replay, without --loop own"
    elif wants_trainer and not hasattr(backend_class, "trainer_class"):
        yield "it has no trainer_class: give it one, or leave out --loop own"
    else:
        yield from declared_refusals(backend_class, config, KEYS_BY_RUNG[rung]) if rung != "replay" else ()
        for key in TRAINERS_KEYS if rung in ("replay", "twin", "curves") else ():
            if key in KEYS_BY_RUNG[rung] and getattr(config, key) != ALL_KEYS[key].default:
                yield refusal(config, key, "only a Trainer has it, under --loop own")
