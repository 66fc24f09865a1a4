"""garage's torch pipeline, each time without one of its differences from the TensorFlow one."""

from collections.abc import Sequence
from typing import Any

import torch

from rlparity.backends.garage.torch import GarageTorchTrainer, make_networks


class LateCritic(torch.nn.Module):
    """Actions enter at the last hidden layer, as with garage's `action_merge_layer=-2`."""

    def __init__(self, env_spec: Any, sizes: Sequence[int]) -> None:
        from garage.torch.modules import MLPModule

        super().__init__()
        inputs, actions = env_spec.observation_space.flat_dim, env_spec.action_space.flat_dim
        self.early = MLPModule(inputs, sizes[-2], sizes[:-2], output_nonlinearity=torch.relu)
        self.late = MLPModule(sizes[-2] + actions, 1, sizes[-1:])

    def forward(self, observations: torch.Tensor, actions: torch.Tensor) -> Any:
        return self.late(torch.cat([self.early(observations), actions], dim=1))


class LateActions(GarageTorchTrainer):
    def networks(self, env_spec: Any) -> tuple[Any, Any]:
        return super().networks(env_spec)[0], LateCritic(env_spec, self.spec.hidden_sizes)


class UniformWeights(GarageTorchTrainer):
    def networks(self, env_spec: Any) -> tuple[Any, Any]:
        uniform = torch.nn.init.xavier_uniform_
        return make_networks(env_spec, self.spec.hidden_sizes, hidden_w_init=uniform, output_w_init=uniform)


def early_epsilon_adam(parameters: Any, lr: float) -> torch.optim.Adam:
    """Adding epsilon before bias correction is adding, after it, epsilon over the correction."""
    adam, steps = torch.optim.Adam(parameters, lr), 0

    def correct(*_arguments: object) -> None:
        nonlocal steps
        steps += 1
        adam.param_groups[0]["eps"] = 1e-8 / (1 - 0.999**steps) ** 0.5

    adam.register_step_pre_hook(correct)
    return adam


class EarlyEpsilon(GarageTorchTrainer):
    def algorithm(self, **arguments: Any) -> Any:
        optimisers = dict.fromkeys(("policy_optimizer", "qf_optimizer"), early_epsilon_adam)
        return super().algorithm(**arguments, **optimisers)
