"""Reports layers and optimisers to the recorder from inside a framework, which may run them much later."""

import contextlib
import inspect
import zlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from .arrays import numbers
from .layers import Layer, Layout, Tensors
from .randomness import Stream, serves
from .recorder import Recorder
from .sites import Site
from .storage import Array

Weights = Sequence[tuple[Any, Layout]]  # a layer's tensors, from its kernel on
NO_CALL = np.int32(-1)


def named(layouts: Sequence[Layout], arrays: Sequence[Array]) -> dict[str, Array]:
    return {
        name: view
        for layout, array in zip(layouts, arrays, strict=True)
        for name, view in layout(array).items()
    }


class Callbacks(ABC):
    """Each framework says how it calls back into Python, and how it puts one value in another's place."""

    def __init__(self, recorder: Recorder) -> None:
        self.recorder = recorder
        self.layouts: dict[object, Layout] = {}  # of the variables that layers were called with

    @abstractmethod
    def site(self) -> Callable[[], Site]:
        """Returns what gives the site of the operation that is being built, when that runs."""

    @abstractmethod
    def on_host(
        self,
        function: Callable[..., Sequence[Any]],
        values: Sequence[Any],
        returned: Sequence[int],
        per_row: Sequence[int] = (),
    ) -> list[Any]:
        """Calls `function` when the program runs, for new versions of those `values` that `returned` lists.

        Under `vmap` it is called once, with all rows of the values that `per_row` lists. If another value
        has rows too, as the weights of stacked networks have, it is called for each row in turn.
        """

    @abstractmethod
    def replaced(self, own: Any, new: Any) -> Any:
        """Gives `new`, through which every derivative still reaches `own`."""

    @abstractmethod
    def with_gradient(self, index: Any, output: Any, backward: Callable[[Any, Any], Any]) -> Any:
        """Gives `output`, whose gradient becomes what `backward` makes of `index` and it."""

    @abstractmethod
    def cast(self, value: Any, like: Any) -> Any: ...

    @abstractmethod
    def device(self, tensor: Any) -> str: ...

    def keeps_its_variables(self) -> bool:
        """Says whether the variables of a step can still be read when the script has ended."""
        return True

    def after(self, results: Sequence[Any]) -> contextlib.AbstractContextManager[Any]:
        """Holds back what is built inside until `results` are there, where nothing else keeps that order."""
        return contextlib.nullcontext()

    def finished(self, result: Any, effects: Sequence[Any]) -> Any:
        """Returns an optimiser's result in a form that brings `effects` about."""
        return result

    def call(
        self, layer: Layer, inputs: Sequence[Any], weights: Weights, compute: Callable[..., Sequence[Any]]
    ) -> Sequence[Any]:
        recorder, site, count = self.recorder, self.site(), len(inputs)
        tensors, layouts = zip(*weights, strict=True)

        def begin(_: Array, *arrays: Array) -> Sequence[Any]:
            if not arrays[0].size:
                return [NO_CALL, *arrays[:count]]
            index, swapped = recorder.begin_call(layer, arrays[:count])
            return [index, *swapped]

        # A weight goes along, so that stacked networks are called one by one.
        values = [NO_CALL, *inputs, tensors[-1]]
        index, *swapped = self.on_host(begin, values, range(1 + count), range(1, 1 + count))
        with recorder.pause():
            outputs = compute(*map(self.replaced, inputs, swapped))
        dtype, positions = dtype_of(outputs[0]), range(1, 1 + len(outputs))

        def end(index: Array, *arrays: Array) -> Sequence[Array]:
            own, weights = arrays[: len(positions)], named(layouts, arrays[len(positions) :])
            return own if index < 0 else recorder.end_call(int(index), layer, own, weights, dtype, site())

        swapped = self.on_host(end, [index, *outputs, *tensors], positions, positions)
        output, *state = map(self.replaced, outputs, swapped)
        return [self._watched(layer, index, output), *state]

    def dense(self, layer: Layer, input: Any, weights: Weights, compute: Callable[[Any, Any], Any]) -> Any:
        """It is the commonest layer, and so makes do with one call to the host."""
        recorder, site = self.recorder, self.site()
        tensors, layouts = zip(*weights, strict=True)
        with recorder.pause():
            output = compute(input, tensors[0])
        returned, dtype = range(4 if recorder.takes_operands else 2), dtype_of(output)

        def observe(_: Array, output: Array, input: Array, *arrays: Array) -> Sequence[Any]:
            if not output.size:
                return [NO_CALL, output, input, arrays[0]][: len(returned)]
            weights = named(layouts, arrays)
            index, (input,) = recorder.begin_call(layer, [input])
            kernel = recorder.kernel(index, weights)
            (output,) = recorder.end_call(index, layer, [output], weights, dtype, site())
            return [index, output, input, kernel][: len(returned)]

        index, swapped, *operands = self.on_host(
            observe, [NO_CALL, output, input, *tensors], returned, (1, 2)
        )
        if operands:
            with recorder.pause():
                output = compute(*map(self.replaced, (input, tensors[0]), operands))
        return self._watched(layer, index, self.replaced(output, swapped))

    def _watched(self, layer: Layer, index: Any, output: Any) -> Any:
        def backward(index: Any, gradient: Any) -> Any:
            site = self.site()

            def observe(index: Array, gradient: Array) -> list[Array]:
                return [self.recorder.backward(int(index), layer, gradient, site())]

            return self.replaced(gradient, self.on_host(observe, [index, gradient], [1], [1])[0])

        return self.with_gradient(index, output, backward) if self.recorder.watches_gradients else output

    def dropout(self, input: Any, rate: float) -> Any:
        site = self.site()

        def draw(like: Array) -> list[Array]:
            return [Stream(self.recorder, "", site()).kept(rate, like.shape)]

        # Under `vmap`, rows get a mask each, and stacked networks share one as separate networks would.
        return input * self.on_host(draw, [input], [0], [0] if len(input.shape) == 1 else [])[0]

    def unserved(self, function: str, value: Any) -> Any:
        """Notes, when `value` is computed, that it holds random numbers which the two sides cannot share."""
        site = self.site()

        def note(token: Array) -> list[Array]:
            self.recorder.unserved(function, site())
            return [token]

        return self.finished(value, self.on_host(note, [NO_CALL], [0]))

    def serve(
        self,
        name: str,
        served: Callable[..., Any] | None,
        original: Callable[..., Any],
        /,
        *args: Any,
        **kwargs: Any,
    ) -> Any:
        """`served` takes the stream, the real result, and those of the call's arguments that it names."""
        real = original(*args, **kwargs)
        if not serves(self.recorder):
            return real
        if served is None:
            return self.unserved(name, real)
        given, site = inspect.signature(original).bind(*args, **kwargs).arguments, self.site()
        arguments = {
            key: given[key] for key in inspect.signature(served).parameters if given.get(key) is not None
        }

        def draw(real: Array, *parameters: Array) -> list[Any]:
            # The real values stand for the generator's state, unless they may repeat by chance.
            state = zlib.crc32(real.tobytes()), zlib.adler32(real.tobytes())
            stream = Stream(self.recorder, state if len(np.unique(real)) > 2 else "", site())
            return [served(stream, real, **dict(zip(arguments, parameters, strict=True)))]

        # A mean and a deviation may carry gradients, so the framework applies them.
        mean, deviation = arguments.pop("mean", 0), arguments.pop("stddev", 1)
        (values,) = self.on_host(draw, [real, *arguments.values()], [0])
        return values * self.cast(deviation, real) + self.cast(mean, real)

    def step(
        self,
        gradients: Sequence[Any],
        variables: Sequence[Any],
        made_at: Site,
        read: Callable[[Any], Any],
        apply: Callable[[Sequence[Any]], Any],
        state: Sequence[Any] = (),
    ) -> Any:
        """Taps an optimiser whose variables have `assign`. `apply` takes a gradient or None for each.

        `state` has the optimiser's own variables.
        """
        recorder, site = self.recorder, self.site()
        stepped = {position: gradient for position, gradient in enumerate(gradients) if gradient is not None}
        if recorder.paused or not stepped:
            return apply(gradients)
        variables, count = [variables[position] for position in stepped], len(stepped)
        split = Tensors([self.layouts.get(identity_of(variable)) for variable in variables])
        returned = range(1 + 2 * count if recorder.swaps else 1 + count)
        starts: dict[int, list[Array]] = {}
        is_readable = self.keeps_its_variables()

        def before(_: Array, *arrays: Array) -> list[Any]:
            given, old = arrays[:count], arrays[count : 2 * count]
            step, swapped = recorder.begin_step(split.split(given))
            if state:
                recorder.optimiser_state(step, arrays[2 * count :])
            starts[step] = [*map(np.copy, split.joined(old, recorder.weights_before(step, split.split(old))))]
            return [step, *split.joined(given, swapped), *starts[step]][: len(returned)]

        def after(step: Array, *new: Array) -> list[Array]:
            weights = split.split(starts.pop(int(step))), split.split(new)
            identities = split.identities(variables, new)
            if is_readable:
                recorder.can_read(identities, lambda: split.split([numbers(read(one)) for one in variables]))
            swapped = recorder.end_step(int(step), *weights, identities, site(), made_at)
            recorder.stop_if_done()
            return [step, *(split.joined(new, swapped) if recorder.swaps else ())]

        def assigned(values: Sequence[Any]) -> list[Any]:
            return [variable.assign(value) for variable, value in zip(variables, values, strict=False)]

        values = map(read, [*variables, *(state if recorder.reads_optimisers else ())])
        step, *used = self.on_host(before, [NO_CALL, *stepped.values(), *values], returned)
        stepped = dict(zip(stepped, used, strict=False))
        with self.after([step, *assigned(used[count:])]), recorder.pause():
            result = apply([stepped.get(position) for position in range(len(gradients))])
        with self.after([result]):
            step, *new = self.on_host(after, [step, *map(read, variables)], range(len(returned) - count))
        return self.finished(result, [step, *assigned(new)])


