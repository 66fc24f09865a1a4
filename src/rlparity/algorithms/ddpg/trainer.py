"""Runs a user's Trainer or Buffer, which may be anybody's code, and reads the batches that it reports."""

import copy
from collections.abc import Callable, Mapping
from typing import Any

import gymnasium
import numpy as np
from numpy.typing import ArrayLike

from rlparity.algorithms.ddpg.loop import Sample, log_episode
from rlparity.algorithms.training import RunLog
from rlparity.core import user_code
from rlparity.core.errors import RlparityError
from rlparity.core.presets import DdpgConfig
from rlparity.core.records import Array, Training, require_finite
from rlparity.core.user_code import guarded
from rlparity.environments.building import Env, make_env
from rlparity.environments.playing import (
    Episode,
    GoalEnvironment,
    evaluation_seed,
    flat_unless_goals,
    rescaler,
    training_seed,
)
from rlparity.experimental import Rows, State, TrainerSpec

Policy = Callable[[State], Any]
COLUMNS = ("observations", "actions", "rewards", "next_observations", "terminals")


class TrainerEnvironments:
    """The instances that a Trainer makes for itself: seeded, counted, and with actions within ±1."""

    def __init__(self, build: Callable[[], Env], seed: int, has_goals: bool) -> None:
        self._build, self._seeds, self.has_goals = build, np.random.default_rng(seed), has_goals
        self._goals: set[bytes] = set()
        self.steps = 0

    def make_env(self) -> Env:
        return _TrainerEnvironment(flat_unless_goals(self._build()), self, seed=training_seed(self._seeds))

    def note(self, state: Any) -> None:
        self._goals.add(np.asarray(state["desired_goal"] if self.has_goals else (), np.float32).tobytes())

    def never_set(self, goals: Array) -> Array:
        """Which of these goals no instance has asked for: those are relabelled."""
        return np.array([goal.tobytes() not in self._goals for goal in goals.astype(np.float32)])


class _TrainerEnvironment(gymnasium.Wrapper[Any, Any, Any, Any]):
    def __init__(self, env: Env, environments: TrainerEnvironments, seed: int) -> None:
        super().__init__(env)
        self._environments, self._rescale = environments, rescaler(env.action_space)
        self.action_space = gymnasium.spaces.Box(-1, 1, (gymnasium.spaces.flatdim(env.action_space),))
        self._first_seed: int | None = seed

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        state, info = self.env.reset(seed=self._first_seed if seed is None else seed, options=options)
        self._first_seed = None
        self._environments.note(state)
        return state, info

    def step(self, action: Any) -> Any:
        user_code.still_working()
        self._environments.steps += 1
        require_finite(action, f"the action of step {self._environments.steps:,}")
        outcome = self.env.step(self._rescale(np.asarray(action)))
        self._environments.note(outcome[0])
        return outcome


def trainer_of(backend_class: type[Any]) -> type[Any] | None:
    return _part(backend_class, "trainer_class", "run")


def buffer_of(backend_class: type[Any]) -> type[Any] | None:
    return _part(backend_class, "buffer_class", "sample")


def _part(backend_class: type[Any], attribute: str, method: str) -> type[Any] | None:
    """A Learner may name one, and a class that is no Learner may be one."""
    if hasattr(backend_class, "get_weights"):
        return getattr(backend_class, attribute, None)
    return backend_class if hasattr(backend_class, method) else getattr(backend_class, attribute, None)


def trainer_spec(config: DdpgConfig, seed: int, environments: TrainerEnvironments) -> TrainerSpec:
    return TrainerSpec(**dict(config, device=config.device_kind), seed=seed, make_env=environments.make_env)


def run_trainer(trainer_class: type[Any], spec: TrainerSpec, report: object) -> None:
    trainer = guarded("__init__", lambda: trainer_class(spec))
    guarded("run", lambda: trainer.run(report))


def act(policy: Policy, state: State, size: int, when: str) -> Array:
    action = np.array(policy(copy.deepcopy(state)), np.float64)
    if action.shape != (size,):
        raise RlparityError(f"the policy returned shape {action.shape}; it should return {(size,)}")
    require_finite(action, f"the policy's action {when}")
    return action


