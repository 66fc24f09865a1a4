"""The loop plays an environment whose values encode their step, and its rollouts are decoded."""

import dataclasses
from collections.abc import Iterator, Mapping
from typing import Any, cast

import numpy as np

from rlparity.algorithms.guard import offered_dtypes
from rlparity.algorithms.ppo.contract import PpoGuard, make_spec
from rlparity.algorithms.ppo.loop import COLUMNS, PpoLoop, Storage
from rlparity.core.errors import RlparityError
from rlparity.core.findings import Departure, Extent, first_of_each
from rlparity.core.presets import PpoConfig
from rlparity.core.records import Array, Job, ReplayAudit
from rlparity.core.user_code import guarded
from rlparity.environments import coded
from rlparity.environments.playing import FlatEnvironment, State, Step

FEWEST_ROLLOUTS = 3
FEWEST_STEPS = 4 * coded.TIME_LIMIT  # in which episodes end in both ways
UNALIGNED = "its rows cannot be matched to the steps"

Columns = Mapping[str, Array]


class _Witness(FlatEnvironment):
    """Keeps what really happened."""

    def __init__(self, history: coded.History) -> None:
        super().__init__("the coded environment", history.build())
        self.steps: list[tuple[Any, ...]] = []

    def reset(self, seed: int) -> State:
        state = super().reset(seed)
        self.observation = state.observation
        return state

    def step(self, action: Array) -> Step:
        step = super().step(action)
        self.steps.append(
            (
                self.observation,
                action.copy(),
                step.reward,
                step.state.observation,
                step.terminated,
                step.truncated,
            )
        )
        self.observation = step.state.observation
        return step


class _GuardedStorage(Storage):
    def __init__(self, storage_class: type[Any], size: int) -> None:
        self._storage = guarded("the storage's __init__", lambda: storage_class(size))
        self._arrays: dict[str, Array] = {}

    def add(self, step: dict[str, Array]) -> None:
        """The observations come in one array, as from many vectorised environments."""
        reused = self._arrays.setdefault("observations", step["observations"].copy())
        reused[:] = step["observations"]
        guarded("add", lambda: self._storage.add(step | {"observations": reused}))

    def take(self) -> dict[str, Array]:
        taken = guarded("take", self._storage.take)
        if not (isinstance(taken, Mapping) and set(COLUMNS) <= set(taken)):
            raise RlparityError(f"take should return a dict of {', '.join(COLUMNS)}")
        return guarded("take", lambda: {name: np.asarray(taken[name]).astype(np.float64) for name in COLUMNS})


def audit_rollouts(job: Job, learner_class: type[Any]) -> ReplayAudit:
    envs, steps = cast(PpoConfig, job.config).envs, cast(PpoConfig, job.config).rollout_steps
    config = cast(PpoConfig, job.config).model_copy(update={"normalize": False, "task_values": ()})
    history = coded.History(equal_lengths=False)
    witnesses = [_Witness(history) for _ in range(envs)]
    job = dataclasses.replace(job, config=config, dtype=offered_dtypes(learner_class)[0])
    own = getattr(learner_class, "storage_class", None)
    learner = PpoGuard(learner_class, make_spec(config, job, witnesses[0]))
    loop = PpoLoop(learner, witnesses, config, _GuardedStorage(own or Storage, steps))
    found: list[Departure] = []
    rollouts = max(FEWEST_ROLLOUTS, -(-FEWEST_STEPS // steps))
    for number in range(1, rollouts + 1):
        stored = vars(loop.collect())
        by_env = [zip(*witness.steps[-steps:], strict=True) for witness in witnesses]
        truth = {
            name: np.stack(column, axis=1, dtype=float)
            for name, *column in zip(COLUMNS, *by_env, strict=True)
        }
        found += _departures(stored, truth, f"rollout {number}")
    whose = "its own storage" if own else "rlparity's storage, as it declares no storage_class"
    note = f"{loop.env_steps:,} steps of {len(history.episodes)} episodes went through {whose}"
    return ReplayAudit(first_of_each(found), (note,))


def _departures(stored: Columns, truth: Columns, place: str) -> Iterator[Departure]:
    observations = stored["observations"]
    if observations.shape[1:] == truth["observations"].shape[1:]:
        blank = ~np.nan_to_num(observations).any(axis=2)
        if blank.any():
            explanation = f"{blank.sum()} of its {blank.size} rows were never written: they are zeros or NaN"
            yield Departure("unwritten-slot", explanation, place, hides=UNALIGNED)
            return
    for name in COLUMNS:
        if stored[name].shape != truth[name].shape:
            explanation = f"its {name} have shape {stored[name].shape}, not {truth[name].shape}"
            yield Departure(None, explanation, place, hides=UNALIGNED)
            return
    wrong = {name: _differs(stored[name], truth[name]) for name in COLUMNS}
    for name in (name for name in COLUMNS if wrong[name].any()):
        step, env = np.argwhere(wrong[name])[0]
        cause, explanation = _explain(name, wrong[name], stored, truth)
        first_at, extent = (
            f"{place}, step {step + 1} of environment {env}, {name}",
            Extent(name, wrong[name].mean()),
        )
        yield Departure(cause, explanation, first_at, extent=extent)


def _explain(name: str, wrong: Array, stored: Columns, truth: Columns) -> tuple[str | None, str]:
    ended = np.maximum(truth["terminated"], truth["truncated"])
    if (
        name in ("terminated", "truncated")
        and truth["truncated"][wrong].all()
        and stored["terminated"][wrong].all()
    ):
        return "timeout-as-terminal", "a time limit is stored as terminal"
    if name == "observations" and not _differs(stored[name], truth[name][-1:]).any():
        return "aliased-observation", "every step holds the last step's observation: they share one array"
    if (
        name == "next_observations"
        and ended[wrong].all()
        and not coded.decode(stored[name][wrong][:, :2])[:, 1].any()
    ):
        return "reset-observation", "an episode's last step leads to the observation after the reset"
    return None, f"{wrong.sum()} of its {wrong.size} {name.replace('_', ' ')} are not what happened"


def _differs(stored: Array, truth: Array) -> Array:
    """By step and environment. Storage in float32 is as good as exact."""
    close = np.isclose(stored, truth, rtol=float(np.finfo(np.float32).eps), atol=0)
    return np.asarray(~close.reshape(*stored.shape[:2], -1).all(axis=2))
