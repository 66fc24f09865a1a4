"""Taps JAX, eager and under `jit`: optax's optimisers and the random numbers."""

import functools
import sys
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ..hooks import wrap
from ..layers import Tensors, stacked, tanh_around, whole
from ..randomness import Stream, serves
from ..recorder import Recorder
from ..sites import Site, Traced, caller, here, owner
from ..storage import Array
from .callbacks import call_back, callbacks_of, is_compiling, on_host

UNSERVED = (
    *("truncated_normal", "multivariate_normal", "gumbel", "beta", "gamma", "dirichlet", "exponential"),
    *("laplace", "cauchy", "logistic", "poisson", "binomial", "rademacher", "t"),
)
_jit = jax.jit
WEIGHTS_SEEN: set[tuple[Any, ...]] = set()  # the name and shape of each that a layer was called with


def _tensors(tree: Any) -> Tensors:
    """A weight with one more axis than its layer saw is that of several networks, stacked."""

    def is_stacked(path: Any, shape: tuple[int, ...]) -> bool:
        name = path_names(path)[-1:]
        return (*name, shape) not in WEIGHTS_SEEN and (*name, shape[1:]) in WEIGHTS_SEEN

    leaves = jax.tree_util.tree_leaves_with_path(tree)
    return Tensors(
        [stacked(whole("")) if is_stacked(path, np.shape(leaf)) else None for path, leaf in leaves]
    )


def path_names(path: Any) -> list[str]:
    return [str(entry.key) for entry in path if isinstance(entry, jax.tree_util.DictKey)]


class _Steps:
    """An optax step is two calls: a transformation's `update`, and then `apply_updates`."""

    def __init__(self) -> None:
        self.depth = 0  # transformations nest
        self.last_result: Any = None
        self.begun: list[tuple[int, list[tuple[int, ...]], int, Site]] = []  # tick, shapes, number, made at


_steps = _Steps()


def _in_one_piece(function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """While the script runs eagerly, an optimiser would compile each of its operations for each shape."""
    if not _Jitted.is_off or is_compiling():
        return function(*args, **kwargs)
    with jax.disable_jit(False):
        return _jit(function)(*args, **kwargs)


def tap_transformations(recorder: Recorder, base: Any) -> None:
    def update(
        made_at: Site,
        original: Callable[..., Any],
        updates: Any,
        state: Any,
        params: Any = None,
        **extra: Any,
    ) -> Any:
        gradients, structure = jax.tree.flatten(updates)
        weights, count, split = jax.tree.leaves(params), len(gradients), _tensors(updates)
        remembered = jax.tree.leaves(state) if recorder.reads_optimisers else []
        remembered = [leaf for leaf in remembered if jnp.issubdtype(getattr(leaf, "dtype", bool), jnp.number)]

        def begin(*arrays: Array) -> list[Array]:
            given, old = arrays[:count], arrays[count : count + len(weights)]
            step, swapped = recorder.begin_step(split.split(given))
            recorder.optimiser_state(step, arrays[count + len(weights) :])
            _steps.begun = [entry for entry in _steps.begun if entry[0] == recorder.tick]
            _steps.begun.append((recorder.tick, [array.shape for array in given], step, made_at))
            old_swapped = recorder.weights_before(step, split.split(old))
            return [*split.joined(given, swapped), *split.joined(old, old_swapped)]

        # A script may chain transformations by hand, which is still one step.
        if not (_steps.depth or recorder.paused or not gradients or gradients[0] is _steps.last_result):
            used = on_host(begin, [*gradients, *weights, *remembered], range(count + len(weights)))
            updates = jax.tree.unflatten(structure, used[:count])
            params = jax.tree.unflatten(jax.tree.structure(params), used[count:])
        _steps.depth += 1
        try:
            result = _in_one_piece(original, updates, state, params, **extra)
        finally:
            _steps.depth -= 1
        _steps.last_result = next(iter(jax.tree.leaves(result[0])), None)
        return result

    def construct(original: Callable[..., Any], cls: type, init: Any, update: Any) -> Any:
        return original(cls, init, functools.wraps(update)(functools.partial(tapped_update, here(), update)))

    tapped_update = update
    wrap(base.GradientTransformation, "__new__", construct)


def tap_optax(recorder: Recorder, optax: Any) -> None:
    def apply_updates(original: Callable[..., Any], params: Any, updates: Any) -> Any:
        if recorder.paused or _steps.depth:
            return original(params, updates)
        (old, structure), site = jax.tree.flatten(params), Traced(here())
        returned = range(len(old) if recorder.swaps else 0)
        _steps.last_result, split = None, _tensors(params)

        def begun(weights: Sequence[Array]) -> Any:
            shapes = [array.shape for array in weights]
            return next((entry for entry in _steps.begun if entry[1] == shapes), None)

        def before(*weights: Array) -> Sequence[Array]:
            entry = begun(weights)
            return split.joined(
                weights, recorder.weights_before(entry[2], split.split(weights)) if entry else ()
            )

        def after(*arrays: Array) -> Sequence[Array]:
            new = arrays[len(old) :]
            if entry := begun(new):
                _steps.begun.remove(entry)
                weights = split.split(arrays[: len(old)]), split.split(new)
                swapped = recorder.end_step(entry[2], *weights, None, site(), entry[3])
                recorder.stop_if_done()
                new = tuple(split.joined(new, swapped))
            return new[: len(returned)]

        if recorder.swaps:
            old = on_host(before, old, returned)
        new = jax.tree.leaves(original(jax.tree.unflatten(structure, old), updates))
        return jax.tree.unflatten(
            structure, on_host(after, [*old, *new], [len(old) + i for i in returned]) or new
        )

    wrap(optax, "apply_updates", apply_updates)


class _Jitted:
    """Waits for its result, so that the script is still at the calling line when the taps fire.

    Inside another `jit` a script's own function is traced anew, so that each calling line is told apart.
    """

    is_off = False

    def __init__(self, function: Callable[..., Any], compiled: Any, is_own: bool) -> None:
        functools.update_wrapper(self, function, updated=())
        self._function, self._compiled, self._is_own = function, compiled, is_own

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        leaves = jax.tree.leaves((args, kwargs))
        is_traced = any(isinstance(leaf, jax.core.Tracer) for leaf in leaves)
        if _Jitted.is_off or (is_traced and self._is_own and is_compiling()):
            args, kwargs = jax.tree.map(
                lambda leaf: jnp.asarray(leaf) if type(leaf) is np.ndarray else leaf, (args, kwargs)
            )
            return self._function(*args, **kwargs)
        result = self._compiled(*args, **kwargs)
        if not is_traced:
            jax.effects_barrier()
        return result

    def __get__(self, instance: Any, cls: Any = None) -> Any:
        return self if instance is None else functools.partial(self, instance)

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "_compiled"), name)


