"""The `doctor` job: does a learner keep the contract? Whether it is right is for the rungs."""

import dataclasses
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, Generic, TypeVar

import numpy as np

from rlparity.errors import RlparityError
from rlparity.harness.guard import Guard, S, offered_dtypes
from rlparity.harness.layout import shared_weights
from rlparity.harness.networks import Weights
from rlparity.harness.probes import JITTER
from rlparity.records import Array, Clause, Record, Stopped

G = TypeVar("G", bound=Guard[Any])


def require_methods(learner_class: type[Any], methods: Sequence[str]) -> None:
    if missing := [method for method in methods if not callable(getattr(learner_class, method, None))]:
        raise RlparityError(f"add {' and '.join(missing)}: a learner needs {', '.join(methods)}")


def _try(subject: str, check: Callable[[], str]) -> Clause:
    try:
        return Clause(subject, "kept", check())
    except RlparityError as error:
        return Clause(subject, "broken", str(error))
    except Stopped as stopped:
        return Clause(subject, "non-finite", stopped.stop.message)


class Visit(Generic[S, G]):
    guard: type[G]

    def __init__(self, learner_class: type[Any], spec: S) -> None:
        self._learner_class, self._spec = learner_class, spec

    def record(self) -> Record:
        clauses = [_try("the class", self._check_class)]
        for dtype in offered_dtypes(self._learner_class) if clauses[0].status == "kept" else ():
            self._spec, self._rng = dataclasses.replace(self._spec, dtype=dtype), np.random.default_rng(0)
            clauses += self._clauses()
        return Record(clauses=tuple(clauses))

    def describe_misfit(self) -> str | None:
        raise NotImplementedError

    def update_with(self, rows: Array) -> None:
        raise NotImplementedError

    def own_checks(self) -> Mapping[str, Callable[[], str]]:
        """Of the methods that only this algorithm has."""
        return {}

    def _check_class(self) -> str:
        require_methods(self._learner_class, self.guard.methods)
        return f"it has every method, and offers {' and '.join(offered_dtypes(self._learner_class))}"

    def _clauses(self) -> Iterator[Clause]:
        for needed, subject, check in (
            (True, "__init__", self._build),
            (True, "get_weights", self._names),
            (False, "spec.seed", self._seed),
            (True, "set_weights", self._load),
            (False, "act", self._act),
            *((False, *own) for own in self.own_checks().items()),
            (False, "update", self._update),
        ):
            yield (clause := _try(f"{subject} in {self._spec.dtype}", check))
            if needed and clause.status != "kept":
                return

    def _build(self) -> str:
        self._learner = self.guard(self._learner_class, self._spec)
        return f"built for {self._spec.obs_dim} inputs and {self._spec.action_dim} actions"

    def _names(self) -> str:
        self._shapes = self._learner.shapes()
        return self.describe_misfit() or f"the reference's {len(self._shapes)} tensors"

    def _seed(self) -> str:
        if not _same(self._learner.get_weights(), self.guard(self._learner_class, self._spec).get_weights()):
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
            raise RlparityError(
                "one input gave two actions; leave exploration noise, dropout and changes of state out of act"
            )
        self._load(seed=1)
        if np.array_equal(actions, self._learner.act(observations)):
            raise RlparityError("other weights gave the same actions; act should use what set_weights sets")
        return "takes one row or several, repeats itself, and follows set_weights"

    def _update(self) -> str:
        before = self._learner.get_weights()
        for size in (32, 7):
            self.update_with(np.arange(size))
        if _same(before, self._learner.get_weights()):
            raise RlparityError("no weight changed; update should step the networks that get_weights returns")
        return "takes batches of any size, and changes the weights"


def _same(one: Weights, other: Weights) -> bool:
    return all(np.array_equal(tensor, other.get(name, ())) for name, tensor in one.items())
