"""Users' code by its location: a module's name, or the path of a file."""

import importlib
import importlib.util
import site
import sys
import sysconfig
import zlib
from collections.abc import Mapping
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import ModuleType
from typing import Any

_LIBRARIES = (sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages())
_INSTALLED = tuple(f"{folder}/" for folder in (*_LIBRARIES, Path(__file__).parent))


def is_installed(path: str) -> bool:
    """Part of Python, of a package or of rlparity, and so not the user's own."""
    return path.startswith(_INSTALLED)


def ignore_users_bytecode() -> None:
    """Python trusts bytecode after an edit within the same second. Without a file's stats, it compiles."""
    path_stats = SourceFileLoader.path_stats

    def installed_stats(self: SourceFileLoader, path: str) -> Mapping[str, Any]:
        if not is_installed(path):
            raise OSError("a user's source")
        return path_stats(self, path)

    SourceFileLoader.path_stats = installed_stats  # type: ignore[method-assign]


def import_location(location: str) -> ModuleType:
    if not location.endswith(".py"):
        return importlib.import_module(location)
    path = Path(location).resolve()
    root = path.parent
    while (root / "__init__.py").exists() and root.name.isidentifier():
        root = root.parent
    if root != path.parent:  # part of a package, whose relative imports must work
        if str(root) not in sys.path:
            sys.path.insert(0, str(root))  # first, or an installed copy of the package would be checked
        return importlib.import_module(
            ".".join(path.relative_to(root).with_suffix("").parts).removesuffix(".__init__")
        )
    # A name of our own, since a user's port may well be called torch.py.
    name = f"_rlparity_{zlib.crc32(bytes(path))}"
    if name not in sys.modules:
        spec = importlib.util.spec_from_file_location(name, path)
        assert spec is not None
        assert spec.loader is not None
        sys.path.append(str(path.parent))
        sys.modules[name] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(sys.modules[name])
    return sys.modules[name]
