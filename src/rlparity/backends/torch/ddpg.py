"""DDPG in PyTorch."""

import copy
import functools

import torch
from torch import Tensor, nn

from rlparity.algorithms.ddpg.contract import NETWORKS, Batch, Spec, columns, layer_sizes
from rlparity.algorithms.networks import Weights
from rlparity.backends.torch import OnDevice, mlp
from rlparity.backends.weights import load_named_weights, named_weights
from rlparity.core.records import Array


def q_values(critic: nn.Module, observations: Tensor, actions: Tensor) -> Tensor:
    values: Tensor = critic(torch.cat([observations, actions], dim=1))
    return values.squeeze(1)


class TorchLearner(OnDevice):
    trainer_class = None  # the shared loop is its own

    def __init__(self, spec: Spec) -> None:
        self.spec = spec
        dtype, generator = getattr(torch, spec.dtype), torch.Generator().manual_seed(spec.seed)
        self.actor = mlp(layer_sizes(spec, "actor"), nn.Tanh(), dtype, generator).to(spec.device)
        self.critic = mlp(layer_sizes(spec, "critic"), nn.Identity(), dtype, generator).to(spec.device)
        self.target_actor = copy.deepcopy(self.actor)
        self.target_critic = copy.deepcopy(self.critic)
        self.actor_optimizer = torch.optim.Adam(self.actor.parameters(), lr=spec.actor_lr, fused=True)
        self.critic_optimizer = torch.optim.Adam(self.critic.parameters(), lr=spec.critic_lr, fused=True)

    @functools.cached_property
    def parameters(self) -> dict[str, list[Tensor]]:
        return {name: list(getattr(self, name).parameters()) for name in NETWORKS}

    def tensor(self, values: Array) -> Tensor:
        return torch.from_numpy(values).to(self.spec.device)

    def get_weights(self) -> Weights:
        return named_weights({name: getattr(self, name) for name in NETWORKS})

    def set_weights(self, weights: Weights) -> None:
        load_named_weights({name: getattr(self, name) for name in NETWORKS}, weights)

    @torch.no_grad()
    def act(self, observations: Array) -> Array:
        actions: Tensor = self.actor(self.tensor(observations))
        return actions.cpu().numpy()

    def update(self, batch: Batch) -> None:
        self.learn(*map(self.tensor, columns(batch)))

    def learn(
        self,
        observations: Tensor,
        actions: Tensor,
        rewards: Tensor,
        next_observations: Tensor,
        terminals: Tensor,
    ) -> None:
        targets = self.td_targets(rewards, next_observations, terminals)
        self.update_critic(observations, actions, targets)
        self.update_actor(observations)
        self.update_targets()

    @torch.no_grad()
    def td_targets(self, rewards: Tensor, next_observations: Tensor, terminals: Tensor) -> Tensor:
        next_values = q_values(self.target_critic, next_observations, self.target_actor(next_observations))
        targets = rewards + self.spec.discount * (1 - terminals) * next_values
        return targets if self.spec.target_clip is None else targets.clamp(*self.spec.target_clip)

    def update_critic(self, observations: Tensor, actions: Tensor, targets: Tensor) -> None:
        loss = self.critic_loss(q_values(self.critic, observations, actions), targets)
        self.critic_optimizer.zero_grad()
        torch.autograd.backward(loss)
        self.critic_optimizer.step()

    def update_actor(self, observations: Tensor) -> None:
        actions = self.actor(observations)
        loss = self.actor_loss(q_values(self.critic, observations, actions), actions)
        self.actor_optimizer.zero_grad()
        torch.autograd.backward(loss, inputs=self.parameters["actor"])
        self.actor_optimizer.step()

    @torch.no_grad()
    def update_targets(self) -> None:
        targets = self.parameters["target_actor"] + self.parameters["target_critic"]
        for target, online in zip(targets, self.parameters["actor"] + self.parameters["critic"], strict=True):
            target.lerp_(online, self.spec.tau)

    def critic_loss(self, values: Tensor, targets: Tensor) -> Tensor:
        return nn.functional.mse_loss(values, targets)

    def actor_loss(self, values: Tensor, actions: Tensor) -> Tensor:
        return -values.mean() + self.spec.action_l2 * actions.square().mean()
