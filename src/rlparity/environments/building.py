"""From an id, `module:Id` or `file.py:factory` to a Gymnasium environment."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import gymnasium

from rlparity.core.errors import RlparityError, describe_exception, unknown_name
from rlparity.core.user_code import import_location

Env = gymnasium.Env[Any, Any]


def make_env(env_id: str, render_mode: str | None = None) -> Env:
    import gymnasium_robotics  # registers its environments, and loads MuJoCo

    gymnasium.register_envs(gymnasium_robotics)
    location, _, name = env_id.rpartition(":")
    if not location and name not in gymnasium.registry:
        hint = "give a Gymnasium id, module:Id, or path/to/file.py:factory"
        raise unknown_name("environment", env_id, gymnasium.registry, hint)
    if location.endswith(".py") and not Path(location).is_file():
        raise RlparityError(f"the environment {env_id} names the file {location}, which does not exist")
    try:
        if factory := _find_factory(location, name):
            env = factory(render_mode=render_mode)
        else:
            env = gymnasium.make(name, render_mode=render_mode) if render_mode else gymnasium.make(name)
    except RlparityError:
        raise
    except (Exception, SystemExit) as error:
        raise RlparityError(
            f"the environment {env_id} cannot be built: {describe_exception(error)}"
        ) from error
    if not isinstance(env, gymnasium.Env):
        raise RlparityError(
            f"{env_id} returned a {type(env).__name__}; it should return one Gymnasium environment"
        )
    return env


def _find_factory(location: str, name: str) -> Callable[..., Any] | None:
    """None for an id, which importing the location may have registered."""
    names = vars(import_location(location)) if location else {}
    if name in gymnasium.registry:
        return None
    factories = {key: value for key, value in names.items() if callable(value)}
    if name not in factories:
        hint = f"{location} neither defines nor registers it"
        raise unknown_name("environment", name, [*factories, *gymnasium.registry], hint)
    factory: Callable[..., Any] = factories[name]
    return factory
