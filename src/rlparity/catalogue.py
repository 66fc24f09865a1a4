"""The algorithms and their presets, and how `--config` and `--set` resolve to a config."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rlparity.config import Config, parse_assignments, read_settings
from rlparity.ddpg import DDPG
from rlparity.errors import RlparityError, unknown_name
from rlparity.files import slug
from rlparity.ppo import PPO

ALGORITHMS = {"ddpg": DDPG, "ppo": PPO}
PRESETS = {name: preset for algorithm in ALGORITHMS.values() for name, preset in algorithm.presets.items()}
DEFAULT_PRESET = "fetch-reach"


@dataclass(frozen=True)
class NamedConfig:
    name: str  # names its baselines, its output folder and its tests
    config: Config
    arguments: tuple[str, ...]  # the flags that select it


def build_config(settings: Mapping[str, Any]) -> Config:
    name = str(settings.get("algorithm", PRESETS[DEFAULT_PRESET].algorithm))
    if name not in ALGORITHMS:
        raise unknown_name("algorithm", name, ALGORITHMS)
    config_type = ALGORITHMS[name].config_type
    foreign = settings.keys() - config_type.model_fields.keys()
    for other, algorithm in ALGORITHMS.items():
        if keys := foreign & algorithm.config_type.model_fields.keys():
            raise RlparityError(
                f'unknown config key {min(keys)!r} for {name}; remove it, or set algorithm = "{other}"'
            )
    return config_type.from_settings(settings)


def override(config: Config, assignments: Sequence[str]) -> Config:
    changes = parse_assignments(assignments)
    # Another algorithm has other keys and defaults, so it takes over only what had been chosen.
    switches = changes.get("algorithm", config.algorithm) != config.algorithm
    return build_config(config.model_dump(mode="json", exclude_defaults=switches) | changes)


def resolve_config(source: str | None = None, assignments: Sequence[str] = ()) -> NamedConfig:
    """`source` is a preset's name or a TOML file."""
    source = DEFAULT_PRESET if source is None else source
    base = PRESETS[source] if source in PRESETS else _read_config(source)
    config = override(base, assignments)
    arguments = [] if source == DEFAULT_PRESET else ["--config", source]
    arguments += [word for assignment in assignments for word in ("--set", assignment)]
    name = next((name for name, preset in PRESETS.items() if preset == config), None)
    if name is None:
        name = slug(Path(source).stem)
        if config != base or name in PRESETS:
            # Only what departs from the defaults, so that a new setting does not rename stored baselines.
            changes = config.model_dump_json(exclude_defaults=True)
            name += f"-{hashlib.sha256(changes.encode()).hexdigest()[:8]}"
    return NamedConfig(name, config, tuple(arguments))


def _read_config(source: str) -> Config:
    path = Path(source)
    if not (path.suffix or path.exists()):
        raise unknown_name("config", source, PRESETS, hint=f"give a TOML file or one of {', '.join(PRESETS)}")
    settings = read_settings(path)
    if not settings:
        raise RlparityError(f"the config file {path} sets nothing; for the defaults, leave the option out")
    try:
        return build_config(settings)
    except RlparityError as error:
        raise RlparityError(f"in {path}: {error}") from error
