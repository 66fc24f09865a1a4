"""Statistics of learning curves. Nothing here knows of any algorithm; docs/rungs.md gives the rules."""
