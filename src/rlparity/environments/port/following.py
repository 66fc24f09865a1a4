"""b follows a's episodes. A difference counts once neither rounding nor chance explains it.

The roles may be swapped. The comments here still call the leader a, and only the messages use the real names.
"""

import functools
from dataclasses import dataclass, replace

import numpy as np

from rlparity.core.errors import RlparityError
from rlparity.core.records import Array, Episodes, Followed, PortDifference
from rlparity.environments.port.distributions import TOLERANCE, describe_unlike, sizes_of, unlike_column
from rlparity.environments.port.flat import IMAGE, OUTCOMES, FlatPort
from rlparity.environments.port.leading import find_state, record_episodes
from rlparity.environments.port.starting import Starter

SUDDEN = 20  # times the largest earlier gap of the episode: rounding grows gradually, and a fault at once
DRIFTED = 1e-3  # of an entry's size: beyond it, the two are no longer in one state
OTHER_SEEDS = 1_000_000  # added to an episode's seed, for other random numbers
RARE = 15  # episodes: an event that is no rarer would also have shown in the control


@dataclass(frozen=True)
class Attempt:
    """How far b followed one episode."""

    steps: int = 0  # that agreed
    gap: float = 0.0  # the largest of those steps, or that of the difference
    difference: PortDifference | None = None
    started: bool = True
    drifted: bool = False


class Follower:
    def __init__(self, env_id: str, label: str) -> None:
        self._env_id, self._label = env_id, label
        self._state = find_state(FlatPort(env_id))
        self.draws_in_steps = False

    @functools.cached_property
    def _starter(self) -> Starter:
        return Starter(self._env_id)

    def follow(self, lead: Episodes, other_seeds: bool) -> list[Attempt]:
        """With `other_seeds`, b draws other random numbers than a did, and is put at a's starts."""
        port = FlatPort(self._env_id)
        sizes = np.where(port.is_whole, 1, sizes_of(lead.rows[: lead.edges[lead.within_bounds]]))
        attempts: list[Attempt] = []
        for seed, episode in enumerate(lead.slices):
            if not other_seeds:
                first = port.reset(seed)
            elif len(attempts) >= RARE and not any(attempt.started for attempt in attempts):
                first = None  # each search takes long, and none has succeeded
            else:
                first = self._starter.start(port, seed + OTHER_SEEDS, lead.rows[episode][0], sizes)
            if first is None:
                attempts.append(Attempt(started=False))
                continue
            generator = _generator_state(port)
            try:
                attempts.append(self._episode(port, lead, seed, first, sizes))
            except RlparityError as error:
                if seed < lead.within_bounds:
                    raise
                message = f"only {self._label} refuses actions outside the bounds: its {error}"
                return [*attempts, Attempt(difference=PortDifference("steps", message, seed=seed))]
            self.draws_in_steps |= generator != _generator_state(port)
        return attempts

    def _episode(self, port: FlatPort, lead: Episodes, seed: int, row: Array, sizes: Array) -> Attempt:
        episode, largest = slice(*lead.edges[seed : seed + 2]), 0.0
        # An outside action can take an entry far beyond its usual size.
        sizes = np.where(port.is_whole, 1, np.maximum(sizes, sizes_of(lead.rows[episode])))
        rows, actions, states = lead.rows[episode], lead.actions[episode], lead.states[episode]
        for step, expected in enumerate(rows):
            if step:
                row = port.step(actions[step])
            if row.tobytes() == expected.tobytes():
                continue
            gaps = np.abs(row - expected) / sizes
            gap = float(gaps.max())
            if gap > max(TOLERANCE, SUDDEN * largest) and largest <= TOLERANCE:
                difference = _difference(port.names, seed, step, *_in_order(self._label, expected, row), gaps)
                if step:
                    which = "an action outside the bounds" if seed >= lead.within_bounds else "the action"
                    action = np.array2string(actions[step], precision=4, threshold=8, max_line_width=200)
                    difference = replace(difference, message=f"{difference.message}, after {which} {action}")
                return Attempt(max(step - 1, 0), gap, difference)
            if gap > DRIFTED:
                return Attempt(step - 1, largest, drifted=True)
            largest = max(largest, gap)
            self._remove_rounding(port, states[step], expected)
        return Attempt(len(rows) - 1, largest)

    def _remove_rounding(self, port: FlatPort, a_state: Array, a_row: Array) -> None:
        """Where a number of b's state is a's but for rounding, b takes a's, so that no error builds up."""
        state = self._state.read(port.env)
        angles = np.append(a_state % (2 * np.pi), (a_state + np.pi) % (2 * np.pi) - np.pi)  # b may wrap them
        # a's observation may itself be rounded, so its state has the last word.
        for known in filter(len, (a_row[:IMAGE], angles, a_state)):
            nearest = known[np.abs(state[:, None] - known).argmin(axis=1)]
            state = np.where(np.abs(state - nearest) <= TOLERANCE * np.abs(state), nearest, state)
        self._state.write(port.env, state, in_place=True)


