"""The versions that a result depends on, found without importing any framework."""

import contextlib
import functools
import platform
from collections.abc import Sequence
from importlib import metadata

from rlparity import __version__

PACKAGES = (
    "torch",
    "tensorflow",
    "keras",
    "mujoco",
    "gymnasium",
    "gymnasium-robotics",
    "numpy",
    "garage",
    "stable-baselines3",
    "tf-keras",
    "jax",
    "jaxlib",
    "flax",
    "optax",
)
# Parsing the packages' metadata takes as long as a short job.
_version = functools.cache(metadata.version)


def installed_versions(packages: Sequence[str] = PACKAGES) -> dict[str, str]:
    versions = {"rlparity": __version__, "python": platform.python_version()}
    for package in packages:
        with contextlib.suppress(metadata.PackageNotFoundError):
            versions[package] = _version(package)
    return versions


def describe_versions(versions: dict[str, str]) -> str:
    return ", ".join(f"{package} {version}" for package, version in versions.items())
