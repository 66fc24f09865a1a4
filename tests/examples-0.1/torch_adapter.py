import torch
from torch_agent import Agent

from rlparity import load_named_weights, named_weights


class Learner:
    def __init__(self, spec):
        torch.manual_seed(spec.seed)
        torch.set_default_dtype(getattr(torch, spec.dtype))
        sizes, rates = (spec.obs_dim, spec.action_dim, spec.hidden_sizes), (spec.actor_lr, spec.critic_lr)
        self.agent = Agent(*sizes, rates, spec.discount, 1 - spec.tau, spec.action_l2, spec.target_clip)
        self.networks = {
            "actor": self.agent.pi,
            "critic": self.agent.q,
            "target_actor": self.agent.slow_pi,
            "target_critic": self.agent.slow_q,
        }

    def get_weights(self):
        return named_weights(self.networks)

    def set_weights(self, weights):
        load_named_weights(self.networks, weights)

    def act(self, observations):
        return self.agent.pi(torch.tensor(observations)).detach().numpy()

    def update(self, batch):
        columns = batch.observations, batch.actions, batch.rewards, batch.next_observations, batch.terminals
        self.agent.learn(*map(torch.tensor, columns))
