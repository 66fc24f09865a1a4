"""PPO in TensorFlow and Keras."""

import math
import types
from collections.abc import Callable, Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from rlparity.algorithms.networks import Weights
from rlparity.algorithms.ppo.contract import LOG_STD, Batch, Rollout, Spec, layer_sizes
from rlparity.backends.tensorflow import OnDevice, ReferenceAdam, mlp
from rlparity.backends.weights import load_named_weights, named_weights
from rlparity.core.records import Array

HALF_LOG_TAU = 0.5 * math.log(math.tau)


def compiled(method: Callable[[Any], Sequence[tf.Tensor]]) -> Callable[..., Sequence[Array]]:
    """A graph that takes arrays by name, and hands them to `method` as attributes."""
    graph = tf.function(
        lambda named: method(types.SimpleNamespace(**named)), autograph=False, reduce_retracing=True
    )
    return lambda **named: [part.numpy() for part in graph(named)]


class TensorFlowLearner(OnDevice):
    def __init__(self, spec: Spec) -> None:
        self.spec = spec
        rng = np.random.default_rng(spec.seed)
        self.actor = mlp(layer_sizes(spec, "actor"), None, spec.dtype, rng, hidden="tanh")
        self.critic = mlp(layer_sizes(spec, "critic"), None, spec.dtype, rng, hidden="tanh")
        self.variables = [*self.actor.trainable_variables, *self.critic.trainable_variables]
        if spec.policy == "gaussian":
            self.log_std = keras.Variable("zeros", (spec.action_dim,), spec.dtype)
            self.variables.append(self.log_std)
        self.optimizer = self.make_optimizer()
        self.optimizer.build(self.variables)
        self._act = tf.function(self.actor, autograph=False).get_concrete_function(
            tf.TensorSpec([None, spec.obs_dim], spec.dtype)
        )
        self._evaluate, self._advantages = compiled(self.outputs), compiled(self._advantages_graph)
        self._update = compiled(self._update_graph)

    def make_optimizer(self) -> keras.Optimizer:
        return ReferenceAdam(self.make_schedule(), self.spec.dtype)

    def make_schedule(self) -> Any:
        rate, schedules = tf.constant(self.spec.learning_rate, self.spec.dtype), keras.optimizers.schedules
        if self.spec.lr_schedule == "cosine":
            return schedules.CosineDecay(rate, self.spec.total_updates)
        end = 0 * rate if self.spec.lr_schedule == "linear" else rate
        return schedules.PolynomialDecay(rate, self.spec.total_updates, end)

    def get_weights(self) -> Weights:
        weights = named_weights({"actor": self.actor, "critic": self.critic})
        return weights | ({LOG_STD: self.log_std.numpy()} if self.spec.policy == "gaussian" else {})

    def set_weights(self, weights: Weights) -> None:
        load_named_weights({"actor": self.actor, "critic": self.critic}, weights)
        if self.spec.policy == "gaussian":
            self.log_std.assign(weights[LOG_STD])

    def act(self, observations: Array) -> Array:
        return np.asarray(self._act(tf.constant(observations)))

    def evaluate(self, observations: Array, actions: Array) -> Sequence[Array]:
        return self._evaluate(observations=observations, actions=actions)

    def advantages(self, rollout: Rollout) -> Sequence[Array]:
        return self._advantages(**vars(rollout))

    def update(self, batch: Batch) -> Sequence[Array]:
        return self._update(**vars(batch))

    def _advantages_graph(self, steps: Any) -> Sequence[tf.Tensor]:
        values, next_values = (
            tf.reshape(self.values(tf.reshape(seen, (-1, self.spec.obs_dim))), tf.shape(steps.rewards))
            for seen in (steps.observations, steps.next_observations)
        )
        advantages = self.gae(steps, values, next_values)
        return self.normalise(advantages, steps.tasks), advantages + values

    def _update_graph(self, rows: Any) -> Sequence[tf.Tensor]:
        with tf.GradientTape() as tape:
            values, log_probs, entropy = self.outputs(rows)
            terms = self.policy_losses(log_probs, rows), self.value_losses(values, rows), entropy
            losses = tf.unstack(self.task_means(tf.stack(terms), rows.tasks))
            loss = self.total_loss(*losses)
        self.optimizer.apply(self.clip_gradient(tape.gradient(loss, self.variables)), self.variables)
        return list(losses)

    def values(self, observations: tf.Tensor) -> tf.Tensor:
        return tf.squeeze(self.critic(observations), axis=1)

    def outputs(self, rows: Any) -> Sequence[tf.Tensor]:
        values, outputs = self.values(rows.observations), self.actor(rows.observations)
        if self.spec.policy == "gaussian":
            log_std = self.log_std + tf.zeros_like(outputs)
            z = (rows.actions - outputs) * tf.exp(-log_std)
            log_probs = tf.reduce_sum(-0.5 * tf.square(z) - log_std - HALF_LOG_TAU, axis=1)
            return values, log_probs, tf.reduce_sum(log_std + (0.5 + HALF_LOG_TAU), axis=1)
        logs, chosen = (
            tf.nn.log_softmax(outputs),
            tf.one_hot(rows.actions, self.spec.action_dim, dtype=values.dtype),
        )
        return values, tf.reduce_sum(chosen * logs, axis=1), -tf.reduce_sum(tf.exp(logs) * logs, axis=1)

    def gae(self, steps: Any, values: tf.Tensor, next_values: tf.Tensor) -> tf.Tensor:
        errors = steps.rewards + self.spec.discount * (1 - steps.terminated) * next_values - values
        decay = self.spec.discount * self.spec.gae_lambda * (1 - steps.terminated) * (1 - steps.truncated)
        return tf.scan(
            lambda later, step: step[0] + step[1] * later,
            (errors, decay),
            tf.zeros_like(errors[0]),
            reverse=True,
        )

    def normalise(self, advantages: tf.Tensor, tasks: tf.Tensor) -> tf.Tensor:
        def own_mean(columns: tf.Tensor) -> tf.Tensor:
            by_task = tf.math.unsorted_segment_mean(tf.reduce_mean(columns, axis=0), tasks, self.spec.tasks)
            return tf.gather(by_task, tasks)

        centred = advantages - own_mean(advantages)
        return centred / (tf.sqrt(own_mean(tf.square(centred))) + 1e-8)

    def policy_losses(self, log_probs: tf.Tensor, rows: Any) -> tf.Tensor:
        ratios = tf.exp(log_probs - rows.log_probs)
        clipped = tf.clip_by_value(ratios, 1 - self.spec.clip_range, 1 + self.spec.clip_range)
        return -tf.minimum(ratios * rows.advantages, clipped * rows.advantages)

    def value_losses(self, values: tf.Tensor, rows: Any) -> tf.Tensor:
        return tf.square(values - rows.returns)

    def task_means(self, terms: tf.Tensor, tasks: tf.Tensor) -> tf.Tensor:
        members = tf.one_hot(tasks, self.spec.tasks, dtype=terms.dtype)
        return terms @ members / tf.maximum(tf.reduce_sum(members, axis=0), 1)

    def total_loss(self, policy: tf.Tensor, value: tf.Tensor, entropy: tf.Tensor) -> tf.Tensor:
        return tf.reduce_mean(policy + self.spec.value_weight * value - self.spec.entropy_weight * entropy)

    def clip_gradient(self, gradient: Sequence[tf.Tensor]) -> Sequence[tf.Tensor]:
        norm = tf.linalg.global_norm(gradient) + 1e-6  # torch's guard, so that twins stay together for longer
        limit = tf.constant(self.spec.max_grad_norm, norm.dtype)
        return list(tf.clip_by_global_norm(gradient, limit, use_norm=norm)[0])
