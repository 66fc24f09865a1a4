"""The jobs before any rung: can PPO play the task, and what can a backend not do as configured?"""

from collections.abc import Container, Iterator
from typing import Any, cast

import numpy as np

from rlparity.envs.flat import play_together
from rlparity.harness.refusals import declared_refusals
from rlparity.ppo.config import PpoConfig
from rlparity.ppo.contract import METHODS
from rlparity.ppo.guard import make_tasks
from rlparity.records import Job, Record

NETWORK_KEYS = {"hidden_sizes", "device"}
KEYS_BY_RUNG: dict[str, Container[str]] = {
    **dict.fromkeys(("structure", "replay", "rollout"), NETWORK_KEYS),
    **dict.fromkeys(("update", "twin", "curves"), PpoConfig.model_fields),
}


def record_playable(job: Job, _learner_class: type[Any]) -> Record:
    (task,) = make_tasks(cast(PpoConfig, job.config), 1)
    play_together([task], lambda _: np.zeros((1, task.action_dim)), [job.seed])
    return Record()


def record_refusals(job: Job, learner_class: type[Any]) -> Record:
    return Record(refusals={rung: tuple(_refusals(rung, job, learner_class)) for rung in KEYS_BY_RUNG})


def _refusals(rung: str, job: Job, learner_class: type[Any]) -> Iterator[str]:
    if missing := [method for method in METHODS if not hasattr(learner_class, method)]:
        yield f"it is no PPO learner: add {' and '.join(missing)}, or choose a config of its algorithm"
    elif job.loop == "own":
        yield "PPO has only the shared loop: leave out --loop own"
    else:
        yield from declared_refusals(learner_class, job.config, KEYS_BY_RUNG[rung])
