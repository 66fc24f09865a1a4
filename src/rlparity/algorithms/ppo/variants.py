"""The known ways in which PPO's update differs: a setting of the reference for each, and its cause."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal, Self

from rlparity.algorithms.networks import Activation
from rlparity.algorithms.ppo.contract import Spec
from rlparity.core.presets import Schedule
from rlparity.explain.gradients import BY_GLOBAL_NORM
from rlparity.explain.optimiser import Optimiser, optimiser_candidates
from rlparity.explain.search import Candidate, FittedNumber, decades

DEVIATIONS = {
    0: "the population's standard deviation (over n)",
    1: "the sample's standard deviation (over n - 1)",
}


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
class Conventions(Loss, Optimiser):
    """The defaults, with a spec's numbers, are the reference."""

    discount: float
    gae_lambda: float
    lr_schedule: Schedule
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
            lr_schedule=spec.lr_schedule,
            total_updates=spec.total_updates,
            rate=spec.learning_rate,
            clipping=BY_GLOBAL_NORM,
            threshold=spec.max_grad_norm,
        )


def candidates_for(part: str, was: Conventions) -> list[Candidate]:
    by_part = {
        "outputs": _outputs(),
        "advantages": _advantages(was),
        "losses": _losses(was),
        "step": _step(was),
    }
    return list(by_part[part])


def _outputs() -> Iterator[Candidate]:
    yield Candidate("hidden-activation", "hidden layers use ReLU, not tanh", {"hidden": "relu"})
    for what, switch in (
        ("log-probabilities are", "averages_log_probs"),
        ("the entropy is", "averages_entropy"),
    ):
        yield Candidate(
            "log-prob-reduction", f"{what} averaged over action dimensions, not summed", {switch: True}
        )


def _advantages(was: Conventions) -> Iterator[Candidate]:
    for name, cause, called in (
        ("discount", "discount", "the discount"),
        ("gae_lambda", "gae-lambda", "lambda"),
    ):
        number = FittedNumber(name, [0.1, 0.5, 0.8, 0.9, 0.99], "linear")
        yield Candidate(cause, f"{called} is {{{name}:.9g}}, not {{was.{name}:g}}", {}, [number])
    last = "the value after a rollout's last step is"
    yield Candidate(
        "gae-bootstrap", f"{last} that of the observation before the step", {"last_value": "same"}
    )
    yield Candidate("gae-bootstrap", f"{last} taken as zero", {"last_value": "zero"})
    yield Candidate(
        "gae-bootstrap",
        "the value at a time limit is that of the observation after the reset",
        {"bootstraps_from_reset": True},
    )
    for shift, whose in ((-1, "the step before"), (1, "the step after")):
        for edge in (False, True):
            switches = {"done_shift": shift, "repeats_edge": edge}
            yield Candidate("gae-done-shift", f"each step is masked by the done flags of {whose}", switches)
    yield Candidate("timeout-as-terminal", "a time limit counts as terminal", {"timeouts_are_terminal": True})
    yield Candidate(
        "terminals-ignored", "values bootstrap through terminal states", {"heeds_terminals": False}
    )
    yield Candidate("advantage-normalisation", "a rollout is not normalised", {"rollout_ddof": None})
    yield Candidate(
        "advantage-normalisation", f"a rollout is normalised by {DEVIATIONS[1]}", {"rollout_ddof": 1}
    )
    if was.tasks > 1:
        yield Candidate("task-leak", "all tasks are normalised together", {"pools_advantages": True})


def _losses(was: Conventions) -> Iterator[Candidate]:
    yield Candidate("clip-range", "the ratio is not clipped", {"clip_range": math.inf})
    clip_range = FittedNumber("clip_range", [0.05, 0.1, 0.15, 0.25, 0.3, 0.4, 0.6, 0.9])
    yield Candidate(
        "clip-range", "the clip range is {clip_range:.9g}, not {was.clip_range:g}", {}, [clip_range]
    )
    for ddof, deviation in DEVIATIONS.items():
        text = f"each minibatch's advantages are normalised, by {deviation}"
        yield Candidate("advantage-normalisation", text, {"batch_ddof": ddof})
    reach = [FittedNumber("value_clip", decades(-2, 1, each=3))]
    clipped = "values are clipped to within {value_clip:.9g} of the old ones"
    yield Candidate("value-clipping", clipped, {"value_clipping": "plain"}, reach)
    yield Candidate(
        "value-clipping",
        f"{clipped}, where that makes the error larger",
        {"value_clipping": "pessimistic"},
        reach,
    )
    yield Candidate("value-weight", "the value loss is halved", {"value_factor": 0.5})
    yield Candidate("loss-reduction", "the losses are sums, not means", {"batch_power": 1})
    yield Candidate("loss-reduction", "the losses are divided by the batch size twice", {"batch_power": -1})
    if was.tasks > 1:
        yield Candidate("task-leak", "each task's loss is over the rows of all tasks", {"pools_losses": True})


def _step(was: Conventions) -> Iterator[Candidate]:
    yield Candidate(
        "entropy-term", "the entropy term has the wrong sign", {"entropy_weight": -was.entropy_weight}
    )
    yield Candidate("entropy-term", "the entropy term is missing", {"entropy_weight": 0.0})
    weight = FittedNumber("entropy_weight", [-0.1, -0.01, -0.001, 0.001, 0.01, 0.1], "linear")
    text = "the entropy's weight is {entropy_weight:.9g}, not {was.entropy_weight:g}"
    yield Candidate("entropy-term", text, {}, [weight])
    text = "the value loss's weight is {value_weight:.9g}, not {was.value_weight:g}"
    yield Candidate("value-weight", text, {}, [FittedNumber("value_weight", decades(-2, 1, each=2))])
    # Or this would be named as the epsilon and the gradient's limit that take the same steps.
    factor = FittedNumber("total_factor", decades(-2, 2, each=2))
    yield Candidate("loss-reduction", "the total loss is multiplied by {total_factor:.9g}", {}, [factor])
    for offset, way in ((1, "ahead"), (-1, "behind")):
        yield Candidate(
            "schedule-offset",
            f"the learning rate's schedule is one update {way}",
            {"schedule_offset": offset},
        )
    for schedule in ("constant", "linear", "cosine"):
        yield Candidate(
            "lr-schedule", "the schedule is {lr_schedule}, not {was.lr_schedule}", {"lr_schedule": schedule}
        )
    yield Candidate(
        "gradient-clipping", "gradients are not clipped", {"clipping": None, "threshold": math.inf}
    )
    yield Candidate(
        "gradient-clipping",
        "each network's gradient is clipped by its own norm",
        {"clips_each_network": True},
    )
    yield Candidate("stale-gradients", "gradients are never zeroed", {"keeps_gradient": True})
    yield from optimiser_candidates()
