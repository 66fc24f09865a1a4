"""Stops a script as soon as it uses something that the taps cannot follow, and names it."""

import functools
from collections.abc import Callable
from typing import Any, NoReturn

from .hooks import after_import, each_subclass, wrap
from .recorder import Recorder
from .sites import here

INSIDE_JIT = "whose environments run inside `jit`. Wrap one in Gymnasium's interface, and step it from Python"
OTHER_INTERFACE = "whose environments rlparity does not follow. Wrap one in Gymnasium's interface"
# A module, a class in it, and the method that shows one of its subclasses to be in use.
ENVIRONMENTS = {
    ("gymnax.environments.environment", "Environment", "reset"): f"gymnax, {INSIDE_JIT}",
    ("brax.envs.base", "Env", "reset"): f"Brax, {INSIDE_JIT}",
    ("jumanji.env", "Environment", "reset"): f"Jumanji, {INSIDE_JIT}",
    ("pgx.core", "Env", "init"): f"Pgx, {INSIDE_JIT}",
    ("dm_env", "Environment", "reset"): f"dm_env, {OTHER_INTERFACE}",
    ("tf_agents.environments.py_environment", "PyEnvironment", "reset"): f"TF-Agents, {OTHER_INTERFACE}",
    ("pettingzoo.utils.env", "AECEnv", "reset"): f"PettingZoo, {OTHER_INTERFACE}",
    ("pettingzoo.utils.env", "ParallelEnv", "reset"): f"PettingZoo, {OTHER_INTERFACE}",
}
FRAMEWORKS = {
    ("haiku._src.module", "Module", "__call__"): "Haiku",
    ("equinox.nn._linear", "Linear", "__call__"): "Equinox",
    ("mlx.nn.layers.base", "Module", "__call__"): "MLX",
    ("paddle.nn", "Layer", "forward"): "PaddlePaddle",
    ("tinygrad.nn", "Linear", "__call__"): "tinygrad",
    ("chainer", "Link", "__call__"): "Chainer",
    ("mxnet.gluon", "Block", "__call__"): "MXNet",
}
NO_LAYERS = "whose layers rlparity does not follow. It can compare only its actions, with --keep-weights"


def refuse_what_is_out_of_reach(recorder: Recorder) -> None:
    def refuse(what: str) -> NoReturn:
        recorder.before_finishing.clear()
        recorder.finish("unsupported", error="", message=f"uses {what}", site=recorder.site(here()))

    def unless_wrapped(what: str, original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        """Inside an environment that is tapped, anything goes."""
        return original(*args, **kwargs) if recorder.paused else refuse(what)

    def guard(base: str, method: str, what: str, module: Any) -> None:
        def tap(cls: type) -> None:
            if method in vars(cls):
                wrap(cls, method, functools.partial(unless_wrapped, what))

        tap(getattr(module, base))
        each_subclass(getattr(module, base), tap)

    frameworks = {place: f"{name}, {NO_LAYERS}" for place, name in FRAMEWORKS.items()}
    for (module, base, method), what in (
        ENVIRONMENTS | ({} if recorder.job["keep_weights"] else frameworks)
    ).items():
        after_import(module, functools.partial(guard, base, method, what), needed=False)
