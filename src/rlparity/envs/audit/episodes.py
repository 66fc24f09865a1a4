"""Plays any Gymnasium task for a bounded number of steps, and finds where two episodes part."""

import copy
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from rlparity.calls import guarded
from rlparity.envs.building import make_env
from rlparity.envs.task import GOAL_KEYS, SUCCESS_KEYS
from rlparity.records import Array, Departure, require_finite

Result = Departure | str  # a finding, or a note on a check that passed, was skipped or does not apply
Policy = Callable[[Any], Any]

LONGEST = 100  # steps; a task need not end its episodes
SAME = 1e-8  # as for the golden rollout
ENTRIES_SHOWN = 4


def parts_of(state: Any, name: str = "observation") -> Iterator[tuple[str, Array]]:
    if isinstance(state, Mapping | tuple):
        for key, part in state.items() if isinstance(state, Mapping) else enumerate(state):
            yield from parts_of(
                part, str(key) if name == "observation" and isinstance(key, str) else f"{name}/{key}"
            )
    elif state is not None:
        yield name, np.array(list(state.encode()) if isinstance(state, str) else state, np.float64).ravel()


def flatten(state: Any) -> Array:
    return np.concatenate([part for _, part in parts_of(state)])


def has_goals(state: Any) -> bool:
    return isinstance(state, Mapping) and set(GOAL_KEYS[1:]) <= set(state)


@dataclass(frozen=True)
class Played:
    """`states` has one more entry than the others."""

    states: list[Any]
    rewards: list[float]
    infos: list[Mapping[str, Any]]
    terminated: bool
    ended: bool

    @property
    def successes(self) -> list[bool] | None:
        key = next((key for key in SUCCESS_KEYS if any(key in info for info in self.infos)), None)
        return [bool(info.get(key)) for info in self.infos] if key else None

    def numbers(self) -> list[Array]:
        """A row for the reset and for each step: the observation, and then the reward."""
        return [
            np.append(flatten(state), reward)
            for state, reward in zip(self.states, [0, *self.rewards], strict=True)
        ]


class Subject:
    """One instance of the task."""

    def __init__(self, env_id: str, render_mode: str | None = None) -> None:
        self.env = guarded("building the task", lambda: make_env(env_id, render_mode), own_errors=True)
        self.time_limit: int | None = self.env.spec.max_episode_steps if self.env.spec else None

    def reset(self, seed: int) -> Any:
        def unpacked() -> Any:
            state, _info = self.env.reset(seed=seed)
            return copy.deepcopy(state)

        state = guarded("the task's reset", unpacked)
        _require_finite(state, f"after reset(seed={seed})")
        return state

    def play(
        self, seed: int, policy: Policy | None = None, render: bool = False, steps: int = LONGEST
    ) -> Played:
        """Without a policy, the actions are random, and the same for one seed."""
        space = copy.deepcopy(self.env.action_space)
        space.seed(seed)
        states, rewards, infos = [self.reset(seed)], list[float](), list[Mapping[str, Any]]()
        self.so_far = Played(states, rewards, infos, False, False)  # grows with them

        def step() -> tuple[bool, bool]:
            state, reward, terminated, truncated, info = self.env.step(action)
            states.append(copy.deepcopy(state))
            rewards.append(float(reward))
            infos.append(dict(info))
            return bool(terminated), bool(terminated or truncated)

        terminated = ended = False
        while not ended and len(rewards) < steps:
            if render:
                guarded("the task's render", self.env.render)
            action = policy(states[-1]) if policy else space.sample()
            terminated, ended = guarded("the task's step", step)
            _require_finite(states[-1], when := f"at step {len(rewards)} of seed {seed}")
            require_finite(rewards[-1], f"the reward {when}")
        return Played(states, rewards, infos, terminated, ended)


def _require_finite(state: Any, when: str) -> None:
    for name, part in parts_of(state):
        if not np.isfinite(part).all():
            require_finite(part, f"{name}[{np.isfinite(part).argmin()}] {when}")


def entry_names(state: Any) -> list[str]:
    return [f"{name}[{index}]" for name, part in parts_of(state) for index in range(part.size)]


def first_difference(played: Played, other: list[Array]) -> str | None:
    """The first step at which the numbers of another episode differ, which entries do, and by how much."""
    own = played.numbers()
    for step, (ours, theirs) in enumerate(zip(own, other, strict=False)):
        place = f"step {step}" if step else "the reset"
        if ours.shape != theirs.shape:
            return f"{place}: the observations have {ours.size - 1} and {theirs.size - 1} entries"
        gaps, names = np.abs(ours - theirs), [*entry_names(played.states[step]), "the reward"]
        if (differing := np.flatnonzero(gaps > SAME)).size:
            largest = differing[np.argsort(-gaps[differing])[:ENTRIES_SHOWN]]
            shown = ", ".join(f"{names[index]} by {gaps[index]:.2g}" for index in largest)
            more = len(differing) - len(largest)
            return f"{place}: {shown}" + (f", and {more} more by less" if more else "")
    if len(own) != len(other):
        return f"step {min(len(own), len(other)) - 1}: only one of the episodes ends"
    return None
