"""Stable-Baselines3's PPO, unedited."""

import functools
import types
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import gymnasium
import numpy as np
import torch
from gymnasium.spaces import Box, Discrete
from stable_baselines3 import PPO
from stable_baselines3.common.buffers import RolloutBuffer
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.type_aliases import RolloutBufferSamples
from stable_baselines3.common.vec_env import DummyVecEnv

from rlparity.algorithms.networks import Weights
from rlparity.algorithms.ppo.contract import Batch, Rollout, Spec
from rlparity.backends.weights import load_named_weights, named_weights
from rlparity.core.records import Array

# SB3 takes any function of the progress that remains.
SCHEDULES: dict[str, Callable[[float], Any]] = {
    "constant": lambda _left: 1,
    "linear": lambda left: left,
    "cosine": lambda left: (1 - np.cos(np.pi * left)) / 2,
}


class _Replayed(gymnasium.Env[Any, Any]):
    """Plays one environment of a rollout again, whatever the actions."""

    def __init__(self, spec: Spec, rollout: Rollout | None = None, column: int = 0) -> None:
        self.observation_space = Box(-np.inf, np.inf, (spec.obs_dim,))
        self.action_space = (
            Box(-1, 1, (spec.action_dim,)) if spec.policy == "gaussian" else Discrete(spec.action_dim)
        )
        self._rollout: Any = rollout
        self._step, self._column = 0, column

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        observations = self._rollout.observations[:, self._column]
        return observations[self._step % len(observations)], {}

    def step(self, action: Any) -> Any:
        rollout, at = self._rollout, (self._step, self._column)
        self._step += 1
        ends = bool(rollout.terminated[at]), bool(rollout.truncated[at])
        return rollout.next_observations[at], rollout.rewards[at], *ends, {}


class Sb3Learner:
    dtypes = ("float32",)

    @staticmethod
    def cannot_honour(settings: Mapping[str, Any]) -> dict[str, str]:
        return (
            {"task_values": "SB3 has one loss for all environments"}
            if len(settings["task_values"]) > 1
            else {}
        )

    def __init__(self, spec: Spec) -> None:
        self._spec, self._updates = spec, 0
        self._model: Any = PPO(
            "MlpPolicy",
            _Replayed(spec),
            learning_rate=lambda left: spec.learning_rate * float(SCHEDULES[spec.lr_schedule](left)),
            n_epochs=1,
            gamma=spec.discount,
            clip_range=spec.clip_range,
            ent_coef=spec.entropy_weight,
            vf_coef=spec.value_weight,
            max_grad_norm=spec.max_grad_norm,
            policy_kwargs={"net_arch": list(spec.hidden_sizes)},
            seed=spec.seed,
            device="cpu",
        )
        self._model.set_logger(Logger(None, []))
        policy = self._model.policy
        self._networks = {
            "actor": torch.nn.Sequential(policy.mlp_extractor.policy_net, policy.action_net),
            "critic": torch.nn.Sequential(policy.mlp_extractor.value_net, policy.value_net),
        }
        if spec.policy == "gaussian":
            self._networks["actor"].log_std = policy.log_std

    def get_weights(self) -> Weights:
        return named_weights(self._networks)

    def set_weights(self, weights: Weights) -> None:
        load_named_weights(self._networks, weights)

    @torch.no_grad()
    def act(self, observations: Array) -> Array:
        return np.asarray(self._networks["actor"](torch.as_tensor(observations)))

    @torch.no_grad()
    def evaluate(self, observations: Array, actions: Array) -> Sequence[Array]:
        values, *rest = self._model.policy.evaluate_actions(*map(torch.as_tensor, (observations, actions)))
        return [values.flatten(), *rest]  # as its `train` takes them

    def advantages(self, rollout: Rollout) -> Sequence[Array]:
        """Through `collect_rollouts`, since that is where SB3 handles time limits."""
        model, spec, (steps, count) = self._model, self._spec, rollout.rewards.shape
        envs = DummyVecEnv([functools.partial(_Replayed, spec, rollout, column) for column in range(count)])
        spaces = envs.observation_space, envs.action_space
        buffer = RolloutBuffer(steps, *spaces, "cpu", spec.gae_lambda, spec.discount, count)
        model.env, model.n_envs = envs, count
        _, callback = model._setup_learn(0)
        model.collect_rollouts(envs, callback, buffer, steps)
        return buffer.advantages, buffer.returns

    def update(self, batch: Batch) -> Sequence[Array]:
        columns = (
            batch.observations,
            batch.actions,
            batch.values,
            batch.log_probs,
            batch.advantages,
            batch.returns,
        )
        samples = RolloutBufferSamples(*map(torch.as_tensor, columns))
        # SB3 samples inside its update.
        self._model.rollout_buffer = types.SimpleNamespace(get=lambda _size: [samples], **vars(batch))
        self._model._update_current_progress_remaining(self._updates, self._spec.total_updates)
        self._updates += 1
        self._model.train()
        logged = self._model.logger.name_to_value
        return logged["train/policy_gradient_loss"], logged["train/value_loss"], -logged["train/entropy_loss"]
