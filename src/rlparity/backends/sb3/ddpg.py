"""Stable-Baselines3's DDPG and `HerReplayBuffer`, unedited."""

import copy
import types
from collections.abc import Mapping
from typing import Any

import gymnasium
import numpy as np
import torch
from gymnasium.spaces import Box, flatdim
from stable_baselines3 import DDPG, HerReplayBuffer
from stable_baselines3.common.buffers import ReplayBuffer
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.noise import NormalActionNoise, OrnsteinUhlenbeckActionNoise
from stable_baselines3.common.type_aliases import ReplayBufferSamples
from stable_baselines3.common.vec_env import DummyVecEnv

from rlparity.algorithms.ddpg.contract import Batch, Spec
from rlparity.algorithms.networks import Weights
from rlparity.backends.weights import load_named_weights, named_weights
from rlparity.core.records import Array
from rlparity.environments.playing import GoalEnvironment, has_goals
from rlparity.experimental import Report, Rows, State, TrainerSpec

NOISES = {"gaussian": NormalActionNoise, "ornstein-uhlenbeck": OrnsteinUhlenbeckActionNoise}


def _learners_refusals(settings: Mapping[str, Any]) -> dict[str, str]:
    refusals = {}
    if settings["action_l2"]:
        refusals["action_l2"] = "SB3 has no action penalty"
    if settings["target_clip"]:
        refusals["target_clip"] = "SB3 does not clip its targets"
    if settings["actor_lr"] != settings["critic_lr"]:
        refusals["actor_lr"] = f"SB3 has one learning rate, and critic_lr is {settings['critic_lr']}"
    return refusals


def _update_arguments(spec: Spec | TrainerSpec) -> dict[str, Any]:
    networks = {"policy_kwargs": {"net_arch": list(spec.hidden_sizes)}, "seed": spec.seed, "device": "cpu"}
    return {**networks, "learning_rate": spec.critic_lr, "tau": spec.tau, "gamma": spec.discount}


def _as_rows(samples: Any) -> Rows:
    return {**samples._asdict(), "terminals": samples.dones}


class _Info(dict[str, Any]):
    """Copied once, when it is made. SB3 would copy it again for each sampled row."""

    def __deepcopy__(self, _memo: object) -> "_Info":
        return self


class _ForHer(gymnasium.Wrapper[Any, Any, Any, Any]):
    """SB3 expects `compute_reward` to take batches of goals and infos, which Gymnasium does not promise."""

    def __init__(self, env: gymnasium.Env[Any, Any]) -> None:
        super().__init__(env)
        self.compute_reward = GoalEnvironment(str(env), env).rewards

    def step(self, action: Any) -> Any:
        *outcome, info = self.env.step(action)
        return *outcome, _Info(copy.deepcopy(info))


def _make_env(spec: TrainerSpec) -> gymnasium.Env[Any, Any]:
    env = spec.make_env()
    return _ForHer(env) if has_goals(env) else env


class Sb3Buffer:
    def __init__(self, spec: TrainerSpec) -> None:
        np.random.seed(spec.seed)  # noqa: NPY002 - SB3 draws from the global generator
        env: Any = _make_env(spec)
        sizes = spec.buffer_size, env.observation_space, env.action_space
        self._buffer: Any = (
            HerReplayBuffer(*sizes, DummyVecEnv([lambda: env]), "cpu", n_sampled_goal=spec.her_k)
            if has_goals(env)
            else ReplayBuffer(*sizes, "cpu")
        )

    def add(
        self, state: State, action: Array, reward: float, reached: State, terminated: bool, truncated: bool
    ) -> None:
        infos = [
            {"TimeLimit.truncated": truncated and not terminated}
        ]  # as SB3's vectorised environments say it
        self._buffer.add(
            state, reached, action, np.array([reward]), np.array([terminated or truncated]), infos
        )

    def sample(self, size: int) -> Rows:
        return _as_rows(self._buffer.sample(size))


