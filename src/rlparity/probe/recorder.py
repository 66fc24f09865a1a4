"""What every tap reports to. `Observer` writes the values down, and `Lockstep` swaps them for a record's."""

import contextlib
import threading
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from . import threads
from .environments.feeds import FedStep, Feed, RecordedFeed
from .expressions.symbols import GraphWithSymbols
from .layers import Layer, Rows
from .log import RunLog
from .sites import Site, here
from .skipping import Skipping, UntilResuming
from .storage import Array

if TYPE_CHECKING:
    from .environments.episodes import Episodes

LAST_DIGITS = 6e-7  # of a number near one in float32
KINDS = ("uniform", "integer", "normal", "order", "dropout")
_Generator, _PCG64 = np.random.Generator, np.random.PCG64


class LayerCall(NamedTuple):
    layer: Layer
    row_shape: tuple[int, ...]  # of its output
    weights: dict[str, Array]
    dtype: str
    site: Site


class _Pauses(threading.local):
    depth = 0


def _restored(rows: Rows, own: Sequence[Array], swapped: Sequence[Array | None]) -> list[Array]:
    first = own[0] if swapped[0] is None else rows.restored(swapped[0], own[0])
    pairs = zip(own[1:], swapped[1:], strict=True)
    return [first, *(state if new is None else new.reshape(state.shape) for state, new in pairs)]


