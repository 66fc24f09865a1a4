"""Plays an environment on its own, and records its starts and its episodes."""

import itertools
from collections.abc import Iterator

import numpy as np

from rlparity.core.errors import RlparityError
from rlparity.core.records import Array, Episodes, Starts, Stopped
from rlparity.core.versions import installed_versions
from rlparity.environments.port.flat import OUTCOMES, FlatPort
from rlparity.environments.port.state import State, snapshot

STARTS = 1000
MOST_ENTRIES = 50_000_000  # of all recorded rows, which only images reach
STEPS_PER_EPISODE = 10  # a shorter episode counts as this long, since resets are slow
STYLES = ("random", "held", "feedback", "bounds", "feedback")
OUTSIDE_SHARE = 0.1  # of the episodes, which come last


def record_starts(env_id: str) -> Starts:
    port = FlatPort(env_id)
    rows = np.array([port.reset(seed) for seed in range(number_of_starts(port))])
    time_limit = getattr(getattr(port.env, "spec", None), "max_episode_steps", None)
    spaces = port.observations | port.actions
    return Starts(spaces, time_limit, tuple(port.names), rows, installed_versions())


def number_of_starts(port: FlatPort) -> int:
    return min(STARTS, MOST_ENTRIES // 10 // len(port.names))


def _actions(port: FlatPort, style: str, rows: list[Array], seed: int) -> Iterator[Array]:
    """Yields the actions of an episode whose `rows` grow meanwhile."""
    rng, spaces = np.random.default_rng([seed, 1]), port.actions.values()
    low, high = np.concatenate([own.low for own in spaces]), np.concatenate([own.high for own in spaces])
    is_whole = np.concatenate([np.full(own.low.size, own.is_whole) for own in spaces])
    low = np.where(np.isfinite(low), low, np.minimum(high, 1) - 2)
    high = np.where(np.isfinite(high), high, np.maximum(low, -1) + 2)
    if style == "outside":
        low, high = low - (high - low) * ~is_whole, high + (high - low) * ~is_whole
    if style == "feedback":
        # Pushing with or against the motion of one entry swings up or balances, and so reaches rare endings.
        entry, side = rng.integers(len(port.names) - len(OUTCOMES)), rng.random(len(low)) < 0.5
        pushes = np.where(side, low, high), np.where(side, high, low)
        yield pushes[0]
        for _ in range(1000):
            yield pushes[int(rows[-1][entry] > rows[-2][entry])]
    while True:
        shares = rng.random((64, len(low)))
        actions = low + shares * (high - low + is_whole)
        actions = np.where(is_whole, np.floor(actions), actions.astype(np.float32))
        for action in np.where(shares < 0.5, low, high) if style == "bounds" else actions:
            yield from itertools.repeat(action, 1 if style == "random" else int(rng.integers(1, 20)))


def find_state(port: FlatPort) -> State:
    """Plays a little, to see which attributes change."""
    snapshots = []
    for seed in range(3):
        rows = [port.reset(seed)]
        for action in itertools.islice(_actions(port, "random", rows, seed), 5):
            rows.append(port.step(action))
            snapshots.append(snapshot(port.env))
            if has_ended(rows[-1]):
                break
    return State(snapshots)


def has_ended(row: Array) -> bool:
    return bool(row[-1] or row[-2])


def record_episodes(env_id: str, steps: int, most_episodes: float = np.inf) -> Episodes:
    """Episode i has seed i. Its first row is that of the reset, whose action is only a filler."""
    state, port = find_state(FlatPort(env_id)), FlatPort(env_id)
    steps = min(steps, MOST_ENTRIES // len(port.names))
    most_episodes = min(most_episodes, steps / STEPS_PER_EPISODE)
    styles = itertools.cycle(STYLES)
    played: list[tuple[list[Array], list[Array], list[Array]]] = []

    def play(style: str) -> int:
        rows, actions = [port.reset(len(played))], []
        states = [state.read(port.env)]
        for action in itertools.islice(_actions(port, style, rows, len(played)), -(-steps // len(STYLES))):
            rows.append(port.step(action))
            actions.append(action)
            states.append(state.read(port.env))
            if has_ended(rows[-1]):
                break
        played.append((rows, [actions[0], *actions], states))
        return len(actions)

    has_outside = any(not own.is_whole and np.isfinite(own.low).any() for own in port.actions.values())
    taken, refusal = 0, None
    while taken < steps * (1 - OUTSIDE_SHARE * has_outside) and len(played) < most_episodes:
        taken += play(next(styles))
    within_bounds = len(played)
    try:
        while has_outside and len(played) - within_bounds < OUTSIDE_SHARE * within_bounds:
            taken += play("outside")
    except (RlparityError, Stopped) as error:  # an environment need not accept such actions
        refusal = str(error).splitlines()[0]
    rows, actions, states = (np.array([*itertools.chain(*part)]) for part in zip(*played, strict=True))
    edges = np.cumsum([0, *(len(episode[0]) for episode in played)])
    return Episodes(rows, actions, states, edges, within_bounds, refusal)
