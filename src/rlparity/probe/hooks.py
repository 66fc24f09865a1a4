"""Replacing a library's functions, from the moment that it is imported."""

import abc
import functools
import importlib.util
import inspect
import sys
from collections.abc import Callable
from typing import Any

_waiting: dict[str, list[Callable[[Any], None]]] = {}
# What the probe expected of a library and did not find, and whether a verdict needs it.
missing: dict[str, bool] = {}


class Unsupported(ImportError):
    """The script uses what the probe cannot follow. Code that can do without a library takes it as absent."""


def after_import(name: str, patch: Callable[[Any], None], needed: bool = True) -> None:
    def patch_or_note(module: Any) -> None:
        try:
            patch(module)
        except Unsupported:
            raise
        except (AttributeError, ImportError) as error:
            missing[f"a part of {name} ({error})"] = needed

    if name in sys.modules:
        patch_or_note(sys.modules[name])
        return
    if _Finder not in sys.meta_path:
        sys.meta_path.insert(0, _Finder)
    _waiting.setdefault(name, []).append(patch_or_note)


def wrap(owner: Any, name: str, replacement: Callable[..., Any], needed: bool = True) -> None:
    """`replacement` gets the original function, and then the arguments. A missing function is noted."""
    original = getattr(owner, name, None)
    if original is None:
        missing[f"{getattr(owner, '__name__', owner)}.{name}"] = needed
        return

    @functools.wraps(original)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        return replacement(original, *args, **kwargs)

    vars(wrapper)["autograph_info__"] = None  # tf.function must not rewrite the probe
    if inspect.isfunction(original):  # Keras reads signatures in a way that does not follow `wraps`
        vars(wrapper)["__signature__"] = inspect.signature(original)
    setattr(owner, name, wrapper)


def each_subclass(base: Any, tap: Callable[[type], None]) -> None:
    """Taps every subclass of `base`, now and as it is defined."""
    classes, known = [base], set[type]()
    while classes:
        classes += [cls for cls in type.__subclasses__(classes.pop()) if cls not in known]
        known |= set(classes)
    for cls in known:
        tap(cls)
    own = vars(base).get("__init_subclass__")

    def tap_subclass(cls: type, /, **kwargs: Any) -> None:
        (own.__get__(None, cls) if own else super(base, cls).__init_subclass__)(**kwargs)
        tap(cls)

    base.__init_subclass__ = classmethod(tap_subclass)


def with_constructor(original: type, replacement: Callable[..., Any]) -> type:
    """Returns a class that passes for a compiled one, whose constructor cannot be replaced in place."""

    class AcceptsOriginal(abc.ABCMeta):
        def __instancecheck__(cls, instance: object) -> bool:
            return type.__instancecheck__(original if cls is derived else cls, instance)

    def construct(self: Any, *args: Any, **kwargs: Any) -> None:
        replacement(functools.partial(vars(original)["__init__"], self), *args, **kwargs)

    derived = AcceptsOriginal(original.__name__, (original,), {"__init__": construct})
    return derived


class _Finder:
    searching = False

    @classmethod
    def find_spec(cls, name: str, path: Any = None, target: Any = None) -> Any:
        if name not in _waiting or cls.searching:
            return None
        cls.searching = True
        try:
            spec = importlib.util.find_spec(name)
        finally:
            cls.searching = False
        if spec is not None and spec.loader is not None:
            spec.loader = _Loader(spec.loader)  # type: ignore[assignment]
        return spec


class _Loader:
    def __init__(self, loader: Any) -> None:
        self._loader = loader

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: Any) -> None:
        name = module.__spec__.name
        module.__spec__.loader = module.__loader__ = self._loader
        self._loader.exec_module(module)
        for patch in _waiting.get(name, ()):
            patch(sys.modules[name])
        _waiting.pop(name, None)  # only now, so that a library that was refused is refused again
