"""The `doctor` job: does a learner keep the contract? Whether it is right is for the rungs."""

import dataclasses
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from rlparity.ddpg.contract import METHODS, Spec, Weights
from rlparity.ddpg.guard import GuardedLearner, make_specs, offered_dtypes
from rlparity.ddpg.layout import find_action_layer, first_misfit, shared_weights
from rlparity.ddpg.probes import JITTER, random_batch
from rlparity.envs.task import GoalTask
from rlparity.errors import RlparityError
from rlparity.records import Clause, Job, Record, Stopped


def record_doctor(job: Job, learner_class: type[Any]) -> Record:
    spec, _ = make_specs(job, GoalTask(job.config.env_id))
    clauses = [_try("the class", lambda: _check_class(learner_class))]
    for dtype in offered_dtypes(learner_class) if clauses[0].status == "kept" else ():
        clauses += _Visit(learner_class, dataclasses.replace(spec, dtype=dtype)).clauses()
    return Record(clauses=tuple(clauses))


def _try(subject: str, check: Callable[[], str]) -> Clause:
    try:
        return Clause(subject, "kept", check())
    except RlparityError as error:
        return Clause(subject, "broken", str(error))
    except Stopped as stopped:
        return Clause(subject, "non-finite", stopped.stop.message)


def _check_class(learner_class: type[Any]) -> str:
    if missing := [method for method in METHODS if not callable(getattr(learner_class, method, None))]:
        raise RlparityError(f"add {' and '.join(missing)}: a learner needs {', '.join(METHODS)}")
    return f"it has the four methods, and offers {' and '.join(offered_dtypes(learner_class))}"


class _Visit:
    def __init__(self, learner_class: type[Any], spec: Spec) -> None:
        self._learner_class, self._spec = learner_class, spec
        self._rng = np.random.default_rng(0)

    def clauses(self) -> Iterator[Clause]:
        for needed, subject, check in (
            (True, "__init__", self._build),
            (True, "get_weights", self._names),
            (False, "spec.seed", self._seed),
            (True, "set_weights", self._load),
            (False, "act", self._act),
            (False, "update", self._update),
        ):
            yield (clause := _try(f"{subject} in {self._spec.dtype}", check))
            if needed and clause.status != "kept":
                return

    def _build(self) -> str:
        self._learner = GuardedLearner(self._learner_class, self._spec)
        return f"built for {self._spec.obs_dim} inputs and {self._spec.action_dim} actions"

    def _names(self) -> str:
        self._shapes = self._learner.shapes()
        misfit = first_misfit(self._shapes, self._spec)
        if misfit is None:
            return f"the reference's {len(self._shapes)} tensors"
        if find_action_layer(self._shapes, self._spec) is None:
            return f"other networks than the reference's ({misfit}); the other side must have the same"
        return f"plain networks, but not the reference's ({misfit})"

    def _seed(self) -> str:
        if not _same(
            self._learner.get_weights(), GuardedLearner(self._learner_class, self._spec).get_weights()
        ):
            raise RlparityError("one seed gave two sets of initial weights; draw them from spec.seed")
        return "one seed gives the same initial weights twice"

    def _load(self, seed: int = 0) -> str:
        self._learner.load_weights(shared_weights(self._shapes, seed, JITTER, self._spec.dtype))
        return "get_weights returns what was set"

    def _act(self) -> str:
        observations = self._rng.standard_normal((5, self._spec.obs_dim))
        self._learner.act(observations[:1])
        actions = self._learner.act(observations)
        if not np.allclose(actions, self._learner.act(observations)):
            raise RlparityError("one input gave two actions; leave exploration noise and dropout out of act")
        self._load(seed=1)
        if np.array_equal(actions, self._learner.act(observations)):
            raise RlparityError("other weights gave the same actions; act should use what set_weights sets")
        return "takes one row or several, repeats itself, and follows set_weights"

    def _update(self) -> str:
        before = self._learner.get_weights()
        for size in (32, 7):
            self._learner.update(random_batch(self._spec, size, 1.0, self._rng))
        if _same(before, self._learner.get_weights()):
            raise RlparityError("no weight changed; update should step the networks that get_weights returns")
        return "takes batches of any size, and changes the weights"


def _same(one: Weights, other: Weights) -> bool:
    return all(np.array_equal(tensor, other.get(name, ())) for name, tensor in one.items())
