"""A cross-framework reproducibility test suite for reinforcement learning.

The public interface is the command line, the pytest options and the Learner contract. Modules
that `__all__` does not name are internal.
"""

__all__ = ["__version__"]

__version__ = "0.1.0"
