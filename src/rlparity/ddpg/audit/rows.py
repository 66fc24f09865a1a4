"""Sampled rows, decoded, beside what the ledger says of their steps."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from rlparity.ddpg.replay import Sample
from rlparity.envs import coded
from rlparity.records import Array


@dataclass(frozen=True)
class Decoded:
    """Codes are rows of (episode, step)."""

    sample: Sample
    next_goals: Array
    here: Array
    reached: Array
    goal: Array
    ledger: coded.Ledger
    policy_outputs: Mapping[int, Sequence[Array]] | None

    @classmethod
    def of(
        cls,
        samples: Sequence[tuple[Sample, Array]],
        ledger: coded.Ledger,
        policy_outputs: Mapping[int, Sequence[Array]] | None,
    ) -> Self:
        batches, next_goals = zip(*samples, strict=True)
        names = vars(batches[0])
        rows = Sample(**{name: np.concatenate([getattr(batch, name) for batch in batches]) for name in names})
        here, reached, goal = map(coded.decode, (rows.observations, rows.next_observations, rows.goals))
        return cls(rows, np.concatenate(next_goals), here, reached, goal, ledger, policy_outputs)

    def __len__(self) -> int:
        return len(self.here)

    def where(self, chosen: Array) -> Self:
        sample = Sample(**{name: column[chosen] for name, column in vars(self.sample).items()})
        return self.of([(sample, self.next_goals[chosen])], self.ledger, self.policy_outputs)

    def _by_row(self, by_episode: Sequence[int]) -> Array:
        """0 for rows of no known episode."""
        known = (self.here[:, 0] > 0) & (self.here[:, 0] <= len(by_episode))
        values: Array = np.array([0, *by_episode])[self.here[:, 0] * known]
        return values

    @property
    def length(self) -> Array:
        """Of each row's episode, as the task ends it."""
        return self._by_row([played.length for played in self.ledger.episodes.values()])

    @property
    def steps_played(self) -> Array:
        return self._by_row([len(played.actions) for played in self.ledger.episodes.values()])

    @property
    def own_goal(self) -> Array:
        """Whether each row has the goal that its episode set."""
        own: Array = (self.goal[:, 0] == -self.here[:, 0]) & (self.goal[:, 1] == coded.GOAL_STEP)
        return own

    @property
    def achieved_goal(self) -> Array:
        """Whether each row's goal is a state of its own episode."""
        episode, step = self.goal.T
        return np.asarray((episode == self.here[:, 0]) & (step >= 0) & (step <= self.steps_played))

    def place(self, row: int) -> str:
        episode, step = self.here[row]
        return f"sampled row {row + 1:,}" + (f" (episode {episode}, step {step + 1})" if episode > 0 else "")
