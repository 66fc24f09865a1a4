"""The one table from a measured setting to its cause. It only names a difference, and never shows one."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from rlparity.explain.fits import UNBOUNDED, Fit, bounds_differ, differ, interval, number, reached
from rlparity.explain.gradients import Assembly
from rlparity.explain.optimiser import Optimiser
from rlparity.explain.targets import Averaging
from rlparity.formulas.actions.gaussian import Gaussian
from rlparity.formulas.actions.links import ActionRule, Activation, Penalty
from rlparity.formulas.optimiser import describe_clipping, describe_decay, describe_family, describe_rate
from rlparity.formulas.ppo.advantages import NEXT_VALUE, TERMINAL, Gae, describe_rewards
from rlparity.formulas.ppo.losses import ReturnLoss, Surrogate, describe_ratio_clip, describe_value_clip
from rlparity.formulas.ppo.rollouts import gae_of
from rlparity.formulas.sac.entropy import Entropy, Temperature, describe_entropy_weight
from rlparity.formulas.td.loss import PolicyLoss, Reward, ValueLoss, describe_kind, describe_reward

FIT_ERROR = 0.01


@dataclass(frozen=True)
class Unlike:
    """One way in which two scripts differ."""

    cause: str | None
    explanation: str
    values: Mapping[str, tuple[Any, Any]] = field(default_factory=dict)  # a's and b's, by name
    wrong: tuple[bool, bool] = (False, False)  # whether each side is wrong whatever the other does
    leeway: float = 0.0  # the share by which the values vary with the seed
    hides: str | None = None  # what no formula checks while it is there

    @property
    def is_slight(self) -> bool:
        """Says whether it is only numbers that lie as close as two fits of one number may."""
        pairs = self.values.values()
        return bool(pairs) and all(isinstance(a, float) and np.isclose(a, b, FIT_ERROR, 0) for a, b in pairs)


def each(describe: Callable[[Any], str], a: object, b: object) -> str:
    return f"a {describe(a)}; b {describe(b)}"


def unlike(
    cause: str | None, name: str, describe: Callable[[Any], str], a: object, b: object
) -> list[Unlike]:
    """Compares one value that was read off each script."""
    return [] if a == b else [Unlike(cause, each(describe, a, b), {name: (a, b)})]


@dataclass(frozen=True)
class Setting:
    """Fields of a formula that a user sets together. The callables take formulas, a's before b's."""

    cause: str | Callable[[Any, Any], str | None]
    fields: str
    describe: Callable[[Any], str]
    bounds: str = ""  # fields that count bound by bound, since each side may have reached another
    unless: Callable[[Any, Any], object] = lambda a, b: False  # another setting accounts for it
    is_wrong: Callable[[Any], bool] = lambda formula: False


def unlike_settings(a: Fit[Any] | None, b: Fit[Any] | None) -> list[Unlike]:
    """Returns the settings for which each side's data rule out the other's value."""
    if a is None or b is None:
        return []
    if type(a.formula) is not type(b.formula):
        return list(_unlike_policies(a.formula, b.formula))
    found = unlike_settings(gae_of(a), gae_of(b)) if hasattr(a.formula, "gae") else []
    formulas = a.formula, b.formula
    for setting in SETTINGS[type(a.formula)]:
        fields, bounds = setting.fields.split(), setting.bounds.split()
        with np.errstate(all="ignore"):
            if not (differ(a, b, *fields) or bounds_differ(a, b, *bounds)) or setting.unless(*formulas):
                continue
        values = {name: (getattr(a.formula, name), getattr(b.formula, name)) for name in (*fields, *bounds)}
        found.append(
            Unlike(
                cause=setting.cause if isinstance(setting.cause, str) else setting.cause(*formulas),
                explanation=each(setting.describe, *formulas),
                values={name: pair for name, pair in values.items() if pair[0] != pair[1]},
                wrong=(setting.is_wrong(a.formula), setting.is_wrong(b.formula)),
            )
        )
    return found


def _unlike_policies(a: ActionRule | Gaussian, b: ActionRule | Gaussian) -> Iterator[Unlike]:
    # A fixed deviation beside a learnt one is a difference between the networks.
    if not any(isinstance(rule, ActionRule) and rule.draws for rule in (a, b)):
        yield from unlike(
            "exploration-noise",
            "draws",
            lambda draws: "draws the action from its policy" if draws else "takes the mean",
            isinstance(a, Gaussian),
            isinstance(b, Gaussian),
        )


def _either(name: str, if_so: str, otherwise: str) -> Callable[[Any], str]:
    return lambda formula: if_so if getattr(formula, name) else otherwise


def _reduction(a: Any, b: Any) -> str | None:
    """A loss with the other sign is no other reduction."""
    return "loss-reduction" if a.weight * b.weight > 0 else None


def _follows_the_scale(name: str, a: ActionRule, b: ActionRule) -> bool:
    """An action that is scaled last takes its noise and its bounds with it."""
    relative = [
        (np.array(getattr(rule, name)) - np.array(rule.shift) * (name in ("low", "high"))) / rule.scale
        for rule in (a, b)
    ]
    seen = np.isfinite(relative).all(axis=0)
    is_rescaled = (a.scale, a.shift) != (b.scale, b.shift)
    return is_rescaled and np.allclose(relative[0][seen], relative[1][seen], rtol=1e-3)


def _only_rescales_the_noise(a: ActionRule, b: ActionRule) -> bool:
    is_alike = (a.draws, a.correlation) == (b.draws, b.correlation)
    return is_alike and all(_follows_the_scale(name, a, b) for name in ("noise", "noise_bound"))


def _only_rescales_the_penalty(a: Penalty, b: Penalty) -> bool:
    sizes = [np.array([penalty.action, penalty.output]) for penalty in (a, b)]
    factors = [(a.loss_weight, b.loss_weight), (a.action_scale**2, b.action_scale**2)]
    return any(np.allclose(sizes[0] / in_a, sizes[1] / in_b, rtol=1e-3) for in_a, in_b in factors)


def _describe_output(rule: ActionRule) -> str:
    if rule.activation != "none":
        return f"applies {rule.activation} to the actor's output"
    return (
        "applies only a clip to the actor's output"
        if rule.is_clipped
        else "leaves the actor's output as it is"
    )


def _describe_action_clip(rule: ActionRule) -> str:
    if rule.is_clipped:
        return f"clips the action to {rule.bounds}"
    if rule.activation != "tanh" or rule.draws:
        return "does not clip the action"
    ends = np.subtract(rule.shift, rule.scale), np.add(rule.shift, rule.scale)
    return f"does not clip the action, which lies within {interval(*ends)}"


def _describe_target_clip(loss: ValueLoss) -> str:
    if loss.bounds == UNBOUNDED:
        return "does not clip the TD target"
    return f"clips the TD target to {reached(*loss.bounds)}"


def _describe_silent_rows(loss: ValueLoss) -> str:
    if not (rows := loss.silent_rows):
        return "trains on every row"
    return f"gets no gradient from {len(rows)} rows of each batch, from row {rows[0]} on"


def _describe_reduction(averaged: bool) -> str:
    return f"{'averages' if averaged else 'sums'} log-probabilities over the action's dimensions"


def _describe_entropy_bonus(loss: Surrogate) -> str:
    entropy = "the mean of -log π" if loss.estimates_entropy else "the entropy"
    return f"weights {entropy} by {number(loss.entropy_weight)}"


def _entropy_settings(weight: str) -> Sequence[Setting]:
    """The term is the same in the TD target and in the actor's loss, but its weight has another name."""

    def weighting(loss: Any) -> tuple[str, float]:
        return loss.alpha, getattr(loss, weight)

    def is_weighted_otherwise(a: Any, b: Any) -> bool:
        return weighting(a) != weighting(b)

    def is_reduced_otherwise(a: Any, b: Any) -> bool:
        return bool(a.log_prob.averaged != b.log_prob.averaged)

    return [
        Setting("entropy-term", f"alpha {weight}", lambda loss: describe_entropy_weight(*weighting(loss))),
        Setting(
            "log-prob-reduction",
            "log_prob",
            lambda loss: _describe_reduction(loss.log_prob.averaged),
            unless=lambda a, b: is_weighted_otherwise(a, b) or not is_reduced_otherwise(a, b),
        ),
        Setting(
            "entropy-term",
            "log_prob",
            lambda loss: str(loss.log_prob),
            unless=lambda a, b: is_weighted_otherwise(a, b) or is_reduced_otherwise(a, b),
        ),
    ]


