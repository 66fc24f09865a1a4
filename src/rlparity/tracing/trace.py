"""What the probe wrote during one run of a script."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal

import numpy as np

from rlparity.probe.layers import STATISTICS
from rlparity.probe.sites import Site
from rlparity.probe.storage import Array, Stored, read_steps, sketch_size, step_dtype
from rlparity.tracing.computation import Computation


@dataclass(frozen=True, eq=False)
class Gradient:
    order: int
    site: Site
    values: Stored
    overflowed: bool  # under provocation, and so was set to zero


@dataclass(frozen=True, eq=False)
class Design:
    """What a call shows of its layer, apart from values."""

    kind: str
    input_shape: tuple[int, ...]  # of a row, with the channels last
    output_shape: tuple[int, ...]
    weights: dict[str, tuple[int, ...]]  # with a batch norm's statistics, if the call read them
    settings: dict[str, Any]
    dtype: str

    @cached_property
    def trainable(self) -> dict[str, tuple[int, ...]]:
        """From the one that tells a layer best from others."""
        names = sorted(self.weights, key=lambda name: (-len(self.weights[name]), "bias" in name))
        return {name: self.weights[name] for name in names if name not in STATISTICS}

    @cached_property
    def form(self) -> tuple[Any, ...]:
        """The same for layers that can stand for each other."""
        return self.kind, math.prod(self.input_shape), math.prod(self.output_shape), *self.trainable.items()

    @property
    def gives_images(self) -> bool:
        return len(self.output_shape) > 1 and self.kind != "embedding"


@dataclass(eq=False)
class Call:
    """Of a layer. Past the updates that are compared, only its sketch is kept."""

    index: int
    order: int  # among all events
    tick: int  # the steps of all environments before it
    site: Site
    made_at: Site
    design: Design
    rows: int
    identity: int | None
    frozen: bool
    provoked: bool
    stored_sketch: Stored
    input: Stored | None
    output: Stored | None
    state: list[Stored]  # of a recurrent layer
    next_state: list[Stored]
    weights: dict[str, Stored]  # in full, with --keep-weights
    gradients: list[Gradient] = field(default_factory=list)
    members: Sequence["Call"] = ()  # the script's own, if this one joins them. Its index is then negative

    @property
    def shape(self) -> tuple[int, int]:
        """The widths of its input and its output."""
        return self.design.form[1:3]

    def parts(self) -> Iterator[tuple["Call", slice]]:
        """Yields each of the script's own calls that this one stands for, with its rows."""
        start = 0
        for member in self.members or [self]:
            yield member, slice(start, start := start + member.rows)

    @cached_property
    def sketch(self) -> Array:
        return self.stored_sketch.load().astype(float)

    @cached_property
    def sketches(self) -> dict[str, Array]:
        ends = np.cumsum([sketch_size(shape) for shape in self.design.weights.values()])
        return dict(zip(self.design.weights, np.split(self.sketch, ends[:-1]), strict=True))

    @cached_property
    def differentiated(self) -> bool:
        return any(gradient.overflowed or gradient.values.load().any() for gradient in self.gradients)

    def gradient(self) -> Array:
        total: Array = sum(
            (gradient.values.load() for gradient in self.gradients), np.zeros((self.rows, self.shape[1]))
        )
        return total


@dataclass(frozen=True, eq=False)
class TensorStep:
    tensor: int
    position: int  # among the optimiser's tensors
    shape: tuple[int, ...]
    norm: float  # of the gradient
    sketches: Stored  # before, after, and of the gradient
    old: Stored | None
    gradient: Stored | None
    new: Stored | None


@dataclass(frozen=True, eq=False)
class Step:
    """Of an optimiser."""

    index: int
    order: int
    tick: int
    site: Site
    made_at: Site
    tensors: dict[int, TensorStep]
    # What the optimiser remembered beforehand. None stands for what it does not keep, or was not read.
    count: int | None = None
    has_moments: bool | None = None


@dataclass(frozen=True, eq=False)
class Draw:
    index: int
    order: int
    tick: int
    site: Site
    kind: Literal["uniform", "integer", "normal", "order", "dropout"]
    size: int
    span: float
    state: str
    values: Array | None


@dataclass(frozen=True)
class Unserved:
    """A draw that the two sides cannot share."""

    tick: int
    function: str
    site: Site


@dataclass(frozen=True)
class TurnedOff:
    """A script's first request for a compiler, or the like, that the taps cannot work with."""

    tick: int
    site: Site


@dataclass(frozen=True)
class Deviation:
    """A reset or a step in which an environment gave something else than the record's did."""

    episode: int
    time: int
    own: float  # in the first wrong column
    expected: float
    wrong: list[int]


