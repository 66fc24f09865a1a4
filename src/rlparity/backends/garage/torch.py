"""garage's torch DDPG, as the port in rlworkgroup/garage#1740 builds it."""

from collections.abc import Mapping, Sequence
from typing import Any

import garage
import torch
from garage.torch.algos import DDPG
from garage.torch.policies import DeterministicMLPPolicy
from garage.torch.q_functions import ContinuousMLPQFunction

from rlparity.algorithms.ddpg.contract import Batch, Spec
from rlparity.algorithms.networks import Weights
from rlparity.backends.garage import shared
from rlparity.backends.weights import load_named_weights, named_weights
from rlparity.core.records import Array


def make_networks(env_spec: garage.EnvSpec, sizes: Sequence[int], **options: Any) -> tuple[Any, Any]:
    policy = DeterministicMLPPolicy(env_spec, hidden_sizes=sizes, output_nonlinearity=torch.tanh, **options)
    return policy, ContinuousMLPQFunction(env_spec, hidden_sizes=sizes, **options)


class GarageTorchTrainer(shared.GarageTrainer):
    cycle_method = "train_once"

    def networks(self, env_spec: garage.EnvSpec) -> tuple[Any, Any]:
        return make_networks(env_spec, self.spec.hidden_sizes)

    def algorithm(self, **arguments: Any) -> Any:
        return DDPG(**arguments)


class GarageTorchLearner:
    dtypes = ("float32",)
    buffer_class, trainer_class = shared.GarageBuffer, GarageTorchTrainer

    def __init__(self, spec: Spec) -> None:
        torch.manual_seed(spec.seed)
        env_spec = shared.flat_spec(spec)
        policy, critic = make_networks(env_spec, spec.hidden_sizes)
        self._ddpg = ddpg = DDPG(env_spec, policy, critic, None, None, **shared.update_arguments(spec))
        targets = {"target_actor": ddpg._target_policy, "target_critic": ddpg._target_qf}
        self._networks = {"actor": policy, "critic": critic, **targets}

    @staticmethod
    def cannot_honour(settings: Mapping[str, Any]) -> dict[str, str]:
        return dict(shared.learners_refusals(settings))

    def get_weights(self) -> Weights:
        return named_weights(self._networks)

    def set_weights(self, weights: Weights) -> None:
        load_named_weights(self._networks, weights)

    def act(self, observations: Array) -> Array:
        actions: Array = self._ddpg.policy.get_actions(observations)[0]
        return actions

    def update(self, batch: Batch) -> None:
        self._ddpg.optimize_policy(dict(vars(batch)))
