"""Faults of a loss: in the formula that fits it, or in which rows it reaches."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

from rlparity.explain.fits import Fit, rules_out
from rlparity.formulas import audit
from rlparity.formulas.measured import Measured
from rlparity.formulas.ppo.advantages import BOOTSTRAPS, STOPS, TERMINAL, Gae
from rlparity.formulas.td.loss import Reward, ValueLoss
from rlparity.inspection.findings import Difference, fault
from rlparity.inspection.where import loss_sites
from rlparity.probe.storage import Array
from rlparity.training.layers import RECURRENT
from rlparity.training.passes import Pass

Report = Callable[[str, str], Difference]  # from a cause and its explanation
CHANCE = 1e-3  # that a row is silent in every batch, if it is so as often as the most silent other row


def _report(side: Measured, one: Pass) -> Report:
    return partial(fault, "loss", f"the loss of {one.network.name}", where=loss_sites(side, one))


def _td_losses(side: Measured) -> Iterator[tuple[Fit[ValueLoss], Report]]:
    for network in side.transitions:
        if fit := side.value_losses.get(network):
            yield fit, _report(side, side.model.all_passes("value", network)[0])


def _advantages(side: Measured) -> Iterator[tuple[Fit[Gae], Report]]:
    for one, fit in side.on_policy.advantage_fits if side.on_policy else ():
        yield fit, _report(side, one)


def rewards(side: Measured) -> Iterator[Difference]:
    for fit, report in _td_losses(side):
        if rules_out(fit, reward=Reward.OWN):
            cause = "stale-reward" if fit.formula.reward == Reward.STALE else "reward-shift"
            yield report(cause, f"gives a row {fit.formula.reward}")


def terminal_states(side: Measured) -> Iterator[Difference]:
    fits: list[tuple[Fit[Any], Report]] = [*_td_losses(side), *_advantages(side)]
    for fit, report in fits:
        if rules_out(fit, bootstraps_terminated=False):
            yield report("terminals-ignored", "bootstraps through terminal states")


def time_limits(side: Measured) -> Iterator[Difference]:
    if observes_the_time(side):
        return
    for loss, report in _td_losses(side):
        if rules_out(loss, bootstraps_truncated=True):
            yield report("timeout-as-terminal", TERMINAL)
    for gae, report in _advantages(side):
        if gae.formula.time_limit == TERMINAL and rules_out(gae, time_limit=BOOTSTRAPS):
            yield report("timeout-as-terminal", TERMINAL)


def observes_the_time(side: Measured) -> bool:
    """Then the time limit is part of the task, and nothing comes after it."""
    time, columns = side.experience.time, side.experience.next_observation.T
    varying = columns[np.ptp(columns, axis=1) > 0]
    return bool(np.ptp(time) > 2 and any(abs(np.corrcoef(time, one)[0, 1]) > 1 - 1e-8 for one in varying))


def advantage_masks(side: Measured) -> Iterator[Difference]:
    for fit, report in _advantages(side):
        if rules_out(fit, mask_shift=0, carry=STOPS):
            yield report("gae-done-shift", fit.formula.describe_masks())


def broadcasts(side: Measured) -> Iterator[Difference]:
    for fit, report in _td_losses(side):
        if rules_out(fit, broadcast=()):
            yield report("loss-broadcast", fit.formula.describe_broadcast())
    losses = side.on_policy
    if losses and losses.return_loss and rules_out(losses.return_loss, broadcast=False):
        report = _report(side, losses.passes(losses.value_heads)[0])
        yield report("loss-broadcast", "broadcasts values and returns to n × n")


def silent_rows(side: Measured) -> Iterator[Difference]:
    """The same positions, whatever they hold. A clip or a mask silences rows by what is in them."""
    if any(layer.design.kind in RECURRENT for layer in side.model.layers):  # which may burn in on purpose
        return
    for network in side.model.networks:
        actors = [one for one in side.model.all_passes("policy", network) if one.feeds]
        for group in (side.model.all_passes("value", network), actors):
            passes = [
                one
                for one in group
                if one.rows == group[0].rows and one.differentiated and not one.update.provoked
            ]
            if not passes:
                continue
            silence = 1 - np.mean([audit.rows_with_gradient(one) for one in passes], axis=0)
            silent = silence == 1
            if (
                0 < silent.mean() < 1
                and max(silence[~silent].max(), 1 / len(passes)) ** len(passes) < CHANCE
                and _hold_steps_to_learn_from(side, passes, silent)
            ):
                explanation = (
                    f"gets no gradient from {silent.sum()} of the {len(silent)} rows of each batch, "
                    f"from row {silent.argmax()} on"
                )
                yield _report(side, passes[0])("partial-batch", explanation)


def _hold_steps_to_learn_from(side: Measured, passes: list[Pass], rows: Array) -> bool:
    """Not padding, and not the next observations of other rows, which only go into their TD targets."""
    own = []
    for one in passes:
        steps = audit.steps_of(side, one.update)
        if steps is None or len(steps) != len(rows):
            return False
        own.append((steps[rows] >= 0) & ~np.isin(steps[rows], [steps[~rows], steps[~rows] + 1]))
    return bool(np.mean(own) > 0.25)
