"""Taps every Gymnasium environment at its outermost wrapper, and feeds it a record's episodes if asked to."""

import contextlib
import copy
import random
import zlib
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from .feeds import FedStep, Feed, RecordedFeed
from .hooks import wrap
from .recorder import Recorder
from .sites import Site, here
from .storage import Array, step_dtype

EARLY_ENDING = 7  # steps, where endings are provoked
EXTRA_EPISODES, EXTRA_STEPS, MOST_REPLAYED_STEPS = 2, 2000, 20_000
MOST_OUTCOMES, MOST_COLUMNS = 500, 100  # that differ from the record's
MOST_GOAL_PAIRS = 8_000_000


def flatten(value: Any) -> Array:
    if isinstance(value, Mapping):
        value = tuple(value[key] for key in sorted(value))
    if isinstance(value, tuple):
        return np.concatenate([flatten(part) for part in value])
    return np.asarray(value, np.float64).ravel()


def _refill(like: Any, values: Array) -> Any:
    """`values` in the form of `like`. Arrays are filled in place, so that any aliasing stays as it is."""
    if isinstance(like, (Mapping, tuple)):
        keys = sorted(like) if isinstance(like, Mapping) else range(len(like))
        parts = np.split(values, np.cumsum([flatten(like[key]).size for key in keys])[:-1])
        filled = {key: _refill(like[key], part) for key, part in zip(keys, parts, strict=True)}
        return {key: filled[key] for key in like} if isinstance(like, Mapping) else tuple(filled.values())
    if isinstance(like, np.ndarray) and like.flags.writeable and like.flags.owndata:
        like[...] = values.reshape(like.shape)
        return like
    return values.reshape(np.shape(like)).astype(np.asarray(like).dtype)[()]


