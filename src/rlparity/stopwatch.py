"""Times a training run."""

import contextlib
import time
from collections.abc import Iterator

from rlparity.records import Pace


class Stopwatch:
    def __init__(self) -> None:
        self._aside = 0.0
        self._first: tuple[float, int, int] | None = None
        self.pace: Pace | None = None

    def end_cycle(self, steps: int, updates: int) -> None:
        """Both are totals. Timing starts after the first updates, by when a learner has compiled."""
        now = time.perf_counter() - self._aside
        if self._first is not None:
            then, earlier_steps, earlier_updates = self._first
            self.pace = Pace(
                (steps - earlier_steps) / (now - then), (updates - earlier_updates) / (now - then)
            )
        elif updates:
            self._first = now, steps, updates

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        began = time.perf_counter()
        yield
        self._aside += time.perf_counter() - began
