"""Sends what a script writes to a scratch folder.

Python's file functions are replaced under every name that they have, and so are the savers of `savers.py`.
What neither reaches is left to `guard.py`.
"""

import functools
import io
import os
import posix
import shutil
import sys
from collections.abc import Callable
from typing import Any

from ..hooks import with_constructor
from .overlay import Overlay
from .savers import redirect_savers

READERS = "stat lstat access chdir readlink statvfs listxattr getxattr"
CHANGERS = "truncate utime chmod fchmod lchmod chown fchown lchown setxattr removexattr"


class _Replacement:
    """Not a function, which a class would bind as a method where it would not bind the built-in."""

    def __init__(self, replacement: Callable[..., Any], original: Callable[..., Any]) -> None:
        functools.update_wrapper(self, original)
        self._call = functools.partial(replacement, original)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self._call(*args, **kwargs)

    def __reduce__(self) -> str:
        return str(vars(self)["__name__"])


def install(scratch: str, kept: dict[str, Any] | None = None) -> Overlay:
    sys.dont_write_bytecode = True
    overlay = Overlay(scratch)
    if kept:
        overlay.restore(kept)
    # Importing goes through the readers of `posix`, and would be much slower through the overlay.
    readers = _replacements(
        {READERS: overlay.reading, "listdir": overlay.listing, "scandir": overlay.scanning}
    )
    readers |= _replacements({"getcwd getcwdb": overlay.naming_folder})
    replace_everywhere(readers, except_in=posix)
    writers = _replacements(
        {
            "open": overlay.opening_descriptor,
            CHANGERS: overlay.changing,
            "mkdir mkfifo mknod": overlay.making,
            "symlink": overlay.linking,
            "rename replace link": overlay.moving,
            "remove unlink rmdir": overlay.deleting,
        }
    )
    writers[io.open] = _Replacement(overlay.opening, io.open)
    writers[io.FileIO] = with_constructor(io.FileIO, overlay.opening)
    writers[shutil.rmtree] = _Replacement(overlay.deleting, shutil.rmtree)
    replace_everywhere(writers)
    redirect_savers(overlay)
    sys.meta_path.append(overlay)
    return overlay


def replace_everywhere(replacements: dict[Any, Any], except_in: object = None) -> None:
    """Modules that are already loaded, and their classes, hold these functions under names of their own."""
    by_id = {id(original): new for original, new in replacements.items()}
    own = __name__.partition(".")[0]
    modules = [
        module for name, module in sys.modules.items() if module is not except_in and not name.startswith(own)
    ]
    classes = [value for module in modules for value in vars(module).values() if isinstance(value, type)]
    for holder in [*modules, *classes]:
        for name, value in list(vars(holder).items()):
            if new := by_id.get(id(value.__func__ if isinstance(value, staticmethod) else value)):
                setattr(holder, name, new)
    for supported in (
        os.supports_dir_fd,
        os.supports_fd,
        os.supports_follow_symlinks,
        os.supports_effective_ids,
    ):
        supported.update([new for original, new in replacements.items() if original in supported])


def _replacements(by_names: dict[str, Callable[..., Any]]) -> dict[Any, Any]:
    """Leaves out the functions that this system lacks."""
    return {
        getattr(posix, name): _Replacement(method, getattr(posix, name))
        for names, method in by_names.items()
        for name in names.split()
        if hasattr(posix, name)
    }