def _are_not_adam(a: Optimiser, b: Optimiser) -> bool:
    return not {a.family, b.family} <= {"Adam", "AMSGrad"}


def _cause_of_rates(a: Optimiser, b: Optimiser) -> str:
    count = min(len(optimiser.schedule) or 1000 for optimiser in (a, b))
    curves = [optimiser.rate * np.array(optimiser.schedule[:count] or [1.0]) for optimiser in (a, b)]
    same_shape = np.allclose(curves[0] * curves[1].max(), curves[1] * curves[0].max(), rtol=1e-3, atol=0)
    return "learning-rate" if same_shape else "lr-schedule"


_DISCOUNT = Setting("discount", "discount", lambda loss: f"discounts by {number(loss.discount)}")
_TERMINALS = Setting(
    "terminals-ignored",
    "bootstraps_terminated",
    _either("bootstraps_terminated", "bootstraps through terminal states", "stops at terminal states"),
)
_CLIPPING = Setting("gradient-clipping", "clipping threshold", describe_clipping)

SETTINGS: dict[type, Sequence[Setting]] = {
    Activation: [
        Setting(
            "hidden-activation",
            "name leak",
            lambda one: f"uses {one.function.replace('none', 'no activation')}",
        ),
        Setting(
            "layer-convention",
            "dropout",
            lambda one: f"has dropout of {number(one.dropout)}" if one.dropout else "has no dropout",
        ),
    ],
    ActionRule: [
        Setting("output-activation", "activation", _describe_output),
        Setting("action-scale", "scale shift", lambda rule: f"takes {rule.describe_scale()}"),
        Setting(
            "exploration-noise",
            "draws noise correlation",
            lambda rule: f"adds {rule.describe_noise()}",
            bounds="noise_bound",
            unless=_only_rescales_the_noise,
        ),
        Setting(
            "action-clip",
            "",
            _describe_action_clip,
            bounds="low high",
            unless=lambda a, b: all(_follows_the_scale(name, a, b) for name in ("low", "high")),
        ),
    ],
    Gaussian: [
        Setting("output-activation", "activation squash", lambda policy: f"takes {policy.describe_shape()}"),
        Setting(
            "action-scale",
            "mean_scale scale shift",
            lambda policy: f"takes {policy.describe_scale()}",
            unless=lambda a, b: (a.activation, a.squash) != (b.activation, b.squash),
        ),
        Setting(
            "action-clip",
            "",
            lambda policy: f"has the action {policy.describe_clip()}",
            bounds="low high",
            unless=lambda a, b: (a.squash, a.scale, a.shift) != (b.squash, b.scale, b.shift),
        ),
        Setting("log-std-bounds", "bounding std_floor", Gaussian.describe_std, bounds="log_std_bounds"),
    ],
    ValueLoss: [
        _DISCOUNT,
        Setting("critic-loss", "kind delta divided_by_delta", lambda loss: f"uses the {describe_kind(loss)}"),
        Setting(
            _reduction,
            "weight",
            lambda loss: f"takes {number(loss.weight)} × the mean over the batch",
            unless=lambda a, b: a.silent_rows != b.silent_rows,
        ),
        Setting("target-aggregation", "next_value", lambda loss: f"bootstraps from {loss.next_value}"),
        Setting(
            "reward-scale",
            "reward_scale reward_shift",
            lambda loss: f"uses {describe_reward(loss)}",
            bounds="reward_bounds",
        ),
        Setting("target-clip", "", _describe_target_clip, bounds="bounds"),
        Setting(
            lambda a, b: "stale-reward" if Reward.STALE in (a.reward, b.reward) else "reward-shift",
            "reward",
            lambda loss: f"gives a row {loss.reward}",
        ),
        _TERMINALS,
        Setting(
            "timeout-as-terminal",
            "bootstraps_truncated",
            _either("bootstraps_truncated", "bootstraps at a time limit", TERMINAL),
        ),
        *_entropy_settings("entropy_weight"),
        Setting("loss-broadcast", "broadcast", ValueLoss.describe_broadcast),
        Setting("partial-batch", "silent_rows", _describe_silent_rows),
    ],
    PolicyLoss: [
        Setting(_reduction, "weight", lambda loss: f"maximises {number(loss.weight)} × the mean value"),
        Setting("target-aggregation", "aggregation", lambda loss: f"trains it on {loss.aggregation}"),
    ],
    Penalty: [
        Setting(
            "action-l2", "action output", lambda penalty: f"adds {penalty}", unless=_only_rescales_the_penalty
        )
    ],
    Entropy: _entropy_settings("weight"),
    Temperature: [
        Setting(
            "entropy-term",
            "target_entropy",
            lambda loss: f"aims at an entropy of {number(loss.target_entropy)}",
        ),
        Setting("entropy-term", "multiplies", lambda loss: f"multiplies the gap by {loss.multiplies}"),
        Setting("entropy-term", "weight", lambda loss: f"takes {number(loss.weight)} × the usual loss"),
        Setting("entropy-term", "source", lambda loss: f"takes log π from {loss.source}"),
    ],
    Gae: [
        _DISCOUNT,
        Setting("gae-lambda", "gae_lambda", lambda gae: f"has a lambda of {number(gae.gae_lambda)}"),
        Setting(
            "reward-scale", "reward_scale normalises_rewards", lambda gae: f"uses {describe_rewards(gae)}"
        ),
        _TERMINALS,
        Setting(
            lambda a, b: (
                "timeout-as-terminal" if TERMINAL in (a.time_limit, b.time_limit) else "reset-observation"
            ),
            "time_limit",
            lambda gae: gae.time_limit,
        ),
        Setting("gae-done-shift", "mask_shift carry", Gae.describe_masks),
        Setting(
            "gae-bootstrap",
            "last_value",
            lambda gae: f"ends a rollout on {gae.last_value}",
            is_wrong=lambda gae: gae.last_value != NEXT_VALUE,
        ),
    ],
    Surrogate: [
        Setting("advantage-normalisation", "normalisation", lambda loss: str(loss.normalisation)),
        Setting("clip-range", "clip_range clipped_rows", describe_ratio_clip),
        Setting(_reduction, "weight", lambda loss: f"takes {number(loss.weight)} × the mean objective"),
        Setting(
            "log-prob-reduction",
            "averages_log_prob",
            lambda loss: _describe_reduction(loss.averages_log_prob),
        ),
        Setting("action-clip", "stored_action", lambda loss: f"trains on {loss.stored_action}"),
        Setting("entropy-term", "entropy_weight estimates_entropy", _describe_entropy_bonus),
    ],
    ReturnLoss: [
        Setting(
            "value-weight", "weight", lambda loss: f"takes {number(loss.weight)} × the mean squared error"
        ),
        Setting("value-clipping", "clipping clip_range", describe_value_clip),
        Setting(
            "normaliser",
            "scale shift",
            lambda loss: f"trains on {number(loss.scale)} × the return + {number(loss.shift)}",
            # Statistics of the returns are each side's own, so only lockstep can compare two normalisers.
            unless=lambda a, b: a.is_rescaled and b.is_rescaled,
        ),
        Setting(
            "loss-broadcast",
            "broadcast",
            _either("broadcast", "broadcasts values and returns to n × n", "keeps the rows apart"),
        ),
    ],
    Assembly: [
        Setting("stale-gradients", "keeps_previous keeps_other", Assembly.describe_start),
        Setting(
            "target-not-detached",
            "through_target",
            _either(
                "through_target", "lets the gradient flow through the TD target", "holds the TD target fixed"
            ),
        ),
        Setting("weight-decay", "decay decays_biases", describe_decay),
        _CLIPPING,
    ],
    Optimiser: [
        Setting("optimiser", "family", lambda one: f"uses {describe_family(one)}"),
        Setting(
            "optimiser",
            "beta_1 beta_2 epsilon early_epsilon",
            lambda one: f"uses {describe_family(one)}",
            unless=lambda a, b: a.family != b.family or not _are_not_adam(a, b),
        ),
        Setting(
            "adam-betas",
            "beta_1 beta_2",
            lambda one: f"has betas {number(one.beta_1)} and {number(one.beta_2)}",
            unless=_are_not_adam,
        ),
        Setting(
            "adam-epsilon",
            "epsilon",
            lambda one: f"has an epsilon of {number(one.epsilon)}",
            unless=_are_not_adam,
        ),
        Setting(
            "adam-epsilon-placement",
            "early_epsilon",
            _either(
                "early_epsilon",
                "adds epsilon before bias correction, as Keras does",
                "adds epsilon after bias correction",
            ),
            unless=_are_not_adam,
        ),
        Setting(_cause_of_rates, "rate schedule", lambda one: f"has a rate of {describe_rate(one)}"),
        Setting("weight-decay", "decay_kind decay decays_biases", describe_decay),
        _CLIPPING,
    ],
    Averaging: [
        Setting("tau", "tau", lambda averaging: f"moves it with tau {number(averaging.tau)}"),
        Setting(
            "update-order",
            "before_the_step",
            _either(
                "before_the_step",
                "moves it before the optimiser's step",
                "moves it after the optimiser's step",
            ),
        ),
    ],
}