def _run_eagerly(eagerly: bool) -> None:
    _Jitted.is_off = eagerly
    jax.config.update("jax_disable_jit", eagerly)


def tap_jax(recorder: Recorder, _: Any) -> None:
    recorder.run_eagerly.append(_run_eagerly)
    jax.config.update("jax_cpu_enable_async_dispatch", False)
    # In a short run, compiling would take longer than all else. A whole run must start from the very same
    # weights, so it optimises only what is compiled after the initialisers.
    jax.config.update("jax_disable_most_optimizations", True)
    if recorder.job["stream"]:
        recorder.before_first_step.append(lambda: jax.config.update("jax_disable_most_optimizations", False))
    recorder.wait_for_callbacks = jax.effects_barrier
    if jax.__version_info__ < (0, 8, 2):  # whose `custom_vmap` may forget that it holds a callback
        primitive = sys.modules["jax._src.custom_batching"].custom_vmap_p
        primitive.def_effectful_abstract_eval(lambda *_, call, **__: (call.out_avals, call.effects))
    wrap(sys.modules.get("jax._src.callback"), "io_callback_impl", call_back, needed=False)  # for speed

    def jit(original: Callable[..., Any], fun: Any = None, **options: Any) -> Any:
        if fun is None:
            return functools.partial(jax.jit, **options)
        compiled = original(fun, **options)
        library = owner(caller())
        return _Jitted(fun, compiled, library == "user") if library in ("user", "flax", "keras") else compiled

    wrap(jax, "jit", jit)
    batching = sys.modules["jax._src.interpreters.batching"]
    table = "axis_primitive_batchers" if jax.__version_info__ < (0, 4, 36) else "fancy_primitive_batchers"
    rules = getattr(batching, table)
    if jax.lax.cond_p in rules:
        rules[jax.lax.cond_p] = functools.partial(_batched_cond, rules[jax.lax.cond_p])
    _serve_random_numbers(recorder)
    if recorder.squashed_size:
        _tap_squashing(recorder)


def _batched_cond(rule: Callable[..., Any], /, *args: Any, branches: Any, **params: Any) -> Any:
    """JAX refuses callbacks here, since every branch runs for every row. The taps do not mind that."""
    hidden = tuple(branch.replace(jaxpr=branch.jaxpr.replace(effects=set())) for branch in branches)
    return rule(*args, branches=hidden, **params)


