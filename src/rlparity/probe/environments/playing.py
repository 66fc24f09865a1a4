"""An environment as the script meets it, above all of its wrappers. A single one has just one slot."""

import copy
import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from ..arrays import numbers, reader_of, refilled, table
from ..recorder import Recorder
from ..sites import Site
from ..storage import Array
from . import interfaces
from .episodes import Episodes
from .interfaces import VectorStep
from .member import Member

EXTRA_EPISODES, EXTRA_STEPS, MOST_REPLAYED_STEPS = 2, 2000, 20_000


def _replaced(value: Any, own: Array, new: Array) -> Any:
    return value if np.array_equal(own, new) else refilled(value, new)


class Playing:
    def __init__(self, recorder: Recorder, env: Any, made_at: Site) -> None:
        self.env, self._recorder, self._made_at = env, recorder, made_at
        self._is_vector, inside = interfaces.copies(env) is not None, interfaces.members(env)
        self._slots: list[Episodes] = []
        for slot in range(interfaces.copies(env) or 1):
            index = recorder.environments
            feed = recorder.feed_for(index, slot if self._is_vector else index)
            self._slots.append(Episodes(recorder, feed, bool(inside) and recorder.job["reseeds"]))
            recorder.environments += 1
        self._members = [Member(episodes, recorder.job["endings"]) for episodes in self._slots[: len(inside)]]
        self.members = {id(own.unwrapped): member for own, member in zip(inside, self._members, strict=True)}
        self._start: Any = None  # what the last reset returned, until the next step
        self._observation: Any = None
        self._action: Any = None
        self._offset = np.zeros(1)  # a discrete action is recorded as an index

    def reset(self, reset: Callable[..., Any], asked: Any, options: Any) -> Any:
        """`reset` takes a seed, which it is given only if no member is there to get one."""
        if self._start is not None and options is None:
            # Scripts reset more or less often before they start, which must not change their episodes.
            return copy.deepcopy(self._start)
        mask = options.get("reset_mask") if self._is_vector and isinstance(options, Mapping) else None
        slots = range(len(self._slots)) if mask is None else np.flatnonzero(numbers(mask)).tolist()
        if self._members:
            result = reset()
        else:
            first = None if asked is None else np.ravel(asked)[0]
            seeds = [self._slots[n].plan_reset(None if first is None else int(first) + n) for n in slots]
            result = reset(None if seeds[0] is None else seeds[0] - slots[0])
        observation = interfaces.observation_of(result)
        own = table(observation, len(self._slots))
        new = own.copy()
        for slot in slots:
            new[slot] = self._slots[slot].was_reset(own[slot])
        self._observation = _replaced(observation, own, new)
        result = interfaces.with_observation(result, self._observation)
        self._start = copy.deepcopy(result)
        return result

    def step(self, step: Callable[[Any], Any], action: Any, by_script: bool = True) -> Any:
        if not self._slots[0].is_described:
            self._describe()
        self._start, self._action = None, action
        # A vector environment may spend this step on resetting an episode that has ended.
        stepping = [not (self._is_vector and episodes.has_ended) for episodes in self._slots]
        self._recorder.skipping.step(self._slots, stepping, self._is_vector)
        result = step(self._planned(action, stepping, by_script))
        vector = VectorStep(self.env, result) if self._is_vector else None
        own = np.hstack([table(part, len(self._slots)) for part in result[:2]])
        new = own.copy()
        for slot, episodes in enumerate(self._slots):
            if stepping[slot]:
                new[slot] = self._stepped(slot, own[slot], vector)
            else:
                new[slot, :-1] = episodes.was_reset(own[slot, :-1])
        self._observation = _replaced(result[0], own[:, :-1], new[:, :-1])
        # An integer could not hold the other side's reward.
        like = result[1] if self._is_vector or reader_of(result[1]) is not np.asarray else np.float64(0)
        reward = result[1] if np.array_equal(own[:, -1], new[:, -1]) else refilled(like, new[:, -1:])
        return (self._observation, reward, *result[2:])

    def _planned(self, action: Any, stepping: Sequence[bool], by_script: bool) -> Any:
        is_plain = not isinstance(action, Mapping | tuple) and reader_of(action) in (None, np.asarray)
        own = table(action, len(self._slots)) - self._offset
        own_dtype = dtype = np.asarray(action).dtype.str if is_plain else "<f8"
        executed = own.copy()
        for slot in np.flatnonzero(stepping):
            executed[slot], dtype = self._slots[slot].plan_step(own[slot], own_dtype, by_script)
        if np.array_equal(executed, own) and (dtype == own_dtype or not is_plain):
            return action
        like = np.zeros(np.shape(action), dtype)[()] if is_plain else copy.deepcopy(action)
        return refilled(like, executed + self._offset)

    def _stepped(self, slot: int, results: Array, vector: VectorStep | None) -> Array:
        """Takes a slot's observation and reward, and returns those to go on with."""
        if self._members:
            ending, own_ending = self._members[slot].ending, self._members[slot].own_ending
        else:
            assert vector is not None
            ending = own_ending = vector.ending(slot)
        episodes = self._slots[slot]
        if not (vector and any(ending) and vector.was_reset(slot)):
            return episodes.was_stepped(np.concatenate([results, ending]), own_ending)[:-2]
        final = vector.final_observation(slot)
        last = results[:-1] if final is None else table(final)[0]
        outcome = episodes.was_stepped(np.concatenate([last, results[-1:], ending]), own_ending)
        if final is not None:
            vector.set_final_observation(slot, _replaced(final, last[None], outcome[None, :-3]))
        return np.append(episodes.was_reset(results[:-1]), outcome[-3])

    def _describe(self) -> None:
        observation, count = self._observation, len(self._slots)
        parts = observation if isinstance(observation, Mapping) else {"observation": observation}
        arrays = {
            str(name): (
                table(parts[name], count)[0]
                if isinstance(parts[name], Mapping | tuple)
                else numbers(parts[name])[0 if self._is_vector else ...]
            )
            for name in sorted(parts)
        }
        for episodes, member in zip(self._slots, interfaces.members(self.env) or [None] * count, strict=True):
            facts = interfaces.facts(self.env, member)
            self._offset = np.array(facts["low"]) if facts["choices"] else np.zeros(1)
            episodes.describe(
                {name: array.shape for name, array in arrays.items()},
                are_bytes=all(array.dtype == np.uint8 for array in arrays.values()),
                made_at=self._recorder.site(self._made_at),
                **facts,
            )

    def play_on(self, reset: Callable[[], Any]) -> None:
        """A few updates may not reach an episode's end, so the environments are compared a little further."""
        first, space = self._slots[0], interfaces.action_space(self.env)
        record = first.record
        episodes = record.episodes if record else first.episode + EXTRA_EPISODES
        for _ in range(MOST_REPLAYED_STEPS if record else EXTRA_STEPS // len(self._slots)):
            if not record.has_step(first.episode, first.time) if record else first.has_ended:
                if first.episode + 1 >= episodes:
                    return
                if not self._is_vector:
                    reset()
            if not record and first.episode >= episodes:
                return
            actions = np.vstack([table(space.sample()) for _ in self._slots])
            self.step(self.env.step, refilled(copy.deepcopy(self._action), actions), by_script=False)

    def close(self) -> None:
        for episodes, member in itertools.zip_longest(self._slots, interfaces.members(self.env)):
            chain = [] if member is None else [*interfaces.wrappers(member), member.unwrapped]
            episodes.close(
                next((one.compute_reward for one in chain if hasattr(type(one), "compute_reward")), None)
            )