class Tapped:
    """One environment, with all of its wrappers."""

    def __init__(self, recorder: Recorder, env: Any, index: int, feed: Feed | None, made_at: Site) -> None:
        self.env, self.index, self.steps = env, index, 0
        self.ending: tuple[bool, bool] | None = None  # to force on the innermost environment
        self._recorder, self._feed, self._made_at = recorder, feed, made_at
        self._episode, self._time, self._seed = -1, 0, 0
        self._first: Any = None
        self._last: tuple[Any, Any] = (None, {})
        self._own_ended = self._ended = False
        self._in_step = True  # with the record: it has had the same history
        self._differences = 0
        self._achieved: list[list[Array]] = []
        self._file: Any = None

    @property
    def _record(self) -> RecordedFeed | None:
        return self._feed if isinstance(self._feed, RecordedFeed) else None

    @property
    def is_under_way(self) -> bool:
        return self._time > 0 and not self._ended

    def reset(self, original: Callable[..., Any], seed: int | None = None, **kwargs: Any) -> Any:
        asked = None if seed is None else int(seed)
        if self._first is not None and self._time == 0 and kwargs.get("options") is None:
            # Scripts reset more or less often before they start, which must not change their episodes.
            return copy.deepcopy(self._first)
        if self._record and self._record.has_step(self._episode, self._time):
            self._in_step = False
        self._episode += self._time > 0 or self._episode < 0
        self._time, self._own_ended, self._ended = 0, False, False
        recorded = self._feed.reset(self._episode, asked) if self._feed else None
        # Each episode has a seed, so that the other side can play it whatever came before.
        if recorded:
            seed, self._in_step = recorded.seed, self._in_step or not self._record
        elif seed is None:
            seed = zlib.crc32(f"{self._seed} {self.index} {self._episode}".encode()) >> 1
        self._seed = seed = int(seed)
        for seed_global_generator in (random.seed, np.random.seed):  # some environments draw from these
            seed_global_generator(seed % 2**32)
        self._recorder.resets += 1
        observation, info = original(self.env, seed=seed, **kwargs)
        values = flatten(observation)
        if recorded and values.size == (expected := recorded.observation).size:
            self._compare(values, expected)
            observation, values = _refill(observation, expected), expected
        self._first, self._last = copy.deepcopy((observation, info)), (observation, info)
        if self._recorder.keeps_episodes:
            self._achieved[self._episode :] = [[]]
            self._remember_goal(observation)
            stored = self._recorder.writer.store(values)
            self._recorder.write(
                "reset",
                environment=self.index,
                episode=self._episode,
                seed=seed,
                observation=stored,
                asked=asked,
            )
        self._recorder.was_reset(self, seed, asked, values)
        self._recorder.moved_on(self)
        return observation, info

    def step(self, original: Callable[..., Any], action: Any, by_script: bool = True) -> Any:
        recorder, own_action = self._recorder, flatten(action)
        if self._file is None and recorder.keeps_episodes:
            self._describe(action)
        if by_script:
            recorder.mark("tick", recorder.tick)
            recorder.acted(self, own_action)
        recorded = self._feed.step(self._episode, self._time) if self._feed else None
        self._in_step &= recorded is not None
        is_nested = isinstance(action, (Mapping, tuple))
        executed, dtype = own_action, "f8" if is_nested else np.asarray(action).dtype.str
        if recorded is not None:
            # Physics may be computed in the action's dtype, which changes when a warm-up ends.
            executed, dtype = recorded.action, recorded.dtype
            like = copy.deepcopy(action) if is_nested else np.zeros(np.shape(action), dtype)[()]
            action = _refill(like, executed)
        self._time += 1
        self.ending = None
        if recorder.job["endings"] and self._time == EARLY_ENDING:
            self.ending = (self._episode % 2 == 0, self._episode % 2 == 1)

        if self._own_ended and not self._ended:  # the record's episode goes on, and this one cannot
            (observation, info), reward, terminated, truncated = copy.deepcopy(self._last), 0.0, False, True
        else:
            observation, reward, terminated, truncated, info = original(self.env, action)
        outcome = np.concatenate([flatten(observation), flatten(reward), [terminated, truncated]])
        ended_before, self._own_ended = self._own_ended, bool(terminated or truncated)
        if recorded is not None:
            own, outcome = outcome, recorded.outcome
            if not ended_before:
                self._compare(own, outcome)
            terminated, truncated = bool(outcome[-2]), bool(outcome[-1])
            if (terminated or truncated) and not self._own_ended:
                # Wrappers add to `info` where an episode ends, and scripts count on it.
                self.ending = (terminated, truncated)
                info = original(self.env, action)[-1]
            observation = _refill(observation, outcome[:-3])
            if flatten(reward)[0] != outcome[-3]:
                reward = float(outcome[-3])
        self._ended, self._last = bool(terminated or truncated), (observation, info)
        if recorder.keeps_episodes:
            self._remember_goal(observation)
            when = recorder.tick, self._episode, recorder.site(here()), by_script
            row = (*when, own_action, executed, dtype, outcome[:-3], outcome[-3:])
            self._file.write(np.array(row, self._dtype).tobytes())
        recorder.was_stepped(self, FedStep(executed, dtype, outcome))
        self.steps += 1
        recorder.tick += 1
        recorder.moved_on(self)
        return observation, reward, terminated, truncated, info

    def play_on(self) -> None:
        """A few updates may not reach an episode's end, so the environments are compared a little further."""
        step, reset = _untapped(type(self.env).step), _untapped(type(self.env).reset)
        episodes = self._episode + EXTRA_EPISODES
        record = self._record
        for _ in range(MOST_REPLAYED_STEPS if record else EXTRA_STEPS):
            if not record.has_step(self._episode, self._time) if record else self._ended:
                if self._episode + 1 >= (record.episodes if record else episodes):
                    return
                self.reset(reset)
            self.step(step, self.env.action_space.sample(), by_script=False)

    def close(self) -> None:
        if self._file:
            self._file.flush()
            # Without the table, the loss of relabelled rows gets no fit and so no cause.
            with contextlib.suppress(Exception):
                self._tabulate_rewards()

    def _compare(self, own: Array, expected: Array) -> None:
        if self._in_step and not np.array_equal(own, expected):
            wrong = ~np.isclose(own, expected, rtol=1e-5, atol=1e-6, equal_nan=True)
            self._differences += bool(wrong.any())
            if wrong.any() and (self._differences <= MOST_OUTCOMES or wrong[-2:].any()):
                columns = np.flatnonzero(wrong).tolist()
                self._recorder.deviated(
                    environment=self.index, episode=self._episode, time=self._time,
                    own=own[columns[0]], expected=expected[columns[0]],
                    wrong=columns[:-3][:MOST_COLUMNS] + columns[-3:],
                )  # fmt: skip

    def _describe(self, action: Any) -> None:
        env, observation = self.env, self._last[0]
        sizes = (flatten(action).size, flatten(observation).size)
        if self._feed and not self._feed.fits(sizes):
            self._feed = None
        parts = observation if isinstance(observation, Mapping) else {"observation": observation}
        are_bytes = all(getattr(part, "dtype", None) == np.uint8 for part in parts.values())
        dtype = self._record.dtype if self._record else "u1" if are_bytes else "f8"
        self._dtype = step_dtype(*sizes, dtype)
        self._file = (self._recorder.folder / f"steps{self.index}.bin").open("wb")
        space, wrappers = env.action_space, list(_wrappers(env))
        limits = [vars(wrapper).get("_max_episode_steps") for wrapper in wrappers]
        self._recorder.write(
            "environment",
            index=self.index,
            name=getattr(env.unwrapped.spec, "id", type(env.unwrapped).__name__),
            wrappers=[type(wrapper).__name__ for wrapper in reversed(wrappers)],
            time_limit=min((int(limit) for limit in limits if limit), default=None),
            parts={
                str(key): getattr(parts[key], "shape", flatten(parts[key]).shape) for key in sorted(parts)
            },
            dtype=dtype,
            sizes=sizes,
            choices=int(space.n) if np.ndim(getattr(space, "n", ())) == 0 else None,
            low=flatten(getattr(space, "low", -np.inf)).tolist(),
            high=flatten(getattr(space, "high", np.inf)).tolist(),
            file=self._file.name,
            fed=self._feed is not None,
            made_at=self._recorder.site(self._made_at),
        )

    def _remember_goal(self, observation: Any) -> None:
        if isinstance(observation, Mapping) and "achieved_goal" in observation and not self._recorder.swaps:
            self._achieved[-1].append(np.array(observation["achieved_goal"]))

    def _tabulate_rewards(self) -> None:
        """The reward of each state for each goal that was reached in its episode: what HER should store."""
        owner = next(
            env for env in [*_wrappers(self.env), self.env.unwrapped] if hasattr(type(env), "compute_reward")
        )
        pairs = 0
        for episode, achieved in enumerate(map(np.array, self._achieved)):
            if (pairs := pairs + len(achieved) ** 2) > MOST_GOAL_PAIRS:
                return
            states, goals = np.indices((len(achieved),) * 2).reshape(2, -1)
            rewards = np.reshape(
                owner.compute_reward(achieved[states], achieved[goals], {}), (len(achieved),) * 2
            )
            table = self._recorder.writer.store(rewards.astype(np.float32))
            self._recorder.write("rewards", environment=self.index, episode=episode, table=table)


