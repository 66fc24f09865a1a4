"""The probe for a whole run. It changes nothing, and notes each episode, some batches' rewards and a NaN."""

import math
import os
import sys
import weakref
import zlib
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from .arrays import numbers, table
from .environments import interfaces
from .environments.taps import each_class
from .hooks import after_import, wrap
from .log import RunLog
from .rewards import Sampler
from .sites import here
from .storage import Array

SUCCESS_KEYS = ("is_success", "success")


@dataclass
class _Playing:
    trains: bool = False  # and does not only evaluate
    rewards: list[Any] = field(default_factory=list)
    observation: Any = None  # of its latest step
    info: Any = None
    has_ended: bool = False
    is_known: bool = False  # who plays the episode under way
    tick: int = 0  # after that step


class LightProbe(RunLog):
    """It taps environments below their wrappers, which may scale rewards. Only training steps count."""

    def __init__(self, job: dict[str, Any]) -> None:
        super().__init__(job)
        self._plan = plan = job["light"]
        self._training_sites = [tuple(map(tuple, site)) for site in plan["training_sites"]]
        self._samplers = [Sampler(self, *place) for place in plan["rewards"]]
        self._playing: dict[int, list[_Playing]] = {}  # a vector environment may have several
        self._is_inside = False  # of an environment, which may hold another
        self._is_resetting = False  # a wrapper, whose steps then do not show who plays the episode
        self._optimisers: list[Any] = []
        self._next_check = 0.0
        self.before_finishing.append(self._end_episodes)
        each_class(self._tap)
        after_import("torch", lambda torch: wrap(torch.optim.Optimizer, "__init__", self._note_optimiser))
        after_import("keras", self._tap_keras)
        os.register_at_fork(after_in_child=lambda: setattr(self, "_is_inside", True))

    def _tap(self, cls: type) -> None:
        wrap(cls, "reset", self._reset)
        if not interfaces.WRAPPERS & {base.__name__ for base in cls.__mro__}:
            wrap(cls, "step_wait" if hasattr(cls, "step_wait") else "step", self._step)

    def _tap_keras(self, keras: Any) -> None:
        wrap(keras.optimizers.Optimizer, "__init__", self._note_optimiser)

    def _note_optimiser(self, original: Callable[..., None], made: Any, /, *args: Any, **kwargs: Any) -> None:
        original(made, *args, **kwargs)
        self._optimisers.append(made)

    def _inside(self, original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        self._is_inside = True
        try:
            return original(*args, **kwargs)
        finally:
            self._is_inside = False

    def _reset(self, original: Callable[..., Any], env: Any, /, *args: Any, **kwargs: Any) -> Any:
        if self._is_inside:
            return original(env, *args, **kwargs)
        count = interfaces.copies(env)
        if env is not env.unwrapped or (count and interfaces.members(env)):
            was_resetting, self._is_resetting = self._is_resetting, True
            try:
                return original(env, *args, **kwargs)
            finally:
                self._is_resetting = was_resetting
        if id(env) not in self._playing:
            self._playing[id(env)] = [_Playing() for _ in range(count or 1)]
            weakref.finalize(env, self._forget, id(env))
        mask = (kwargs.get("options") or {}).get("reset_mask") if count else None
        for slot, playing in enumerate(self._playing[id(env)]):
            if mask is None or mask[slot]:
                self._end_episode(playing)
        return self._inside(original, env, *args, **kwargs)

    def _step(self, original: Callable[..., Any], env: Any, /, *args: Any, **kwargs: Any) -> Any:
        if self._is_inside or (slots := self._playing.get(id(env))) is None:
            return original(env, *args, **kwargs)
        result = self._inside(original, env, *args, **kwargs)
        if interfaces.copies(env) is None:
            self._count(slots[0], result[0], result[1], any(result[2:-1]), result[-1])
            return result
        step, observations = interfaces.VectorStep(env, result), table(result[0], len(slots))
        for slot, (playing, reward) in enumerate(zip(slots, numbers(result[1]), strict=True)):
            if not playing.has_ended:
                self._count(playing, observations[slot], reward, any(step.ending(slot)), step.info(slot))
                if not (playing.has_ended and step.was_reset(slot)):
                    continue
            self._end_episode(playing)
        return result

    def _count(self, playing: _Playing, observation: Any, reward: Any, has_ended: bool, info: Any) -> None:
        if not (playing.is_known or self._is_resetting):
            site, playing.is_known = here(), True
            playing.trains = playing.trains or any(site[: len(own)] == own for own in self._training_sites)
        playing.observation, playing.info, playing.has_ended = observation, info, has_ended
        playing.rewards.append(reward)
        if playing.trains and not self._is_resetting:
            playing.tick = self.tick = self.tick + 1
            for sampler in self._samplers:
                sampler.at_step()
        self.report_progress()
        if self.tick >= self.job["steps"] > 0:
            self.finish("step limit")

    def _forget(self, key: int) -> None:
        for playing in self._playing.pop(key, ()):
            if playing.has_ended or len(playing.rewards) == self._plan["time_limit"]:
                self._end_episode(playing)

    def _end_episodes(self) -> None:
        for key in list(self._playing):
            self._forget(key)
        self._require_finite_weights()

    def _end_episode(self, playing: _Playing) -> None:
        rewards, playing.rewards = np.array(playing.rewards, float).ravel(), []
        playing.has_ended, playing.is_known = False, playing.trains
        if not (playing.trains and rewards.size):
            return
        if not math.isfinite(total := float(rewards.sum())):
            self._stop(f"a reward by step {playing.tick:,}")
        observation, info = playing.observation, playing.info
        flags = [info[key] for key in SUCCESS_KEYS if isinstance(info, Mapping) and key in info]
        success, digest = float(flags[0]) if flags else None, zlib.crc32(table(observation).tobytes())
        self.write("episode", step=playing.tick, total=total, success=success, digest=digest)
        if self._plan["trains_on_every_step"]:
            self.write("vector", holder=[], name="", values=self.writer.store(rewards))
        if self.tick >= self._next_check:
            self._next_check = 1.1 * self.tick + 200
            self._require_finite_weights()

    def _require_finite_weights(self) -> None:
        """A NaN need not show in the actions: the largest of some NaNs is the first."""
        if not all(np.isfinite(weight).all() for weight in self._weights()):
            self._stop(f"the weights by step {self.tick:,}")

    def _weights(self) -> Iterator[Array]:
        for optimiser in self._optimisers:
            for group in getattr(optimiser, "param_groups", ()):
                yield from (tensor.detach().float().cpu().numpy() for tensor in group["params"])
            yield from (variable.numpy() for variable in getattr(optimiser, "_trainable_variables", ()))
        if self._plan["uses_jax"] and "jax" in sys.modules:  # whose weights are values, told by their shapes
            arrays = sys.modules["jax"].live_arrays()
            yield from (
                np.asarray(one) for one in arrays if list(one.shape[-2:]) in self._plan["kernel_shapes"]
            )

    def _stop(self, place: str) -> None:
        self.before_finishing.clear()
        self.finish(
            "non-finite", error="non-finite", message=f"a NaN or an infinity in {place}", site=self.site(())
        )
