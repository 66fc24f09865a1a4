"""The first steps of a run, where only what follows them is of interest."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from .hooks import Unsupported
from .storage import Array, sketch
from .stream.fingerprints import digest

if TYPE_CHECKING:
    from .environments.episodes import Episodes
    from .recorder import Recorder


class Skipping:
    """The updates that follow the last skipped step are skipped too, but not the next action."""

    def __init__(self, recorder: "Recorder", late: dict[str, Any] | None) -> None:
        self._recorder = recorder
        self._training: list[int] = late["training"] if late else []
        self.steps: int = late["steps"] if late else 0
        self.steps_left: int = self.steps if late else -1

    @property
    def is_over(self) -> bool:
        return self.steps_left < 0

    def step(self, slots: Sequence["Episodes"], stepping: Sequence[bool], is_vector: bool) -> None:
        """An environment is about to step. A slot that is not `stepping` spends this step on its reset."""
        if self.is_over or slots[0].index not in self._training:
            return
        self.steps_left = max(self.steps_left - sum(stepping), 0) if self.steps_left else -1

    def trained(self, weights: Sequence[Array]) -> None:
        """An optimiser has made a step that is not recorded."""


class UntilResuming(Skipping):
    """Skips a's steps up to its checkpoint. b starts new episodes there, and so a's are made to end."""

    def __init__(self, recorder: "Recorder", late: dict[str, Any]) -> None:
        super().__init__(recorder, late)
        self._spends_steps_on_resets = False
        self._weights: list[tuple[int, int]] = []  # the steps so far, and a digest

    def step(self, slots: Sequence["Episodes"], stepping: Sequence[bool], is_vector: bool) -> None:
        if self.is_over or slots[0].index not in self._training:
            return
        if not self.steps_left:
            self._hand_over(slots)
            return
        # A script counts every step of a vector environment, also those that only reset a slot.
        self.steps_left -= len(slots)
        self._spends_steps_on_resets |= not all(stepping)
        rounds = self.steps_left // len(self._training)
        # An ending three rounds earlier shows how a vector environment resets, and keeps its slots in step.
        is_due = rounds == (1 if self._spends_steps_on_resets else 0) or (is_vector and rounds == 3)
        for episodes, steps in zip(slots, stepping, strict=True):
            episodes.must_be_truncated = is_due and steps
            if rounds == 0:  # random numbers go by the steps of the run, which b counts from here
                episodes.steps = -steps
                self._recorder.first_tick = self._recorder.tick + sum(stepping)

    def trained(self, weights: Sequence[Array]) -> None:
        if weights and not self._recorder.job["stream"]:
            self._weights.append((self.steps - self.steps_left, digest(sketch(weights[0]))))

    def _hand_over(self, slots: Sequence["Episodes"]) -> None:
        recorder, self.steps_left = self._recorder, -1
        if any(episodes.time for episodes in slots):
            raise Unsupported(
                f"plays on after its episode was ended at step {self.steps:,}, where b starts a new one. "
                "Give --from-step a step at which its episodes end, and keep its environments in its process"
            )
        if not recorder.job["stream"]:
            weights = recorder.writer.store(np.array(self._weights, np.int64).reshape(-1, 2))
            recorder.write("checkpoint", weights=weights, files=recorder.keep_files())
