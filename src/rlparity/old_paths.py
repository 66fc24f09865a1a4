"""Import paths of earlier releases, which users' learners and adapters still have."""

import importlib
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType

MOVED = {
    "rlparity.errors": "rlparity.core.errors",
    **{
        f"rlparity.{algorithm}{module}": f"rlparity.algorithms.{algorithm}{module}"
        for algorithm in ("ddpg", "ppo")
        for module in ("", ".contract")
    },
    **{
        f"rlparity.backends.{framework}_{algorithm}": f"rlparity.backends.{framework}.{algorithm}"
        for framework in ("numpy", "torch", "tensorflow", "sb3")
        for algorithm in ("ddpg", "ppo")
    },
}


class _Importer:
    """An old path gets the very objects of the new module, which is imported only when asked for."""

    def find_spec(self, name: str, *_where: object) -> ModuleSpec | None:
        is_package = any(other.startswith(f"{name}.") for other in MOVED)
        return ModuleSpec(name, self, is_package=is_package) if name in MOVED else None  # type: ignore[arg-type]

    def create_module(self, _spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        moved = vars(importlib.import_module(MOVED[module.__name__]))
        vars(module).update({name: value for name, value in moved.items() if not name.startswith("__")})


def install() -> None:
    sys.meta_path.append(_Importer())
