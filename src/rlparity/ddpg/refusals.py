"""The `refusals` job: what a backend cannot do as configured, found before any rung runs."""

from collections.abc import Container, Iterator
from typing import Any, cast

from rlparity.calls import guarded
from rlparity.ddpg.config import DdpgConfig
from rlparity.ddpg.pipeline import buffer_of, trainer_of
from rlparity.records import Job, Record

ALL_KEYS = DdpgConfig.model_fields
TRAINERS_KEYS = ("steps_per_cycle", "warmup_rows", "noise", "garage_worker")  # the shared loop lacks these
KEYS_BY_RUNG: dict[str, Container[str]] = {
    "structure": {"hidden_sizes", "device"},
    "replay": {"her_k", "noise", "noise_sigma", "random_action_prob", "steps_per_cycle", "garage_worker"},
    "update": ALL_KEYS,
    "rollout": {"hidden_sizes", "device"},
    "twin": ALL_KEYS,
    "curves": ALL_KEYS,
}


def record_refusals(job: Job, backend_class: type[Any]) -> Record:
    config, own = cast(DdpgConfig, job.config), job.loop == "own"
    return Record(
        refusals={rung: tuple(_refusals(rung, config, own, backend_class)) for rung in KEYS_BY_RUNG}
    )


def _refusals(rung: str, config: DdpgConfig, own: bool, backend_class: type[Any]) -> Iterator[str]:
    trainer, buffer = trainer_of(backend_class), buffer_of(backend_class)
    wants_trainer = own and rung in ("replay", "curves")
    if own and rung == "twin":
        return  # it is skipped
    if wants_trainer and trainer:
        yield from _declared(trainer, config, rung)
    elif rung == "replay" and buffer and not own:
        yield from _declared(buffer, config, rung)
    elif backend_class is trainer:
        yield "it is a Trainer and no Learner: use --loop own --only replay,curves"
    elif backend_class is buffer:
        yield "it is a Buffer and no Learner: use --only replay, without --loop own"
    elif wants_trainer and not hasattr(backend_class, "trainer_class"):
        yield "it has no trainer_class: give it one, or leave out --loop own"
    else:
        yield from _declared(backend_class, config, rung) if rung != "replay" else ()
        for key in TRAINERS_KEYS if rung in ("replay", "twin", "curves") else ():
            if key in KEYS_BY_RUNG[rung] and getattr(config, key) != ALL_KEYS[key].default:
                yield _refusal(config, key, "only a Trainer has it, under --loop own")


def _declared(part: type[Any], config: DdpgConfig, rung: str) -> Iterator[str]:
    declare: Any = getattr(part, "cannot_honour", lambda _settings: {})
    reasons = guarded("cannot_honour", lambda: dict(declare(dict(config))))
    # Asked for, since a learner that ignores spec.device would pass on the CPU as if on the GPU.
    if config.device != "cpu" and config.device_kind not in getattr(part, "devices", ()):
        reasons["device"] = 'it runs on the CPU only, as it does not declare devices = ("cpu", "cuda")'
    for key, reason in reasons.items():
        if key in KEYS_BY_RUNG[rung] or key not in ALL_KEYS:
            yield _refusal(config, key, reason)


def _refusal(config: DdpgConfig, key: str, reason: str) -> str:
    return f"it cannot honour {key} = {config.settings().get(key)}: {reason}"