def dtype_of(tensor: Any) -> str:
    return str(getattr(tensor.dtype, "name", tensor.dtype)).removeprefix("torch.")


def identity_of(variable: Any) -> int:
    """A variable of Keras 3 is known by the one that it holds, except in JAX, which has only values."""
    inner = getattr(variable, "__dict__", {}).get("_value")
    return id(inner if hasattr(inner, "assign") or hasattr(inner, "requires_grad") else variable)


def _uniform(stream: Stream, real: Array, minval: Any = 0, maxval: Any = 1) -> Any:
    return (stream.integers if real.dtype.kind == "i" else stream.uniform)(minval, maxval, real.shape)


def _normal(stream: Stream, real: Array, mean: Any = 0.0, stddev: Any = 1.0) -> Any:
    return stream.normal(mean, stddev, real.shape)


def _categorical(stream: Stream, real: Array, logits: Array) -> Any:
    return stream.categories(np.exp(logits - logits.max(axis=-1, keepdims=True)), real.shape[-1])


# The functions that draw random numbers in Keras and TensorFlow, without their prefixes.
DISTRIBUTIONS: Mapping[str, Callable[..., Any] | None] = {
    "normal": _normal,
    **dict.fromkeys(["uniform", "randint"], _uniform),
    **dict.fromkeys(["categorical", "multinomial"], _categorical),
    **dict.fromkeys(["truncated_normal", "shuffle", "gamma", "beta", "binomial", "poisson", "dropout"]),
}
