"""The ways in which the oracle can be set to do what another implementation does."""

import math
from dataclasses import dataclass, replace
from typing import Literal, Self

from rlparity.ddpg.contract import Spec
from rlparity.harness.optimiser import Stepping

Output = Literal["tanh", "linear", "clipped"]
Source = Literal["target", "online", "moved"]  # moved: the target after this update's Polyak step


@dataclass(frozen=True, kw_only=True)
class Loss:
    """All that decides a network's gradient."""

    discount: float
    clip_low: float
    clip_high: float
    action_l2: float
    output: Output = "tanh"
    heeds_terminals: bool = True
    next_actor: Source = "target"
    next_critic: Source = "target"
    through_target: bool = False
    broadcast: Literal["targets", "rewards"] | None = None
    error: Literal["squared", "huber", "smooth-l1", "l1"] = "squared"
    delta: float = 1.0
    factor: float = 1.0
    batch_power: int = 0  # the loss is times the batch size to this power
    penalty_batch_power: int = 0
    sees_old_critic: bool = False
    keeps_gradient: bool = False
    takes_actors_gradient: bool = False

    def without_bend(self) -> Self | None:
        """The squared loss that Huber's or smooth L1 is, as long as no error reaches `delta`."""
        factor = {"huber": 0.5, "smooth-l1": 0.5 / self.delta}.get(self.error)
        return replace(self, error="squared", factor=self.factor * factor) if factor else None


@dataclass(frozen=True, kw_only=True)
class Conventions(Loss, Stepping):
    """One network's. The defaults, with a spec's numbers, are the reference."""

    follows_old_weights: bool = False
    period: int = 1  # a target moves in every so many updates,
    first_move: int = 1  # from this one on

    @classmethod
    def reference(cls, spec: Spec, network: str) -> Self:
        low, high = spec.target_clip or (-math.inf, math.inf)
        return cls(
            discount=spec.discount,
            clip_low=low,
            clip_high=high,
            action_l2=spec.action_l2,
            pace=spec.pace(network),
        )
