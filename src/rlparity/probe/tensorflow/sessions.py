"""Runs the taps of a graph in the order in which they were built, whatever a `Session` fetches.

Each tap waits for a link, which waits for the tap and the link before it. A run needs only some taps, and
so it is fed the results of the others. That cuts them out, and leaves the chain whole.
"""

import functools
import weakref
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.python.client import session as client

from ..hooks import wrap
from ..recorder import Recorder

DONE = np.zeros((), np.int32)


def is_for_a_session() -> bool:
    return not tf.executing_eagerly() and not tf.compat.v1.get_default_graph().building_function


@dataclass
class _Chain:
    taps: dict[Any, int] = field(default_factory=dict)  # operations, with their places in it
    results: list[Any] = field(default_factory=list)
    links: list[Any] = field(default_factory=list)
    cuts: dict[object, list[Any]] = field(default_factory=dict)  # for each kind of run

    def needed(self, fetched: Iterable[Any], fed: set[Any]) -> set[Any]:
        """Returns the operations that a run would need without the chain."""
        links, needed = {link.op for link in self.links}, set()
        waiting = [
            getattr(one, "op", one)
            for one in fetched
            if isinstance(one, tf.Operation) or one.ref() not in fed
        ]
        while waiting:
            if (operation := waiting.pop()) not in needed and operation not in links:
                needed.add(operation)
                waiting += [tensor.op for tensor in operation.inputs if tensor.ref() not in fed]
                waiting += operation.control_inputs
        return needed

    def cut(self, fetched: Sequence[Any], fed: set[Any]) -> list[Any]:
        """Returns the tensors that a run must also be fed."""
        key = tuple(map(id, fetched)), frozenset(fed)
        if key not in self.cuts:
            places = {
                self.taps[operation] for operation in self.needed(fetched, fed) if operation in self.taps
            }
            first, last = min(places, default=0), max(places, default=0)
            skipped = [self.results[place] for place in range(first, last) if place not in places]
            self.cuts[key] = [*self.links[:first][-1:], *skipped]
        return self.cuts[key]


class Sessions:
    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self._chains: dict[Any, _Chain] = weakref.WeakKeyDictionary()  # type: ignore[assignment]

    def install(self) -> None:
        wrap(tf.Graph, "__init__", _with_a_seed)
        wrap(client.BaseSession, "__init__", _on_one_thread)
        wrap(client.BaseSession, "_do_run", self._run)
        wrap(client.BaseSession, "make_callable", _through_run)
        wrap(client.BaseSession, "_make_callable_from_options", _from_options_through_run)

    def call_back(
        self, function: Callable[..., Any], inputs: Sequence[Any], dtypes: Sequence[Any]
    ) -> list[Any]:
        graph = inputs[0].graph
        chain = self._chains.setdefault(graph, _Chain())
        if expressions := self._recorder.expressions:
            function = expressions.tap_built(function)
        is_chained = graph._get_control_flow_context() is None  # and not in a branch or a loop
        link = chain.links[-1] if is_chained and chain.links else tf.constant(DONE)
        done, *results = tf.numpy_function(
            lambda _, *arrays: [DONE, *function(*arrays)], [link, *inputs], [tf.int32, *dtypes]
        )
        if is_chained:
            chain.taps[done.op] = len(chain.links)
            # The script's own dependencies must not reach other runs through the chain.
            with graph.control_dependencies(None):
                chain.results.append(tf.identity(done))
                chain.links.append(tf.maximum(chain.results[-1], chain.links[-1] if chain.links else DONE))
        return list(results)

    def _run(
        self,
        original: Callable[..., Any],
        session: Any,
        handle: Any,
        targets: Any,
        fetches: Any,
        feeds: Any,
        *rest: Any,
    ) -> Any:
        chain, expressions = self._chains.setdefault(session.graph, _Chain()), self._recorder.expressions
        cut = {tensor.ref(): DONE for tensor in chain.cut([*targets, *fetches], set(feeds))}
        if not (expressions and expressions.is_at_a_moment()):
            return original(session, handle, targets, fetches, feeds | cut, *rest)
        is_free = _free_in(chain.needed([*targets, *fetches], set(feeds)), set(feeds))
        extra = [one for one in expressions.symbols() if one.graph is session.graph and is_free(one)]
        extra = [one for one in extra if session.graph.is_fetchable(one) and one.ref() not in feeds]
        results = original(session, handle, targets, [*fetches, *extra], feeds | cut, *rest)
        fed = {id(reference.deref()): value for reference, value in feeds.items()}
        expressions.ran(fed, dict(zip(map(id, extra), results[len(fetches) :], strict=True)))
        return results[: len(fetches)]


def _free_in(needed: set[Any], fed: set[Any]) -> Callable[[Any], bool]:
    """Returns whether a run can also give a tensor, as the loss, without any effect or any other input."""

    @functools.cache
    def is_free(operation: Any) -> bool:
        if operation in needed:
            return True
        is_pure = not (operation._is_stateful or operation.control_inputs or "Placeholder" in operation.type)
        return is_pure and all(tensor.ref() in fed or is_free(tensor.op) for tensor in operation.inputs)

    return lambda tensor: (tensor.dtype.is_floating or tensor.op in needed) and is_free(tensor.op)


def _with_a_seed(original: Callable[..., None], graph: Any, /) -> None:
    original(graph)
    graph.seed = 0  # so that a script without one repeats itself


def _on_one_thread(
    original: Callable[..., None], session: Any, /, target: str = "", graph: Any = None, config: Any = None
) -> None:
    own = tf.compat.v1.ConfigProto()
    own.MergeFrom(config or own.__class__())
    own.intra_op_parallelism_threads, own.inter_op_parallelism_threads = 1, -1  # which is the caller's
    original(session, target, graph, own)


def _through_run(
    _: Any, session: Any, /, fetches: Any, feed_list: Any = None, accept_options: bool = False
) -> Callable[..., Any]:
    return lambda *values, **options: session.run(
        fetches, dict(zip(feed_list or (), values, strict=False)), **options
    )


def _from_options_through_run(_: Any, session: Any, /, options: Any) -> Callable[..., Any]:
    """Keras runs its graphs in this way."""
    find = session.graph.as_graph_element
    fetches, targets, feeds = ([*map(find, names)] for names in (options.fetch, options.target, options.feed))

    def run(*values: Any, **_: Any) -> Any:
        connected = {one.to_tensor: session.run(one.from_tensor) for one in options.tensor_connection}
        return session.run([fetches, targets], dict(zip(feeds, values, strict=True)) | connected)[0]

    return run