def _in_order(follower: str, leading: Array, following: Array) -> tuple[Array, Array]:
    return (leading, following) if follower == "b" else (following, leading)


def _generator_state(port: FlatPort) -> object:
    generator = getattr(getattr(port.env, "unwrapped", port.env), "_np_random", None)
    return isinstance(generator, np.random.Generator) and repr(generator.bit_generator.state)


def _difference(names: list[str], seed: int, step: int, a: Array, b: Array, gaps: Array) -> PortDifference:
    """Names the observation's entry that is furthest off, since a reward or an ending may only follow it."""
    differing, observed = np.flatnonzero(gaps > TOLERANCE), gaps[: -len(OUTCOMES)]
    entry = observed.argmax() if observed.max() > TOLERANCE else differing[0]
    values = [f"{row[entry]:.7g}" if entry < len(names) - 2 else str(bool(row[entry])) for row in (a, b)]
    others = [names[index] for index in differing if index != entry]
    message = (
        f"{names[entry]} at {f'step {step}' if step else 'the reset'} of seed {seed}: "
        f"a has {values[0]} and b has {values[1]}"
    )
    if others:
        message += (
            f" (so do {len(others)} more entries)" if len(others) > 3 else f" (also {', '.join(others)})"
        )
    return PortDifference("steps", message, names[entry], seed, step, float(a[entry]), float(b[entry]))


def _agreement(attempts: list[Attempt]) -> Array:
    """Returns a column of how well each episode was followed: for how long, and then how closely."""
    scores = [own.steps + (1 / (1 + own.gap) if own.difference else 1) for own in attempts if own.started]
    return np.round(scores, 4)[:, None]


def _totals(episodes: Episodes) -> Array:
    slices = episodes.slices[: episodes.within_bounds]
    return np.array([(episodes.rows[own, -3].sum(), own.stop - own.start - 1) for own in slices])


def follow(env_id: str, label: str, lead: Episodes, steps: int, same_starts: bool) -> Followed:
    follower = Follower(env_id, label)
    attempts = follower.follow(lead, other_seeds=not same_starts)
    whole = [own.started and not (own.difference or own.drifted) for own in attempts]
    endings = lead.rows[lead.edges[1 : len(attempts) + 1] - 1][whole, -2:].sum(axis=0)
    differences = [own.difference for own in attempts if own.difference]
    result = Followed(
        episodes=len(attempts),
        steps=sum(own.steps for own in attempts),
        terminations=int(endings[0]),
        truncations=int(endings[1]),
        largest_gap=max((own.gap for own in attempts if not own.difference), default=0.0),
        not_started=sum(not own.started for own in attempts),
        drifted_after=tuple(own.steps for own in attempts if own.drifted),
        differing=len(differences),
        refusal=lead.refusal and f"{'a' if label == 'b' else 'b'} refuses them: {lead.refusal}",
        difference=differences[0] if differences else None,
    )
    if not (differences or result.not_started):
        return result

    # The control: if b can follow its own episodes with other random numbers, then the first observation
    # and the actions decide an episode, and a difference from a is no chance.
    if differences and not (follower.draws_in_steps and len(differences) < RARE):
        enough = record_episodes(env_id, steps, most_episodes=RARE * len(attempts) / len(differences))
        if not any(own.difference for own in follower.follow(enough, other_seeds=True)):
            return result
    if differences and same_starts:
        # The seed matters to how well b follows a only if the two draw the same random numbers.
        others = _agreement(follower.follow(lead, other_seeds=True))
        if not len(others) or unlike_column(_agreement(attempts), others) is not None:
            return result
    result = replace(result, difference=None, by_chance=result.difference)
    own_episodes = record_episodes(env_id, steps)
    totals = _in_order(label, _totals(lead), _totals(own_episodes))
    if unlike := describe_unlike(("the return", "the length"), *totals):
        return replace(result, difference=PortDifference("episodes", unlike[1], unlike[0]))
    if differences:
        control = follower.follow(own_episodes, other_seeds=True)
        agreement = _agreement(attempts), _agreement(control)
        if (
            len(agreement[1])
            and agreement[0].mean() < agreement[1].mean()
            and unlike_column(*agreement) is not None
        ):
            message = (
                f"{label}'s episodes are further from the other side's than from its own with other seeds"
            )
            return replace(result, difference=PortDifference("episodes", message))
    return result
