"""What an experiment says of each loss: which way its rewards push, and which rows they reach."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from rlparity.formulas.ppo.advantages import TERMINAL
from rlparity.inspection.experiment import CHANGED_REWARDS, Experiment, Response
from rlparity.inspection.findings import Gap, Outcome, fault
from rlparity.inspection.where import loss_sites
from rlparity.probe.storage import Array

FEWEST_ROWS = 3  # that must all stand still, to show that nothing reaches them
ROUNDING = 1e-4  # of the largest change
CLEAR = 4  # times the spread of the rows that nothing was to reach
ALIKE = 0.02


@dataclass(frozen=True)
class Credit:
    experiment: Experiment
    response: Response

    @cached_property
    def _change(self) -> Array:
        return np.asarray(self.response.new_push - self.response.old_push)

    @cached_property
    def _controls(self) -> Array:
        return np.asarray(self.experiment.controls[self.response.steps])

    @cached_property
    def _effect(self) -> Array:
        """This is how far each row moved, zero if it stood still, and NaN if that cannot be told."""
        response, controls = self.response, self._controls
        is_still = np.abs(self._change) <= ROUNDING * np.abs(self._change).max(initial=0)
        if controls.any() and is_still[controls].all():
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
        signs = np.sign(np.nan_to_num(self._effect)) * self.experiment.rewards[self.response.steps]
        signs = signs[signs != 0]
        return int(np.sign(signs.mean())) if len(signs) > 1 and abs(signs.mean()) > 0.8 else None

    def outcomes(self, with_endings: bool) -> Iterator[Outcome]:
        side, subject = self.experiment.side, f"the loss of {self.response.head.network.name}"
        report = partial(fault, "loss", subject, where=loss_sites(side, self.response.first_pass))
        if self._is_broadcast:
            yield report("loss-broadcast", "broadcasts to n × n, so that each row meets every row's target")
            return
        if self.sign is None:
            yield Gap(
                "loss", f"{subject.capitalize()} was not checked: no row was seen to follow its own reward."
            )
        if self.sign is None or not with_endings:
            return
        experience, steps, changed = side.experience, self.response.steps, self.response.next_value
        terminal = experience.terminated[steps]
        limited = experience.truncated[steps] & ~terminal
        before_a_reward = (experience.episode[steps] % 3 == 1) & (
            experience.time[steps] == CHANGED_REWARDS[0] - 1
        )
        bootstraps = self._moved(changed & ~terminal & ~limited)
        sums_rewards = self._moved(before_a_reward)
        before_a_change = self.experiment.starts[steps] | (experience.episode[steps] % 3 == 0)
        crosses = self._moved(terminal & (changed | before_a_change))
        if not (bootstraps or sums_rewards):
            if sums_rewards is None or (bootstraps is None and changed.any()):
                yield Gap(
                    "loss", f"{subject.capitalize()} was not checked: too few rows show what reaches them."
                )
            else:
                ending = ", but that of a terminal step does, as if its mask were inverted" if crosses else ""
                yield report(
                    "future-ignored", f"lets no row's target depend on what follows its step{ending}"
                )
            return
        if crosses:
            yield report("terminals-ignored", "bootstraps through terminal states")
        elif self._moved(limited & self.experiment.starts[steps]):
            yield report("reset-observation", "runs on into the next episode at a time limit")
        at_a_limit = self._moved(limited & changed)
        if bootstraps and at_a_limit is False:
            yield report("timeout-as-terminal", TERMINAL)
        has_values = any(one.head.shape[1] == 1 for one in self.experiment.responses) or not side.on_policy
        if (terminal.any() and crosses is None) or (
            limited.any() and has_values and bootstraps is not False and at_a_limit is None
        ):
            yield Gap(
                "loss", f"What {subject} does at an episode's end was not checked: too few rows show it."
            )


def credits(experiment: Experiment) -> list[Credit]:
    return [Credit(experiment, response) for response in experiment.responses if len(response.steps)]


def outcomes_of(found: list[Credit]) -> Iterator[Outcome]:
    """A policy's advantages come from a critic, if there is one, and so its endings are that critic's."""
    for credit in found:
        is_a_policy = len(found) > 1 and credit.response.head is credit.experiment.side.acting.head
        yield from credit.outcomes(with_endings=not is_a_policy)
