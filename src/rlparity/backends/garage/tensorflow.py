"""garage's TensorFlow DDPG, as its example builds it. Each instance has a graph and a session of its own."""

import contextlib
import types
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import garage
import tensorflow as tf
from garage.tf.algos import DDPG
from garage.tf.policies import ContinuousMLPPolicy
from garage.tf.q_functions import ContinuousMLPQFunction

from rlparity.algorithms.ddpg.contract import Batch, Spec
from rlparity.algorithms.networks import Weights
from rlparity.backends.garage import shared
from rlparity.core.records import Array
from rlparity.experimental import Report


@contextlib.contextmanager
def entered(session: tf.compat.v1.Session) -> Iterator[None]:
    with session.graph.as_default(), session.as_default():
        yield


def make_networks(env_spec: garage.EnvSpec, sizes: Sequence[int], **options: Any) -> tuple[Any, Any]:
    policy = ContinuousMLPPolicy(env_spec, hidden_sizes=sizes, **options)
    return policy, ContinuousMLPQFunction(env_spec, hidden_sizes=sizes, **options)


def seeded_initialisers() -> dict[str, Any]:
    """garage's own are Glorot-uniform too, but on today's Keras they give every seed the same weights."""
    return {f"{layers}_w_init": tf.compat.v1.glorot_uniform_initializer() for layers in ("hidden", "output")}


def initialise_the_rest() -> None:
    """As `TFTrainer.setup` does, for the optimisers: each network has initialised itself."""
    session = tf.compat.v1.get_default_session()
    missing = {name.decode() for name in session.run(tf.compat.v1.report_uninitialized_variables())}
    variables = [variable for variable in tf.compat.v1.global_variables() if variable.op.name in missing]
    session.run(tf.compat.v1.variables_initializer(variables))


class GarageTensorFlowTrainer(shared.GarageTrainer):
    cycle_method = "_train_once"

    def run(self, report: Report) -> None:
        with tf.Graph().as_default(), tf.compat.v1.Session():
            super().run(report)

    def networks(self, env_spec: garage.EnvSpec) -> tuple[Any, Any]:
        return make_networks(env_spec, self.spec.hidden_sizes, **seeded_initialisers())

    def algorithm(self, **arguments: Any) -> Any:
        ddpg = DDPG(**arguments)
        initialise_the_rest()
        return ddpg


class GarageTensorFlowLearner:
    dtypes = ("float32",)
    buffer_class, trainer_class = shared.GarageBuffer, GarageTensorFlowTrainer
    initialisers = staticmethod(seeded_initialisers)

    def __init__(self, spec: Spec) -> None:
        self._session, env_spec = tf.compat.v1.Session(graph=tf.Graph()), shared.flat_spec(spec)
        self._buffer = types.SimpleNamespace()  # garage samples inside its update
        with entered(self._session):
            tf.compat.v1.set_random_seed(spec.seed)
            policy, critic = make_networks(env_spec, spec.hidden_sizes, **self.initialisers())
            arguments = shared.update_arguments(spec)
            self._ddpg = ddpg = DDPG(env_spec, policy, critic, self._buffer, None, **arguments)
            initialise_the_rest()
            targets = {"target_actor": ddpg._target_policy, "target_critic": ddpg._target_qf}
            self._variables = {
                f"{name}/{index // 2}/{('kernel', 'bias')[index % 2]}": variable
                for name, network in {"actor": policy, "critic": critic, **targets}.items()
                for index, variable in enumerate(network.get_trainable_vars())
            }

    @staticmethod
    def cannot_honour(settings: Mapping[str, Any]) -> dict[str, str]:
        return dict(shared.learners_refusals(settings))

    def get_weights(self) -> Weights:
        weights: Weights = self._session.run(self._variables)
        return weights

    def set_weights(self, weights: Weights) -> None:
        values = {variable.initializer.inputs[1]: weights[name] for name, variable in self._variables.items()}
        self._session.run([variable.initializer for variable in self._variables.values()], values)

    def act(self, observations: Array) -> Array:
        actions: Array = self._ddpg.policy.get_actions(observations)[0]
        return actions

    def update(self, batch: Batch) -> None:
        self._buffer.sample_timesteps = lambda _size: batch
        with entered(self._session):
            self._ddpg._optimize_policy()