def read_rows(rows: Rows, environments: TrainerEnvironments) -> tuple[Sample, Array]:
    """Copies, since a pipeline may go on to change its batch. Also the next observations' goals."""
    if missing := [name for name in COLUMNS if not isinstance(rows, Mapping) or name not in rows]:
        raise RlparityError(f"a batch lacks {missing[0]}; it should be a dict of {', '.join(COLUMNS)}")
    size = len(rows["actions"])

    def column(name: str, part: str | None = None) -> Array:
        if part == "desired_goal" and not environments.has_goals:
            return np.zeros((size, 0))
        part = part if environments.has_goals else None
        if part and not (isinstance(rows[name], Mapping) and part in rows[name]):
            raise RlparityError(f"a batch's {name} should be a dict with observation and desired_goal")
        values = np.asarray(rows[name][part] if part else rows[name]).astype(np.float64)
        flat = name in ("rewards", "terminals")
        if not size or values.shape[:1] != (size,) or (flat and values.size != size):
            raise RlparityError(f"a batch has {size} actions, but {name} of shape {values.shape}")
        return values.reshape(size) if flat else values.reshape(size, -1)

    goals = column("observations", "desired_goal")
    sample = Sample(
        observations=column("observations", "observation"),
        actions=column("actions"),
        rewards=column("rewards"),
        next_observations=column("next_observations", "observation"),
        terminals=column("terminals"),
        goals=goals,
        relabelled=environments.never_set(goals),
    )
    return sample, column("next_observations", "desired_goal")


def train_in_own_loop(
    trainer_class: type[Any], config: DdpgConfig, env: GoalEnvironment, seed: int
) -> Training:
    """The Trainer runs, and rlparity logs its batches and evaluates it."""
    environments = TrainerEnvironments(lambda: make_env(config.env_id), seed, env.has_goals)
    report = _Report(config, seed, environments, env)
    run_trainer(trainer_class, trainer_spec(config, seed, environments), report)
    if report.cycles != config.cycles or not environments.steps:
        raise RlparityError(
            f"run reported {report.cycles} cycles and took {environments.steps} steps; "
            f"it should call report.cycle spec.cycles = {config.cycles} times, "
            "and train on environments from spec.make_env, in this process"
        )
    return report.log.finish(seed, environments.steps, report.updates)


class _Report:
    def __init__(
        self, config: DdpgConfig, seed: int, environments: TrainerEnvironments, env: GoalEnvironment
    ) -> None:
        self._config, self._environments, self._env = config, environments, env
        self._evaluation_resets = np.random.default_rng([seed, 1])
        self.log = RunLog(config.discount)
        self.cycles = self.updates = 0

    def batch(self, rows: Rows) -> None:
        user_code.still_working()
        self.updates += 1
        with self.log.stopwatch.paused():  # this time is ours, not the Trainer's
            sample, _ = read_rows(rows, self._environments)
            for name, values in vars(sample).items():
                require_finite(values, f"the {name} of batch {self.updates:,}")
            self.log.batches.note_batch(sample.rewards, sample.relabelled)

    def cycle(self, policy: Policy, q_values: ArrayLike | None = None) -> None:
        self.cycles += 1
        when = f"after update {self.updates:,}"
        if q_values is not None:
            require_finite(values := np.asarray(q_values).astype(np.float64), f"the Q values {when}")
            self.log.batches.note_q_values(values.ravel())
        self.log.stopwatch.end_cycle(self._environments.steps, self.updates)
        if self._config.ends_interval(self.cycles):
            with self.log.stopwatch.paused():
                self._end_interval(policy, when)

    def _end_interval(self, policy: Policy, when: str) -> None:
        def evaluate() -> Episode:
            user_code.still_working()
            env, seed = self._env, evaluation_seed(self._evaluation_resets)
            episode = env.play(lambda *_: act(policy, env.state, env.action_dim, when)[None], seed)
            log_episode(self.log, env, episode, episode.actions)
            return episode

        # Even without evaluations, one episode shows how saturated the policy is, and any NaN in it.
        episodes = [evaluate() for _ in range(self._config.eval_episodes if self._config.evaluations else 1)]
        self.log.end_interval(self._environments.steps, episodes if self._config.evaluations else [])
