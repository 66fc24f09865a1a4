"""The episodes of one environment, or of one slot of a vector environment: recorded, or held to a feed."""

import contextlib
import math
import zlib
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ..recorder import Recorder
from ..sites import here
from ..storage import Array, step_dtype
from .feeds import FedReset, FedStep, Feed, RecordedFeed

MOST_OUTCOMES, MOST_COLUMNS = 500, 100  # that differ from the record's
MOST_GOAL_PAIRS = 8_000_000


class _Start(NamedTuple):
    seed: int | None
    asked: int | None
    fed: FedReset | None


class Episodes:
    """Each reset and each step is first planned, and then reported once the environment has made it."""

    def __init__(self, recorder: Recorder, feed: Feed | None, reseeds: bool) -> None:
        """Unless it `reseeds`, the later episodes go on with the random numbers of the first."""
        self.index, self.steps = recorder.environments, 0
        self.episode, self.time, self.has_ended = -1, 0, False
        self.fed: FedStep | None = None  # the step under way
        self.is_described = False
        self.must_be_truncated = False  # by the step under way
        self._recorder, self._feed, self._reseeds = recorder, feed, reseeds
        self._seed = 0
        self._start: _Start | None = None
        self._planned: tuple[Any, ...] = ()
        self._in_step = True  # with the feed: it has had the same history
        self._differences = 0
        self._first, self._goal = np.zeros(0), slice(0)
        self._achieved: list[list[Array]] = []
        self._file: Any = None

    @property
    def record(self) -> RecordedFeed | None:
        return self._feed if isinstance(self._feed, RecordedFeed) else None

    @property
    def is_under_way(self) -> bool:
        return self.time > 0 and not self.has_ended

    @property
    def _next_episode(self) -> int:
        return self.episode + (self.time > 0 or self.episode < 0)

    def plan_reset(self, asked: int | None) -> int | None:
        """Returns the seed. With one for each episode, the other side can play it whatever came before."""
        episode = self._next_episode
        fed = self._feed.reset(episode, asked) if self._feed else None
        if fed:
            seed = fed.seed
        elif not self._reseeds:
            seed = asked if episode else self.index
        else:
            seed = (
                zlib.crc32(f"{self._seed} {self.index} {episode}".encode()) >> 1 if asked is None else asked
            )
        self._start = _Start(seed, asked, fed)
        return seed

    def was_reset(self, observation: Array) -> Array:
        """Returns the observation to go on with."""
        if self._start is None:
            self.plan_reset(None)
        assert self._start is not None
        (seed, asked, fed), self._start, recorder = self._start, None, self._recorder
        if self.record and self.record.has_step(self.episode, self.time):
            self._in_step = False
        self._in_step |= bool(fed and not self.record)
        self.episode, self.time, self.has_ended, self._seed = self._next_episode, 0, False, seed or 0
        recorder.resets += 1
        if fed and observation.size == fed.observation.size:
            self._compare(observation, fed.observation)
            observation = fed.observation
        if recorder.keeps_episodes:
            self._first = observation
            self._achieved[self.episode :] = [[]]
            stored = recorder.writer.store(observation)
            recorder.write(
                "reset",
                environment=self.index,
                episode=self.episode,
                seed=seed,
                observation=stored,
                asked=asked,
            )
        recorder.was_reset(self, seed, asked, observation)
        recorder.moved_on(self)
        return observation

    def plan_step(self, action: Array, dtype: str, by_script: bool) -> tuple[Array, str]:
        """Returns the action to execute, and its dtype, in which the physics may be computed."""
        recorder = self._recorder
        if by_script:
            recorder.mark("tick", recorder.tick)
            recorder.acted(self, action)
        self.fed = self._feed.step(self.episode, self.time) if self._feed else None
        self._in_step &= self.fed is not None
        executed = self.fed[:2] if self.fed else (action, dtype)
        self._planned = recorder.tick, by_script, action, *executed
        self.time += 1
        recorder.tick += 1
        return executed

    def was_stepped(self, outcome: Array, own_ending: tuple[bool, bool]) -> Array:
        """Takes the observation, the reward and the two flags, and returns those to go on with.

        An environment in this process has been made to end with the feed's, whatever its `own_ending` was.
        """
        recorder, (tick, by_script, action, executed, dtype) = self._recorder, self._planned
        if self.fed:
            own, expected = np.concatenate([outcome[:-2], own_ending]), self.fed.outcome
            if own[-2] and expected[-2]:  # the old API cannot say that a terminal step is also the last
                own[-1] = expected[-1]
            self._compare(own, expected)
            self._in_step &= own[-2:].any() == expected[-2:].any()
            if outcome[-2:].any() == expected[-2:].any():
                outcome = expected
            else:
                self._feed = None
        self.has_ended = bool(outcome[-2:].any())
        if recorder.keeps_episodes:
            goals = self._achieved[-1]
            goals += [state[self._goal].copy() for state in ([outcome] if goals else [self._first, outcome])]
            when = tick, self.episode, recorder.site(here()), by_script
            row = (*when, action, executed, dtype, outcome[:-3], outcome[-3:])
            self._file.write(np.array(row, self._dtype).tobytes())
        recorder.was_stepped(self, FedStep(executed, dtype, outcome))
        self.steps += 1
        recorder.moved_on(self)
        return outcome

    def _compare(self, own: Array, expected: Array) -> None:
        if self._in_step and not np.array_equal(own, expected):
            wrong = ~np.isclose(own, expected, rtol=1e-5, atol=1e-6, equal_nan=True)
            self._differences += bool(wrong.any())
            if wrong.any() and (self._differences <= MOST_OUTCOMES or wrong[-2:].any()):
                columns = np.flatnonzero(wrong).tolist()
                self._recorder.deviated(
                    environment=self.index, episode=self.episode, time=self.time,
                    own=own[columns[0]], expected=expected[columns[0]],
                    wrong=columns[:-3][:MOST_COLUMNS] + columns[-3:],
                )  # fmt: skip

    def describe(self, parts: dict[str, tuple[int, ...]], are_bytes: bool, **facts: Any) -> None:
        """Comes before the first step. `parts` are those of an observation, with their shapes."""
        self.is_described = True
        if not self._recorder.keeps_episodes:
            return
        ends = dict(zip(parts, np.cumsum([*map(math.prod, parts.values())]).tolist(), strict=True))
        if "achieved_goal" in parts:
            self._goal = slice(
                ends["achieved_goal"] - math.prod(parts["achieved_goal"]), ends["achieved_goal"]
            )
        sizes = len(facts["low"]), self._first.size
        if self._feed and not self._feed.fits(sizes):
            self._feed = None
        dtype = self.record.dtype if self.record else "u1" if are_bytes else "f8"
        self._dtype = step_dtype(*sizes, dtype)
        self._file = (self._recorder.folder / f"steps{self.index}.bin").open("wb")
        self._recorder.write(
            "environment",
            index=self.index,
            parts=parts,
            dtype=dtype,
            sizes=sizes,
            file=self._file.name,
            fed=self._feed is not None,
            reseeds=self._reseeds,
            **facts,
        )

    def close(self, compute_reward: Callable[..., Any] | None = None) -> None:
        if self._file:
            self._file.flush()
            if compute_reward and self._goal.stop and not self._recorder.swaps:
                # Without the table, the loss of relabelled rows gets no fit and so no cause.
                with contextlib.suppress(Exception):
                    self._tabulate_rewards(compute_reward)

    def _tabulate_rewards(self, compute_reward: Callable[..., Any]) -> None:
        """Writes the reward of each state for each goal that its episode reached, as HER should store it."""
        pairs = 0
        for episode, achieved in enumerate(map(np.array, filter(None, self._achieved))):
            if (pairs := pairs + len(achieved) ** 2) > MOST_GOAL_PAIRS:
                return
            states, goals = np.indices((len(achieved),) * 2).reshape(2, -1)
            rewards = np.reshape(compute_reward(achieved[states], achieved[goals], {}), (len(achieved),) * 2)
            table = self._recorder.writer.store(rewards.astype(np.float32))
            self._recorder.write("rewards", environment=self.index, episode=episode, table=table)