class Sb3Trainer:
    def __init__(self, spec: TrainerSpec) -> None:
        self._spec = spec

    @staticmethod
    def cannot_honour(settings: Mapping[str, Any]) -> dict[str, str]:
        reasons = {
            "normalize": "SB3's VecNormalize has other statistics, and is not wired in",
            "random_action_prob": "SB3 mixes no random actions into continuous ones",
            "warmup_rows": "SB3's warm-up plays random actions, which is another thing",
            "steps_per_cycle": "SB3's HER buffer can only be sampled once an episode has ended",
        }
        refusals = {key: reason for key, reason in reasons.items() if settings[key]}
        if settings["garage_worker"] != "DefaultWorker":
            refusals["garage_worker"] = "SB3 has no such worker"
        return _learners_refusals(settings) | refusals

    def run(self, report: Report) -> None:
        spec, env = self._spec, _make_env(self._spec)
        # Without copy_info_dict, compute_reward would get empty infos.
        her = {"n_sampled_goal": spec.her_k, "copy_info_dict": True} if has_goals(env) else None
        ones = np.ones(flatdim(env.action_space))
        model: Any = DDPG(
            "MultiInputPolicy" if her else "MlpPolicy",
            env,
            buffer_size=spec.buffer_size,
            learning_starts=0,
            batch_size=spec.batch_size,
            train_freq=(spec.episodes_per_cycle, "episode"),
            gradient_steps=spec.updates_per_cycle,
            action_noise=NOISES[spec.noise](0 * ones, spec.noise_sigma * ones),
            replay_buffer_class=HerReplayBuffer if her else None,
            replay_buffer_kwargs=her,
            **_update_arguments(spec),
        )
        model.set_logger(Logger(None, []))
        sample, latest = model.replay_buffer.sample, None

        def reported_sample(*arguments: Any, **keywords: Any) -> Any:
            nonlocal latest
            latest = sample(*arguments, **keywords)
            report.batch(_as_rows(latest))
            return latest

        model.replay_buffer.sample = reported_sample
        for cycle in range(spec.cycles):
            model.learn(1, reset_num_timesteps=not cycle)  # it always finishes the cycle that it has begun
            with torch.no_grad():
                q_values = model.critic(latest.observations, latest.actions)[0] if latest else None
            report.cycle(lambda state: model.predict(state, deterministic=True)[0], q_values)


class _Spaces(gymnasium.Env[Any, Any]):
    def __init__(self, spec: Spec) -> None:
        self.observation_space = Box(-np.inf, np.inf, (spec.obs_dim,))
        self.action_space = Box(-1, 1, (spec.action_dim,))


class Sb3Learner:
    dtypes = ("float32",)
    buffer_class, trainer_class = Sb3Buffer, Sb3Trainer
    cannot_honour = staticmethod(_learners_refusals)

    def __init__(self, spec: Spec) -> None:
        self._model: Any = DDPG("MlpPolicy", _Spaces(spec), buffer_size=1, **_update_arguments(spec))
        self._model.set_logger(Logger(None, []))
        online = {"actor": self._model.actor, "critic": self._model.critic}
        self._networks = online | {
            f"target_{name}": getattr(self._model, f"{name}_target") for name in online
        }

    def get_weights(self) -> Weights:
        return named_weights(self._networks)

    def set_weights(self, weights: Weights) -> None:
        load_named_weights(self._networks, weights)

    def act(self, observations: Array) -> Array:
        actions: Array = self._model.predict(observations, deterministic=True)[0]
        return actions

    def update(self, batch: Batch) -> None:
        states = batch.observations, batch.actions, batch.next_observations
        columns = (*states, batch.terminals[:, None], batch.rewards[:, None])
        samples = ReplayBufferSamples(*map(torch.as_tensor, columns))
        # SB3 samples inside its update.
        self._model.replay_buffer = types.SimpleNamespace(sample=lambda *_arguments, **_keywords: samples)
        self._model.train(gradient_steps=1)
