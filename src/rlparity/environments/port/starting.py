"""Starts an environment at a given observation, by finding the state from which its `reset` shows that."""

import numpy as np

from rlparity.core.errors import RlparityError
from rlparity.core.records import Array
from rlparity.environments.port.distributions import TOLERANCE
from rlparity.environments.port.flat import FlatPort
from rlparity.environments.port.leading import number_of_starts
from rlparity.environments.port.state import State, snapshot

FIRST_SEED = 2_000_000  # no episode has such a seed, or its hidden state would be found by luck
NEWTON_STEPS = 12
NUDGE = 1e-3  # of an entry's spread, for its derivative: far above the rounding of float32
EXACT = 2e-7  # of an entry's size: as near as float32 can show


class Starter:
    def __init__(self, env_id: str) -> None:
        port = FlatPort(env_id)
        seeds = range(FIRST_SEED, FIRST_SEED + number_of_starts(port))
        snapshots = []
        for seed in seeds[:20]:
            port.reset(seed)
            snapshots.append(snapshot(port.env))
        self._state = State(snapshots)
        starts = [(port.reset(seed), self._state.read(port.env)) for seed in seeds]
        self._rows, self._states = map(np.array, zip(*starts, strict=True))
        self._spreads = self._rows.std(axis=0)
        self._nudges = NUDGE * np.diag(self._states.std(axis=0))
        self._slopes = np.linalg.lstsq(self._rows - self._rows[0], self._states - self._states[0], 1e-6)[0]

    def start(self, port: FlatPort, seed: int, wanted: Array, sizes: Array) -> Array | None:
        """Resets the environment, and returns its first row if that is the wanted one."""

        def error_at(state: Array) -> Array:
            with self._state.held_at(port.env, state):
                return np.asarray((port.reset(seed) - wanted) / sizes, np.float64)

        # A speed hardly varies at the start, and must not be lost beside the entries that do.
        weights = sizes / np.maximum(self._spreads, TOLERANCE * sizes)
        # From the nearest start that it drew itself, one step suffices if the observation is linear.
        nearest = np.square((self._rows - wanted) / sizes * weights).sum(axis=1).argmin()
        state = self._states[nearest] + (wanted - self._rows[nearest]) @ self._slopes
        try:
            error = error_at(state)
            if np.abs(error).max() > EXACT and state.size:
                state = self._states[nearest]
                error = error_at(state)
                for _ in range(NEWTON_STEPS):
                    slopes = np.array([error_at(state + nudge) - error for nudge in self._nudges]) * weights
                    state = state - np.linalg.lstsq(slopes.T, error * weights, 1e-3)[0] @ self._nudges
                    if np.abs(error := error_at(state)).max() <= EXACT:
                        break
        except RlparityError:  # the environment refuses a state that it did not draw
            return None
        return wanted + error * sizes if np.abs(error).max() <= TOLERANCE else None
