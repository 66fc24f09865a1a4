"""PPO's clipped objective, and the loss of its value."""

from collections.abc import Iterator
from typing import Any

from rlparity.explain.fits import Fit
from rlparity.formulas.entries import NO_FIT, Worded
from rlparity.formulas.measured import Measured
from rlparity.formulas.ppo.advantages import Gae, describe_rewards
from rlparity.formulas.ppo.losses import (
    ClippedRows,
    ReturnLoss,
    Surrogate,
    describe_ratio_clip,
    describe_value_clip,
)
from rlparity.formulas.terms import Term
from rlparity.training.passes import uses_of


def terms(side: Measured) -> Iterator[Term]:
    if (losses := side.on_policy) is None:
        return
    for name, heads, fit, recipe in (
        ("objective", losses.policy_heads, losses.surrogate, _policy_recipe(losses.surrogate)),
        ("return", losses.value_heads, losses.return_loss, _value_recipe(losses.return_loss)),
    ):
        if passes := losses.passes(heads):
            yield Term(
                name=name,
                network=passes[0].network,
                passes=passes,
                uses=[use for use in uses_of(passes) if use.layer in heads],
                fit=fit,
                recipe=recipe,
                has_rewards=True,
                has_rollout=True,
                # The statistics by which returns are rescaled are each script's own.
                is_exact=not (fit and isinstance(fit.formula, ReturnLoss) and fit.formula.is_rescaled),
                shaped_by=(
                    "acting",
                    "discount",
                    "gae-lambda",
                    "gae-done-shift",
                    "gae-bootstrap",
                    "reward-scale",
                ),
            )


def _advantage_recipe(gae: Gae) -> dict[str, Any]:
    reward = Worded(describe_rewards(gae), scale=gae.reward_scale, normalised=gae.normalises_rewards)
    return {"discount": gae.discount, "lambda": gae.gae_lambda, "reward": reward}


def _policy_recipe(fit: Fit[Surrogate] | None) -> dict[str, Any]:
    if fit is None:
        return {"objective": NO_FIT}
    loss, kind = fit.formula, fit.formula.normalisation
    rows = None if loss.clipped_rows == ClippedRows.PESSIMISTIC else loss.clipped_rows
    steps = {"over": kind.over, "centres": kind.centres, "divides": kind.ddof is not None, "ddof": kind.ddof}
    return {
        "objective": Worded(describe_ratio_clip(loss), clip_range=loss.clip_range, rows=rows),
        **_advantage_recipe(loss.gae),
        "advantages": Worded(str(kind), **(steps if kind.over else {})),
        "entropy_weight": loss.entropy_weight,
    }


def _value_recipe(fit: Fit[ReturnLoss] | None) -> dict[str, Any]:
    if fit is None:
        return {"error": NO_FIT}
    loss = fit.formula
    text = f"squared error; it {describe_value_clip(loss)}"
    error = Worded(text, kind="squared", value_clip=loss.clipping, clip_range=loss.clip_range)
    return {"error": error, **_advantage_recipe(loss.gae), "weight": loss.weight}
