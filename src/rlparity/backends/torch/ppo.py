"""PPO in PyTorch."""

import types
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.distributions import Categorical, Independent, Normal
from torch.optim import lr_scheduler

from rlparity.algorithms.networks import Weights
from rlparity.algorithms.ppo.contract import Batch, Rollout, Spec, layer_sizes
from rlparity.backends.torch import OnDevice, mlp
from rlparity.backends.weights import load_named_weights, named_weights
from rlparity.core.records import Array


def arrays(*tensors: Tensor) -> list[Array]:
    return [tensor.detach().cpu().numpy() for tensor in tensors]


class TorchLearner(OnDevice):
    hidden: type[nn.Module] = nn.Tanh

    def __init__(self, spec: Spec) -> None:
        self.spec = spec
        dtype, generator = getattr(torch, spec.dtype), torch.Generator().manual_seed(spec.seed)
        self.actor = mlp(layer_sizes(spec, "actor"), nn.Identity(), dtype, generator, self.hidden)
        self.critic = mlp(layer_sizes(spec, "critic"), nn.Identity(), dtype, generator, self.hidden)
        if spec.policy == "gaussian":
            self.actor.log_std = nn.Parameter(torch.zeros(spec.action_dim, dtype=dtype))
        self.parameters = [
            *self.actor.to(spec.device).parameters(),
            *self.critic.to(spec.device).parameters(),
        ]
        self.optimizer = self.make_optimizer()
        self.schedule = self.make_schedule()

    def make_optimizer(self) -> torch.optim.Optimizer:
        return torch.optim.Adam(self.parameters, lr=self.spec.learning_rate, fused=True)

    def make_schedule(self) -> lr_scheduler.LRScheduler:
        if self.spec.lr_schedule == "cosine":
            return lr_scheduler.CosineAnnealingLR(self.optimizer, self.spec.total_updates)
        end = 0.0 if self.spec.lr_schedule == "linear" else 1.0
        return lr_scheduler.LinearLR(self.optimizer, 1.0, end, self.spec.total_updates)

    def tensor(self, values: Array) -> Tensor:
        return torch.from_numpy(values).to(self.spec.device)

    def tensors(self, columns: Rollout | Batch) -> Any:
        return types.SimpleNamespace(**{name: self.tensor(values) for name, values in vars(columns).items()})

    def get_weights(self) -> Weights:
        return named_weights({"actor": self.actor, "critic": self.critic})

    def set_weights(self, weights: Weights) -> None:
        load_named_weights({"actor": self.actor, "critic": self.critic}, weights)

    @torch.no_grad()
    def act(self, observations: Array) -> Array:
        return arrays(self.actor(self.tensor(observations)))[0]

    @torch.no_grad()
    def evaluate(self, observations: Array, actions: Array) -> Sequence[Array]:
        return arrays(*self.outputs(self.tensor(observations), self.tensor(actions)))

    @torch.no_grad()
    def advantages(self, rollout: Rollout) -> Sequence[Array]:
        steps = self.tensors(rollout)
        values, next_values = self.values(steps.observations), self.values(steps.next_observations)
        advantages = self.gae(steps, values, next_values)
        return arrays(self.normalise(advantages, steps.tasks), advantages + values)

    def update(self, batch: Batch) -> Sequence[Array]:
        rows = self.tensors(batch)
        values, log_probs, entropy = self.outputs(rows.observations, rows.actions)
        terms = self.policy_losses(log_probs, rows), self.value_losses(values, rows), entropy
        losses = self.task_means(torch.stack(terms), rows.tasks)
        self.step(self.total_loss(*losses))
        return arrays(*losses)

    def values(self, observations: Tensor) -> Tensor:
        values: Tensor = self.critic(observations)
        return values.squeeze(-1)

    def outputs(self, observations: Tensor, actions: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        policy: Any
        # Unvalidated, so that a NaN reaches rlparity, which says where it began.
        if self.spec.policy == "gaussian":
            spread = self.actor.get_parameter("log_std").exp()
            policy = Independent(Normal(self.actor(observations), spread, validate_args=False), 1, False)
        else:
            policy = Categorical(logits=self.actor(observations), validate_args=False)
        return self.values(observations), policy.log_prob(actions), policy.entropy()

    def gae(self, steps: Any, values: Tensor, next_values: Tensor) -> Tensor:
        advantages: Tensor = (
            steps.rewards + self.spec.discount * (1 - steps.terminated) * next_values - values
        )
        decay = self.spec.discount * self.spec.gae_lambda * (1 - steps.terminated) * (1 - steps.truncated)
        for step in reversed(range(len(advantages) - 1)):
            advantages[step] += decay[step] * advantages[step + 1]
        return advantages

    def normalise(self, advantages: Tensor, tasks: Tensor) -> Tensor:
        normalised = torch.empty_like(advantages)
        for task in tasks.tolist():
            own = advantages[:, tasks == task]
            normalised[:, tasks == task] = (own - own.mean()) / (own.std(correction=0) + 1e-8)
        return normalised

    def policy_losses(self, log_probs: Tensor, rows: Any) -> Tensor:
        ratios = (log_probs - rows.log_probs).exp()
        clipped = ratios.clamp(1 - self.spec.clip_range, 1 + self.spec.clip_range)
        return -torch.minimum(ratios * rows.advantages, clipped * rows.advantages)

    def value_losses(self, values: Tensor, rows: Any) -> Tensor:
        return torch.square(values - rows.returns)

    def task_means(self, terms: Tensor, tasks: Tensor) -> Tensor:
        members = nn.functional.one_hot(tasks, self.spec.tasks).to(terms.dtype)
        return terms @ members / members.sum(0).clamp(min=1)

    def total_loss(self, policy: Tensor, value: Tensor, entropy: Tensor) -> Tensor:
        return (policy + self.spec.value_weight * value - self.spec.entropy_weight * entropy).mean()

    def step(self, loss: Tensor) -> None:
        self.optimizer.zero_grad()
        torch.autograd.backward(loss)
        self.clip_gradient()
        self.optimizer.step()
        self.schedule.step()

    def clip_gradient(self) -> None:
        nn.utils.clip_grad_norm_(self.parameters, self.spec.max_grad_norm, foreach=True)
