"""The catalogue: each known way in which PPO has differed, as a change of conventions."""

import math
from collections.abc import Iterator

from rlparity.harness.suspects import Number, Suspect, decades, optimiser_suspects
from rlparity.ppo.conventions import Conventions

DEVIATIONS = {
    0: "the population's standard deviation (over n)",
    1: "the sample's standard deviation (over n - 1)",
}


def suspects_for(part: str, was: Conventions) -> list[Suspect]:
    by_part = {
        "outputs": _outputs(),
        "advantages": _advantages(was),
        "losses": _losses(was),
        "step": _step(was),
    }
    return list(by_part[part])


def _outputs() -> Iterator[Suspect]:
    yield Suspect("hidden-activation", "hidden layers use ReLU, not tanh", {"hidden": "relu"})
    for what, switch in (
        ("log-probabilities are", "averages_log_probs"),
        ("the entropy is", "averages_entropy"),
    ):
        yield Suspect(
            "log-prob-reduction", f"{what} averaged over action dimensions, not summed", {switch: True}
        )


def _advantages(was: Conventions) -> Iterator[Suspect]:
    for name, cause, called in (
        ("discount", "discount", "the discount"),
        ("gae_lambda", "gae-lambda", "lambda"),
    ):
        number = Number(name, [0.1, 0.5, 0.8, 0.9, 0.99], "linear")
        yield Suspect(cause, f"{called} is {{{name}:.9g}}, not {{was.{name}:g}}", {}, [number])
    last = "the value after a rollout's last step is"
    yield Suspect("gae-bootstrap", f"{last} that of the observation before the step", {"last_value": "same"})
    yield Suspect("gae-bootstrap", f"{last} taken as zero", {"last_value": "zero"})
    yield Suspect(
        "gae-bootstrap",
        "the value at a time limit is that of the observation after the reset",
        {"bootstraps_from_reset": True},
    )
    for shift, whose in ((-1, "the step before"), (1, "the step after")):
        for edge in (False, True):
            switches = {"done_shift": shift, "repeats_edge": edge}
            yield Suspect("gae-done-shift", f"each step is masked by the done flags of {whose}", switches)
    yield Suspect("timeout-as-terminal", "a time limit counts as terminal", {"timeouts_are_terminal": True})
    yield Suspect("terminals-ignored", "values bootstrap through terminal states", {"heeds_terminals": False})
    yield Suspect("advantage-normalisation", "a rollout is not normalised", {"rollout_ddof": None})
    yield Suspect(
        "advantage-normalisation", f"a rollout is normalised by {DEVIATIONS[1]}", {"rollout_ddof": 1}
    )
    if was.tasks > 1:
        yield Suspect("task-leak", "all tasks are normalised together", {"pools_advantages": True})


def _losses(was: Conventions) -> Iterator[Suspect]:
    yield Suspect("clip-range", "the ratio is not clipped", {"clip_range": math.inf})
    clip_range = Number("clip_range", [0.05, 0.1, 0.15, 0.25, 0.3, 0.4, 0.6, 0.9])
    yield Suspect(
        "clip-range", "the clip range is {clip_range:.9g}, not {was.clip_range:g}", {}, [clip_range]
    )
    for ddof, deviation in DEVIATIONS.items():
        text = f"each minibatch's advantages are normalised, by {deviation}"
        yield Suspect("advantage-normalisation", text, {"batch_ddof": ddof})
    reach = [Number("value_clip", decades(-2, 1, each=3))]
    clipped = "values are clipped to within {value_clip:.9g} of the old ones"
    yield Suspect("value-clipping", clipped, {"value_clipping": "plain"}, reach)
    yield Suspect(
        "value-clipping",
        f"{clipped}, where that makes the error larger",
        {"value_clipping": "pessimistic"},
        reach,
    )
    yield Suspect("value-weight", "the value loss is halved", {"value_factor": 0.5})
    yield Suspect("loss-reduction", "the losses are sums, not means", {"batch_power": 1})
    yield Suspect("loss-reduction", "the losses are divided by the batch size twice", {"batch_power": -1})
    if was.tasks > 1:
        yield Suspect("task-leak", "each task's loss is over the rows of all tasks", {"pools_losses": True})


def _step(was: Conventions) -> Iterator[Suspect]:
    yield Suspect(
        "entropy-term", "the entropy term has the wrong sign", {"entropy_weight": -was.entropy_weight}
    )
    yield Suspect("entropy-term", "the entropy term is missing", {"entropy_weight": 0.0})
    weight = Number("entropy_weight", [-0.1, -0.01, -0.001, 0.001, 0.01, 0.1], "linear")
    text = "the entropy's weight is {entropy_weight:.9g}, not {was.entropy_weight:g}"
    yield Suspect("entropy-term", text, {}, [weight])
    text = "the value loss's weight is {value_weight:.9g}, not {was.value_weight:g}"
    yield Suspect("value-weight", text, {}, [Number("value_weight", decades(-2, 1, each=2))])
    # Or this would be named as the epsilon and the gradient's limit that take the same steps.
    factor = Number("total_factor", decades(-2, 2, each=2))
    yield Suspect("loss-reduction", "the total loss is multiplied by {total_factor:.9g}", {}, [factor])
    for offset, way in ((1, "ahead"), (-1, "behind")):
        yield Suspect(
            "schedule-offset",
            f"the learning rate's schedule is one update {way}",
            {"schedule_offset": offset},
        )
    for schedule in ("constant", "linear", "cosine"):
        yield Suspect("lr-schedule", "the schedule is {schedule}, not {was.schedule}", {"schedule": schedule})
    yield Suspect("gradient-clipping", "gradients are not clipped", {"clipping": None, "threshold": math.inf})
    yield Suspect(
        "gradient-clipping",
        "each network's gradient is clipped by its own norm",
        {"clips_each_network": True},
    )
    yield Suspect("stale-gradients", "gradients are never zeroed", {"keeps_gradient": True})
    yield from optimiser_suspects()
