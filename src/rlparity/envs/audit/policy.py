"""Trains a linear policy in a few thousand steps: enough to solve a reaching task, and so to meet success."""

import itertools
from dataclasses import dataclass
from typing import Any

import numpy as np
from gymnasium import spaces

from rlparity.envs.audit.episodes import Played, Policy, Subject, flatten, has_goals
from rlparity.records import Array

ROUNDS, STEPS_PER_ROUND = 4, 600
EPISODE_STEPS = 60  # short, so that the policy sees many goals
SEARCHES, SEARCH_STEPS = 5, 400
MOST_FEATURES = 64
NOISE = 0.5
HOLD = 4  # steps with the same noise, since an arm answers late
RIDGE = 0.03


def _features(state: Any) -> Array:
    values = (
        flatten(state["desired_goal"]) - flatten(state["achieved_goal"])
        if has_goals(state)
        else flatten(state)
    )
    return np.append(values[:: 1 + len(values) // MOST_FEATURES], 1.0)


def _progress(played: Played) -> Array:
    """What each step gained: nearness to the goal, since a sparse reward says nothing, or else reward."""
    if has_goals(played.states[0]):
        return -np.diff([np.linalg.norm(_features(state)[:-1]) for state in played.states])
    return np.diff([played.rewards[0], *played.rewards])


@dataclass(frozen=True)
class _Linear:
    space: Any
    weights: Array | None = None

    def __call__(self, state: Any, noise: Array | float = 0.0) -> Any:
        output = (
            np.zeros(spaces.flatdim(self.space)) if self.weights is None else _features(state) @ self.weights
        )
        output = output.clip(-1, 1) + noise
        if isinstance(self.space, spaces.Discrete):
            return self.space.start + output.argmax()
        low, high = np.nan_to_num(self.space.low, neginf=-1), np.nan_to_num(self.space.high, posinf=1)
        action = low + (output.clip(-1, 1).reshape(low.shape) + 1) / 2 * (high - low)
        return action.clip(low, high).astype(self.space.dtype)


def train_policy(subject: Subject) -> tuple[Policy | None, list[Played]]:
    """Also returns every episode played. Each round regresses the noise that helped on the observation."""
    space, rng = subject.env.action_space, np.random.default_rng(0)
    episodes = [subject.play(seed) for seed in range(3)]
    sizes = {len(_features(state)) for episode in episodes for state in episode.states}
    if not isinstance(space, spaces.Box | spaces.Discrete) or len(sizes) > 1:
        return None, episodes
    policy, noises, features, gains = _Linear(space), list[Array](), list[Array](), list[float]()

    def explore(state: Any) -> Any:
        if next(clock) % HOLD == 0:
            noises.append(NOISE * rng.standard_normal(spaces.flatdim(space)))
            features.append(_features(state))
        return policy(state, noises[-1])

    for done in range(1, ROUNDS + 1):
        while sum(len(episode.rewards) for episode in episodes[3:]) < done * STEPS_PER_ROUND:
            clock = itertools.count()
            episodes.append(subject.play(len(episodes), explore, steps=EPISODE_STEPS))
            progress = _progress(episodes[-1])
            gains += list(np.add.reduceat(progress, range(0, len(progress), HOLD)))
        policy = _Linear(space, _fit(np.array(features), np.array(noises), np.array(gains)))
    episodes += [subject.play(len(episodes) + seed, policy) for seed in range(3)]
    for _ in range(SEARCHES):
        if episodes[0].successes is not None and sum(any(played.successes or ()) for played in episodes) < 3:
            episodes.append(_search(subject, len(episodes), rng))
    return policy, episodes


def _search(subject: Subject, seed: int, rng: np.random.Generator) -> Played:
    """Where the policy fails, this may still meet success: it keeps an action for as long as that helps."""
    idle, noise = _Linear(subject.env.action_space), np.zeros(0)

    def act(state: Any) -> Any:
        nonlocal noise
        steps = len(subject.so_far.rewards)
        if steps == 0 or (steps % HOLD == 0 and _progress(subject.so_far)[-1] <= 0):
            noise = NOISE * rng.standard_normal(spaces.flatdim(idle.space))
        return idle(state, noise)

    return subject.play(seed, act, steps=SEARCH_STEPS)


def _fit(features: Array, noises: Array, gains: Array) -> Array:
    helped = noises * np.sign(gains - np.convolve(gains, [0.5, 0, 0.5], "same"))[:, None]
    moments = features.T @ features
    weights = np.linalg.solve(
        moments + RIDGE * np.diag(features.var(axis=0) * len(features) + 1e-6), features.T @ helped
    )
    scaled: Array = weights / (np.abs(features @ weights).mean() or 1)
    return scaled