@dataclass(frozen=True)
class Reset:
    order: int
    seed: int | None  # that it got
    asked: int | None  # the seed that the script gave
    observation: Stored


@dataclass(frozen=True, eq=False)
class Environment:
    index: int
    name: str
    wrappers: list[str]
    time_limit: int | None
    parts: dict[str, list[int]]  # of an observation, with their shapes
    dtype: str  # in which observations are stored
    sizes: tuple[int, int]  # of an action and of an observation
    choices: int | None  # of a discrete action
    low: list[float]
    high: list[float]
    file: str
    fed: bool  # with a record's episodes
    reseeds: bool  # each episode had a seed of its own
    made_at: Site
    resets: list[Reset]
    deviations: list[Deviation]
    rewards: dict[int, Stored]  # by episode: for each state, with each state as the goal

    @cached_property
    def steps(self) -> Array:
        return read_steps(self.file, step_dtype(*self.sizes, self.dtype))

    def as_feed(self) -> dict[str, Any]:
        resets = [vars(reset) for reset in self.resets]
        return {"sizes": self.sizes, "dtype": self.dtype, "resets": resets, "file": self.file}


@dataclass(frozen=True, eq=False)
class Mismatch:
    """A value that was not the record's, in lockstep."""

    place: str
    field: str
    own: Stored
    wrong: Stored


@dataclass(frozen=True)
class OtherLayer:
    """One with weights of its own that no tap understands."""

    name: str
    shapes: list[tuple[int, ...]]
    built_in: bool  # it is the framework's, and not the script's
    site: Site


@dataclass(frozen=True)
class Vector:
    """One that a variable of the script held, and that may be a batch's rewards."""

    tick: int
    holder: tuple[str, ...]  # the function
    name: str
    values: Stored


@dataclass(frozen=True)
class Episode:
    """Of training, as the light probe saw it."""

    step: int  # at its end
    total: float  # of its rewards
    success: float | None
    digest: int  # of its last observation


@dataclass(frozen=True, kw_only=True)
class Parting:
    """The first thing that b did otherwise than a in a whole run. Sites are numbered by their trace."""

    kind: str
    update: int
    step: int  # the steps of training that agreed before it
    site: Site
    site_of_a: int | None
    first_call: int  # of a's, that may have led to it
    last_call: int
    tensor: int | None = None  # b's
    values: list[float] | None = None  # a's and b's
    factor: float | None = None  # from a's step to b's, if one number gives it
    column: int | None = None  # of an environment's results
    evaluating: bool = False
    # An earlier call of a layer may have had no partner in a.
    differs: Literal["input", "weights"] | None = None
    call_site: int | None = None
    call_site_of_a: int | None = None


@dataclass(frozen=True)
class Followed:
    """How much of a whole run agreed."""

    updates: int
    steps: int
    unpaired_steps: int
    other_gradients: int  # steps that were a's, though their gradients were not
    terminations: int


@dataclass(frozen=True)
class Checkpoint:
    """The point in a's run from which b resumes."""

    tick: int
    weights: Stored  # for each earlier step of an optimiser, the steps of training and a digest of its result
    files: dict[str, Any]  # that a had written, as the sandbox describes them


FAILURES = ("crashed", "sandboxed", "unsupported", "starts a program")


@dataclass(frozen=True)
class Ending:
    reason: Literal[
        "stopped",
        "step limit",
        "update limit",
        "ended",
        "non-finite",
        "crashed",
        "sandboxed",
        "unsupported",
        "starts a program",
    ]
    versions: dict[str, str]
    sources: list[str]  # the files of the user's own that it imported
    missing: dict[str, bool]  # what the probe did not find in a library, and whether a verdict needs it
    tick: int = 0
    devices: list[str] = field(default_factory=list)
    without_bias: list[int] = field(default_factory=list)  # for the job of the next run
    error: str = ""
    message: str = ""
    site: Site = ()


@dataclass(frozen=True, eq=False, kw_only=True)
class Trace:
    ending: Ending
    sites: list[Site]
    calls: list[Call]
    steps: list[Step]
    draws: list[Draw]
    unserved: list[Unserved]
    environments: list[Environment]
    mismatches: list[Mismatch]
    unseen: list[str]  # the first value of the record that the run did not get to
    past_plain_updates: bool
    other_layers: list[OtherLayer]
    other_weights: set[str]  # calls that had other weights than the record's
    vectors: list[Vector]
    episodes: list[Episode]
    turned_off: dict[str, TurnedOff]  # by name
    parting: Parting | None
    followed: Followed | None
    checkpoint: Checkpoint | None
    computation: Computation | None


def load(stored: Stored | None) -> Array:
    assert stored is not None
    return stored.load()
