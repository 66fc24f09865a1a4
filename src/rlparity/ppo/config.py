"""The settings of PPO. The defaults are the preset `ppo-reach`."""

from typing import Annotated

from pydantic import (
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    ValidationInfo,
    field_validator,
)

from rlparity.config import LARGEST_BATCH, MOST_REPEATS, Config, Count, PositiveCount, Share, Sizes
from rlparity.ppo.contract import Schedule


class PpoConfig(Config):
    algorithm: str = "ppo"
    env_id: str = "FetchReachDense-v4"
    hidden_sizes: Sizes = (64, 64)
    learning_rate: NonNegativeFloat = 2e-3
    lr_schedule: Schedule = "constant"
    discount: Share = 0.8
    gae_lambda: Share = 0.5
    clip_range: PositiveFloat = 0.2
    value_weight: NonNegativeFloat = 0.5
    entropy_weight: NonNegativeFloat = 1e-3
    max_grad_norm: PositiveFloat = 0.5
    normalize: bool = True
    task_values: Annotated[tuple[float, ...], Field(strict=False)] = ()
    task_parameter: Annotated[str, Field(validate_default=True)] = ""
    envs_per_task: Annotated[int, Field(gt=0, le=16_384)] = 4
    rollout_steps: Annotated[int, Field(ge=2, le=MOST_REPEATS)] = 128
    storage_size: PositiveInt | None = None
    epochs: PositiveCount = 8
    batch_size: Annotated[int, Field(validate_default=True, ge=2, le=LARGEST_BATCH)] = 128
    cycles: PositiveCount = 30
    eval_every: NonNegativeInt = 3
    eval_episodes: Count = 10

    @field_validator("task_parameter")
    @classmethod
    def _with_values(cls, parameter: str, info: ValidationInfo) -> str:
        if bool(parameter) != bool(info.data.get("task_values", parameter)):
            raise ValueError("task_parameter and task_values go together; set both or neither")
        return parameter

    @field_validator("storage_size")
    @classmethod
    def _holds_one_rollout(cls, size: int | None, info: ValidationInfo) -> int | None:
        steps = info.data.get("rollout_steps")
        if size and steps and size != steps:
            harm = (
                "train on slots that were never written" if size > steps else "lose a rollout's first steps"
            )
            raise ValueError(
                f"storage for {size} steps with rollout_steps = {steps} would {harm}; "
                f"set it to {steps}, or leave it out"
            )
        return size

    @field_validator("batch_size")
    @classmethod
    def _divides_a_rollout(cls, size: int, info: ValidationInfo) -> int:
        known = info.data
        rows = (
            known.get("rollout_steps", 0)
            * known.get("envs_per_task", 0)
            * len(known.get("task_values") or [0])
        )
        if rows % size:
            raise ValueError(
                f"it should divide the {rows} rows of a rollout (rollout_steps in each environment)"
            )
        return size

    @property
    def tasks(self) -> int:
        return len(self.task_values) or 1

    @property
    def envs(self) -> int:
        return self.tasks * self.envs_per_task

    @property
    def total_updates(self) -> int:
        return self.cycles * self.epochs * (self.rollout_steps * self.envs // self.batch_size)


_CARTPOLE = PpoConfig(
    env_id="CartPole-v1",
    learning_rate=3e-3,
    lr_schedule="linear",
    discount=0.99,
    gae_lambda=0.95,
    normalize=False,
    envs_per_task=8,
    rollout_steps=256,
    epochs=10,
    batch_size=256,
    cycles=24,
    eval_every=1,
    eval_episodes=4,
)
_THREE_GRAVITIES = {"task_parameter": "gravity", "task_values": (9.8, 4.9, 19.6), "envs_per_task": 2}
PRESETS = {
    "ppo-reach": PpoConfig(),
    "ppo-cartpole": _CARTPOLE,
    "ppo-cartpoles": _CARTPOLE.model_copy(update=_THREE_GRAVITIES | {"lr_schedule": "cosine"}),
}
