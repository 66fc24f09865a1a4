"""The settings that a backend says it cannot honour."""

from collections.abc import Container, Iterator
from typing import Any

from rlparity.calls import guarded
from rlparity.config import Config


def declared_refusals(part: type[Any], config: Config, used: Container[str]) -> Iterator[str]:
    """`used` holds the keys that the rung depends on."""
    declare: Any = getattr(part, "cannot_honour", lambda _settings: {})
    reasons = guarded("cannot_honour", lambda: dict(declare(dict(config))))
    # Asked for, since a learner that ignores spec.device would pass on the CPU as if on the GPU.
    if config.device != "cpu" and config.device_kind not in getattr(part, "devices", ()):
        reasons["device"] = 'it runs on the CPU only, as it does not declare devices = ("cpu", "cuda")'
    for key, reason in reasons.items():
        if key in used or key not in type(config).model_fields:
            yield refusal(config, key, reason)


def refusal(config: Config, key: str, reason: str) -> str:
    return f"it cannot honour {key} = {config.settings().get(key)}: {reason}"
