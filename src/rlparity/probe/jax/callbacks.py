"""Calls into the probe from JAX, eagerly or under any of its transformations."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental import io_callback

from ..callbacks import Callbacks
from ..sites import Site, Traced, here
from ..storage import Array


def is_compiling() -> bool:
    return isinstance(jax.lax.neg(np.int32(0)), jax.core.Tracer)


class _Callback(functools.partial):  # type: ignore[type-arg]
    """One of the probe's."""


def call_back(original: Callable[..., Any], *arrays: Any, **options: Any) -> Any:
    """JAX would first wrap each array, which takes longer than all that the probe does with it."""
    callback = options.get("callback")
    is_ours = isinstance(getattr(callback, "callback_func", None), _Callback)
    return callback(*arrays) if callback and is_ours else original(*arrays, **options)


@jax.custom_jvp
def _replaced(own: Any, new: Any) -> Any:
    return new


_replaced.defjvp(lambda values, tangents: (_replaced(*values), tangents[0]))


def on_host(
    function: Callable[..., Sequence[Any]],
    values: Sequence[Any],
    returned: Sequence[int],
    per_row: Sequence[int] = (),
) -> list[Any]:
    def typed(*arrays: Any) -> list[Array]:
        own = [np.asarray(array) for array in arrays]
        narrow = [jnp.issubdtype(array.dtype, jnp.floating) and array.itemsize < 4 for array in own]
        results = function(
            *(array.astype(np.float32) if cast else array for array, cast in zip(own, narrow, strict=True))
        )
        return [
            np.asarray(new, own[i].dtype).reshape(own[i].shape)
            for new, i in zip(results, returned, strict=True)
        ]

    @jax.custom_batching.custom_vmap
    def call(*values: Any) -> list[Any]:
        shapes = [jax.ShapeDtypeStruct(values[i].shape, values[i].dtype) for i in returned]
        return list(io_callback(_Callback(typed), shapes, *values, ordered=True))

    @call.def_vmap
    def call_once(rows: int, batched: Sequence[bool], *values: Any) -> tuple[list[Any], list[bool]]:
        if any(flag and i not in per_row for i, flag in enumerate(batched)):
            results = [
                call(*(value[row] if flag else value for value, flag in zip(values, batched, strict=True)))
                for row in range(rows)
            ]
            return [jnp.stack(parts) for parts in zip(*results, strict=True)], [True] * len(returned)
        spread = [
            jnp.broadcast_to(value, (rows, *value.shape)) if i in per_row and not batched[i] else value
            for i, value in enumerate(values)
        ]
        return call(*spread), [i in per_row for i in returned]

    values = [jax.lax.stop_gradient(jnp.asarray(value)) for value in values]
    if is_compiling() or any(isinstance(value, jax.core.Tracer) for value in values):
        return list(call(*values))
    jax.effects_barrier()
    return [jnp.asarray(result) for result in typed(*values)]


class JaxCallbacks(Callbacks):
    on_host, replaced = staticmethod(on_host), staticmethod(_replaced)

    def site(self) -> Callable[[], Site]:
        return Traced(here())

    def with_gradient(self, index: Any, output: Any, backward: Callable[[Any, Any], Any]) -> Any:
        watched = jax.custom_vjp(lambda index, output: output)
        watched.defvjp(lambda index, output: (output, index), lambda *given: (None, backward(*given)))
        return watched(index, output)

    def cast(self, value: Any, like: Any) -> Any:
        return jnp.asarray(value, like.dtype)

    def device(self, tensor: Any) -> str:
        return jax.default_backend()

    def keeps_its_variables(self) -> bool:
        """A script may carry the values itself, and never assign them to Keras's variables."""
        return False


callbacks_of = functools.cache(JaxCallbacks)
