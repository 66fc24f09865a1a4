"""The ways in which the oracle can be set to do what another implementation does."""

from dataclasses import dataclass
from typing import Literal, Self

from rlparity.harness.networks import Activation
from rlparity.harness.optimiser import Stepping
from rlparity.ppo.contract import Schedule, Spec


@dataclass(frozen=True, kw_only=True)
class Loss:
    """All that decides the outputs, the losses and their gradient."""

    tasks: int
    clip_range: float
    value_weight: float
    entropy_weight: float
    hidden: Activation = "tanh"
    averages_log_probs: bool = False
    averages_entropy: bool = False
    batch_ddof: int | None = None  # of the standard deviation that normalises each minibatch, if one does
    value_clipping: Literal["plain", "pessimistic"] | None = None
    value_clip: float = 0.0
    value_factor: float = 1.0
    batch_power: int = 0  # the losses are times the number of rows to this power
    pools_losses: bool = False
    total_factor: float = 1.0


@dataclass(frozen=True, kw_only=True)
class Conventions(Loss, Stepping):
    """The defaults, with a spec's numbers, are the reference."""

    discount: float
    gae_lambda: float
    schedule: Schedule
    total_updates: int
    schedule_offset: int = 0
    last_value: Literal["next", "same", "zero"] = "next"
    bootstraps_from_reset: bool = False
    timeouts_are_terminal: bool = False
    heeds_terminals: bool = True
    done_shift: int = 0  # a step is masked by the flags of the step this many later
    repeats_edge: bool = False  # where that step lies outside the rollout
    rollout_ddof: int | None = 0  # of the standard deviation that normalises a rollout, if one does
    pools_advantages: bool = False
    clips_each_network: bool = False
    keeps_gradient: bool = False

    @classmethod
    def reference(cls, spec: Spec) -> Self:
        return cls(
            tasks=spec.tasks,
            clip_range=spec.clip_range,
            value_weight=spec.value_weight,
            entropy_weight=spec.entropy_weight,
            discount=spec.discount,
            gae_lambda=spec.gae_lambda,
            schedule=spec.lr_schedule,
            total_updates=spec.total_updates,
            pace=spec.learning_rate,
            clipping="global",
            threshold=spec.max_grad_norm,
        )
