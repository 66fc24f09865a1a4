"""In a worker: which files its jobs have depended on so far."""

import os
import site
import sys
import sysconfig
from collections.abc import Mapping
from importlib.machinery import SourceFileLoader
from pathlib import Path
from typing import Any

_INSTALLED = tuple(
    f"{folder}{os.sep}"
    for folder in (
        sysconfig.get_path("stdlib"),
        *site.getsitepackages(),
        site.getusersitepackages(),
        Path(__file__).parents[1],
    )
)
_NEVER_THE_SAME = ("/proc/", "/sys/", "/dev/")

_path_stats = SourceFileLoader.path_stats
_read: set[str] = set()
_written: set[str] = set()
_asked_for: set[str] = set()  # names of modules, found or not


def is_installed(path: str) -> bool:
    """Part of Python, of a package or of rlparity, and so not the user's own."""
    return path.startswith(_INSTALLED)


def watch_files() -> None:
    sys.addaudithook(_note)
    SourceFileLoader.path_stats = _installed_stats  # type: ignore[method-assign]


def _installed_stats(self: SourceFileLoader, path: str) -> Mapping[str, Any]:
    """Without stats, Python compiles afresh. It would trust bytecode after an edit within the same second."""
    if not is_installed(path):
        raise OSError("a user's source")
    return _path_stats(self, path)


def _note(event: str, arguments: tuple[Any, ...]) -> None:
    if event == "import":
        _asked_for.add(arguments[0])
    elif event == "open" and not isinstance(arguments[0], int):
        path, _mode, flags = arguments
        (_written if flags & (os.O_WRONLY | os.O_RDWR) else _read).add(
            os.path.abspath(os.fsdecode(path))  # noqa: PTH100 - a link may later point elsewhere
        )


def files_used() -> list[str]:
    """Modules, files opened for reading, and the places where a new module would be imported."""
    modules = dict(sys.modules)
    # vars(), because a lazy module would import itself on an attribute look-up.
    sources = {vars(module).get("__file__") for module in modules.values() if hasattr(module, "__dict__")}
    opened = {path for path in _read - _written if not path.startswith(_NEVER_THE_SAME)}
    return sorted(
        {str(Path(source).absolute()) for source in sources if isinstance(source, str)}
        | {path for path in opened if not path.endswith(".pyc")}
        | _possible_modules({*modules, *_asked_for})
    )


def _possible_modules(names: set[str]) -> set[str]:
    tops = {name.partition(".")[0] for name in names}
    places = set()
    for folder in (Path(entry).absolute() for entry in sys.path if not is_installed(f"{entry}{os.sep}")):
        packages = {top for top in tops if (folder / top).is_dir()}
        for name in tops | {name for name in names if name.partition(".")[0] in packages}:
            stem = f"{folder}{os.sep}{name.replace('.', os.sep)}"
            places |= {f"{stem}.py", f"{stem}{os.sep}__init__.py"}
    return places