def _tap_squashing(recorder: Recorder) -> None:
    def rounded(kind: str, values: Any, input: Any) -> Any:
        site = Traced(here())
        return on_host(
            lambda *own: [recorder.last_digits(kind, own[0], own[1], site())], [values, input], [0], [0, 1]
        )[0]

    def tanh(original: Callable[..., Any], input: Any) -> Any:
        if not recorder.is_squashed(jnp.shape(input)):
            return original(input)
        return tanh_around(rounded("tanh", original(input), input), input - jax.lax.stop_gradient(input))

    def log(original: Callable[..., Any], input: Any) -> Any:
        if recorder.is_squashed(jnp.shape(input)) and owner(caller()) == "user":
            input = rounded("log", input, input) + (input - jax.lax.stop_gradient(input))
        return original(input)

    wrap(jnp, "tanh", tanh)
    wrap(jax.nn, "tanh", tanh)
    wrap(jnp, "log", log)


def _serve_random_numbers(recorder: Recorder) -> None:
    def serve(name: str, original: Callable[..., Any], /, key: Any, *args: Any, **kwargs: Any) -> Any:
        real = original(key, *args, **kwargs)
        if not serves(recorder):
            return real
        site = Traced(here())

        def drawn(function: Callable[..., Any], like: Any, *parameters: Any, per_row: bool = True) -> Any:
            def draw(like: Array, key: Array, *parameters: Array) -> list[Any]:
                return [
                    function(
                        Stream(recorder, f"key {key.tobytes().hex()[:32]}", site()), like.shape, *parameters
                    )
                ]

            values = [like, jax.random.key_data(key), *parameters]
            return on_host(draw, values, [0], range(len(values)) if per_row else ())[0]

        if name in SERVED:
            return SERVED[name](drawn, real, *args, **kwargs)
        return callbacks_of(recorder).unserved(f"jax.random.{name}", real)

    for name in (*SERVED, *UNSERVED):
        wrap(jax.random, name, functools.partial(serve, name), needed=name in SERVED)


def _standard_uniform(drawn: Any, like: Any) -> Any:
    return drawn(lambda stream, shape: stream.uniform(size=shape), like)


def _uniform(
    drawn: Any, real: Any, shape: Any = (), dtype: Any = None, minval: Any = 0.0, maxval: Any = 1.0, **_: Any
) -> Any:
    return (minval + (jnp.asarray(maxval) - minval) * _standard_uniform(drawn, real)).astype(real.dtype)


def _randint(drawn: Any, real: Any, shape: Any, minval: Any, maxval: Any, *_: Any, **__: Any) -> Any:
    bounds = [jnp.broadcast_to(bound, real.shape) for bound in (minval, maxval)]
    return drawn(lambda stream, shape, low, high: stream.integers(low, high, shape), real, *bounds)


def _choice(
    drawn: Any,
    real: Any,
    a: Any,
    shape: Any = (),
    replace: bool = True,
    p: Any = None,
    axis: int = 0,
    **_: Any,
) -> Any:
    count = a if np.ndim(a) == 0 else np.shape(a)[axis]
    indices = drawn(
        lambda stream, shape, *p: stream.indices(int(count), shape, replace, *p),
        jnp.zeros(shape, jnp.int32),
        *([] if p is None else [p]),
        per_row=False,
    )
    return indices if np.ndim(a) == 0 else jnp.take(jnp.asarray(a), indices, axis)


def _permutation(drawn: Any, real: Any, x: Any, axis: int = 0, *_: Any, **__: Any) -> Any:
    order = drawn(
        lambda stream, shape: stream.order(shape[0]), jnp.zeros(real.shape[axis], jnp.int32), per_row=False
    )
    return order if np.ndim(x) == 0 else jnp.take(jnp.asarray(x), order, axis)


def _categorical(drawn: Any, real: Any, logits: Any, axis: int = -1, *_: Any, **__: Any) -> Any:
    edges = jnp.cumsum(jnp.moveaxis(jax.nn.softmax(logits, axis), axis, -1), -1)[..., :-1]
    return (_standard_uniform(drawn, real.astype(float))[..., None] >= edges).sum(-1).astype(real.dtype)


# Each takes a function that draws from the stream, the real result, and the call's arguments after the key.
SERVED: dict[str, Callable[..., Any]] = {
    "normal": lambda drawn, real, *_, **__: drawn(lambda stream, shape: stream.normal(size=shape), real),
    "bernoulli": lambda drawn, real, p=0.5, *_, **__: _standard_uniform(drawn, real.astype(float)) < p,
    "uniform": _uniform,
    "randint": _randint,
    "choice": _choice,
    "permutation": _permutation,
    "categorical": _categorical,
}
