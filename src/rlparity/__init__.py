"""A cross-framework reproducibility test suite for reinforcement learning.

The public interface is the command line, the pytest options and fixture, the Learner contract and the
names in `__all__`. Every module is internal.
"""

import importlib
from typing import TYPE_CHECKING

from rlparity.errors import RlparityError

__all__ = [
    "Finding",
    "Result",
    "RlparityError",
    "__version__",
    "check",
    "load_named_weights",
    "named_weights",
]

__version__ = "0.1.0"

if TYPE_CHECKING:
    from rlparity.public import Finding, Result, check
    from rlparity.weights import load_named_weights, named_weights
else:

    def __getattr__(name: str) -> object:
        """Imports on first use: the pytest plugin loads this package in every project."""
        if name not in __all__:
            raise AttributeError(f"module 'rlparity' has no attribute {name!r}")
        return getattr(
            importlib.import_module("rlparity.weights" if "weights" in name else "rlparity.public"), name
        )
