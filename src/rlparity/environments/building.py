"""From an id, `module:Id` or `file.py:factory` to a Gymnasium environment."""

import functools
import inspect
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import gymnasium

from rlparity.core.errors import RlparityError, describe_exception, unknown_name
from rlparity.core.user_code import import_location

Env = gymnasium.Env[Any, Any]


def make_env(env_id: str, render_mode: str | None = None) -> Env:
    env = build_env(env_id, render_mode)
    if not isinstance(env, gymnasium.Env):
        raise RlparityError(
            f"{env_id} returned a {type(env).__name__}; it should return one Gymnasium environment"
        )
    return env


def build_env(env_id: str, render_mode: str | None = None) -> Any:
    """Returns whatever the name gives, which may be an environment of the old `gym`."""
    import gymnasium_robotics  # registers its environments, and loads MuJoCo

    gymnasium.register_envs(gymnasium_robotics)
    location, _, name = env_id.rpartition(":")
    if not location and name not in gymnasium.registry:
        hint = "give a Gymnasium id, module:Id, or path/to/file.py:factory"
        raise unknown_name("environment", env_id, gymnasium.registry, hint)
    if location.endswith(".py") and not Path(location).is_file():
        raise RlparityError(f"the environment {env_id} names the file {location}, which does not exist")
    try:
        factory = _find_factory(location, name, bool(render_mode))
        if render_mode or takes_keyword(factory, "render_mode"):
            return factory(render_mode=render_mode)
        return factory()
    except RlparityError:
        raise
    except (Exception, SystemExit) as error:
        raise RlparityError(
            f"the environment {env_id} cannot be built: {describe_exception(error)}"
        ) from error


def takes_keyword(function: Callable[..., Any], name: str) -> bool:
    try:
        inspect.signature(function).bind_partial(**{name: None})
    except TypeError:
        return False
    except ValueError:  # compiled code may have only a docstring
        return name in (function.__doc__ or "")
    return True


def _find_factory(location: str, name: str, renders: bool) -> Callable[..., Any]:
    """Importing the location may register the name as an id, with Gymnasium or with the old `gym`."""
    names = vars(import_location(location)) if location else {}
    gym = sys.modules.get("gym")
    uses_gym = location == "gym" or any(value is gym for value in names.values())
    if gym and (uses_gym or name not in gymnasium.registry) and name in gym.envs.registry:
        return lambda: gym.make(name, disable_env_checker=True)  # which fails on NumPy 2
    if name in gymnasium.registry and location != "gym":
        return functools.partial(gymnasium.make, name) if renders else lambda: gymnasium.make(name)
    factories: dict[str, Callable[..., Any]] = {key: value for key, value in names.items() if callable(value)}
    if name not in factories:
        hint = f"{location} neither defines nor registers it"
        ids = gym.envs.registry if gym and uses_gym else gymnasium.registry
        raise unknown_name("environment", name, [*factories, *ids], hint)
    return factories[name]
