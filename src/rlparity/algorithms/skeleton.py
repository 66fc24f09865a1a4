"""All that the rungs know of an algorithm."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from functools import cached_property
from typing import Any, Generic, TypeVar, cast

import numpy as np

from rlparity.algorithms.guard import Guard, S
from rlparity.algorithms.probes import Diagnosis, Prober
from rlparity.algorithms.recorder import Recorder
from rlparity.algorithms.training import Loop, RunLog
from rlparity.core.config import Config
from rlparity.core.findings import Departure
from rlparity.core.records import Audit, Job, ReplayAudit, Shapes, Stop, Training, UpdateScores
from rlparity.environments.playing import Episode

C = TypeVar("C", bound=Config)
G = TypeVar("G", bound=Guard[Any])


class Algorithm(ABC, Generic[C, S, G]):
    """One learner class under one job's settings, inside a worker."""

    spec_type: type[S]
    guard: type[G]
    prober_type: type[Prober[S, Any]]
    diagnosis_type: type[Diagnosis[Any, Any, Any]]

    def __init__(self, job: Job, learner_class: type[Any]) -> None:
        self.job, self.learner_class = job, learner_class
        self.config = cast(C, job.config)

    @cached_property
    def spec(self) -> S:
        return self.make_spec(self.job.config)

    @cached_property
    def reference_spec(self) -> S:
        return self.make_spec(self.job.reference)

    def learner(self, check_every_update: bool = False) -> G:
        return self.guard(self.learner_class, self.spec, check_every_update)

    def prober(self, config: Config) -> Prober[S, Any]:
        """`config` gives the shapes that training has."""
        return self.prober_type(self.learner_class, self.spec, self.reference_spec, config=config)

    def diagnose(self) -> UpdateScores:
        return self.diagnosis_type(self.prober(self.config)).record()

    def run_log(self) -> RunLog:
        return RunLog()

    def train_in_own_loop(self) -> Training | None:
        """None where the learner trains in the shared loop."""
        return None

    def method_checks(self, learner: G, rng: np.random.Generator) -> Mapping[str, Callable[[], str]]:
        """For `doctor`: a check of each method that only this algorithm has."""
        return {}

    def audit_relabelling(self) -> Audit | Stop:
        """Holds the rewards that a buffer samples to those of the config's own environment."""
        return Stop("does-not-apply", "runs an algorithm that relabels no goals")

    @abstractmethod
    def make_spec(self, config: Config) -> S: ...

    @abstractmethod
    def require_playable(self) -> None:
        """Plays an episode, and raises if the environment does not suit the algorithm."""

    @abstractmethod
    def refusals(self, rung: str) -> Iterator[str]:
        """Why the learner cannot run this rung as configured."""

    @abstractmethod
    def inspect_networks(self, learner: G) -> tuple[str | None, list[Departure]]:
        """The first tensor that is not the reference's, and the known ways in which a new learner differs."""

    @abstractmethod
    def describe_mismatch(self, shapes: Shapes) -> str | None:
        """For `doctor`."""

    @abstractmethod
    def synthetic_batch(self, learner: G, rows: int, rng: np.random.Generator) -> object: ...

    @abstractmethod
    def audit_replay(self) -> ReplayAudit: ...

    @abstractmethod
    def beside_reference(self, jitter: float) -> tuple[G, Recorder]:
        """A learner on weights that both sides share, and the record of it against the reference."""

    @abstractmethod
    def play(self, learner: G) -> Iterator[Episode]:
        """A few episodes without noise, with as many rows at a time as training and evaluation give `act`."""

    @abstractmethod
    def loop(self, learner: G) -> Loop: ...


AnyAlgorithm = Algorithm[Any, Any, Any]
