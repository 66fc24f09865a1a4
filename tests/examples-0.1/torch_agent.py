"""A torch agent as it might stand in a user's project, with names and arguments of its own."""

import copy
import itertools

import torch
from torch import nn


def mlp(sizes):
    layers = []
    for inputs, outputs in itertools.pairwise(sizes):
        layers += [nn.Linear(inputs, outputs), nn.ReLU()]
        nn.init.xavier_uniform_(layers[-2].weight)
        nn.init.zeros_(layers[-2].bias)
    return layers[:-1]


class Agent:
    def __init__(self, inputs, actions, hidden, rates, gamma, rho, penalty, bounds):
        self.gamma, self.rho, self.penalty, self.bounds = gamma, rho, penalty, bounds
        self.pi = nn.Sequential(*mlp([inputs, *hidden, actions]), nn.Tanh())
        self.q = nn.Sequential(*mlp([inputs + actions, *hidden, 1]), nn.Flatten(0))
        self.slow_pi, self.slow_q = copy.deepcopy((self.pi, self.q))
        self.pi_adam = torch.optim.Adam(self.pi.parameters(), rates[0])
        self.q_adam = torch.optim.Adam(self.q.parameters(), rates[1])

    def learn(self, state, action, reward, next_state, done):
        with torch.no_grad():
            future = self.slow_q(torch.hstack([next_state, self.slow_pi(next_state)]))
            wanted = reward + self.gamma * (1 - done) * future
            wanted = wanted.clamp(*self.bounds) if self.bounds else wanted
        descend(self.q_adam, (self.q(torch.hstack([state, action])) - wanted).square().mean())
        chosen = self.pi(state)
        value = self.q(torch.hstack([state, chosen])).mean()
        descend(self.pi_adam, self.penalty * chosen.square().mean() - value)
        for slow, fast in ((self.slow_pi, self.pi), (self.slow_q, self.q)):
            for old, new in zip(slow.parameters(), fast.parameters(), strict=True):
                old.data.mul_(self.rho).add_(new.data, alpha=1 - self.rho)


def descend(adam, loss):
    adam.zero_grad()
    loss.backward()
    adam.step()
