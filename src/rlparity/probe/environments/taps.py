"""Taps every class of environment, and tells the calls that the script makes from those inside them."""

import contextlib
import functools
import inspect
from collections.abc import Callable, Iterator
from typing import Any

from ..hooks import after_import, each_subclass, wrap
from ..recorder import Recorder
from ..sites import Site, here
from . import interfaces
from .member import SHORT_LIMIT, Member
from .playing import Playing


def tap_environments(recorder: Recorder) -> None:
    environments = Environments(recorder)

    def tap_library(library: Any) -> None:
        for name in ("Box", "Discrete", "MultiDiscrete", "MultiBinary"):
            wrap(getattr(library.spaces, name), "sample", recorder.sample)

    each_class(environments.tap)
    for name in ("gymnasium", "gym"):
        after_import(name, tap_library)


def each_class(tap: Callable[[type], None]) -> None:
    for module, base in interfaces.BASES:
        after_import(
            module, functools.partial(lambda base, found: each_subclass(getattr(found, base), tap), base)
        )


class Environments:
    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        # These are keyed by the innermost environment, which stays while wrappers are added.
        self._known: dict[int, Playing] = {}
        self._seeds: dict[int, int | None] = {}  # given to `seed`, for the next reset
        self._made_at: dict[int, Site] = {}
        self._playing: Playing | None = None  # whose call is under way
        self._member: Member | None = None
        self._training: Playing | None = None
        self._begun: dict[int, Callable[[], Any]] = {}  # by `step_async`
        recorder.before_finishing.append(self._close)

    def tap(self, cls: type) -> None:
        taps = {
            "__init__": self._init,
            "seed": self._seed,
            "reset": self._reset,
            "step": self._step,
            "step_async": self._step_async,
            "step_wait": self._step_wait,
        }
        for name, tap in taps.items():
            if inspect.isfunction(inspect.getattr_static(cls, name, None)):
                wrap(cls, name, tap)
        if cls.__name__ == "TimeLimit" and self._recorder.job["endings"] == "early":
            wrap(cls, "__init__", _with_a_short_limit)

    def _is_the_scripts(self, env: Any) -> bool:
        """SB3's `VecNormalize` is part of the learner, which stores the observations from below it."""
        if self._playing or self._recorder.paused:
            return False
        return interfaces.copies(env) is None or not hasattr(env, "get_original_obs")

    @contextlib.contextmanager
    def _inside(self, playing: Playing) -> Iterator[None]:
        self._playing = playing
        try:
            with self._recorder.pause():
                yield
        finally:
            self._playing = self._member = None

    def _init(self, original: Callable[..., None], env: Any, /, *args: Any, **kwargs: Any) -> None:
        if not self._recorder.paused:
            self._made_at[id(env)] = here()
        # A vector environment runs the script's own functions, which make its members.
        with contextlib.nullcontext() if interfaces.is_vector(env) else self._recorder.pause():
            original(env, *args, **kwargs)

    def _seed(self, original: Callable[..., Any], env: Any, /, *args: Any, **kwargs: Any) -> Any:
        if not self._recorder.paused:
            self._seeds[id(env.unwrapped)] = next(iter([*args, *kwargs.values()]), None)
        with self._recorder.pause():
            return original(env, *args, **kwargs)

    def _reset(self, original: Callable[..., Any], env: Any, /, *args: Any, **kwargs: Any) -> Any:
        if not self._is_the_scripts(env):
            return self._inner_reset(original, env, args, kwargs)
        self._recorder.wait_for_callbacks()
        if (key := id(env.unwrapped)) not in self._known:
            maker = next(iter(interfaces.members(env)), env) if env is env.unwrapped else env
            self._known[key] = Playing(self._recorder, env, self._made_at.get(id(maker), ()))
        playing = self._known[key]
        playing.env = env

        def reset(*seed: int | None) -> Any:
            if seed:
                return interfaces.reset_with_seed(original, env, args, kwargs, *seed)
            return self._inner_reset(original, env, args, kwargs)

        with self._inside(playing):
            asked = None if playing.members else self._asked(original, env, args, kwargs)
            return playing.reset(reset, asked, kwargs.get("options"))

    def _asked(self, original: Callable[..., Any], env: Any, args: Any, kwargs: Any) -> Any:
        asked, earlier = interfaces.seed_in(original, args, kwargs), self._seeds.pop(id(env.unwrapped), None)
        return earlier if asked is None else asked

    def _member_at(self, env: Any) -> Member | None:
        return self._playing.members.get(id(env.unwrapped)) if self._playing else None

    def _inner_reset(self, original: Callable[..., Any], env: Any, args: Any, kwargs: Any) -> Any:
        if self._member:
            return self._member.inner_reset(original, env, args, kwargs)
        if (member := self._member_at(env)) is None:
            return original(env, *args, **kwargs)
        self._member, asked = member, self._asked(original, env, args, kwargs)
        result = member.reset(
            lambda: member.inner_reset(original, env, args, kwargs), None if asked is None else int(asked)
        )
        self._member = None
        return result

    def _step(self, original: Callable[..., Any], env: Any, /, *args: Any, **kwargs: Any) -> Any:
        if not self._is_the_scripts(env) or id(env.unwrapped) not in self._known:
            return self._inner_step(original, env, args, kwargs)
        recorder, playing = self._recorder, self._known[id(env.unwrapped)]
        recorder.wait_for_callbacks()
        recorder.stop_if_done()
        recorder.before_step()
        while recorder.before_first_step:
            recorder.before_first_step.pop()()
        playing.env = env
        if not recorder.updates:
            self._training = playing
        action, *others = args or [kwargs.pop(next(iter(kwargs)))]
        with self._inside(playing):
            return playing.step(
                lambda action: self._inner_step(original, env, (action, *others), kwargs), action
            )

    def _inner_step(self, original: Callable[..., Any], env: Any, args: Any, kwargs: Any) -> Any:
        if self._member:
            return self._member.inner_step(env, original(env, *args, **kwargs))
        if (member := self._member_at(env)) is None:
            return original(env, *args, **kwargs)
        self._member = member
        result = member.step(lambda: member.inner_step(env, original(env, *args, **kwargs)))
        self._member = None
        return result

    def _step_async(self, original: Callable[..., None], env: Any, /, actions: Any) -> None:
        """The step is put off until the script waits for it, and is then one like any other."""
        if not self._is_the_scripts(env):
            return original(env, actions)

        def step(env: Any, actions: Any) -> Any:
            original(env, actions)
            return env.step_wait()

        self._begun[id(env)] = functools.partial(self._step, step, env, actions)

    def _step_wait(self, original: Callable[..., Any], env: Any, /, *args: Any, **kwargs: Any) -> Any:
        return self._begun.pop(id(env))() if id(env) in self._begun else original(env, *args, **kwargs)

    def _close(self) -> None:
        if (training := self._training) and self._recorder.job["watch"]:

            def reset() -> None:
                training.reset(training.env.reset, None, None)

            # The script may have closed it.
            with contextlib.suppress(Exception), self._inside(training):
                training.play_on(reset)
        with self._recorder.pause():
            for playing in self._known.values():
                playing.close()


def _with_a_short_limit(original: Callable[..., None], wrapper: Any, /, *args: Any, **kwargs: Any) -> None:
    """A script may read the limit, and count its own steps up to it."""
    given = inspect.signature(original).bind(wrapper, *args, **kwargs)
    if "max_episode_steps" in given.signature.parameters:
        given.arguments["max_episode_steps"] = SHORT_LIMIT
    original(*given.args, **given.kwargs)
