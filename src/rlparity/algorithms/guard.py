"""The border between rlparity and a learner, which may be anybody's code."""

import dataclasses
from collections.abc import Container, Iterator, Sequence
from typing import Any, ClassVar, Generic, Protocol, TypeVar

import numpy as np

from rlparity.algorithms.networks import Weights, in_update_order, require_well_formed, shapes_of
from rlparity.core.config import Config
from rlparity.core.errors import RlparityError
from rlparity.core.records import Array, Shapes, Stop, Stopped, require_finite
from rlparity.core.user_code import guarded

DEFAULT_DTYPES = ("float32", "float64")


class AnySpec(Protocol):
    __dataclass_fields__: ClassVar[dict[str, Any]]

    @property
    def obs_dim(self) -> int: ...
    @property
    def action_dim(self) -> int: ...
    @property
    def dtype(self) -> str: ...
    @property
    def seed(self) -> int: ...


S = TypeVar("S", bound=AnySpec)


def offered_dtypes(learner_class: type[Any]) -> Sequence[str]:
    dtypes = getattr(learner_class, "dtypes", DEFAULT_DTYPES)
    offered = [dtype for dtype in DEFAULT_DTYPES if isinstance(dtypes, Container) and dtype in dtypes]
    if not offered:
        raise RlparityError(f'dtypes is {dtypes!r}; it should hold the text "float32", "float64" or both')
    return offered


class Guard(Generic[S]):
    """Hands out copies in the learner's dtype, and lets no wrong shape, NaN or raw exception back."""

    networks: ClassVar[tuple[str, ...]]  # in the order of an update
    methods: ClassVar[tuple[str, ...]]

    def __init__(self, learner_class: type[Any], spec: S, check_every_update: bool = False) -> None:
        if spec.dtype not in offered_dtypes(learner_class):
            raise Stopped(Stop("dtype-not-offered", f"does not offer {spec.dtype}"))
        self.spec = spec
        self.updates = 0
        self._shapes: Shapes = {}
        self._check_every_update = check_every_update
        self._learner: Any = guarded("__init__", lambda: learner_class(spec))

    def get_weights(self) -> Weights:
        weights = guarded(
            "get_weights",
            lambda: {
                str(name): np.array(tensor, np.float64)
                for name, tensor in self._learner.get_weights().items()
            },
        )
        # An update's own order, so that the first tensor named is where a fault or a NaN began.
        weights = {
            name: weights[name]
            for name in sorted(weights, key=lambda name: in_update_order(name, self.networks))
        }
        if self._shapes and shapes_of(weights) != self._shapes:
            raise RlparityError(f"get_weights returned other names or shapes {self._when()} than at first")
        for name, tensor in weights.items():
            require_finite(tensor, f"{name} {self._when()}")
        return weights

    def shapes(self) -> Shapes:
        """Also holds the learner to them from now on."""
        self._shapes = shapes_of(self.get_weights())
        require_well_formed(self._shapes, self.networks)
        return self._shapes

    def load_weights(self, weights: Weights) -> None:
        """Makes sure that they arrived, or every later difference would be blamed on the update."""
        copies = {name: self._copy(tensor) for name, tensor in weights.items()}
        guarded("set_weights", lambda: self._learner.set_weights(copies))
        for name, tensor in self.get_weights().items():
            if np.array_equal(tensor, self._copy(weights[name])):
                continue
            if np.array_equal(tensor, weights[name].astype(np.float32)):
                raise RlparityError(
                    f"set_weights rounded {name} to float32 though spec.dtype is float64; "
                    'build the networks in spec.dtype, or declare dtypes = ("float32",)'
                )
            raise RlparityError(
                f"after set_weights, get_weights returned other values for {name}; "
                "both should use one layout, and no two networks should share a tensor"
            )

    def act(self, observations: Array) -> Array:
        actions = guarded("act", lambda: np.array(self._learner.act(self._copy(observations)), np.float64))
        expected = (len(observations), self.spec.action_dim)
        if actions.shape != expected:
            raise RlparityError(f"act returned shape {actions.shape}; it should return {expected}")
        # MuJoCo takes a NaN action and returns finite observations, so it must be caught here.
        require_finite(actions, f"the actions {self._when()}")
        return actions

    def update(self, batch: Any) -> Any:
        copy = self._copy_fields(batch)
        self.updates += 1
        returned = guarded("update", lambda: self._learner.update(copy))
        if self._check_every_update:
            self.get_weights()
        return returned

    def _copy_fields(self, arrays: Any) -> Any:
        return dataclasses.replace(arrays, **{name: self._copy(part) for name, part in vars(arrays).items()})

    def _copy(self, values: Array) -> Array:
        return np.array(values, dtype=values.dtype if values.dtype == np.int64 else self.spec.dtype)

    def _when(self) -> str:
        return f"after update {self.updates}" if self.updates else "before the first update"


def declared_refusals(part: type[Any], config: Config, used: Container[str]) -> Iterator[str]:
    """`used` holds the keys that the rung depends on."""
    declare: Any = getattr(part, "cannot_honour", lambda _settings: {})
    reasons = guarded("cannot_honour", lambda: dict(declare(dict(config))))
    # Asked for, since a learner that ignores spec.device would pass on the CPU as if on the GPU.
    if config.device != "cpu" and config.device_kind not in getattr(part, "devices", ()):
        reasons["device"] = 'it runs on the CPU only, as it does not declare devices = ("cpu", "cuda")'
    for key, reason in reasons.items():
        if key in used or key not in type(config).model_fields:
            yield refusal(config, key, reason)


def refusal(config: Config, key: str, reason: str) -> str:
    return f"it cannot honour {key} = {config.settings().get(key)}: {reason}"
