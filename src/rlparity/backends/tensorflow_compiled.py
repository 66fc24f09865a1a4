"""The backend `tensorflow`: `TensorFlowLearner`'s own update, compiled by XLA into a loop over batches.

Calling into TensorFlow costs more than an update of a small network, and compiling takes seconds. So a
learner is only its state, and learners that differ in nothing but their seed share one compiled program.
"""

import atexit
import dataclasses
import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.core.protobuf.config_pb2 import CallableOptions

from rlparity.backends.tensorflow_ddpg import TensorFlowLearner
from rlparity.backends.tensorflow_parts import OnDevice
from rlparity.ddpg.contract import LONGEST_STACK, NETWORKS, Batch, Spec, columns
from rlparity.harness.networks import Weights, select
from rlparity.records import Array


class FastTensorFlowLearner(OnDevice):
    trainer_class = None  # the shared loop is its own

    def __new__(cls, spec: Spec) -> Any:
        return super().__new__(cls) if spec.device == "cpu" else TensorFlowLearner(spec)

    def __init__(self, spec: Spec) -> None:
        self._program = _program(dataclasses.replace(spec, seed=0))
        initial = TensorFlowLearner(spec)
        self._state = np.array(_pack(initial))
        self._weights, start = {}, 0  # views of the state
        for name, tensor in initial.get_weights().items():
            self._weights[name] = self._state[start : (start := start + tensor.size)].reshape(tensor.shape)
        self._actor = list(select(self._weights, "actor").values())

    def get_weights(self) -> Weights:
        return {name: tensor.copy() for name, tensor in self._weights.items()}

    def set_weights(self, weights: Weights) -> None:
        for name, tensor in self._weights.items():
            tensor[...] = weights[name]

    def act(self, observations: Array) -> Array:
        actions: Array = self._program.act(observations, *self._actor)[0]
        return actions

    def update(self, batch: Batch) -> None:
        self._learn([column[None] for column in columns(batch)])

    def update_in_turn(self, batches: Batch) -> None:
        self._learn(list(columns(batches)))

    def _learn(self, stacks: list[Array]) -> None:
        """Pads to one length, so that a single update runs the very program that training runs."""
        if (count := len(stacks[0])) < LONGEST_STACK:
            stacks = [np.resize(stack, (LONGEST_STACK, *stack.shape[1:])) for stack in stacks]
        self._state[:] = self._program.learn(self._state, np.int32(count), *stacks)


class _Program:
    def __init__(self, spec: Spec) -> None:
        self._learner = TensorFlowLearner(spec)  # each call overwrites all its variables
        self.learn = tf.function(self._learn, autograph=False, jit_compile=True)
        self.act = self._actor_in_a_session()

    def _learn(self, state: tf.Tensor, count: tf.Tensor, *stacks: tf.Tensor) -> tf.Tensor:
        def step(index: tf.Tensor) -> list[tf.Tensor]:
            self._learner.learn(*(stack[index] for stack in stacks))
            return [index + 1]

        variables = _variables(self._learner)
        parts = tf.split(state, [math.prod(variable.shape) for variable in variables])
        for variable, part in zip(variables, parts, strict=True):
            variable.assign(tf.cast(tf.reshape(part, variable.shape), variable.dtype))
        tf.while_loop(lambda index: index < count, step, [0], parallel_iterations=1)
        return _pack(self._learner)

    def _actor_in_a_session(self) -> Callable[..., list[Array]]:
        """From observations and the actor's weights. This takes a tenth of the time of a `tf.function`."""
        actor, v1 = self._learner.actor, tf.compat.v1
        with tf.Graph().as_default():
            shapes = [actor.input_shape, *(variable.shape for variable in actor.weights)]
            observations, *weights = feeds = [v1.placeholder(self._learner.spec.dtype, s) for s in shapes]
            actions, _ = actor.stateless_call(weights, [], observations)
            session = v1.Session(config=v1.ConfigProto(inter_op_parallelism_threads=-1))  # in this thread
        options = CallableOptions(feed=[feed.name for feed in feeds], fetch=[actions.name])
        return session._make_callable_from_options(options)  # type: ignore[no-any-return]


_program = functools.lru_cache(maxsize=8)(_Program)
atexit.register(_program.cache_clear)  # a session must be released while TensorFlow is still loaded


def _variables(learner: TensorFlowLearner) -> list[Any]:
    """The weights come first, in the order of `get_weights`."""
    weights = [variable for network in NETWORKS for variable in getattr(learner, network).weights]
    return [*weights, *learner.critic_optimizer.variables, *learner.actor_optimizer.variables]


def _pack(learner: TensorFlowLearner) -> tf.Tensor:
    # In float32 Adam's count is exact up to 2**24, long after it has ceased to matter.
    return tf.concat([tf.reshape(tf.cast(part, learner.spec.dtype), [-1]) for part in _variables(learner)], 0)