def _wrappers(env: Any) -> Iterator[Any]:
    while env is not env.unwrapped:
        yield env
        env = env.env


def _untapped(method: Any) -> Any:
    return method.__wrapped__


class Environments:
    def __init__(self, recorder: Recorder, gymnasium: Any) -> None:
        self._recorder, self._vector = recorder, gymnasium.vector.VectorEnv
        self._tapped: dict[int, Tapped] = {}
        self._made_at: dict[int, Site] = {}
        self._slots: dict[int, int] = {}  # in a vector environment
        self._stepping: Tapped | None = None
        self._training: Tapped | None = None
        recorder.before_finishing.append(self._close)

    def tap(self, cls: type) -> None:
        if issubclass(cls, self._vector):  # an Env in Gymnasium 0.29
            return
        for name, method in {"__init__": self._init, "reset": self._reset, "step": self._step}.items():
            wrap(cls, name, method)

    def number_slots(self, original: Callable[..., None], vector: Any, /, *args: Any, **kwargs: Any) -> None:
        original(vector, *args, **kwargs)
        self._slots |= {id(env.unwrapped): slot for slot, env in enumerate(vector.envs)}

    def _init(self, original: Callable[..., None], env: Any, /, *args: Any, **kwargs: Any) -> None:
        self._made_at[id(env)] = self._made_at.get(id(env), ()) if self._recorder.paused else here()
        with self._recorder.pause():
            original(env, *args, **kwargs)

    def _reset(self, original: Callable[..., Any], env: Any, /, *args: Any, **kwargs: Any) -> Any:
        if self._recorder.paused:
            return original(env, *args, **kwargs)
        self._recorder.wait_for_callbacks()
        with self._recorder.pause():
            return self._find(env).reset(original, *args, **kwargs)

    def _step(self, original: Callable[..., Any], env: Any, /, *args: Any, **kwargs: Any) -> Any:
        recorder = self._recorder
        if recorder.paused or id(env.unwrapped) not in self._tapped:
            result, stepping = original(env, *args, **kwargs), self._stepping
            if stepping and stepping.ending and env is stepping.env.unwrapped:
                return (
                    *result[:2],
                    result[2] or stepping.ending[0],
                    result[3] or stepping.ending[1],
                    result[4],
                )
            return result
        recorder.wait_for_callbacks()
        recorder.stop_if_done()
        recorder.before_step()
        while recorder.before_first_step:
            recorder.before_first_step.pop()()
        self._stepping = self._find(env)
        if not recorder.updates:
            self._training = self._stepping
        action, *others = args or [kwargs.pop(next(iter(kwargs)))]
        with recorder.pause():
            return self._stepping.step(lambda env, action: original(env, action, *others, **kwargs), action)

    def _find(self, env: Any) -> Tapped:
        key = id(env.unwrapped)
        if key not in self._tapped:
            index = len(self._tapped)
            feed = self._recorder.feed_for(index, self._slots.get(key, index))
            self._tapped[key] = Tapped(self._recorder, env, index, feed, self._made_at.get(id(env), ()))
            self._recorder.environments += 1
        self._tapped[key].env = env
        return self._tapped[key]

    def _close(self) -> None:
        self._recorder.paused += 1
        if self._training and self._recorder.job["watch"]:
            self._stepping = self._training
            with contextlib.suppress(Exception):  # the script may have closed it
                self._training.play_on()
        for tapped in self._tapped.values():
            tapped.close()


def tap_each_class(gymnasium: Any, tap: Callable[[type], None]) -> None:
    """Every subclass of `Env`, now and as it is defined."""
    classes, known = [gymnasium.Env], set()
    while classes:
        classes += [cls for cls in classes.pop().__subclasses__() if cls not in known]
        known |= set(classes)
    for cls in known:
        tap(cls)

    def tap_subclass(cls: type, /, **kwargs: Any) -> None:
        super(gymnasium.Env, cls).__init_subclass__(**kwargs)
        tap(cls)

    gymnasium.Env.__init_subclass__ = classmethod(tap_subclass)


def tap_gymnasium(recorder: Recorder, gymnasium: Any) -> None:
    environments = Environments(recorder, gymnasium)
    tap_each_class(gymnasium, environments.tap)
    wrap(gymnasium.vector.SyncVectorEnv, "__init__", environments.number_slots)
    for name in ("Box", "Discrete", "MultiDiscrete", "MultiBinary"):
        wrap(getattr(gymnasium.spaces, name), "sample", recorder.sample)
