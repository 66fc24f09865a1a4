"""What every tap reports to. `Observer` writes the values down, and `Lockstep` swaps them for a record's."""

import contextlib
import os
import sys
import time
import traceback
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple, NoReturn

import numpy as np

from .layers import Layer, Rows
from .sites import Site, here, users_frames
from .storage import PROGRESS, Array, Writer

PROGRESS_SECONDS = 0.2
KINDS = ("uniform", "integer", "normal", "order", "dropout")
# Libraries that a user may expect to be tapped, and that are not.
UNTAPPED = ("gym", "haiku", "equinox", "tf_keras", "sonnet", "mlx", "tinygrad", "paddle", "envpool", "gymnax")
VERSIONED = ("torch", "tensorflow", "keras", "jax", "flax", "optax", "gymnasium", "mujoco", "numpy")
_Generator, _PCG64 = np.random.Generator, np.random.PCG64


class LayerCall(NamedTuple):
    layer: Layer
    row_shape: tuple[int, ...]  # of its output
    weights: dict[str, Array]
    dtype: str
    site: Site


def _restored(rows: Rows, own: Sequence[Array], swapped: Sequence[Array | None]) -> list[Array]:
    first = own[0] if swapped[0] is None else rows.restored(swapped[0], own[0])
    pairs = zip(own[1:], swapped[1:], strict=True)
    return [first, *(state if new is None else new.reshape(state.shape) for state, new in pairs)]


class Recorder(ABC):
    """A method that returns None for a value leaves it as it is."""

    swaps: bool

    def __init__(self, job: dict[str, Any]) -> None:
        self.job, self.folder = job, Path(job["folder"])
        self.writer = Writer(self.folder)
        self.paused = 0  # inside an environment or an initialiser, nothing is recorded or served
        self.tick = 0  # the steps of all environments
        self.clock = 0  # the steps of the environment that was used last
        self.environments = 0
        self.resets = 0
        self.updates = 0
        self.wait_for_callbacks: Callable[[], Any] = lambda: None
        self.before_finishing: list[Callable[[], None]] = []
        self._counts: Counter[str] = Counter()
        self._draws: Counter[tuple[str, int]] = Counter()
        self._sites: dict[Site, int] = {}
        self._other_layers: set[str] = set()
        self._progress = os.open(self.folder / PROGRESS, os.O_WRONLY | os.O_CREAT)
        self._reported = 0.0
        self._process = os.getpid()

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

    def backward(self, index: int, layer: Layer, gradient: Array, site: Site) -> Array:
        """The loss's gradient at a call's output. Returns the one to go on with."""
        swapped = self._gradient(index, layer.output.table(gradient), site)
        return _restored(layer.output, [gradient], [swapped])[0]

    def operands(self, index: int, input: Array, kernel: Array) -> tuple[Array, Array]:
        """Those from which a dense layer is to pass its gradient on."""
        return input, kernel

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

    def weights_before(self, step: int, weights: Sequence[Array]) -> Sequence[Array | None]:
        return [None] * len(weights)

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
    def acted(self, action: Array) -> None:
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
        # Ports draw their noise in different orders, so all noise of one size within a step is the same.
        # That would not do for initialisers, or for a loop that draws one value at a time.
        counted = kind not in ("normal", "dropout") or size == 1 or self.tick == 0
        self._draws[kind, size] += counted
        generator = _Generator(_PCG64([KINDS.index(kind), size, self.clock, self._draws[kind, size]]))
        if kind == "normal":
            values = generator.standard_normal(size, np.float32).astype(np.float64)
        else:
            values = generator.random(size, np.float32 if kind == "uniform" else np.float64).astype(
                np.float64
            )
        details = {"kind": kind, "span": span, "state": str(state), "site": here() if site is None else site}
        return self._drawn(self.count("draw"), values, details)

    def unserved(self, function: str, site: Site | None = None) -> None:
        """The script drew numbers that the two sides cannot share."""
        if self._counts[function] < 100 or self.updates:
            self._counts[function] += 1
            self.write("unserved", function=function, site=self.site(here() if site is None else site))

    def other_layer(self, name: str, shapes: Sequence[Sequence[int]], built_in: bool) -> None:
        """A layer with weights of its own was called, and no tap understood it."""
        if shapes and not self.paused and (key := f"{name} {shapes}") not in self._other_layers:
            self._other_layers.add(key)
            self.write("other layer", name=name, shapes=shapes, built_in=built_in, site=self.site(here()))

    def moved_on(self, clock: int) -> None:
        """An environment has been stepped or reset."""
        if clock != self.clock:
            self._draws.clear()
        self.clock = clock
        self.report_progress()

    def count(self, kind: str) -> int:
        self._counts[kind] += 1
        return self._counts[kind] - 1

    def site(self, site: Site) -> int:
        if site not in self._sites:
            self._sites[site] = len(self._sites)
            self.write("site", frames=site)
        return self._sites[site]

    def write(self, event: str, **fields: Any) -> None:
        self.writer.write({"event": event, "tick": self.tick, **fields})

    def report_progress(self) -> None:
        if (now := time.monotonic()) > self._reported + PROGRESS_SECONDS:
            self._reported = now
            os.pwrite(
                self._progress, f"{self.tick} {self.updates} {self._counts['step']}".ljust(60).encode(), 0
            )

    @contextlib.contextmanager
    def pause(self) -> Iterator[None]:
        self.paused += 1
        try:
            yield
        finally:
            self.paused -= 1

    def detach(self) -> None:
        """A forked child is not watched."""
        self.paused = sys.maxsize // 2

    def crash(self, error: BaseException) -> NoReturn:
        frames = traceback.extract_tb(error.__traceback__)
        site = users_frames((frame.filename, frame.lineno or 0) for frame in frames)
        shown = dict.fromkeys([*site[-3:], (frames[-1].filename, frames[-1].lineno)])
        print(*(f"at {file}:{line}\n" for file, line in shown), end="", sep="", file=sys.stderr)
        print(*traceback.format_exception_only(error), sep="", file=sys.stderr)
        self.before_finishing.clear()
        self.finish("crashed", error=type(error).__name__, message=str(error), site=self.site(site))

    def finish(self, reason: str, **details: Any) -> NoReturn:
        """Ends the process at once, so that no `finally` block or exit handler of the script runs."""
        if os.getpid() == self._process:
            for task in self.before_finishing:
                task()
            versions = {name: str(getattr(sys.modules.get(name), "__version__", "")) for name in VERSIONED}
            self.write(
                "end",
                reason=reason,
                versions={"python": sys.version.split()[0]}
                | {name: text for name, text in versions.items() if text},
                untapped=[name for name in UNTAPPED if name in sys.modules],
                **details,
            )
            self.writer.close()
        for stream in (sys.stdout, sys.stderr):
            with contextlib.suppress(Exception):
                stream.flush()
        os._exit(0)
