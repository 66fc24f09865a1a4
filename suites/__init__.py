"""A package, so that these files can have the names of a project's own tests."""
