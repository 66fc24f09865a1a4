"""`rlparity doctor`: does a learner keep the contract? Whether it is right is for the rungs."""

import dataclasses
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from rlparity.algorithms.guard import offered_dtypes
from rlparity.algorithms.networks import Weights, shared_weights
from rlparity.algorithms.probes import JITTER
from rlparity.algorithms.skeleton import AnyAlgorithm
from rlparity.backends import require_backend
from rlparity.core.config import Config
from rlparity.core.errors import RlparityError
from rlparity.core.records import Clause, Contract, Job, Stopped, as_kind
from rlparity.execution.pool import Pool

NEEDED_BY_THE_REST = ("__init__", "get_weights", "set_weights")


def examine(backend: str, config: Config, python: str | None, pool: Pool) -> Sequence[Clause]:
    require_backend(backend, python)
    job = Job("doctor", backend, config, config, seed=0, python=python)
    return as_kind(Contract, pool.run([job], label=None)[job]).clauses


def record(algorithm: AnyAlgorithm) -> Contract:
    return Contract(tuple(_Doctor(algorithm).clauses()))


class _Doctor:
    def __init__(self, algorithm: AnyAlgorithm) -> None:
        self._algorithm, self._learner_class, self._spec = algorithm, algorithm.learner_class, algorithm.spec

    def clauses(self) -> Iterator[Clause]:
        yield (first := _try("the class", self._check_class))
        for dtype in offered_dtypes(self._learner_class) if first.status == "kept" else ():
            self._spec, self._rng = dataclasses.replace(self._spec, dtype=dtype), np.random.default_rng(0)
            yield from self._in_one_dtype()

    def _check_class(self) -> str:
        require_methods(self._learner_class, self._algorithm.guard.methods)
        return f"it has every method, and offers {' and '.join(offered_dtypes(self._learner_class))}"

    def _in_one_dtype(self) -> Iterator[Clause]:
        for subject, check in self._checks():
            yield (clause := _try(f"{subject} in {self._spec.dtype}", check))
            if clause.status != "kept" and subject in NEEDED_BY_THE_REST:
                return

    def _checks(self) -> Iterator[tuple[str, Callable[[], str]]]:
        yield "__init__", self._build
        yield "get_weights", self._names
        yield "spec.seed", self._seed
        yield "set_weights", self._load
        yield "act", self._act
        yield from self._algorithm.method_checks(self._learner, self._rng).items()
        yield "update", self._update

    def _build(self) -> str:
        self._learner = self._algorithm.guard(self._learner_class, self._spec)
        return f"built for {self._spec.obs_dim} inputs and {self._spec.action_dim} actions"

    def _names(self) -> str:
        self._shapes = self._learner.shapes()
        return (
            self._algorithm.describe_mismatch(self._shapes) or f"the reference's {len(self._shapes)} tensors"
        )

    def _seed(self) -> str:
        if not _same(
            self._learner.get_weights(), self._algorithm.guard(self._learner_class, self._spec).get_weights()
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
            self._learner.update(self._algorithm.synthetic_batch(self._learner, size, self._rng))
        if _same(before, self._learner.get_weights()):
            raise RlparityError("no weight changed; update should step the networks that get_weights returns")
        return "takes batches of any size, and changes the weights"


def _same(one: Weights, other: Weights) -> bool:
    return all(np.array_equal(tensor, other.get(name, ())) for name, tensor in one.items())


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
