"""Finds what stands in a trained tensor's place, since a script may rebuild its networks after training."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import torch
from torch.nn import Module
from torch.utils.weak import WeakIdKeyDictionary

from ..hooks import wrap


class Place(NamedTuple):
    module: Module
    path: tuple[str, ...]  # such as ("head", "bias")
    tensor: torch.Tensor  # what the module held there at the last step

    def now(self) -> torch.Tensor | None:
        held: Any = self.module
        for depth, name in enumerate(self.path, 1):
            members = getattr(held, "_modules" if depth < len(self.path) else "_parameters", {})
            held = dict(members.items()).get(name)  # TorchScript's tables have no `get`
        return held if isinstance(held, torch.Tensor) else None


def _places_in(line: Sequence[Module], path: tuple[str, ...] = ()) -> Iterator[Place]:
    """`line` leads down from a module by `path`. A module may override its methods, so none is called."""
    for name, tensor in line[-1]._parameters.items():
        if tensor is not None:
            yield Place(line[0], (*path, name), tensor)
    for name, child in line[-1]._modules.items():
        if child is not None and all(child is not parent for parent in line):
            yield from _places_in([*line, child], (*path, name))


class Places:
    def __init__(self) -> None:
        self._modules: Any = WeakIdKeyDictionary()
        self._known: dict[tuple[int, ...], list[Place]] = {}
        for name in ("__init__", "__setstate__"):  # a copy or a loaded module gets only the second
            wrap(Module, name, self._note)

    def _note(self, original: Callable[..., None], module: Module, /, *args: Any, **kwargs: Any) -> None:
        original(module, *args, **kwargs)
        self._modules[module] = None

    def of(self, tensors: Sequence[torch.Tensor]) -> list[Place]:
        """Returns every place in which a module holds one of these tensors."""
        key = tuple(map(id, tensors))
        if key not in self._known or any(place.now() is not place.tensor for place in self._known[key]):
            everywhere = (place for module in list(self._modules) for place in _places_in([module]))
            self._known[key] = [place for place in everywhere if id(place.tensor) in key]
        return self._known[key]


def as_left(tensor: torch.Tensor, places: Sequence[Place]) -> torch.Tensor | None:
    """Returns the tensor or its replacement, or None if it was removed or has given way to a new layer.

    A new layer starts from other weights in each script, so its values cannot show a difference.
    """
    own = [place for place in places if place.tensor is tensor]
    in_layers = (place.now() for place in own if len(place.path) == 1)
    left = next((now for now in in_layers if now is not tensor), tensor)
    if left is None:
        return None
    for now in (place.now() for place in own):
        if now is not left and (now is None or now.is_meta or not torch.equal(now.to(left), left)):
            return None
    return left
