"""DDPG in TensorFlow and Keras."""

import functools
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from rlparity.algorithms.ddpg.contract import NETWORKS, Batch, Spec, columns, layer_sizes
from rlparity.algorithms.networks import Weights
from rlparity.backends.tensorflow import OnDevice, ReferenceAdam, mlp
from rlparity.backends.weights import load_named_weights, named_weights
from rlparity.core.records import Array


def q_values(critic: keras.Model, observations: tf.Tensor, actions: tf.Tensor) -> tf.Tensor:
    return tf.squeeze(critic(tf.concat([observations, actions], axis=1)), axis=1)


class TensorFlowLearner(OnDevice):
    trainer_class = None  # the shared loop is its own

    def __init__(self, spec: Spec) -> None:
        self.spec = spec
        rng = np.random.default_rng(spec.seed)
        self.actor, self.target_actor = self.build("actor", rng), self.build("actor", rng)
        self.critic, self.target_critic = self.build("critic", rng), self.build("critic", rng)
        self.target_actor.set_weights(self.actor.get_weights())
        self.target_critic.set_weights(self.critic.get_weights())
        self.actor_optimizer = ReferenceAdam(spec.actor_lr, spec.dtype)
        self.critic_optimizer = ReferenceAdam(spec.critic_lr, spec.dtype)
        self.actor_optimizer.build(self.actor.trainable_variables)
        self.critic_optimizer.build(self.critic.trainable_variables)
        self._updates: dict[int, Any] = {}  # by batch size; a concrete function is much quicker to call

    @functools.cached_property
    def _act(self) -> Any:
        observations = tf.TensorSpec([None, self.spec.obs_dim], self.spec.dtype)
        return tf.function(self.actor, autograph=False).get_concrete_function(observations)

    def build(self, network: str, rng: np.random.Generator) -> keras.Model:
        output = "tanh" if network == "actor" else None
        return mlp(layer_sizes(self.spec, network), output, self.spec.dtype, rng)

    def get_weights(self) -> Weights:
        return named_weights({name: getattr(self, name) for name in NETWORKS})

    def set_weights(self, weights: Weights) -> None:
        load_named_weights({name: getattr(self, name) for name in NETWORKS}, weights)

    def act(self, observations: Array) -> Array:
        return np.asarray(self._act(tf.constant(observations)))

    def update(self, batch: Batch) -> None:
        tensors, size = list(map(tf.constant, columns(batch))), len(batch.rewards)
        if size not in self._updates:
            self._updates[size] = tf.function(self.learn, autograph=False).get_concrete_function(*tensors)
        self._updates[size](*tensors)

    def learn(
        self,
        observations: tf.Tensor,
        actions: tf.Tensor,
        rewards: tf.Tensor,
        next_observations: tf.Tensor,
        terminals: tf.Tensor,
    ) -> None:
        targets = self.td_targets(rewards, next_observations, terminals)
        self.update_critic(observations, actions, targets)
        self.update_actor(observations)
        self.update_targets()

    def td_targets(self, rewards: tf.Tensor, next_observations: tf.Tensor, terminals: tf.Tensor) -> tf.Tensor:
        next_values = q_values(self.target_critic, next_observations, self.target_actor(next_observations))
        targets = rewards + self.spec.discount * (1 - terminals) * next_values
        return targets if self.spec.target_clip is None else tf.clip_by_value(targets, *self.spec.target_clip)

    def update_critic(self, observations: tf.Tensor, actions: tf.Tensor, targets: tf.Tensor) -> None:
        with tf.GradientTape() as tape:
            loss = self.critic_loss(q_values(self.critic, observations, actions), targets)
        variables = self.critic.trainable_variables
        self.critic_optimizer.apply(tape.gradient(loss, variables), variables)

    def update_actor(self, observations: tf.Tensor) -> None:
        with tf.GradientTape() as tape:
            actions = self.actor(observations)
            loss = self.actor_loss(q_values(self.critic, observations, actions), actions)
        variables = self.actor.trainable_variables
        self.actor_optimizer.apply(tape.gradient(loss, variables), variables)

    def update_targets(self) -> None:
        for target_network, network in ((self.target_actor, self.actor), (self.target_critic, self.critic)):
            for target, online in zip(target_network.weights, network.weights, strict=True):
                target.assign_add(self.spec.tau * tf.subtract(online, target))

    def critic_loss(self, values: tf.Tensor, targets: tf.Tensor) -> tf.Tensor:
        return tf.reduce_mean(tf.square(values - targets))

    def actor_loss(self, values: tf.Tensor, actions: tf.Tensor) -> tf.Tensor:
        return -tf.reduce_mean(values) + self.spec.action_l2 * tf.reduce_mean(tf.square(actions))
