"""What an experiment says of each loss: which way its rewards push, and which rows they reach."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from rlparity.formulas.ppo.advantages import TERMINAL
from rlparity.inspection.experiment import CHANGED_REWARDS, Experiment, Response
from rlparity.inspection.faults.loss import observes_the_time
from rlparity.inspection.findings import Difference, Gap, Outcome, fault
from rlparity.inspection.where import loss_sites
from rlparity.probe.storage import Array
from rlparity.training.layers import Network

FEWEST_ROWS = 3  # that must all stand still, to show that nothing reaches them
ROUNDING = 1e-4  # of the largest change
CLEAR = 4  # times the spread of the rows that nothing was to reach
ALIKE = 0.02  # of the smallest change, within which all rows move under a broadcast
UNREWARDED = "it was not seen to follow the rewards"


def unchecked(network: Network, reason: str) -> Gap:
    return Gap("loss", f"The loss of {network.name} was not checked: {reason}.")


@dataclass(frozen=True)
class Credit:
    experiment: Experiment
    response: Response

    @cached_property
    def _change(self) -> Array:
        return np.asarray(self.response.new_push - self.response.old_push)

    @cached_property
    def _controls(self) -> Array:
        return np.asarray(self.experiment.controls[self.response.steps] & ~self.response.next_value)

    @cached_property
    def _is_still(self) -> Array:
        return np.asarray(np.abs(self._change) <= ROUNDING * np.abs(self._change).max(initial=0))

    @cached_property
    def _is_exact(self) -> bool:
        """Says whether the rows that no change was to reach stood still, so that any move counts."""
        return bool(self._controls.any() and self._is_still[self._controls].all())

    @cached_property
    def _effect(self) -> Array:
        """This is how far each row moved, zero if it stood still, and NaN if that cannot be told."""
        response, controls, is_still = self.response, self._controls, self._is_still
        if self._is_exact:
            return np.where(is_still, 0, self._change)
        # A normaliser moves every row. The changes outweigh all else, so rows that they miss end up alike.
        effect = np.where(is_still, 0, np.nan)
        for update in np.unique(response.update[controls]):
            rows = response.update == update
            if (rows & controls).sum() >= FEWEST_ROWS:
                level = response.new_push - np.median(response.new_push[rows & controls])
                spread = np.abs(level[rows & controls]).max() + ROUNDING * np.abs(level[rows]).max()
                effect[rows] = np.where(np.abs(level) > CLEAR * spread, level, 0)[rows]
        return effect

    def _moved(self, rows: Array) -> bool | None:
        """Returns None where too few rows tell."""
        effect = self._effect[rows & np.isfinite(self._effect)]
        if np.count_nonzero(effect) > len(effect) / 4:
            return True
        return False if len(effect) >= FEWEST_ROWS and not effect.any() else None

    @cached_property
    def _is_broadcast(self) -> bool:
        """Says whether rows that were changed moved just as those that were not."""
        response, first = self.response, self.response.update == self.response.update.min(initial=2**62)
        others = self._change[first & self._controls]
        if len(others) < FEWEST_ROWS or not others.all():
            return False
        for rows in (self.experiment.rewards[response.steps] != 0, response.next_value):
            changes = np.concatenate([others, self._change[first & rows]])
            if len(changes) >= len(others) + FEWEST_ROWS and np.ptp(changes) < ALIKE * np.abs(others).min():
                return True
        return False

    @cached_property
    def sign(self) -> int | None:
        """This is 1 if a higher reward raises what its row chose, and -1 if it lowers that."""
        return self._direction(self.experiment.rewards[self.response.steps])

    def _direction(self, changes: Array) -> int | None:
        signs = np.sign(np.nan_to_num(self._effect)) * changes
        signs = signs[signs != 0]
        return int(np.sign(signs.mean())) if len(signs) > 1 and abs(signs.mean()) > 0.8 else None

    @cached_property
    def bootstraps(self) -> bool | None:
        """Says whether a row within an episode follows its next value. In A2C only a rollout's last does."""
        steps = self.response.steps
        rows = self.response.next_value & ~(self.experiment.terminal | self.experiment.limited)[steps]
        return True if self._is_exact and self._effect[rows].any() else self._moved(rows)

    @property
    def bootstraps_at_a_limit(self) -> bool | None:
        return self._moved(self.response.next_value & self.experiment.limited[self.response.steps])

    def _fault(self, cause: str, explanation: str) -> Difference:
        where = loss_sites(self.experiment.side, self.response.first_pass)
        return fault("loss", f"the loss of {self.response.head.network.name}", cause, explanation, where)

    def _gap(self, reason: str) -> Gap:
        return unchecked(self.response.head.network, reason)

    def outcomes(self, with_endings: bool) -> Iterator[Outcome]:
        response, time = self.response, self.experiment.side.experience.time[self.response.steps]
        rewarded = self.experiment.rewards[response.steps] != 0
        follows = [self._moved(rewarded & (time == own)) for own in CHANGED_REWARDS]
        if self._is_broadcast:
            yield self._fault(
                "loss-broadcast", "broadcasts to n × n, so that each row meets every row's target"
            )
        elif self._is_exact and follows == [True, False]:
            yield self._fault("reward-shift", "gives a row the next step's reward, and not its own")
        elif self.sign is None or False in follows:
            yield self._gap(UNREWARDED)
        elif np.mean((response.old_push == 0) & (response.new_push == 0)) > 1 / 5:
            yield self._gap("many rows train other actions than the one that they took")
        elif with_endings:
            yield from self._endings()

    def _endings(self) -> Iterator[Outcome]:
        experiment, steps, changed = self.experiment, self.response.steps, self.response.next_value
        side, terminal, limited = experiment.side, experiment.terminal[steps], experiment.limited[steps]
        turn, time = side.experience.episode[steps] % 3, side.experience.time[steps]
        sums_rewards = self._moved((turn == 1) & (time == CHANGED_REWARDS[0] - 1))
        crosses = self._moved(terminal & (changed | experiment.starts[steps] | (turn == 0)))
        if self.bootstraps is False and crosses and not (sums_rewards and side.on_policy):
            explanation = "bootstraps only from terminal steps, as if its mask were inverted"
            yield self._fault("future-ignored", explanation)
        elif not (self.bootstraps or sums_rewards):
            if sums_rewards is None or (self.bootstraps is None and changed.any()):
                yield self._gap("too few rows show what reaches them")
            else:
                yield self._fault("future-ignored", "lets no row's target depend on what follows its step")
        else:
            if self._is_exact and self.bootstraps and self._direction(self.response.next_sign) == -1:
                yield self._fault("against-reward", "subtracts the next value, where it should add it")
            if crosses:
                yield self._fault("terminals-ignored", "bootstraps through terminal states")
            if not crosses and self._moved(limited & experiment.starts[steps]):
                yield self._fault("reset-observation", "runs on into the next episode at a time limit")
            elif self.bootstraps and self.bootstraps_at_a_limit is False and not observes_the_time(side):
                yield self._fault("timeout-as-terminal", TERMINAL)
            if (terminal.any() and crosses is None) or (
                limited.any() and self.bootstraps and self.bootstraps_at_a_limit is None
            ):
                yield self._gap("too few rows show what it does at an episode's end")


def credits(experiment: Experiment) -> list[Credit]:
    if experiment.responses and experiment.was_cut_short and not experiment.side.on_policy:
        for ending in (experiment.terminal, experiment.limited):
            rows = min(np.sum(ending[one.steps] & one.next_value) for one in experiment.responses)
            if ending.any() and rows < FEWEST_ROWS:
                experiment.repeat_for(ending)
    return [Credit(experiment, response) for response in experiment.responses if len(response.steps)]


def outcomes_of(found: list[Credit]) -> Iterator[Outcome]:
    """A policy's advantages come from a critic, if there is one, and so its endings are that critic's."""
    for credit in found:
        is_a_policy = len(found) > 1 and credit.response.head is credit.experiment.side.acting.head
        yield from credit.outcomes(with_endings=not is_a_policy)
