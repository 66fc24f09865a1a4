"""The settings of HER+DDPG. The defaults are the preset `fetch-reach`."""

from typing import Annotated, Any, Literal

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveInt, field_validator

from rlparity.config import LARGEST_BATCH, Config, Count, PositiveCount, Share, Sizes


class DdpgConfig(Config):
    algorithm: str = "ddpg"
    env_id: str = "FetchReach-v4"
    hidden_sizes: Sizes = (64, 64)
    actor_lr: NonNegativeFloat = 1e-3
    critic_lr: NonNegativeFloat = 1e-3
    discount: Share = 0.98
    tau: Share = 0.0125
    action_l2: NonNegativeFloat = 1.0
    target_clip: tuple[float, float] | None = (-50.0, 0.0)
    batch_size: Annotated[int, Field(gt=0, le=LARGEST_BATCH)] = 256
    buffer_size: PositiveInt = 1_000_000
    her_k: Annotated[int, Field(ge=0, le=1000)] = 4
    normalize: bool = True
    cycles: PositiveCount = 36
    episodes_per_cycle: PositiveCount = 2
    updates_per_cycle: Count = 40
    noise_sigma: NonNegativeFloat = 0.2
    random_action_prob: Share = 0.3
    eval_every: NonNegativeInt = 3
    eval_episodes: Count = 10
    # For Trainers only.
    steps_per_cycle: Count = 0
    warmup_rows: NonNegativeInt = 0
    noise: Literal["gaussian", "ornstein-uhlenbeck"] = "gaussian"
    garage_worker: Literal["DefaultWorker", "FragmentWorker"] = "DefaultWorker"

    @field_validator("target_clip", mode="before")
    @classmethod
    def _pair_or_off(cls, value: Any) -> Any:
        if value is None or value is False or value == []:  # TOML has no null
            return None
        if not (isinstance(value, list | tuple) and len(value) == 2):
            raise ValueError("it should be [low, high], or false for no clipping")
        return tuple(value)

    @field_validator("target_clip")
    @classmethod
    def _ordered(cls, bounds: tuple[float, float] | None) -> tuple[float, float] | None:
        if bounds and bounds[0] >= bounds[1]:
            raise ValueError("the lower bound should come first")
        return bounds


_PLAIN: dict[str, Any] = {"action_l2": 0.0, "target_clip": None}
_BARE: dict[str, Any] = _PLAIN | {"normalize": False, "random_action_prob": 0.0}
# examples/tf/her_ddpg_fetchreach.py of garage 2021.3.0, and the defaults that it leaves as they are.
_GARAGE: dict[str, Any] = _BARE | {
    "hidden_sizes": (256, 256, 256),
    "tau": 0.01,
    "discount": 0.95,
    "cycles": 2500,
    "steps_per_cycle": 256,
    "warmup_rows": 10_000,
    "noise": "ornstein-uhlenbeck",
    "eval_every": 50,
    "eval_episodes": 100,
}
PRESETS = {
    "fetch-reach": DdpgConfig(),
    "fetch-reach-plain": DdpgConfig(**_PLAIN),
    "garage-example": DdpgConfig(**_GARAGE, garage_worker="FragmentWorker"),
    "garage-relabelling": DdpgConfig(**_GARAGE),
    "sb3-reach": DdpgConfig(**_BARE, discount=0.95, tau=0.05, cycles=150, eval_every=10),
}
