"""What a and b share in a whole run. Neither keeps anything that grows with it."""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

from ..environments.episodes import Episodes
from ..recorder import Recorder
from ..sites import Site
from ..storage import Array
from ..trained import Trained

# A script that evaluates without end must stop too, so all environments share this many times the limit.
ALL_STEPS = 10


class Side(Recorder):
    keeps_episodes = False

    def __init__(self, job: dict[str, Any]) -> None:
        super().__init__(job)
        self.plan: dict[str, Any] = job["stream"]
        self.watches_gradients = bool(job["origins"])  # which leads back to the loss
        self.trained = Trained()
        self.training_steps = 0
        self.is_evaluating = False
        self._training_draws: tuple[int, Counter[tuple[str, int]]] | None = None
        self._seeds: dict[int, int | None] = {}
        self._readers: dict[tuple[object, ...], Callable[[], Sequence[Array]]] = {}

    def moment(self) -> tuple[int, int]:
        return self.training_steps, self.updates

    def slot(self, index: int) -> int | None:
        """Returns an environment's place among those that train, or None if it evaluates."""
        return self.plan["training"].index(index) if index in self.plan["training"] else None

    def can_read(self, identities: Sequence[object], read: Callable[[], Sequence[Array]]) -> None:
        self._readers[tuple(identities)] = read

    def last_weights(self) -> dict[int, Array]:
        """Returns the trained tensors as the script left them, if it has ended and they can be read."""
        weights = {}
        for identities, read in self._readers.items() if self.ending == "ended" else ():
            for identity, values in zip(identities, read(), strict=True):
                if (tensor := self.trained.number_of(identity)) is not None:
                    weights[tensor] = values
        return weights

    def repeats_its_seed(self, index: int, asked: int | None) -> bool:
        last, self._seeds[index] = self._seeds.get(index), asked
        return asked is not None and asked == last

    def moved_on(self, env: Episodes) -> None:
        """Training gets the same random numbers whether or not a script evaluates in between."""
        self.is_evaluating = self.slot(env.index) is None and env.is_under_way
        if self.slot(env.index) is not None:
            self._training_draws = None
            super().moved_on(env)
            return
        self._training_draws = self._training_draws or (self.clock, self._draws.copy())
        if self.is_evaluating:
            super().moved_on(env)
        else:
            self.clock, self._draws = self._training_draws[0], self._training_draws[1].copy()

    def unserved(self, function: str, site: Site | None = None) -> None:
        if self.tick and not self.count(f"unserved {function}"):
            super().unserved(function, site)

    def stop_if_done(self) -> None:
        if self.skipping.is_over and self.tick - self.first_tick > ALL_STEPS * self.job["steps"]:
            self.finish("step limit")

    def _gradient(self, index: int, table: Array, site: Site) -> Array | None:
        return None
