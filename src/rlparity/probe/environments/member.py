"""Steers a single environment in this process from the inside: it gets its seeds, and its endings."""

import copy
import random
from collections.abc import Callable
from typing import Any

import numpy as np

from . import interfaces
from .episodes import Episodes
from .interfaces import Ending

# Where endings are provoked, the time limit is this short, and every other episode terminates a step before.
SHORT_LIMIT = 7


class Member:
    """`reset` and `step` stand round its outermost wrapper, and the `inner` ones round all below that."""

    def __init__(self, episodes: Episodes, endings: str | None) -> None:
        self.own_ending = self.ending = (False, False)  # of its last step, and as the script got it
        self._episodes, self._endings = episodes, endings
        self._seed: int | None = None
        self._seeded: set[int] = set()
        self._forced: Ending | None = None
        self._inner_ending: Ending | None = None
        self._last: Any = None

    def reset(self, reset: Callable[[], Any], asked: int | None) -> Any:
        self._seed = seed = self._episodes.plan_reset(asked)
        if seed is not None:  # some environments draw from the global generators
            random.seed(seed)
            np.random.seed(seed % 2**32)
        self._seeded.clear()
        self._last = None
        return reset()

    def inner_reset(self, original: Callable[..., Any], env: Any, args: Any, kwargs: Any) -> Any:
        """The seed goes straight to the environment, as wrappers of the old API do not pass one on."""
        if env is not env.unwrapped or id(env) in self._seeded:
            return original(env, *args, **kwargs)
        self._seeded.add(id(env))
        return interfaces.reset_with_seed(original, env, args, kwargs, self._seed)

    def step(self, step: Callable[[], Any]) -> Any:
        episodes, fed = self._episodes, self._episodes.fed
        if self._last is not None and not episodes.has_ended:  # the feed's episode goes on, and this cannot
            result = copy.deepcopy(self._last)
        else:
            is_due = (
                self._endings == "early" and episodes.time == SHORT_LIMIT - 1 and episodes.episode % 2 == 0
            )
            forced, episodes.must_be_truncated = (is_due, episodes.must_be_truncated), False
            result = self._step(step, forced if any(forced) else None)
            self.own_ending = interfaces.ending_of(result)
            if any(self.own_ending):
                self._last = result
                if len(result) == 4 and self._inner_ending and any(self._inner_ending):
                    self.own_ending = self._inner_ending  # which a wrapper has made into one flag
        self.ending = (bool(fed.outcome[-2]), bool(fed.outcome[-1])) if fed else self.own_ending
        if self.ending == self.own_ending:
            return result
        if not any(self.own_ending):
            # Wrappers add to `info` where an episode ends, and scripts count on it.
            result = (*result[:-1], self._step(step, self.ending)[-1])
        return interfaces.with_ending(result, self.ending)

    def _step(self, step: Callable[[], Any], forced: Ending | None) -> Any:
        self._forced, self._inner_ending = forced, None
        result = step()
        self._forced = None
        return result

    def inner_step(self, env: Any, result: Any) -> Any:
        if env is env.unwrapped and (self._forced or self._endings == "at the limit"):
            own = interfaces.ending_of(result)
            forced = (
                (own[0] or self._forced[0], own[1] or self._forced[1]) if self._forced else (False, own[1])
            )
            result = interfaces.with_ending(result, forced)
        if len(result) == 5:
            self._inner_ending = interfaces.ending_of(result)
        return result
