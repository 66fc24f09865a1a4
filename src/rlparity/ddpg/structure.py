"""The `structure` job: a learner's networks as they are built, before any update."""

import dataclasses
import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import scipy

from rlparity.ddpg.contract import Spec, Weights, network_of
from rlparity.ddpg.conventions import Output
from rlparity.ddpg.gradients import squash
from rlparity.ddpg.guard import GuardedLearner, make_specs
from rlparity.ddpg.layout import find_action_layer, first_misfit, shared_weights
from rlparity.ddpg.oracle import forward
from rlparity.envs.task import GoalTask
from rlparity.records import Array, Departure, Job, Record, Shapes

SEEDS = 3
INITIALISER_LEVEL = 1e-4  # the chance that a correct learner fails, over all of its tensors
GLOROT_SPREAD = 1 / np.sqrt(3)  # the standard deviation of a uniform draw, in units of its limit
SAME_ACTION = 1e-4


def record_structure(job: Job, learner_class: type[Any]) -> Record:
    return inspect_structure(learner_class, *make_specs(job, GoalTask(job.config.env_id)))


def inspect_structure(learner_class: type[Any], spec: Spec, reference: Spec) -> Record:
    seeds = range(SEEDS * spec.seed, SEEDS * (spec.seed + 1))
    learners = [GuardedLearner(learner_class, dataclasses.replace(spec, seed=seed)) for seed in seeds]
    shapes, by_seed = learners[0].shapes(), [learner.get_weights() for learner in learners]
    # Seeds that repeat each other are one sample, or a test would count the same draw three times.
    samples = {
        name: np.unique([weights[name].ravel() for weights in by_seed], axis=0).ravel()
        for name in shapes
        if not name.startswith("target_")
    }
    action_layer = find_action_layer(shapes, reference)
    departures = [*_initialiser(shapes, samples), *_repeats(by_seed), *_targets(by_seed[0])]
    if action_layer:
        explanation = f"actions enter the critic at layer {action_layer}, not beside the observations"
        departures.insert(0, Departure("critic-action-layer", explanation, "critic/0/kernel"))
    if (output := find_output(learners[0])) != "tanh":
        how = "clipped, not squashed by tanh" if output == "clipped" else "not squashed: it has no bound"
        departures.append(Departure("output-activation", f"the actor's output is {how}", "act"))
    return Record(
        shapes=shapes,
        misfit=first_misfit(shapes, reference, action_layer or 0),
        departures=tuple(departures),
        tensors=samples,
    )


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


def _initialiser(shapes: Shapes, samples: Weights) -> Iterator[Departure]:
    problems = {}
    for name, sample in samples.items():
        if name.endswith("/bias") and sample.any():
            problems[name] = f"{name} starts at up to ±{np.abs(sample).max():.3g}, not at zero"
        elif name.endswith("/kernel") and len(shapes[name]) == 2:
            limit = np.sqrt(6 / sum(shapes[name]))
            if _chance_of_uniform(sample / limit) < INITIALISER_LEVEL / len(samples):
                problems[name] = (
                    f"{name} starts within ±{np.abs(sample).max():.3g} with standard deviation "
                    f"{sample.std():.3g}, where Glorot-uniform has "
                    f"±{limit:.3g} and {GLOROT_SPREAD * limit:.3g}"
                )
    if problems:
        # The first kernel and the first bias: the other layers nearly always follow suit.
        shown = {name.rpartition("/")[2]: problems[name] for name in reversed(problems)}
        more = f"; {len(problems)} tensors differ in all" if len(problems) > len(shown) else ""
        text = "; ".join(problem for problem in problems.values() if problem in shown.values())
        yield Departure("initialiser", text + more, next(iter(problems)))


def _chance_of_uniform(values: Array) -> float:
    """Two tests, each worth half a tensor's share of the level: the shape, and how near ±1 the values get."""
    largest = float(np.abs(values).max())
    if largest > 1 + 1e-6:
        return 0.0
    return min(float(scipy.stats.kstest((values + 1) / 2, "uniform").pvalue), float(largest ** len(values)))


def _repeats(by_seed: Sequence[Weights]) -> Iterator[Departure]:
    first, second = by_seed[:2]
    # A handful of values may be a constant of the design, such as a gain.
    drawn = [
        name
        for name in first
        if not name.startswith("target_") and first[name].ndim > 1 and first[name].std()
    ]
    twins = [
        pair for pair in itertools.combinations(drawn, 2) if np.array_equal(first[pair[0]], first[pair[1]])
    ]
    unseeded = [name for name in drawn if np.array_equal(first[name], second[name])]
    problems = [
        *(f"{one} and {other} start identical" for one, other in twins[:1]),
        *(f"{name} starts the same for different seeds" for name in unseeded[:1]),
    ]
    if problems:
        yield Departure(
            "repeated-initial-weights", "; ".join(problems), twins[0][0] if twins else unseeded[0]
        )


def _targets(weights: Weights) -> Iterator[Departure]:
    unlike = [
        name
        for name, tensor in weights.items()
        if not np.array_equal(tensor, weights.get(name.removeprefix("target_"), tensor))
    ]
    if unlike:
        networks = " and ".join(dict.fromkeys(map(network_of, unlike)))
        yield Departure("target-init", f"the weights of {networks} do not start as copies", unlike[0])