class Recorder(RunLog, ABC):
    """A method that returns None for a value leaves it as it is."""

    swaps: bool
    watches_gradients = True  # at the outputs of layers
    # The input and kernel of a dense layer. A run and its control must agree in this, to round alike.
    takes_operands = True
    keeps_episodes = True  # on disk
    reads_optimisers = False  # for their moments and counts
    # Near ±1, the log(1 - tanh²) in SAC's log π makes much of the last digit in which two frameworks differ.
    # So both functions are tapped on arrays of this width, which is the action's.
    squashed_size: int

    def __init__(self, job: dict[str, Any]) -> None:
        super().__init__(job)
        self._pauses, self._is_detached = _Pauses(), False
        self.clock = 0  # the steps of the environment that was used last
        self.first_tick = 0  # at which the script starts, or is resumed
        self.skipping = (UntilResuming if job["hands_over"] else Skipping)(self, job["late"])
        self.environments = 0
        self.resets = 0
        self.wait_for_callbacks: Callable[[], Any] = lambda: None
        self.before_step: Callable[[], None] = lambda: None  # of an environment
        self.before_first_step: list[Callable[[], object]] = []
        self._draws: Counter[tuple[str, int]] = Counter()
        self._sampled: tuple[Site, Counter[tuple[str, int]]] = (), Counter()
        self._other_layers: set[str] = set()
        self.run_eagerly: list[Callable[[bool], None]] = []  # each turns a framework's tracing off or on
        self.squashed_size = (job["stream"] or job["origins"] or {}).get("squashed_size", 0)
        self.expressions = GraphWithSymbols(self, job["origins"]) if job["origins"] else None

    @property
    def paused(self) -> bool:
        """Inside an environment or an initialiser, nothing is recorded or served."""
        return self._pauses.depth > 0 or self._is_detached

    def moment(self) -> tuple[int, int]:
        """Returns how far the run is, in the steps of its environments and of its optimisers."""
        return self.tick, self._counts["step"]

    def mark(self, kind: str, index: int) -> None:
        """Ties what a tap sees to the expression that is under way, if expressions are recorded."""
        if self.expressions:
            self.expressions.mark(kind, index)

    def begin_call(self, layer: Layer, inputs: Sequence[Array]) -> tuple[int, list[Array]]:
        """Returns the call's number, and the inputs to go on with. All but the first are recurrent state."""
        index = self.count("call")
        swapped = self._inputs(
            index, layer.input.table(inputs[0]), layer.input.row_shape(inputs[0]), inputs[1:]
        )
        return index, _restored(layer.input, inputs, swapped)

    def end_call(
        self,
        index: int,
        layer: Layer,
        outputs: Sequence[Array],
        weights: dict[str, Array],
        dtype: str,
        site: Site,
    ) -> list[Array]:
        """Returns the outputs to go on with."""
        call = LayerCall(layer, layer.output.row_shape(outputs[0]), weights, dtype, site)
        swapped = self._outputs(index, layer.output.table(outputs[0]), outputs[1:], call)
        return _restored(layer.output, outputs, swapped)

    def is_squashed(self, shape: Sequence[int]) -> bool:
        return not self.paused and tuple(shape)[-1:] == (self.squashed_size,)

    def last_digits(self, kind: str, values: Array, input: Array, site: Site) -> Array:
        """Returns the output of a tanh, or the input of a logarithm, with the other side's rounding."""
        if not self.job["stream"]:  # a record has no such values, so both sides round as float64 does
            return np.tanh(input, dtype=float).astype(values.dtype) if kind == "tanh" else values
        index, _ = self.begin_call(Layer(kind), [values])
        (new,) = self.end_call(index, Layer(kind), [values], {"none": np.zeros(1, np.float32)}, "", site)
        return np.where(np.abs(new - values) <= LAST_DIGITS, new, values)

    def backward(self, index: int, layer: Layer, gradient: Array, site: Site) -> Array:
        """The loss's gradient at a call's output. Returns the one to go on with."""
        if index < 0:
            return gradient
        self.mark("gradient", index)
        swapped = self._gradient(index, layer.output.table(gradient), site)
        return _restored(layer.output, [gradient], [swapped])[0]

    def kernel(self, index: int, weights: dict[str, Array]) -> Array:
        """Returns the kernel through which a dense layer is to pass its gradient on."""
        return weights["kernel"]

    @abstractmethod
    def _inputs(
        self, index: int, table: Array, row_shape: tuple[int, ...], state: Sequence[Array]
    ) -> Sequence[Array | None]: ...

    @abstractmethod
    def _outputs(
        self, index: int, table: Array, state: Sequence[Array], call: LayerCall
    ) -> Sequence[Array | None]: ...

    @abstractmethod
    def _gradient(self, index: int, table: Array, site: Site) -> Array | None: ...

    @abstractmethod
    def begin_step(self, gradients: Sequence[Array]) -> tuple[int, Sequence[Array | None]]:
        """An optimiser is about to step. Returns the step's number, and the gradients to go on with."""

    def optimiser_state(self, step: int, arrays: Sequence[Array]) -> None:
        """Takes all that an optimiser remembers as it begins a step. A count must have an integer dtype."""

    def weights_before(self, step: int, weights: Sequence[Array]) -> Sequence[Array | None]:
        return [None] * len(weights)

    def can_read(self, identities: Sequence[object], read: Callable[[], Sequence[Array]]) -> None:
        """Takes a function that gives a step's weights as they are when the script ends."""

    @abstractmethod
    def end_step(
        self,
        step: int,
        old: Sequence[Array],
        new: Sequence[Array],
        identities: Sequence[object] | None,
        site: Site,
        made_at: Site,
    ) -> Sequence[Array | None]:
        """Returns the weights to go on with. Call `stop_if_done` once they are in place."""

    @abstractmethod
    def acted(self, env: "Episodes", action: Array) -> None:
        """The script is about to step an environment."""

    @abstractmethod
    def _drawn(self, index: int, values: Array, details: dict[str, Any]) -> Array: ...

    @abstractmethod
    def stop_if_done(self) -> None: ...

    def draw(self, kind: str, size: int, state: object, site: Site | None = None, span: float = 0) -> Array:
        """Standard normal or uniform values that depend on how far training is, and not on the generator.

        `state` stands for the state of the script's own generator, so that its reuse can be seen. `span`
        is the number of integers to choose from, the mean that was asked of a normal draw, or dropout's rate.
        """
        threads.note_a_draw()
        # Ports draw their noise in different orders, so all noise of one size within a step is the same.
        # That would not do for initialisers, or for a loop that draws one value at a time.
        counted = kind not in ("normal", "dropout") or size == 1 or self.tick == self.first_tick
        self._draws[kind, size] += counted
        key = [KINDS.index(kind), size, self.clock, self._draws[kind, size]]
        if self.job["other_numbers"] and self.tick:
            key.append(2)
        generator = _Generator(_PCG64(key if self.resets else [*key, 1]))
        if kind == "normal":
            values = generator.standard_normal(size, np.float32).astype(np.float64)
        else:
            values = generator.random(size, np.float32 if kind == "uniform" else np.float64).astype(
                np.float64
            )
        details = {"kind": kind, "span": span, "state": str(state), "site": here() if site is None else site}
        return self._drawn(self.count("draw"), values, details)

    def sample(self, original: Callable[..., Any], space: Any, /, *args: Any, **kwargs: Any) -> Any:
        """Scripts sample a space to show a network its shapes, which must not change their first action.

        So before the first step, a line that samples takes back the draws of the line that sampled last.
        """
        if self.tick or self.paused:
            return original(space, *args, **kwargs)
        if (site := here()) != self._sampled[0]:
            self._draws -= self._sampled[1]
            self._sampled = site, Counter()
        before = self._draws.copy()
        sample = original(space, *args, **kwargs)
        self._sampled[1].update(self._draws - before)
        return sample

    def unserved(self, function: str, site: Site | None = None) -> None:
        """The script drew numbers that the two sides cannot share."""
        if self._counts[function] < 100 or self.updates:
            self._counts[function] += 1
            self.write("unserved", function=function, site=self.site(here() if site is None else site))

    def turn_off(self, feature: str) -> None:
        """The script asked for a compiler, or the like, that the taps cannot work with."""
        if not self.count(f"turned off {feature}"):
            self.write("turned off", feature=feature, site=self.site(here()))

    def other_layer(self, name: str, shapes: Sequence[Sequence[int]], built_in: bool) -> None:
        """A layer with weights of its own was called, and no tap understood it."""
        if shapes and not self.paused and (key := f"{name} {shapes}") not in self._other_layers:
            self._other_layers.add(key)
            self.write("other layer", name=name, shapes=shapes, built_in=built_in, site=self.site(here()))

    def feed_for(self, index: int, slot: int) -> Feed | None:
        """Which environment trains is not known yet, so another script's episodes go to all of them."""
        feeds = self.job["feeds"]
        key = str(index if self.swaps else slot % max(len(feeds), 1))
        return RecordedFeed(feeds[key]) if key in feeds else None

    def was_reset(self, env: "Episodes", seed: int | None, asked: int | None, observation: Array) -> None:
        """Serves a recorder that does not keep episodes."""

    def was_stepped(self, env: "Episodes", step: FedStep) -> None:
        """Serves a recorder that does not keep episodes."""

    def deviated(self, **fields: Any) -> None:
        """An environment gave something else than the one whose episodes it plays."""
        self.write("outcome", **fields)

    def moved_on(self, env: "Episodes") -> None:
        """An environment has been stepped or reset."""
        # What imports and initialisers drew before the first reset must not change the first action.
        if env.steps != self.clock or (self.resets, self.tick) == (1, 0):
            self._draws.clear()
            self._sampled[1].clear()
        self.clock = env.steps
        self.report_progress()

    def count(self, kind: str) -> int:
        if kind in ("call", "step", "draw"):
            self.mark(kind, self._counts[kind])
        self._counts[kind] += 1
        return self._counts[kind] - 1

    @contextlib.contextmanager
    def pause(self) -> Iterator[None]:
        self._pauses.depth += 1
        try:
            yield
        finally:
            self._pauses.depth -= 1

    def detach(self) -> None:
        """A forked child is not watched."""
        self._is_detached = True
