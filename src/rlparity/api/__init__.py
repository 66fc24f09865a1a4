"""The public functions. The command line and the pytest fixtures take the same paths."""
