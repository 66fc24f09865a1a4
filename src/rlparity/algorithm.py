"""All that the rungs and the workers know of an algorithm."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from typing import Any

from rlparity.config import Config
from rlparity.records import Job, JobKind, Record


@dataclass(frozen=True)
class Algorithm:
    config_type: type[Config]
    presets: Mapping[str, Config]
    learner_keys: Collection[str]  # the settings that reach the learner; the others are the loop's
    jobs: Mapping[JobKind, Callable[[Job, type[Any]], Record]]  # each takes the learner's class
    causes: Mapping[str, str]  # those that can be allowed, each with the rung that looks for it
