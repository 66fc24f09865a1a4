"""DDPG in JAX and optax. It imports nothing of rlparity's."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import optax

jax.config.update("jax_enable_x64", True)  # or float64 arrays silently become float32


def make_network(rng, sizes, dtype):
    layers = []
    for inputs, outputs in itertools.pairwise(sizes):
        limit = np.sqrt(6 / (inputs + outputs))
        kernel = jnp.asarray(rng.uniform(-limit, limit, (inputs, outputs)), dtype)
        layers.append({"kernel": kernel, "bias": jnp.zeros(outputs, dtype)})
    return layers


def run_network(layers, inputs):
    for layer in layers[:-1]:
        inputs = jax.nn.relu(inputs @ layer["kernel"] + layer["bias"])
    return inputs @ layers[-1]["kernel"] + layers[-1]["bias"]


@jax.jit
def policy(actor, observations):
    return jnp.tanh(run_network(actor, observations))


def q_values(critic, observations, actions):
    return run_network(critic, jnp.concatenate([observations, actions], axis=1))[:, 0]


class Learner:
    def __init__(self, spec):
        self.spec = spec
        rng = np.random.default_rng(spec.seed)
        actor = make_network(rng, (spec.obs_dim, *spec.hidden_sizes, spec.action_dim), spec.dtype)
        critic = make_network(rng, (spec.obs_dim + spec.action_dim, *spec.hidden_sizes, 1), spec.dtype)
        self.networks = {"actor": actor, "critic": critic, "target_actor": actor, "target_critic": critic}
        self.optimizers = {"actor": optax.adam(spec.actor_lr), "critic": optax.adam(spec.critic_lr)}
        self.states = {name: adam.init(self.networks[name]) for name, adam in self.optimizers.items()}
        self.compiled_step = jax.jit(self.step)

    def get_weights(self):
        return {
            f"{network}/{index}/{name}": np.array(tensor)
            for network, layers in self.networks.items()
            for index, layer in enumerate(layers)
            for name, tensor in layer.items()
        }

    def set_weights(self, weights):
        self.networks = {
            network: [
                {name: jnp.asarray(weights[f"{network}/{index}/{name}"]) for name in layer}
                for index, layer in enumerate(layers)
            ]
            for network, layers in self.networks.items()
        }

    def act(self, observations):
        return np.array(policy(self.networks["actor"], observations))

    def update(self, batch):
        self.networks, self.states = self.compiled_step(self.networks, self.states, **vars(batch))

    def step(self, networks, states, observations, actions, rewards, next_observations, terminals):
        spec = self.spec
        next_actions = policy(networks["target_actor"], next_observations)
        next_values = q_values(networks["target_critic"], next_observations, next_actions)
        targets = rewards + spec.discount * (1 - terminals) * next_values
        if spec.target_clip is not None:
            targets = jnp.clip(targets, *spec.target_clip)

        def critic_loss(critic):
            return jnp.mean((q_values(critic, observations, actions) - targets) ** 2)

        def actor_loss(actor):
            chosen = policy(actor, observations)
            value = jnp.mean(q_values(networks["critic"], observations, chosen))
            return -value + spec.action_l2 * jnp.mean(chosen**2)

        for name, loss in (("critic", critic_loss), ("actor", actor_loss)):
            gradient = jax.grad(loss)(networks[name])
            change, states[name] = self.optimizers[name].update(gradient, states[name], networks[name])
            networks[name] = optax.apply_updates(networks[name], change)
            target = f"target_{name}"
            networks[target] = optax.incremental_update(networks[name], networks[target], spec.tau)
        return networks, states
