"""Where in the user's code something happens."""

import functools
import os
import sys
import threading
from collections.abc import Iterable
from types import FrameType

Site = tuple[tuple[str, int], ...]  # files and lines, from the outermost call inward

FRAMEWORKS = (
    "torch",
    "tensorflow",
    "keras",
    "jax",
    "jaxlib",
    "flax",
    "optax",
    "gymnasium",
    "numpy",
    "absl",
    "gym",
    "tf_keras",
)
_PROBE = os.path.dirname(os.path.realpath(__file__))
_STANDARD_LIBRARY = os.path.dirname(os.__file__)
_MAIN_THREAD = threading.main_thread().ident or 0


@functools.cache
def owner(file: str) -> str:
    """The framework that `file` belongs to, or "probe", "python" or "user", as other libraries are."""
    if file.startswith(_PROBE):
        return "probe"
    for name in FRAMEWORKS:
        module_file = getattr(sys.modules.get(name), "__file__", None)
        if module_file and file.startswith(os.path.dirname(module_file) + os.sep):
            return name
    standard = file.startswith(_STANDARD_LIBRARY + os.sep) and "site-packages" not in file
    return "python" if standard or file.startswith("<") else "user"


def is_own_code(file: str) -> bool:
    """Whether the user wrote it, and did not install it."""
    return owner(file) == "user" and "/site-packages/" not in file and "/dist-packages/" not in file


def users_frames(frames: Iterable[tuple[str, int]]) -> Site:
    return tuple(frame for frame in frames if owner(frame[0]) == "user")


def shared_frames(one: Site, other: Site) -> int:
    same = [frame == twin for frame, twin in zip(one, other, strict=False)]
    return [*same, False].index(False)


def here() -> Site:
    """A framework may call back on a thread of its own, while the script's thread waits at its line."""
    site = _users_stack(sys._getframe(1))
    if site or threading.get_ident() == _MAIN_THREAD:
        return site
    return _users_stack(sys._current_frames().get(_MAIN_THREAD))


def _users_stack(frame: FrameType | None) -> Site:
    frames = []
    while frame is not None:
        if owner(frame.f_code.co_filename) == "user":
            frames.append((frame.f_code.co_filename, frame.f_lineno))
        frame = frame.f_back
    return tuple(reversed(frames))


def caller() -> str:
    """The file that called into the probe."""
    frame = sys._getframe(1)
    while frame.f_back and _passes_calls_on(frame.f_code.co_filename):
        frame = frame.f_back
    return frame.f_code.co_filename


@functools.cache
def _passes_calls_on(file: str) -> bool:
    return owner(file) == "probe" or "/autograph/" in file or "/torch/_dynamo/" in file


class Traced:
    """A site inside a compiled function, which is traced once and then called from several lines."""

    def __init__(self, site: Site) -> None:
        self._site = site
        self._inner: Site | None = None

    def __call__(self) -> Site:
        outer = here()
        if self._inner is None:  # the first run is the call that traced it
            self._inner = self._site[shared_frames(outer, self._site) :]
        return outer + self._inner
