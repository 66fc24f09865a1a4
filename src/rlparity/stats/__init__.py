"""Statistics of learning curves. Nothing here knows of any algorithm."""
