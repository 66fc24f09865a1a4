"""The contracts of docs/learners.md, as types. They may still change between releases."""

from collections.abc import Callable, Mapping, Sequence
from types import SimpleNamespace
from typing import Any, Protocol

import gymnasium
from numpy.typing import ArrayLike, NDArray

__all__ = ["Buffer", "PpoLearner", "Report", "RolloutStorage", "Rows", "State", "Trainer", "TrainerSpec"]

State = Any  # a dict of "observation", "achieved_goal" and "desired_goal"; without goals, a flat array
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


class PpoLearner(Protocol):
    """`spec`, `rollout` and `batch` have the attributes that docs/learners.md lists."""

    def __init__(self, spec: Any) -> None: ...

    def get_weights(self) -> Mapping[str, ArrayLike]: ...

    def set_weights(self, weights: dict[str, NDArray[Any]], /) -> None: ...

    def act(self, observations: NDArray[Any], /) -> ArrayLike:
        """Means or logits."""

    def evaluate(self, observations: NDArray[Any], actions: NDArray[Any], /) -> Sequence[ArrayLike]:
        """Values, log-probabilities and entropy."""

    def advantages(self, rollout: Any, /) -> Sequence[ArrayLike]:
        """Advantages and returns."""

    def update(self, batch: Any, /) -> Sequence[ArrayLike]:
        """Each task's policy loss, value loss and mean entropy."""


class RolloutStorage(Protocol):
    def __init__(self, size: int) -> None: ...

    def add(self, step: dict[str, NDArray[Any]], /) -> None: ...

    def take(self) -> Mapping[str, ArrayLike]: ...
