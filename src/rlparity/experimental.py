"""The Trainer and Buffer contracts (docs/pipelines.md), as types. They may still change between releases."""

from collections.abc import Callable, Mapping
from types import SimpleNamespace
from typing import Any, Protocol

import gymnasium
from numpy.typing import ArrayLike, NDArray

__all__ = ["Buffer", "Report", "Rows", "State", "Trainer", "TrainerSpec"]

State = dict[str, NDArray[Any]]  # "observation", "achieved_goal" and "desired_goal"
Rows = Mapping[str, Any]  # "observations", "actions", "rewards", "next_observations" and "terminals"


class TrainerSpec(SimpleNamespace):
    """Has every setting as an attribute too."""

    seed: int
    make_env: Callable[[], gymnasium.Env[Any, Any]]


class Report(Protocol):
    def batch(self, rows: Rows) -> None:
        """For each batch that an update gets."""

    def cycle(self, policy: Callable[[State], ArrayLike], q_values: ArrayLike | None = None) -> None:
        """After each cycle, with the policy without noise and perhaps the critic on the latest batch."""


class Trainer(Protocol):
    def __init__(self, spec: TrainerSpec) -> None: ...

    def run(self, report: Report) -> None: ...


class Buffer(Protocol):
    def __init__(self, spec: TrainerSpec) -> None: ...

    def add(
        self,
        state: State,
        action: NDArray[Any],
        reward: float,
        reached: State,
        terminated: bool,
        truncated: bool,
        /,
    ) -> None: ...

    def sample(self, size: int, /) -> Rows: ...
