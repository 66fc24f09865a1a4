"""The `structure` job: a learner's networks as they are built, before any update."""

import dataclasses
from collections.abc import Iterator
from typing import Any

import numpy as np

from rlparity.ddpg.contract import Spec
from rlparity.ddpg.conventions import Output
from rlparity.ddpg.gradients import squash
from rlparity.ddpg.guard import GuardedLearner, make_specs
from rlparity.ddpg.layout import find_action_layer, first_misfit
from rlparity.envs.task import GoalTask
from rlparity.harness.initialisers import inspect_initial_weights, seeded_specs
from rlparity.harness.layout import shared_weights
from rlparity.harness.networks import Weights, forward, network_of
from rlparity.records import Array, Departure, Job, Record

SAME_ACTION = 1e-4


def record_structure(job: Job, learner_class: type[Any]) -> Record:
    return inspect_structure(learner_class, *make_specs(job, GoalTask(job.config.env_id)))


def inspect_structure(learner_class: type[Any], spec: Spec, reference: Spec) -> Record:
    learners = [GuardedLearner(learner_class, own) for own in seeded_specs(spec)]
    initial = inspect_initial_weights(learners)
    action_layer = find_action_layer(initial.shapes, reference)
    departures = [*initial.departures, *_targets(learners[0].get_weights())]
    if action_layer:
        explanation = f"actions enter the critic at layer {action_layer}, not beside the observations"
        departures.insert(0, Departure("critic-action-layer", explanation, "critic/0/kernel"))
    if (output := find_output(learners[0])) != "tanh":
        how = "clipped, not squashed by tanh" if output == "clipped" else "not squashed: it has no bound"
        departures.append(Departure("output-activation", f"the actor's output is {how}", "act"))
    misfit = first_misfit(initial.shapes, reference, action_layer or 0)
    return dataclasses.replace(initial, misfit=misfit, departures=tuple(departures))


def find_output(learner: GuardedLearner) -> Output:
    """Anything that is neither unbounded nor a clip counts as tanh here, and is left to `rollout`."""
    spec, shapes = learner.spec, learner.shapes()
    weights = shared_weights(shapes, seed=0, jitter=0.1, dtype=spec.dtype)
    observations = np.random.default_rng(0).standard_normal((64, spec.obs_dim))

    def act(factor: float) -> Array:
        learner.load_weights({name: factor * tensor for name, tensor in weights.items()})
        return learner.act(observations)

    if np.abs(act(32)).max() > 2 * max(np.abs(act(8)).max(), 1):
        return "linear"
    if find_action_layer(shapes, spec) is not None:
        linear = forward(weights, "actor", observations)[-1]
        clipped, smooth = (squash(linear, output)[0] for output in ("clipped", "tanh"))
        if np.abs(act(1) - clipped).max() < SAME_ACTION < np.abs(smooth - clipped).max() / 2:
            return "clipped"
    return "tanh"


def _targets(weights: Weights) -> Iterator[Departure]:
    unlike = [
        name
        for name, tensor in weights.items()
        if not np.array_equal(tensor, weights.get(name.removeprefix("target_"), tensor))
    ]
    if unlike:
        networks = " and ".join(dict.fromkeys(map(network_of, unlike)))
        yield Departure("target-init", f"the weights of {networks} do not start as copies", unlike[0])
