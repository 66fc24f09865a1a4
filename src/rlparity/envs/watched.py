"""The instances of a task that a pipeline makes for itself: seeded, counted, and with actions within ±1."""

from collections.abc import Callable
from typing import Any

import gymnasium
import numpy as np

from rlparity import calls
from rlparity.envs.building import Env
from rlparity.envs.task import flat_unless_goals, rescaler
from rlparity.records import Array, require_finite


class Watch:
    def __init__(self, build: Callable[[], Env], seed: int, has_goals: bool) -> None:
        self._build, self._seeds, self.has_goals = build, np.random.default_rng(seed), has_goals
        self._goals: set[bytes] = set()
        self.steps = 0

    def make_env(self) -> Env:
        # Even, since evaluations have the odd seeds.
        return _Watched(flat_unless_goals(self._build()), self, seed=2 * int(self._seeds.integers(2**30)))

    def note(self, state: Any) -> None:
        self._goals.add(np.asarray(state["desired_goal"] if self.has_goals else (), np.float32).tobytes())

    def never_set(self, goals: Array) -> Array:
        """Which of these goals no instance has asked for: those are relabelled."""
        return np.array([goal.tobytes() not in self._goals for goal in goals.astype(np.float32)])


class _Watched(gymnasium.Wrapper[Any, Any, Any, Any]):
    def __init__(self, env: Env, watch: Watch, seed: int) -> None:
        super().__init__(env)
        self._watch, self._rescale = watch, rescaler(env.action_space)
        self.action_space = gymnasium.spaces.Box(-1, 1, (gymnasium.spaces.flatdim(env.action_space),))
        self._first_seed: int | None = seed

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        state, info = self.env.reset(seed=self._first_seed if seed is None else seed, options=options)
        self._first_seed = None
        self._watch.note(state)
        return state, info

    def step(self, action: Any) -> Any:
        calls.still_working()
        self._watch.steps += 1
        require_finite(action, f"the action of step {self._watch.steps:,}")
        outcome = self.env.step(self._rescale(np.asarray(action)))
        self._watch.note(outcome[0])
        return outcome
