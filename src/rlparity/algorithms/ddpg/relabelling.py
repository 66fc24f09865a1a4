"""Fills a replay buffer from the config's own environment, and checks the reward of each sampled row."""

import copy
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from rlparity.algorithms.ddpg.loop import Replay, Sample
from rlparity.algorithms.ddpg.replay_faults import SAME_ACTION
from rlparity.algorithms.ddpg.trainer import TrainerEnvironments, read_rows, trainer_spec
from rlparity.core.findings import Departure
from rlparity.core.presets import DdpgConfig
from rlparity.core.records import Array, Audit
from rlparity.core.user_code import guarded
from rlparity.environments.building import make_env
from rlparity.environments.playing import Episode, GoalEnvironment
from rlparity.experimental import State

LARGE_BATCH = 256  # sampled too: SB3 rounds a batch's relabelled rows down, which leaves a small one none
is_close = partial(np.isclose, rtol=1e-5, atol=1e-6)  # a buffer may store goals and rewards in float32


def audit_rewards(
    buffer_class: type[Any] | None, config: DdpgConfig, env: GoalEnvironment, seed: int
) -> Audit:
    """Without a `buffer_class`, the shared loop's buffer is audited."""
    rng = np.random.default_rng(seed)
    played = [_play_at_random(env, rng) for _ in range(config.episodes_per_cycle)]
    episodes = [episode for episode, _ in played]
    lengths = [len(episode.actions) for episode in episodes]
    # Room for two episodes, so that one is always whole; and no more than is needed, which saves memory.
    capacity = max(2 * max(lengths), min(config.buffer_size, sum(lengths)))
    sizes = config.batch_size, LARGE_BATCH
    if buffer_class is None:
        replay = Replay(capacity, config.her_k, env.rewards)
        for episode in episodes:
            replay.add(episode)
        return _judge([replay.sample(size, rng) for size in sizes], episodes, env)
    environments = TrainerEnvironments(lambda: make_env(config.env_id), seed, has_goals=True)
    spec = trainer_spec(config.model_copy(update={"buffer_size": capacity}), seed, environments)
    buffer = guarded("__init__", lambda: buffer_class(spec))
    for episode, states in played:
        _add(buffer, episode, states)
    sampled = [guarded("sample", partial(buffer.sample, size)) for size in sizes]
    return _judge([read_rows(rows, environments)[0] for rows in sampled], episodes, env)


def _play_at_random(env: GoalEnvironment, rng: np.random.Generator) -> tuple[Episode, list[State]]:
    """Also returns the observations as the environment gave them."""
    states = []

    def policy(*_rows: Array) -> Array:
        states.append(copy.deepcopy(env.state))
        return rng.uniform(-1, 1, (1, env.action_dim)).astype(np.float32)

    episode = env.play(policy, int(rng.integers(2**31)))
    return episode, [*states, copy.deepcopy(env.state)]


def _add(buffer: Any, episode: Episode, states: Sequence[State]) -> None:
    def add(step: int) -> None:
        is_last = step == len(episode.actions) - 1
        flags = is_last and episode.terminated, is_last and not episode.terminated
        row = (
            states[step],
            episode.actions[step].copy(),
            episode.rewards[step],
            copy.deepcopy(states[step + 1]),
        )
        guarded("add", lambda: buffer.add(*row, *flags))

    for step in range(len(episode.actions)):
        add(step)


def _judge(samples: Sequence[Sample], episodes: Sequence[Episode], env: GoalEnvironment) -> Audit:
    actions, goals, rewards = (
        np.concatenate([getattr(sample, name) for sample in samples])
        for name in ("actions", "goals", "rewards")
    )
    steps = [(episode, step) for episode in episodes for step in range(len(episode.actions))]
    taken, relabelled = np.concatenate([episode.actions for episode in episodes]), 0
    for row, (action, goal, reward) in enumerate(zip(actions, goals, rewards, strict=True), start=1):
        # Random actions never repeat, so a row's action says which step it is.
        gaps = np.abs(taken - action).max(axis=1)
        if not gaps.min() <= SAME_ACTION:
            return _wrong(f"sampled row {row:,} has an action that no step took")
        episode, step = steps[gaps.argmin()]
        if is_close(goal, episode.desired_goals[step]).all():
            paid, which = [episode.rewards[step]], "its own"
        else:
            relabelled += 1
            achieved, infos = episode.achieved_goals[step + 1], np.array([episode.infos[step]])
            # In float32 too, since that rounding can carry a goal across the threshold of a sparse reward.
            paid = [
                env.rewards(np.array([achieved], dtype), np.array([goal], dtype), infos)[0]
                for dtype in (np.float64, np.float32)
            ]
            which = "its new"
        if not is_close(reward, paid).any():
            return _wrong(
                f"sampled row {row:,} has the reward {reward + 0.0:g}, "
                f"but the environment pays {paid[0] + 0.0:g} for {which} goal"
            )
    if not relabelled:
        return _wrong(f"none of {len(rewards):,} sampled rows is relabelled")
    return Audit((), (f"{relabelled:,} of {len(rewards):,} sampled rows are relabelled",))


def _wrong(explanation: str) -> Audit:
    return Audit((Departure(None, explanation),))
